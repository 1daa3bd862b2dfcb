"""Flows that share links max-min fairly: no flow can gain but at a slower one's cost."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from brokerlab.systems.scheduling.simulator.kernel import Kernel

F = TypeVar("F")


@dataclass(eq=False)
class _Group(Generic[F]):
    """The flows over the same links. They have one rate, so they cost no more than one."""

    links: Mapping[Hashable, float]
    cap: float
    updated: float
    rate: float = 0.0
    served: float = 0.0
    """The bytes that a flow would have had by `updated`, had it been there from the start."""
    flows: list[tuple[float, int, F]] = field(default_factory=list)
    """A heap, by the `served` at which each ends."""
    version: int = 0

    def advance(self, now: float) -> None:
        self.served += self.rate * (now - self.updated)
        self.updated = now


class SharedLinks(Generic[F]):
    def __init__(self, kernel: Kernel, on_end: Callable[[F], None]) -> None:
        self._kernel, self._on_end = kernel, on_end
        self._groups: dict[Hashable, _Group[F]] = {}
        self._users: defaultdict[Hashable, dict[_Group[F], None]] = defaultdict(dict)
        self._changed: list[_Group[F]] = []

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, flow: F, size: float, links: Mapping[Hashable, float], cap: float) -> None:
        """Start a flow over links with these capacities. `cap` is the most that it can take."""
        kernel, key = self._kernel, (*links, cap)
        if not (group := self._groups.get(key)):
            group = self._groups[key] = _Group(links, cap, kernel.now)
            for link in links:
                self._users[link][group] = None
        group.advance(kernel.now)
        heapq.heappush(group.flows, (group.served + size, next(kernel.order), flow))
        self._note_change(group)

    def take_all(self) -> list[tuple[F, float]]:
        """Remove every flow. Returns each with the bytes that it has left."""
        taken = []
        for group in self._groups.values():
            group.advance(self._kernel.now)
            taken += [(flow, max(end - group.served, 0)) for end, _, flow in group.flows]
            group.flows, group.version = [], group.version + 1
        self._groups.clear()
        self._users.clear()
        return taken

    def _note_change(self, group: _Group[F]) -> None:
        if not self._changed:  # All that changes at one time is shared out together.
            self._kernel.at(self._kernel.now, self._share_out)
        self._changed.append(group)

    def _on_due(self, due: tuple[_Group[F], int]) -> None:
        group, version = due
        if version != group.version:
            return
        group.served, group.updated = group.flows[0][0], self._kernel.now
        ended = []
        while group.flows and group.flows[0][0] <= group.served:
            ended.append(heapq.heappop(group.flows)[2])
        if group.flows:
            self._note_change(group)
        else:
            self._remove(group)
        for flow in ended:
            self._on_end(flow)

    def _remove(self, group: _Group[F]) -> None:
        """Those that only this group connected are apart now, and each part is a change."""
        del self._groups[(*group.links, group.cap)]
        for link in group.links:
            del self._users[link][group]
            if neighbour := next(iter(self._users[link]), None):
                self._note_change(neighbour)

    def _share_out(self, _: None) -> None:
        """Give new rates to all whom the changes can touch, and plan the first end among them.

        That end is a change too, so the others' ends are planned in their turn.
        """
        changed, self._changed = self._changed, []
        now, seen = self._kernel.now, set[Hashable]()
        for origin in changed:
            if origin in seen or not origin.flows:
                continue
            ends = {}
            for group, rate in self._fair_rates(self._connected(origin, seen)).items():
                group.advance(now)
                group.rate, group.version = rate, group.version + 1
                ends[group] = now + max(group.flows[0][0] - group.served, 0) / rate
            first = min(ends, key=ends.__getitem__)
            self._kernel.at(ends[first], self._on_due, (first, first.version))

    def _connected(self, origin: _Group[F], seen: set[Hashable]) -> list[_Group[F]]:
        """The groups that share a link with this one, however indirectly."""
        found = [origin]
        seen.add(origin)
        for group in found:
            for link in group.links:
                if link not in seen:
                    seen.add(link)
                    others = [other for other in self._users[link] if other not in seen]
                    seen.update(others)
                    found += others
        return found

    def _fair_rates(self, groups: list[_Group[F]]) -> dict[_Group[F], float]:
        """Raise all rates together, and fix each as its link fills or it reaches its cap."""
        room = {link: capacity for group in groups for link, capacity in group.links.items()}
        rising = dict.fromkeys(room, 0)
        for group in groups:
            for link in group.links:
                rising[link] += len(group.flows)
        limits: list[tuple[float, Hashable]] = [(room[k] / rising[k], k) for k in room]
        limits += [(group.cap, group) for group in groups if group.cap < math.inf]
        levels = [(level, index, limit) for index, (level, limit) in enumerate(limits)]
        heapq.heapify(levels)
        rates: dict[_Group[F], float] = {}
        while len(rates) < len(groups):
            level, index, limit = heapq.heappop(levels)
            if rising.get(limit) and (higher := room[limit] / rising[limit]) > level:
                heapq.heappush(levels, (higher, index, limit))
                continue
            for group in [limit] if isinstance(limit, _Group) else self._users[limit]:
                if group not in rates:
                    rates[group] = level
                    for link in group.links:
                        room[link] -= level * len(group.flows)
                        rising[link] -= len(group.flows)
        return rates
