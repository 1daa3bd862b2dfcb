"""The ledger's events. Both engines write the same, and none holds a key or a real identity."""

from typing import Protocol

from brokerlab.formats.events.log import E, Event
from brokerlab.systems.footprint.plan import Behaviour, Charter


class Events(Protocol):
    """A stored history, a running lab's journal, or a simulator."""

    def events(self, *kinds: type[E]) -> list[E]: ...


class LedgerFounded(Event, tag="ledger-founded"):
    charter: Charter
    byzantine: dict[str, Behaviour]
    hosts: dict[str, str]
    """Where each party runs."""

    @property
    def honest(self) -> list[str]:
        return [name for name in self.charter.delegates if name not in self.byzantine]


class PartyConnected(Event, tag="party-connected"):
    party: str


class UserRegistered(Event, tag="user-registered"):
    user: str
    certificate: str


class UsersReady(Event, tag="users-ready"):
    """Every user has its certificate."""


class UserRevoked(Event, tag="user-revoked"):
    user: str


class ActivityReported(Event, tag="activity-reported"):
    """Written before the request is first sent."""

    id: str
    signature: str


class ActivityAcknowledged(Event, tag="activity-acknowledged"):
    id: str
    height: int


class ActivityRefused(Event, tag="activity-refused"):
    id: str
    cause: str


class TradeStopped(Event, tag="trade-stopped"):
    """The users will report nothing new."""


class ScoresChanged(Event, tag="scores-changed"):
    activities: list[str]
    scores_mg: dict[str, int]
    """The SA's new totals for their users."""


class ViewChanged(Event, tag="view-changed"):
    delegate: str
    height: int
    view: int


class BlockAppended(Event, tag="block-appended"):
    delegate: str
    height: int
    hash: str
    caught_up: bool
    """Whether it came from another delegate's chain."""


class ChainsSaved(Event, tag="chains-saved"):
    heights: dict[str, int]
