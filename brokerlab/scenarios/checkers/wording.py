"""How reasons and warnings name clients and faults."""

from collections.abc import Sequence

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.history import Client, History


def name_clients(clients: Sequence[Client]) -> str:
    others = len(clients) - 1
    return f"{clients[0]} and {others:,} more" if others else str(clients[0])


def name_fault(history: History, fault: FaultInjected) -> str:
    return f"{fault.do} of {fault.target} at {history.offset_ms(fault.t) / 1000:.1f} s"
