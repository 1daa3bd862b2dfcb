"""What the runner tells a client process to do. Times are seconds from time zero."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import msgspec

Role = Literal["publisher", "consumer", "supervisor", "device"]

GRACE_S = 5.0
"""How long after its end a client may take to get back in, and to get its last answers."""


@dataclass(frozen=True)
class ClientPlan:
    """When one client runs, and how fast. It keeps its number across reconnections."""

    number: int
    start_s: float = 0
    end_s: float | None = None
    rate: float | None = None
    """Messages a second; None is as fast as the window allows."""
    phase: float = 0
    """The share of a send interval that passes before the first message."""


@dataclass(frozen=True)
class Exchange:
    name: str
    type: str
    bindings: list[tuple[str, str]]
    """The queues to declare, each with its binding key."""


@dataclass(frozen=True)
class Backoff:
    first_s: float
    longest_s: float
    seed: int

    def pauses(self, rng: random.Random) -> Iterator[float]:
        """They double, and each is cut by up to half so that a fleet does not return at once."""
        pause_s = self.first_s
        while True:
            yield pause_s * rng.uniform(0.5, 1)
            pause_s = min(2 * pause_s, self.longest_s)


@dataclass(frozen=True)
class Plan:
    """The clients of one role on one host."""

    role: Role
    host: str
    queue: str
    clients: list[ClientPlan]
    window: int
    """Unconfirmed publishes, or unacknowledged deliveries."""
    size: int = 0
    redeclare: bool = True
    """Whether a reconnection may find a broker that lacks the queue."""
    timeout_s: float = 1
    """How long one step of connecting may take before the attempt is given up."""
    script: list[tuple[str, float]] = field(default_factory=list)
    """In a factory: the queues to call or answer to, each with its seconds of motion."""
    kits: int = 0
    qos: int = 1
    exchange: Exchange | None = None
    keepalive_s: int = 0
    backoff: Backoff | None = None

    @property
    def consumes(self) -> bool:
        return self.role != "publisher"


def dumps(plans: Iterable[Plan]) -> str:
    return msgspec.json.encode(list(plans)).decode()


def loads(text: str) -> list[Plan]:
    return msgspec.json.decode(text, type=list[Plan])
