"""The messages, and who may send which to whom: table 3.13 of the thesis."""

import msgspec

from brokerlab.systems.footprint.chain import VERSION, Block, Certificate, Phase, Request
from brokerlab.systems.footprint.plan import AUTHORITIES, CA, DELEGATES, PCA, SA, USERS


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """A message. One of class `Push` goes to its receiver's `on_push`."""

    version: int = VERSION


class Register(Call, frozen=True):
    requests: list[str]
    """Signing requests, each with a real identity and a role."""


class Issued(Call, frozen=True):
    certificates: dict[str, str]
    """By real identity."""


class Report(Call, frozen=True):
    requests: list[tuple[Request, str]]
    """Each with its user's identity certificate."""


class Check(Call, frozen=True):
    certificates: dict[str, str]
    """By the activity that each is shown for, so that an old answer fits no later activity."""


class Checked(Call, frozen=True):
    objections: dict[str, str | None]


class Transmit(Call, frozen=True):
    certificates: list[Certificate]


class Push(Call, frozen=True):
    certificates: list[Certificate]


class Confirm(Call, frozen=True):
    heights: dict[str, int]
    """The final block of each of these activities."""


class Answer(Call, frozen=True):
    recorded: list[tuple[Certificate, int]]
    refused: dict[str, str]


class Propose(Call, frozen=True):
    """dBFT's PrepareRequest."""

    view: int
    block: Block


class Vote(Call, frozen=True):
    """dBFT's PrepareResponse, and its Commit."""

    phase: Phase
    height: int
    view: int
    hash: str
    signature: str


class Status(Call, frozen=True):
    """dBFT's ChangeView, which is also a heartbeat."""

    height: int
    wanted_view: int
    locked_view: int
    lock: Block | None = None
    """Only in answer to a delegate whose own lock is older."""


class Blocks(Call, frozen=True):
    """Final blocks, for a delegate that is behind."""

    blocks: list[Block]


ALLOWED: dict[tuple[str, str], tuple[type[Call], ...]] = {
    (USERS, CA): (Register,),
    (CA, USERS): (Issued,),
    (USERS, PCA): (Report,),
    (PCA, USERS): (Answer,),
    (PCA, CA): (Check,),
    (CA, PCA): (Checked,),
    (PCA, SA): (Transmit,),
    (SA, PCA): (Confirm,),
    (SA, DELEGATES): (Push,),
    (DELEGATES, SA): (Confirm,),
    (DELEGATES, DELEGATES): (Propose, Vote, Status, Blocks),
}


def kind_of(call: type[Call]) -> str:
    return call.__name__.lower()


def allowed(sender: str, receiver: str, kind: str) -> type[Call] | None:
    """The class of such a call, if the table has it."""
    calls = ALLOWED.get((_column(sender), _column(receiver)), ())
    return next((call for call in calls if kind_of(call) == kind), None)


def _column(party: str) -> str:
    return party if party in (USERS, *AUTHORITIES) else DELEGATES
