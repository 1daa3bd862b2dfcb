"""The messages that workloads send, and the events that say what became of each.

A message's id is its publisher's client number and its sequence number. Operations are written in
batches, a list for each column, so that one costs its workload little more than an `append`.
Agents import this, so it needs the standard library only.
"""

import hashlib
import struct
import time
import zlib
from collections import defaultdict
from typing import Any

from brokerlab.formats.events.log import EventLog

_ID = struct.Struct(">II")
MIN_BODY_BYTES = _ID.size + 4

COLUMNS = {
    "sent": ("publisher", "seq", "late_us"),
    "confirmed": ("publisher", "seq"),
    "refused": ("publisher", "seq"),
    "received": ("publisher", "seq", "consumer"),
    "digested": ("publisher", "seq", "checksum"),
    "foreign": ("checksum", "consumer"),
}
"""Each batch also has `age_us`: how long before the event's `t` each operation happened.

A message of a user's program has no id in it: `digested` gives the checksum of what was sent, and
its delivery is `foreign`.
"""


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
    return int.from_bytes(hashlib.sha256(message).digest()[:8]) >> 1


class Recorder:
    """Collects one process's operations. Call `flush` a few times a second, and before exiting.

    Times are `time.monotonic_ns()`.
    """

    def __init__(self, events: EventLog) -> None:
        self.events = events
        self._rows: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)

    def introduce(
        self,
        client: int,
        role: str,
        host: str,
        queue: str,
        **details: Any,
    ) -> None:
        """Announce a client as it starts. Its number is unique in the run.

        The checkers judge the roles `publisher`, `consumer` and `drain`.
        """
        self.events.emit("client", client=client, role=role, host=host, queue=queue, **details)

    def sent(self, t: int, publisher: int, seq: int, late_ns: int = 0) -> None:
        """Record a message's first sending, which was `late_ns` after it was due."""
        self._rows["sent"].append((t, publisher, seq, late_ns // 1000))

    def digested(self, t: int, publisher: int, seq: int, checksum: int) -> None:
        self._rows["digested"].append((t, publisher, seq, checksum))

    def confirmed(self, t: int, publisher: int, seq: int) -> None:
        self._rows["confirmed"].append((t, publisher, seq))

    def refused(self, t: int, publisher: int, seq: int) -> None:
        self._rows["refused"].append((t, publisher, seq))

    def received(self, t: int, consumer: int, message: bytes) -> None:
        if found := identify(message):
            self._rows["received"].append((t, *found, consumer))
        else:
            self._rows["foreign"].append((t, digest(message), consumer))

    def flush(self) -> None:
        now = time.monotonic_ns()
        for event, names in COLUMNS.items():
            if rows := self._rows.pop(event, None):
                times, *columns = zip(*rows, strict=True)
                batch = dict(zip(names, columns, strict=True))
                self.events.emit(event, t=now, age_us=[(now - t) // 1000 for t in times], **batch)
