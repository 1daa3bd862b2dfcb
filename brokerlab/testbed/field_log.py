"""A field's events in a history, and the trace that they come to. Both engines write the same."""

import math
import re
from collections.abc import Callable, Mapping

from brokerlab.election.radio import Radio, Site
from brokerlab.election.trace import OUTAGES, Change, Sent, Trace, Upset
from brokerlab.formats.events.log import EventLog, RawEvent

NS = 1e9


def announce(
    events: EventLog, radio: Radio, hosts: Mapping[str, list[str]], t: int | None = None
) -> int:
    shared = {host: nodes for host, nodes in hosts.items() if len(nodes) > 1}
    return events.emit(
        "field", t=t, range=radio.reach, sites=[*radio.sites.values()], shared=shared
    )


class FieldLog:
    """Reads the newest election of a history, which may still be growing."""

    def __init__(self, events: Callable[[str], list[RawEvent]]) -> None:
        self._events = events

    def _start(self) -> int:
        return max((event["t"] for event in self._events("election")), default=0)

    def _since_election(self, kind: str) -> list[RawEvent]:
        start = self._start()
        stops = (event["t"] for event in self._events("field-stopped") if event["t"] >= start)
        stop = math.inf if kind == "transmitted" else min(stops, default=math.inf)
        return [event for event in self._events(kind) if start <= event["t"] <= stop]

    def radio(self) -> Radio:
        field = self._events("field")[-1]
        moves = [event for event in self._events("moved") if event["t"] > field["t"]]
        sites = (Site(*site) for event in (field, *moves) for site in event["sites"])
        return Radio(sites, field["range"])

    def trace(self, *, with_messages: bool = False) -> Trace:
        if not self._events("field"):
            return Trace()
        changes = (
            Change(e["t"] / NS, e["node"], e["state"]) for e in self._since_election("node-state")
        )
        trace = Trace(sorted(changes, key=lambda change: change.t), [], self._upsets())
        quiet = (e["t"] / NS for e in self._since_election("field-settled") if e["quiet"])
        trace.settled = min(quiet, default=math.inf)
        if with_messages and trace.changes:
            start = self._start()
            rows = (row for event in self._since_election("transmitted") for row in event["rows"])
            trace.sent = sorted(Sent(t / NS, *rest) for t, *rest in rows if t >= start)
        return trace

    def _upsets(self) -> list[Upset]:
        field = self._events("field")[-1]
        names = {site[0] for site in field["sites"]}
        healed = {event["number"]: event["t"] for event in self._events("heal")}
        upsets = [
            Upset(e["t"] / NS, s[0], 0) for e in self._since_election("moved") for s in e["sites"]
        ]
        for fault in (event for event in self._events("fault") if event["do"] in OUTAGES):
            # A node has one link, so a fault on that is a fault on the node. A partition's group
            # is out too: it reaches neither the rest of the field nor the brokers.
            for host in sorted(names.intersection(re.split("[-,]", fault["target"]))):
                for node in field["shared"].get(host, [host]):
                    upsets.append(Upset(fault["t"] / NS, node, 1))
                    if fault["number"] in healed:
                        upsets.append(Upset(healed[fault["number"]] / NS, node, -1))
        return sorted(upsets, key=lambda upset: upset.t)
