"""Which broker gets a new connection. A user's policy is a class like the ones here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

from brokerlab.formats import user_code
from brokerlab.formats.documents import plain
from brokerlab.formats.errors import BadInput


@dataclass(frozen=True)
class Candidate:
    """A broker that can take the connection."""

    name: str
    weight: int
    connections: int
    """Open or opening."""
    bits_per_s: float
    """Its clients' traffic, both ways, from the switch's counters. Mirror copies are left out."""
    unmeasured: int
    """How many of its connections are too young to show in `bits_per_s`."""


class Policy:
    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        """One of `brokers`, which is never empty and is in the config's order."""
        raise NotImplementedError


class SwitchPolicy(Policy):
    """One that switches carry out. `choose` is asked only of connections that were held back."""

    def slots(self, brokers: Sequence[Candidate]) -> list[Candidate]:
        """Those among which a switch spreads connections evenly. One may be listed many times."""
        raise NotImplementedError


class Primary(SwitchPolicy):
    """All on one broker, which keeps them until it fails."""

    def __init__(self) -> None:
        self._last = ""

    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        return self.slots(brokers)[0]

    def slots(self, brokers: Sequence[Candidate]) -> list[Candidate]:
        chosen = max(brokers, key=lambda b: (b.connections, b.name == self._last, b.weight))
        self._last = chosen.name
        return [chosen]


class RoundRobin(Policy):
    """In turn, with a heavy broker's extra turns spread evenly among the others'."""

    def __init__(self) -> None:
        self._credit: Counter[str] = Counter()

    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        self._credit.update({broker.name: broker.weight for broker in brokers})
        chosen = max(brokers, key=lambda broker: self._credit[broker.name])
        self._credit[chosen.name] -= sum(broker.weight for broker in brokers)
        return chosen


class LeastConnections(Policy):
    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        return min(brokers, key=lambda broker: (broker.connections + 0.5) / broker.weight)


class Bandwidth(Policy):
    """The least traffic. A young connection counts as an average one, so a burst is spread."""

    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        measured = sum(broker.connections - broker.unmeasured for broker in brokers)
        average = sum(broker.bits_per_s for broker in brokers) / max(measured, 1)

        def load(broker: Candidate) -> tuple[float, float]:
            expected = broker.bits_per_s + (broker.unmeasured + 0.5) * average
            return expected / broker.weight, broker.connections / broker.weight

        return min(brokers, key=load)


class Hash(SwitchPolicy):
    """By a hash of the connection's addresses and ports."""

    def slots(self, brokers: Sequence[Candidate]) -> list[Candidate]:
        return [broker for broker in brokers for _ in range(broker.weight)]

    def choose(self, client: tuple[str, int], brokers: Sequence[Candidate]) -> Candidate:
        slots = self.slots(brokers)
        return slots[crc32(repr(client).encode()) % len(slots)]


BUILT_IN: dict[str, type[Policy]] = {
    "primary": Primary,
    "round-robin": RoundRobin,
    "least-connections": LeastConnections,
    "bandwidth": Bandwidth,
    "hash": Hash,
}


def load(name: str, options: Mapping[str, Any]) -> Policy:
    """A built-in policy, or the user's `file.py:Class`."""
    if name in BUILT_IN:
        return BUILT_IN[name]()
    file, _, class_name = name.rpartition(":")
    found = getattr(user_code.run(Path(file)), class_name, None)
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise BadInput(f"{file} has no subclass of brokerlab.Policy named {class_name}")
    if found.choose is Policy.choose:
        raise BadInput(f"{file}: {class_name} needs a method `choose(self, client, brokers)`")
    with user_code.blamed(Path(file)):
        return found(**plain(dict(options)))
