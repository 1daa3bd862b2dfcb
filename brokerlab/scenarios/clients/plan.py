"""What the runner tells a client process to do. Times are seconds from time zero."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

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
    role: Literal["publisher", "consumer"]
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

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> "Plan":
        fields = json.loads(text)
        return cls(**fields | {"slots": [Slot(**slot) for slot in fields["slots"]]})
