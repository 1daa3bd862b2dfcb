"""A gateway's side of the readings: publish each, and acknowledge it once a broker confirms."""

from collections.abc import Callable, Iterable
from typing import Protocol

from brokerlab.systems.election.agents import addresses

MAX_UNCONFIRMED = 10_000
"""Past this, and while there is no broker, readings are dropped: their sensors still hold them."""
REMEMBERED = 20_000
"""Confirmed readings that are acknowledged again, and not published again, if they are resent."""

Source = tuple[str, int]
Fence = Callable[[str, int, int], bool]
"""Given a sensor's address, a term and a leader's address: whether that reading is ours."""


class Uplink(Protocol):
    """A gateway's way to the brokers, and all that the relay knows of their protocol."""

    def publish(self, id_: bytes, reading: bytes) -> bool:
        """False if there is no connection. Otherwise `answered` is called for it, once."""

    def probe(self) -> None:
        """Send the broker something that it must answer, unless one such is still unanswered."""


class UplinkEvents(Protocol):
    """What an uplink reports, always on the thread of the agent's loop."""

    def connected(self) -> None: ...

    def answered(self, ids: Iterable[bytes], confirmed: bool) -> None: ...

    def probe_answered(self) -> None: ...


class Relay:
    uplink: Uplink

    def __init__(self, fence: Fence, reply: Callable[[bytes, Source], None]) -> None:
        self._fence, self._reply = fence, reply
        self._owed: dict[bytes, tuple[bytes, Source]] = {}
        """By id: the header of its newest sending, and where that came from."""
        self._confirmed: dict[bytes, None] = {}

    def take(self, datagram: bytes, source: Source) -> bool:
        """Take a sensor's reading, and return whether it now waits for a broker."""
        header, reading = (
            datagram[: addresses.READING_HEADER.size],
            datagram[addresses.READING_HEADER.size :],
        )
        id_ = reading[: addresses.ID_BYTES]
        if len(id_) < addresses.ID_BYTES or not self._is_ours(header, source):
            return False
        if id_ in self._confirmed:
            self._reply(header + id_, source)
            return False
        if id_ in self._owed or (
            len(self._owed) < MAX_UNCONFIRMED and self.uplink.publish(id_, reading)
        ):
            self._owed[id_] = header, source
        return True

    def answered(self, ids: Iterable[bytes], confirmed: bool) -> None:
        """What was refused, or went down with its connection, is left for its sensor to resend."""
        for id_ in ids:
            header, source = self._owed.pop(id_)
            if confirmed:
                self._confirmed[id_] = None
                if self._is_ours(header, source):
                    self._reply(header + id_, source)
        if len(self._confirmed) > 2 * REMEMBERED:
            self._confirmed = dict.fromkeys(list(self._confirmed)[-REMEMBERED:])

    def _is_ours(self, header: bytes, source: Source) -> bool:
        return self._fence(source[0], *addresses.READING_HEADER.unpack(header))
