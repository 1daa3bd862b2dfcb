"""A program that delays frames, on kernels that have no netem, and that loses bursts of them.

A filter diverts what leaves an interface into a tap device. This reads the tap, waits, and sends
each frame out of the interface with a mark that the filter lets pass. Frames keep their order.
"""

import contextlib
import heapq
import os
import random
import select
import sys
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

MARK = 0xB1AB
MAX_FRAMES = 100_000


class Settings(NamedTuple):
    delay_s: float
    jitter_s: float
    loss: float = 0
    burst: float = 0
    """The mean length of a run of lost frames."""


def losses(loss: float, burst: float, chance: random.Random) -> Iterator[bool]:
    """Whether each frame is lost, by Gilbert's model: all are in the bad state, none in the good.

    Runs that are too short to make up the loss are made longer.
    """
    burst = max(burst, loss / (1 - loss), 1)
    stays_bad, turns_bad = 1 - 1 / burst, loss / (1 - loss) / burst
    is_bad = chance.random() < loss
    while True:
        yield is_bad
        is_bad = chance.random() < (stays_bad if is_bad else turns_bad)


def hold(line: Settings, exits: dict[int, int]) -> None:
    """`exits` maps each tap's descriptor to that of its interface's packet socket."""
    taps = select.epoll()
    for tap in exits:
        taps.register(tap, select.EPOLLIN)
    held: list[tuple[float, int, int, bytes]] = []
    latest, order = dict.fromkeys(exits, 0.0), count()
    is_lost = {tap: losses(line.loss, line.burst, random.Random()) for tap in exits}
    while True:
        # epoll rounds its timeout up to a millisecond, and select does not.
        select.select([taps], [], [], max(0, held[0][0] - time.monotonic()) if held else None)
        for tap, _ in taps.poll(0):
            frame = os.read(tap, 65_536)
            if next(is_lost[tap]):
                continue
            due = time.monotonic() + line.delay_s + random.uniform(-line.jitter_s, line.jitter_s)
            latest[tap] = max(latest[tap], due)
            if len(held) < MAX_FRAMES:
                heapq.heappush(held, (latest[tap], next(order), exits[tap], frame))
        while held and held[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # The link is down, or its queue is full.
                os.write(*heapq.heappop(held)[2:])


if __name__ == "__main__":
    descriptors = list(map(int, sys.argv[5:]))
    pairs = zip(descriptors[::2], descriptors[1::2], strict=True)
    hold(Settings(*map(float, sys.argv[1:5])), dict(pairs))
