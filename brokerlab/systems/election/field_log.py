"""Reads a field's events from a history, and turns them into a trace."""

import math
import re
from collections.abc import Mapping
from typing import Protocol

from brokerlab.formats.events.log import E
from brokerlab.formats.events.run import FaultHealed, FaultInjected
from brokerlab.nodes.records import Change, NodeState, Sent, Transmitted
from brokerlab.systems.election.events import (
    BatteriesRead,
    BatterySpent,
    BrokersLost,
    BrokersRegained,
    ElectionStarted,
    FieldLaidOut,
    FieldSettled,
    FieldStopped,
    NodesMoved,
)
from brokerlab.systems.election.trace import OUTAGES, Disruption, Resignation, Trace
from brokerlab.topologies.radio import Radio
from brokerlab.topologies.sensor_field import SWITCH

NS = 1e9


class Events(Protocol):
    """A stored history, or a running lab's journal."""

    def events(self, *kinds: type[E]) -> list[E]: ...


def laid_out(radio: Radio, hosts: Mapping[str, list[str]]) -> FieldLaidOut:
    shared = {host: nodes for host, nodes in hosts.items() if len(nodes) > 1}
    return FieldLaidOut(radio.reach, list(radio.sites.values()), shared)


class FieldLog:
    """The newest election of a history, up to the time `until`. The history may still grow."""

    def __init__(self, source: Events, until: float = math.inf) -> None:
        self._source, self._until = source, until

    @property
    def election(self) -> ElectionStarted | None:
        return max(self._source.events(ElectionStarted), key=lambda event: event.t, default=None)

    def radio(self) -> Radio:
        field = self._source.events(FieldLaidOut)[-1]
        moves = [move for move in self._events(NodesMoved) if move.t > field.t]
        return Radio([*field.sites, *(site for move in moves for site in move.sites)], field.range)

    def trace(self, *, with_messages: bool = False) -> Trace:
        if not self._source.events(FieldLaidOut):
            return Trace()
        changes = [Change(e.t / NS, e.node, e.state) for e in self._of_election(NodeState)]
        quiet = [event.t / NS for event in self._of_election(FieldSettled) if event.quiet]
        return Trace(
            changes=sorted(changes, key=lambda change: change.t),
            sent=self._sent() if with_messages and changes else [],
            disruptions=self._disruptions(),
            resignations=self._resignations(),
            settled=min(quiet, default=math.inf),
        )

    def battery_levels(self) -> list[BatteriesRead]:
        return self._since_election(BatteriesRead)

    def deaths(self) -> dict[str, float]:
        """When each battery was spent, in that order.

        A lab holds its batteries a moment after the end, so a death in between counts at the end.
        """
        times: dict[str, float] = {}
        for event in self._since_election(BatterySpent):
            times.setdefault(event.node, min(event.t, self._until) / NS)
        return times

    def _since_election(self, kind: type[E]) -> list[E]:
        start = election.t if (election := self.election) else 0
        return sorted((e for e in self._source.events(kind) if e.t >= start), key=lambda e: e.t)

    def _events(self, kind: type[E]) -> list[E]:
        return [event for event in self._source.events(kind) if event.t <= self._until]

    def _of_election(self, kind: type[E]) -> list[E]:
        start = election.t if (election := self.election) else 0
        stops = [event.t for event in self._events(FieldStopped) if event.t >= start]
        stop = min(stops, default=math.inf)
        return [event for event in self._events(kind) if start <= event.t <= stop]

    def _sent(self) -> list[Sent]:
        # A batch is written after its rows, so its own time says nothing of theirs.
        start = election.t if (election := self.election) else 0
        rows = (row for batch in self._source.events(Transmitted) for row in batch.rows)
        return sorted(Sent(t / NS, *rest) for t, *rest in rows if start <= t <= self._until)  # type: ignore[arg-type]

    def _disruptions(self) -> list[Disruption]:
        healed = {event.number: event.t for event in self._events(FaultHealed)}
        found = [
            Disruption(move.t / NS, site.name, 0)
            for move in self._of_election(NodesMoved)
            for site in move.sites
        ]
        found += (Disruption(t, node, 1) for node, t in self.deaths().items())
        for fault in self._events(FaultInjected):
            for node in self._put_out_by(fault):
                found.append(Disruption(fault.t / NS, node, 1))
                if fault.number in healed:
                    found.append(Disruption(healed[fault.number] / NS, node, -1))
        return sorted(found, key=lambda disruption: disruption.t)

    def _put_out_by(self, fault: FaultInjected) -> list[str]:
        """The nodes that a fault takes out of the field.

        A node has one link, so a fault on that is a fault on the node. A partition's group is out
        too: it reaches neither the rest of the field nor the brokers. One that is cut only from
        some nodes stays in.
        """
        if fault.do not in OUTAGES or fault.apart:
            return []
        field = self._source.events(FieldLaidOut)[-1]
        names = [site.name for site in field.sites]
        if fault.target == SWITCH:
            return names
        hosts = sorted(set(re.split("[-,]", fault.target)).intersection(names))
        return [node for host in hosts for node in field.shared.get(host, [host])]

    def _resignations(self) -> list[Resignation]:
        regained = self._of_election(BrokersRegained)
        found = []
        for lost in self._of_election(BrokersLost):
            backs = [back.t for back in regained if back.by == lost.by and back.t > lost.t]
            back = min(backs, default=math.inf)
            found.append(Resignation(lost.since / NS, lost.t / NS, back / NS, lost.by))
        return found
