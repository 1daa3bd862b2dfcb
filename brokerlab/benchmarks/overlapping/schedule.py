"""Seeded rounds of faults that overlap. Each round begins with a cluster that has recovered."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

_LINK_CHANGES = (
    *(("loss", share) for share in ("1%", "5%", "30%")),
    *(("bandwidth", rate) for rate in ("200kbit", "1Mbit")),
    *(("delay", time) for time in ("20ms", "80ms")),
)
_KINDS = {
    ("broker", "link-down"): 3,
    ("broker", "blackhole"): 3,
    ("broker", "kill"): 3,
    ("broker", "freeze"): 2,
    ("link", "degrade"): 4,
    ("listener", "kill"): 3,
    ("listener", "freeze"): 2,
    ("controller", "kill"): 2,
    ("controller", "freeze"): 1,
    ("switch", "kill"): 1,
}
"""Each with its weight."""
CONTROLLERS = 2
_ON_THE_PRIMARY, _WITH_A_REJOIN_FAULT = 0.4, 0.4


@dataclass(frozen=True)
class Planned:
    part: str
    do: str
    rank: int
    """Which of its kind, as the round begins: 0 has the clients, or is the master."""
    at_s: float
    for_s: float
    change: tuple[str, str] | None = None
    in_rejoin: bool = False
    """It waits until the others have been healed and a broker has begun to catch up."""

    def __str__(self) -> str:
        when = "in the rejoin" if self.in_rejoin else f"at {self.at_s:.2f} s"
        change = " ({} {})".format(*self.change) if self.change else ""
        return f"{self.do}{change} of {self.part} {self.rank} {when} for {self.for_s:.2f} s"


def _draw(rng: Random, brokers: int, in_rejoin: bool) -> Planned:
    [(part, do)] = rng.choices(list(_KINDS), list(_KINDS.values()))
    if part == "controller":
        rank = rng.randrange(CONTROLLERS)
    elif part == "switch" or rng.random() < _ON_THE_PRIMARY:
        rank = 0
    else:
        rank = rng.randrange(1, brokers)
    # Some strike together, and the rest while the cluster is reacting to the first.
    at_s = 0.0 if in_rejoin or rng.random() < 0.3 else rng.uniform(0, 0.4)
    change = rng.choice(_LINK_CHANGES) if do == "degrade" else None
    return Planned(part, do, rank, at_s, 0.4 - at_s + rng.uniform(0.05, 0.8), change, in_rejoin)


def rounds(seed: int, brokers: int, faults: int) -> Iterator[list[Planned]]:
    """That many faults in all. Those of a round are all in force 0.4 s into it."""
    rng = Random(seed)
    while faults:
        planned: dict[tuple[str, int], Planned] = {}
        size = min(rng.randint(2, 4), faults)
        while len(planned) < size:
            fault = _draw(rng, brokers, in_rejoin=False)
            planned.setdefault((fault.part, fault.rank), fault)
        together = sorted(planned.values(), key=lambda fault: fault.at_s)
        if faults > size and rng.random() < _WITH_A_REJOIN_FAULT:
            together.append(_draw(rng, brokers, in_rejoin=True))
        faults -= len(together)
        yield together
