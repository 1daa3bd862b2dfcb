"""The things that a listener may be busy with, one at a time. `life_cycle` chooses among them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Save:
    """Write the broker's messages to a file. The outcome is how many there were."""


@dataclass(frozen=True)
class Adopt:
    """Keep what the broker holds, and follow the cluster from here."""

    epoch: int
    in_place: bool
    """The broker has clients, and those that are being followed keep their connections."""


@dataclass(frozen=True)
class Merge:
    """Add what the peers' brokers hold, once they have adopted it in the same epoch."""

    epoch: int
    peers: tuple[str, ...]
    volatile_only: tuple[str, ...]


@dataclass(frozen=True)
class Load:
    """Replace what the broker holds with a donor's snapshot, and catch up."""

    epoch: int
    donor: str


@dataclass(frozen=True)
class FailOver:
    """Apply all that evicted brokers' clients did, and put their unsettled messages back."""

    ended: tuple[tuple[str, int], ...]
    """Each of those brokers, with the epoch in its end marker."""


@dataclass(frozen=True)
class Verify:
    """Show that nothing of these peers' clients was missed, by their own listeners' account."""

    peers: tuple[str, ...]
    chained: int
    drops: int
    """How many packets the kernel had dropped when it began."""


@dataclass(frozen=True)
class Leave:
    """Apply what was captured, and stop following. The copy may yet be merged."""


Job = Save | Adopt | Merge | Load | FailOver | Verify | Leave
