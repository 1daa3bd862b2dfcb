"""What one queue's clients saw: confirms, deliveries, and acknowledgements known to be taken."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Repeat(NamedTuple):
    number: int
    settled_at: float
    """When the message had been known to be acknowledged, or else delivered on this connection."""


@dataclass
class Tally:
    """Messages are numbers. One publisher and one consumer write to it, each from its thread."""

    confirmed: dict[int, float] = field(default_factory=dict)
    """With the time of each confirm."""
    received: set[int] = field(default_factory=set)
    in_flight_repeats: int = 0
    wrong_repeats: list[Repeat] = field(default_factory=list)
    _settled: dict[int, float] = field(default_factory=dict)
    _unsettled: dict[int, float] = field(default_factory=dict)
    """Delivered on the present connection."""

    def consumer_connected(self) -> None:
        self._unsettled.clear()

    def delivered(self, number: int, now: float) -> None:
        earlier = self._settled.get(number, self._unsettled.get(number))
        if earlier is not None:
            self.wrong_repeats.append(Repeat(number, earlier))
        elif number in self.received:
            self.in_flight_repeats += 1
        self.received.add(number)
        self._unsettled[number] = now

    def unsettled(self) -> list[int]:
        return list(self._unsettled)

    def settled(self, numbers: list[int], now: float) -> None:
        """The broker has answered a request that was sent behind their acknowledgements."""
        for number in numbers:
            self._unsettled.pop(number, None)
            self._settled[number] = now

    def missing(self, confirmed_before: float) -> dict[int, float]:
        confirmed = self.confirmed.copy().items()
        return {n: at for n, at in confirmed if at < confirmed_before and n not in self.received}
