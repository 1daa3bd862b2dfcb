"""When the capture is read: waking for each packet would cost more than decoding it."""

import asyncio
from collections.abc import Callable

from brokerlab.listeners.capture.ring import Ring

GATHER_S = 0.002
"""After a read, packets gather this long."""
BUSY_GATHER_S = 0.015
"""The same under load, while nobody waits for them."""
BUSY_PACKETS = 50
"""Between two calls of `pace`."""
_BATCH = 512
_PACKETS_A_TURN = 4 * _BATCH
"""They are decoded as they are read, and the controller evicts a listener that is long silent."""


class CaptureReader:
    def __init__(self, capture: Ring, take: Callable[[list[bytes]], None]) -> None:
        self._capture = capture
        self._take = take
        self._gather_s = GATHER_S
        self._packets = 0
        self._dropped = 0

    def listen(self) -> None:
        asyncio.get_running_loop().add_reader(self._capture, self._wake)

    def _wake(self) -> None:
        asyncio.get_running_loop().remove_reader(self._capture)
        self._poll()

    def _poll(self) -> None:
        """Look again after a while, for as long as packets keep coming."""
        loop, packets = asyncio.get_running_loop(), self._capture.read(_PACKETS_A_TURN)
        if len(packets) == _PACKETS_A_TURN:
            loop.call_soon(self._poll)
        elif packets:
            loop.call_later(self._gather_s, self._poll)
        else:
            self.listen()
        self._pass_on(packets)

    def read(self) -> None:
        """Take in what is waiting, now. What comes meanwhile is left, or this might never end."""
        self._pass_on(self._capture.read())

    def _pass_on(self, packets: list[bytes]) -> None:
        self._packets += len(packets)
        for start in range(0, len(packets), _BATCH):
            self._take(packets[start : start + _BATCH])

    def pace(self, *, awaited: bool) -> None:
        relaxed = self._packets > BUSY_PACKETS and not awaited
        self._gather_s = BUSY_GATHER_S if relaxed else GATHER_S
        self._packets = 0

    def count_drops(self) -> int:
        """How many packets the kernel has had no room for, up to now."""
        self._dropped += self._capture.dropped()
        return self._dropped
