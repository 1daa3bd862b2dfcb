"""A program that holds frames for a while, on kernels that have no netem.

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
from itertools import count

MARK = 0xB1AB
MAX_FRAMES = 100_000


def hold(delay_s: float, jitter_s: float, exits: dict[int, int]) -> None:
    """`exits` maps each tap's descriptor to that of its interface's packet socket."""
    taps = select.epoll()
    for tap in exits:
        taps.register(tap, select.EPOLLIN)
    held: list[tuple[float, int, int, bytes]] = []
    latest, order = dict.fromkeys(exits, 0.0), count()
    while True:
        # epoll rounds its timeout up to a millisecond, and select does not.
        select.select([taps], [], [], max(0, held[0][0] - time.monotonic()) if held else None)
        for tap, _ in taps.poll(0):
            frame = os.read(tap, 65_536)
            due = time.monotonic() + delay_s + random.uniform(-jitter_s, jitter_s)
            latest[tap] = max(latest[tap], due)
            if len(held) < MAX_FRAMES:
                heapq.heappush(held, (latest[tap], next(order), exits[tap], frame))
        while held and held[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # The link is down, or its queue is full.
                os.write(*heapq.heappop(held)[2:])


if __name__ == "__main__":
    descriptors = list(map(int, sys.argv[3:]))
    pairs = zip(descriptors[::2], descriptors[1::2], strict=True)
    hold(float(sys.argv[1]), float(sys.argv[2]), dict(pairs))
