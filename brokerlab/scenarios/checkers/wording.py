"""How reasons and warnings name clients, faults and queues."""

from collections.abc import Sequence

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.history import Client, History

_LONGEST_NAME = 60


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """A user's name for something, on one line. A long one keeps both its ends."""
    name = "".join(char if char.isprintable() else "\ufffd" for char in name)
    half = (longest - 1) // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[-half:]}"


def name_clients(clients: Sequence[Client]) -> str:
    others = len(clients) - 1
    return f"{clients[0]} and {others:,} more" if others else str(clients[0])


def name_fault(history: History, fault: FaultInjected) -> str:
    return f"{fault.do} of {fault.target} at {history.offset_ms(fault.t) / 1000:.1f} s"
