"""When the capture is read: waking for each packet would cost more than decoding it."""

import asyncio
from collections.abc import Callable

from brokerlab.listeners.capture.raw_socket import BATCH, Capture

GATHER_S = 0.002
"""After a read, packets gather this long."""
BUSY_GATHER_S = 0.015
"""The same under load, while nobody waits for them."""
BUSY_PACKETS = 50
"""Between two calls of `pace`."""
_BATCHES_A_READ = 64
_BATCHES_A_TURN = 4
"""Each is decoded as it is read, and the controller evicts a listener that is silent for long."""


class CaptureReader:
    def __init__(self, capture: Capture, take: Callable[[list[bytes]], None]) -> None:
        self._capture = capture
        self._take = take
        self._gather_s = GATHER_S
        self._packets = 0
        self._dropped = 0

    def listen(self) -> None:
        loop = asyncio.get_running_loop()

        def wake() -> None:
            loop.remove_reader(self._capture)
            loop.call_later(self._gather_s, self.listen)
            self.read(_BATCHES_A_TURN)

        loop.add_reader(self._capture, wake)

    def read(self, batches: int = _BATCHES_A_READ) -> None:
        """Take in what is waiting, now."""
        for _ in range(batches):
            if packets := self._capture.read():
                self._packets += len(packets)
                self._take(packets)
            if len(packets) < BATCH:
                return

    def pace(self, *, awaited: bool) -> None:
        relaxed = self._packets > BUSY_PACKETS and not awaited
        self._gather_s = BUSY_GATHER_S if relaxed else GATHER_S
        self._packets = 0

    def count_drops(self) -> int:
        """How many packets the kernel has had no room for, up to now."""
        self._dropped += self._capture.dropped()
        return self._dropped
