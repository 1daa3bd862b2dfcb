"""What the caller and a worker send each other. A path is absolute, as the caller has it."""

import zlib
from typing import Any

import msgspec

from brokerlab.formats.events.source import Source

MAX_BYTES = 1 << 30
"""Of a run's files, and of its folder. Each travels whole, through the scheduler's memory."""


class InputFile(msgspec.Struct, frozen=True):
    sha256: str
    is_executable: bool


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """One run for a worker."""

    source: Source
    """What the run is made from. Its `brokerlab` is the version of this message too."""
    is_simulated: bool
    file: str
    """The scenario file as the user named it, which may be from the `working_folder`."""
    working_folder: str
    scenario_folder: str
    settings: tuple[str, ...] = ()
    documents: dict[str, bytes]
    """The scenario file, and its `original` if it has one."""
    inputs: dict[str, InputFile]
    folders: list[str]
    absolute_names: dict[str, str]
    """The words of the documents and settings that name an input from the root, with its path."""
    contents: dict[str, bytes] = {}
    """Of the inputs, by path. Large ones come only when the worker says that it lacks them."""


class Placement(msgspec.Struct, frozen=True):
    """Where a run took place, and when by that machine's clock. It is the run's `worker.json`."""

    worker: str
    started: float
    ended: float
    version: int = 1


class Finished(msgspec.Struct, tag=True):
    folders: list[str]
    files: dict[str, bytes]
    """The run folder's content, by paths from its top."""
    not_found: list[str]
    """The files that a user's code tried to open, and that the order did not bring."""


class LacksContents(msgspec.Struct, tag=True):
    pass


class Failed(msgspec.Struct, tag=True):
    text: str
    is_bad_input: bool = False


class Refused(msgspec.Struct, tag=True):
    """The worker can run nothing for this caller."""

    cause: str


Reply = Finished | LacksContents | Failed | Refused


def encode(message: Order | Reply) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(message), 1)


def decode_order(data: bytes) -> Order:
    return msgspec.msgpack.decode(zlib.decompress(data), type=Order)


def decode_reply(data: bytes) -> Reply:
    reply: Reply = _REPLIES.decode(zlib.decompress(data))
    return reply


_REPLIES: "msgspec.msgpack.Decoder[Any]" = msgspec.msgpack.Decoder(Reply)
