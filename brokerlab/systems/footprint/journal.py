"""What each party keeps on disk. Replaying its records brings it back after a crash."""

from pathlib import Path

import msgspec

from brokerlab.systems.footprint.chain import Block, Certificate, Request


class _Record(msgspec.Struct, frozen=True, tag=True):
    pass


class Enrolled(_Record, frozen=True):
    """The CA has issued, or a user has got, an identity certificate."""

    identity: str
    certificate: str


class Banned(_Record, frozen=True):
    user: str


class Asked(_Record, frozen=True):
    """A user has made a request."""

    request: Request
    trader: int


class Accepted(_Record, frozen=True):
    certificate: Certificate


class Declined(_Record, frozen=True):
    id: str
    cause: str


class Settled(_Record, frozen=True):
    """An activity is in the final block at this height."""

    certificate: Certificate
    height: int


class Promised(_Record, frozen=True):
    """What a delegate's votes at the open height bind it to."""

    view: int
    prepared: str | None
    lock: Block | None


class Appended(_Record, frozen=True):
    block: Block


Record = Enrolled | Banned | Asked | Accepted | Declined | Settled | Promised | Appended


def recover(path: Path) -> list[Record]:
    """The records of a journal file. A last line that a kill left unfinished is cut off."""
    with path.open("ab+") as file:
        file.seek(0)
        whole, newline, _ = file.read().rpartition(b"\n")
        file.truncate(len(whole + newline))
    return msgspec.json.Decoder(Record).decode_lines(whole)
