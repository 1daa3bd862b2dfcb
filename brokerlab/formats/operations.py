"""The bodies that built-in clients send, and the recorder of what any client does with messages.

Operations are written in batches, a list for each column, so that one costs its client little
more than an `append`.
"""

import hashlib
import struct
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from brokerlab.formats.events import messages
from brokerlab.formats.events.clients import Batch, ClientStarted
from brokerlab.formats.events.log import EventLog

_ID = struct.Struct(">II")
MIN_BODY_BYTES = _ID.size + 4
PUBLISHER_MASK = (1 << 30) - 1

Describe = Callable[[bytes], tuple[int, int]]
"""Gives the label and the flags of a delivery whose body names no built-in publisher."""


def body(publisher: int, seq: int, filler: bytes = b"") -> bytes:
    """A message that names itself, and shows if it is altered: id, filler, CRC-32."""
    content = _ID.pack(publisher, seq) + filler
    return content + zlib.crc32(content).to_bytes(4)


def identify(message: bytes) -> tuple[int, int] | None:
    """The publisher and sequence number of an intact message."""
    if len(message) < MIN_BODY_BYTES or zlib.crc32(message[:-4]) != int.from_bytes(message[-4:]):
        return None
    return _ID.unpack_from(message)


def digest(message: bytes) -> int:
    """The first 63 bits of a body's SHA-256."""
    return int.from_bytes(hashlib.sha256(message).digest()[:8]) >> 1


def checksum(message: bytes) -> int:
    """A body's digest. For a built-in publisher's it is negative, and made of the name in it."""
    if name := identify(message):
        return -2 - ((name[0] & PUBLISHER_MASK) << 32 | name[1])
    return digest(message)


class Recorder:
    """Collects one process's operations. Call `flush` a few times a second, and before exiting.

    Times are `time.monotonic_ns()`.
    """

    def __init__(self, events: EventLog) -> None:
        self.events = events
        self._rows: defaultdict[type[Batch], list[tuple[int, ...]]] = defaultdict(list)
        self._ids = messages.MessageIds([], [], [])

    def introduce(
        self, client: int, role: str, host: str, queue: str, t: int | None = None, **details: Any
    ) -> None:
        """Announce a client as it starts. Its number is unique in the run.

        The checkers judge the roles `publisher`, `consumer` and `drain`.
        """
        self.events.write(ClientStarted(client, role, host, queue, **details), t)

    def add(self, kind: type[Batch], *row: int) -> None:
        """Record one operation of any kind: its time, and then a value for each column."""
        self._rows[kind].append(row)

    def sent(self, t: int, publisher: int, seq: int, late_ns: int = 0) -> None:
        """Record a message's first sending, which was `late_ns` after it was due."""
        self._rows[messages.Sent].append((t, publisher, seq, late_ns // 1000))

    def digested(self, t: int, publisher: int, seq: int, checksum: int) -> None:
        self._rows[messages.Digested].append((t, publisher, seq, checksum))

    def named(self, publisher: int, seq: int, message_id: str) -> None:
        """Record the id that a user's program gave to a message."""
        self._ids.publisher.append(publisher)
        self._ids.seq.append(seq)
        self._ids.id.append(message_id)

    def confirmed(self, t: int, publisher: int, seq: int) -> None:
        self._rows[messages.Confirmed].append((t, publisher, seq))

    def refused(self, t: int, publisher: int, seq: int) -> None:
        self._rows[messages.Refused].append((t, publisher, seq))

    def received(
        self, t: int, consumer: int, message: bytes, describe: Describe = lambda _: (0, 0)
    ) -> None:
        if found := identify(message):
            self._rows[messages.Received].append((t, *found, consumer))
        else:
            self._rows[messages.Foreign].append((t, digest(message), consumer, *describe(message)))

    def flush(self) -> None:
        now = time.monotonic_ns()
        # `Sent` goes first, so that a history that is cut short answers no unsent message.
        for kind in sorted(self._rows, key=lambda kind: kind is not messages.Sent):
            times, *columns = zip(*self._rows.pop(kind), strict=True)
            ages = [(now - t) // 1000 for t in times]
            values: list[Any] = [list(column) for column in columns]
            self.events.write(kind(ages, *values), now)
        if self._ids.id:
            self.events.write(self._ids, now)
            self._ids = messages.MessageIds([], [], [])
