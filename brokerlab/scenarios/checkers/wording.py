"""How reasons and warnings name clients, faults and queues."""

from collections.abc import Sequence

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.history import Client, History

_LONGEST_NAME = 60
_NAMED_CLIENTS = 3


def shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    """A user's name for something, on one line. A long one keeps both its ends."""
    name = "".join(char if char.isprintable() else "\ufffd" for char in name)
    half = (longest - 1) // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[-half:]}"


def name_clients(clients: Sequence[Client]) -> str:
    names = list(dict.fromkeys(map(_name_client, clients)))[:_NAMED_CLIENTS]
    if others := len(clients) - len(names):
        names.append(f"{others:,} more")
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _name_client(client: Client) -> str:
    """A host's programs may have many consumers, and only its queue tells one from the rest."""
    if client.wire and client.role == "consumer":
        return f"a program's consumer of {shortened(client.queue)} on {client.host}"
    return str(client)


def name_fault(history: History, fault: FaultInjected) -> str:
    return f"{fault.title} at {history.offset_ms(fault.t) / 1000:.1f} s"
