"""What the runner tells a client process to do. Times are seconds from time zero."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Literal

Role = Literal["publisher", "consumer", "supervisor", "device"]

GRACE_S = 5.0
"""How long after its end a client may take to get back in, and to get its last answers."""


@dataclass(frozen=True)
class Slot:
    """One client: a connection, and those that replace it."""

    number: int
    start_s: float = 0
    end_s: float | None = None
    rate: float | None = None
    """Messages a second; None is as fast as the window allows."""
    phase: float = 0
    """The share of a send interval that passes before the first message."""


@dataclass(frozen=True)
class Plan:
    role: Role
    host: str
    queue: str
    slots: list[Slot]
    window: int
    """Unconfirmed publishes, or unacknowledged deliveries."""
    size: int = 0
    redeclare: bool = True
    """Whether a reconnection may find a broker that lacks the queue."""
    patience_s: float = 1
    """How long one step of connecting may take before the attempt is given up."""
    script: list[tuple[str, float]] = field(default_factory=list)
    """In a factory: the queues to call or answer to, each with its seconds of motion."""
    kits: int = 0
    qos: int = 1

    @property
    def consumes(self) -> bool:
        return self.role != "publisher"


def dumps(plans: Iterable[Plan]) -> str:
    return json.dumps([asdict(plan) for plan in plans])


def loads(text: str) -> list[Plan]:
    return [
        Plan(**fields | {"slots": [Slot(**slot) for slot in fields["slots"]]})
        for fields in json.loads(text)
    ]
