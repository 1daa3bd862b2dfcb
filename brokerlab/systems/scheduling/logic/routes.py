"""The paths between hosts, and what a scheduler may know of them."""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

Hop = tuple[str, str]
"""One direction of a link."""


class Cable(Struct, frozen=True, array_like=True):
    near: str
    far: str
    delay: float
    bandwidth: float
    """Bytes a second in each direction. It may be infinite."""


class Routes:
    """Paths of the fewest hops. Only `switches` pass traffic on."""

    def __init__(self, cables: Iterable[Cable], switches: Iterable[str]) -> None:
        self._switches = set(switches)
        self._cables: dict[Hop, Cable] = {}
        self._next: defaultdict[str, list[str]] = defaultdict(list)
        """The switches beside each node."""
        for cable in cables:
            for near, far in ((cable.near, cable.far), (cable.far, cable.near)):
                self._cables[near, far] = cable
                if far in self._switches:
                    self._next[near].append(far)
        self._trees: dict[str, dict[str, tuple[Hop, ...]]] = {}
        self._totals: dict[Hop, tuple[float, float]] = {}

    def path(self, source: str, to: str) -> tuple[Hop, ...] | None:
        """Between two hosts. None if there is none."""
        if source == to:
            return ()
        if not (self._next[source] and self._next[to]):
            return None
        first, last = self._next[source][0], self._next[to][0]
        middle = self._tree(first).get(last)
        return None if middle is None else ((source, first), *middle, (last, to))

    def _tree(self, root: str) -> dict[str, tuple[Hop, ...]]:
        if root not in self._trees:
            tree: dict[str, tuple[Hop, ...]] = {root: ()}
            reached = [root]
            for near in reached:
                for far in self._next[near]:
                    if far not in tree:
                        tree[far] = (*tree[near], (near, far))
                        reached.append(far)
            self._trees[root] = tree
        return self._trees[root]

    def _total(self, source: str, to: str) -> tuple[float, float]:
        cables = [self._cables[hop] for hop in self.path(source, to) or ()]
        narrowest = min((cable.bandwidth for cable in cables), default=math.inf)
        total = self._totals[source, to] = sum(cable.delay for cable in cables), narrowest
        return total

    def delay(self, source: str, to: str) -> float:
        return (self._totals.get((source, to)) or self._total(source, to))[0]

    def bandwidth(self, source: str, to: str) -> float:
        return (self._totals.get((source, to)) or self._total(source, to))[1]

    def transfer_time(self, size: float, source: str, to: str) -> float:
        """A request goes one way, and the bytes come back."""
        delay, bandwidth = self._totals.get((source, to)) or self._total(source, to)
        return 2 * delay + size / bandwidth
