"""What listeners say to each other. MessagePack carries it, behind a version and a length."""

import struct
from collections.abc import Iterable

from msgspec import Struct

from brokerlab.protocols.tcp import Gap, StreamPosition

VERSION = 2
"""Of these messages and of the replicas' encodings. Listeners that differ do not talk."""

_POSITION = struct.Struct("!QIqq?")
"""A stream's id is too long for MessagePack, so positions travel packed."""


def pack_positions(positions: Iterable[StreamPosition]) -> bytes:
    return b"".join(_POSITION.pack(*divmod(stream, 1 << 32), *rest) for stream, *rest in positions)


def unpack_positions(packed: bytes) -> list[StreamPosition]:
    rows = _POSITION.iter_unpack(packed)
    return [StreamPosition(flow_key << 32 | first, *rest) for flow_key, first, *rest in rows]


class _Message(Struct, tag=True, array_like=True):
    pass


class Follow(_Message):
    """Opens a connection for a listener's `Progress`, and with `forward` its `Packets`."""

    broker: str


class Progress(_Message):
    """How far the sender's own streams have come. Answered with a `Count` once we are as far."""

    number: int
    positions: bytes
    epoch: int
    """Of the sender's view. TCP may deliver this long after, when a cut link returns."""


class Count(_Message):
    value: int


class Packets(_Message):
    packets: list[bytes]


class RepairRequest(_Message):
    """Answered with `Packets`."""

    gap: Gap
    positions: bytes
    span_s: float


class SummaryRequest(_Message):
    """Answered with a `Summary`."""

    thorough: bool
    """Asks for a fresh summary, and for the positions of streams that have ended too."""


class Summary(_Message):
    holders_epoch: int
    """Summaries from before and after a failover must not be compared."""
    positions: bytes
    content: bytes


class Unreplicated(Struct, array_like=True):
    """What a broker confirmed of one client's bytes, up to the position."""

    position: bytes
    contents: list[bytes]


class MergeRequest(_Message):
    """With `forward`: what a returning broker alone may hold. Answered with a `Count`."""

    broker: str
    epoch: int
    unreplicated: list[Unreplicated]


class SnapshotRequest(_Message):
    """Answered with a `SnapshotStart`, `SnapshotPart`s and a `SnapshotEnd`.

    The receiver acknowledges each part with a `Count`.
    """

    broker: str
    epoch: int
    for_merge: bool = False


class SnapshotStart(_Message):
    positions: bytes
    state: bytes


class SnapshotPart(_Message):
    content: bytes


class SnapshotEnd(_Message):
    pass


class Failure(_Message):
    """May stand in place of any answer."""

    cause: str


Message = (
    Follow
    | Progress
    | Count
    | Packets
    | RepairRequest
    | SummaryRequest
    | Summary
    | MergeRequest
    | SnapshotRequest
    | SnapshotStart
    | SnapshotPart
    | SnapshotEnd
    | Failure
)
