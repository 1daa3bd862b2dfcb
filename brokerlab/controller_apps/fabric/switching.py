"""The switches, their links and their hosts: discovery, and ordinary switching without loops.

A port is `new` until discovery has had time to cross it, and carries nothing meanwhile. It is
then a `trunk` if a switch answered and an `edge` if none did, until its carrier drops.
"""

import hmac
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from brokerlab.controller_apps.fabric.paths import Paths
from brokerlab.controller_apps.openflow.rules import (
    CONTROLLER,
    IN_PORT,
    Found,
    Outbox,
    Output,
    Resubmit,
    Rule,
    Set,
    SwitchPort,
    rule,
)
from brokerlab.controller_apps.openflow.tables import ENTRY, ENTRY_PRIORITY, Tables
from brokerlab.formats.controller_config import Probes
from brokerlab.formats.events.controller import LinkFound, LinkLost, SwitchReady
from brokerlab.protocols.packets import AND_BACK, ETH_SIGNAL, TO_CONTROLLER, Signal, mac_number

MAX_HOSTS = 4096
SETTLE_S = 3.0
"""How long a new master waits for the switches that the last one knew."""
EDGE_DISCOVERY_S = 2.0
TRIES_PER_SILENCE = 5
TRIES_PER_PROBATION = 3
ROUND_S = 0.05
ROUNDS_PER_S = 200
DISCOVERIES_PER_S = 500
"""Both are for the whole network: a large one is asked more slowly, and judged as slowly."""

_EDGES, _TRUNKS = 1, 3
_DISCOVERY = struct.Struct("!QI")


def round_s(switches: int) -> float:
    """How often a switch with no broker is asked whether it is there."""
    return min(max(ROUND_S, switches / ROUNDS_PER_S), 2.0)


@dataclass
class Port:
    kind: Literal["new", "edge", "trunk"]
    heard: float
    """When it came up, or when discovery last arrived on it."""
    heard_far: float = 0.0
    """The same moment, on the clock of the switch at the other end."""
    asked: float = float("-inf")
    peer: SwitchPort | None = None
    hearing: bool = False


@dataclass
class Switch:
    ports: dict[int, Port] = field(default_factory=dict)
    """Those that have a carrier."""
    connected: bool = False
    announced: bool = False
    surveyed: float = float("-inf")
    clock: float = 0.0
    """Runs only while the switch and this controller answer each other. Silence is measured on
    it, so that a pause of either is not mistaken for the death of something else."""


class Fabric:
    def __init__(self, tables: Tables, probes: Probes, key: bytes, out: Outbox) -> None:
        self._tables = tables
        self._probes = probes
        self._key = key
        self._out = out
        self.switches: dict[int, Switch] = {}
        self.hosts: dict[str, SwitchPort] = {}
        self.links: list[tuple[SwitchPort, SwitchPort]] = []
        self.paths = Paths((), ())
        self._pace_s = ROUND_S
        self._trunks_note: Rule | None = None
        self.version = 0
        """Grows whenever the rules may have to change."""

    def port(self, place: SwitchPort) -> Port | None:
        switch = self.switches.get(place.dpid)
        return switch.ports.get(place.port) if switch else None

    def is_edge(self, place: SwitchPort) -> bool:
        port = self.port(place)
        return port is not None and port.kind == "edge"

    def is_shared(self, place: SwitchPort) -> bool:
        """Whether several hosts have been seen behind a port."""
        return list(self.hosts.values()).count(place) > 1

    def edges(self, dpid: int) -> list[int]:
        return sorted(n for n, port in self.switches[dpid].ports.items() if port.kind == "edge")

    def reaches(self, dpid: int) -> bool:
        return dpid in self.switches and self.switches[dpid].connected

    def switch_up(self, dpid: int, carriers: Mapping[int, bool], dump: list[Found]) -> None:
        edges, trunks = (self._tables.read_note(note, dump) or [] for note in (_EDGES, _TRUNKS))
        self._recall(dpid, edges, trunks)
        switch = self.switches.setdefault(dpid, Switch())
        switch.connected, switch.announced = True, False
        for number in switch.ports.keys() | carriers.keys():
            self._set_carrier(SwitchPort(dpid, number), carriers.get(number, False))
        for found in dump:
            if found.table == self._tables.admit and {"in_port", "eth_src"} <= found.match.keys():
                self.hosts.setdefault(
                    found.match["eth_src"], SwitchPort(dpid, found.match["in_port"])
                )
        self._relink()
        self.round_done(dpid, 0)

    def _recall(self, dpid: int, edges: list[int], trunks: list[list[int]]) -> None:
        """Restore the last master's ports for the switches that we have not probed ourselves."""
        met = {known for known, switch in self.switches.items() if switch.clock}
        for near, number, far, far_number, hearing in trunks:
            if near not in met and not self.reaches(near):
                port = Port("trunk", 0, peer=SwitchPort(far, far_number), hearing=bool(hearing))
                self.switches.setdefault(near, Switch()).ports[number] = port
        if dpid not in met:
            for number in edges:
                self.switches.setdefault(dpid, Switch()).ports[number] = Port("edge", 0)

    def switch_down(self, dpid: int) -> None:
        self.switches[dpid].connected = False
        for switch in self.switches.values():
            for port in switch.ports.values():
                if port.peer and port.peer.dpid == dpid:
                    port.heard = switch.clock

    def port_changed(self, place: SwitchPort, carrier: bool) -> None:
        if carrier != (self.port(place) is not None):
            self._set_carrier(place, carrier)
            self._relink()

    def _set_carrier(self, place: SwitchPort, carrier: bool) -> None:
        switch = self.switches[place.dpid]
        if not carrier:
            switch.ports.pop(place.port, None)
        elif place.port not in switch.ports:
            # With a single switch there is nothing to wait for: the next one's ports will wait.
            alone = len(self.switches) == 1
            switch.ports[place.port] = Port("edge" if alone else "new", switch.clock)

    def round_done(self, dpid: int, period_s: float) -> None:
        """Advance a switch's clock by one round, judge its ports, and send discovery frames."""
        switch = self.switches[dpid]
        switch.clock += period_s
        if period_s and switch.clock - switch.surveyed < self._pace_s - 1e-6:
            return
        switch.surveyed, changed = switch.clock, False
        trunk_s = self._silence_s / TRIES_PER_SILENCE
        paces_s = {"new": 0, "edge": EDGE_DISCOVERY_S, "trunk": trunk_s}
        for number, port in switch.ports.items():
            quiet_s = switch.clock - port.heard
            if port.kind == "new" and quiet_s > TRIES_PER_PROBATION * self._pace_s + 1e-6:
                port.kind, changed = "edge", True
            elif port.hearing and self._link_silent(port, quiet_s):
                port.hearing, changed = False, True
            if switch.clock - port.asked >= paces_s[port.kind] - 1e-6:
                self._ask(SwitchPort(dpid, number), port)
        if changed:
            self._relink()
        if not switch.announced and all(port.kind != "new" for port in switch.ports.values()):
            switch.announced = True
            self._out.emit(SwitchReady(dpid, len(switch.ports)))

    def _link_silent(self, port: Port, quiet_s: float) -> bool:
        """Whether a link is silent on both switches' clocks. A paused switch sends nothing."""
        assert port.peer
        if self.reaches(port.peer.dpid):
            quiet_s = min(quiet_s, self.switches[port.peer.dpid].clock - port.heard_far)
        return quiet_s > self._silence_s + 1e-6

    def _far_end_unreached(self, port: Port) -> bool:
        """Whether the peer's switch is not connected to us. If it is alive, it returns signals."""
        return port.peer is not None and not self.reaches(port.peer.dpid)

    @property
    def _silence_s(self) -> float:
        return max(self._probes.link_silent_after, TRIES_PER_SILENCE * self._pace_s)

    def _signed(self, place: SwitchPort) -> bytes:
        text = _DISCOVERY.pack(*place)
        return text + hmac.digest(self._key, text, "sha256")[:16]

    def _ask(self, place: SwitchPort, port: Port) -> None:
        port.asked = self.switches[place.dpid].clock
        target = AND_BACK if self._far_end_unreached(port) else TO_CONTROLLER
        self._out.send(place, Signal(self._signed(place)).frame(target))

    def discovered(self, place: SwitchPort, payload: bytes) -> None:
        if len(payload) < _DISCOVERY.size:
            return
        origin = SwitchPort(*_DISCOVERY.unpack_from(payload))
        near, far = self.port(place), self.port(origin)
        if not (near and far and hmac.compare_digest(payload, self._signed(origin))):
            return
        if origin == place:
            if self._far_end_unreached(near):
                near.heard = self.switches[place.dpid].clock
                if not near.hearing:
                    near.hearing = True
                    self._relink()
            return
        near.heard = self.switches[place.dpid].clock
        near.heard_far = self.switches[origin.dpid].clock
        if near.hearing and near.peer == origin and far.peer == place:
            return
        near.kind, near.peer, near.hearing = "trunk", origin, True
        if far.peer != place:
            far.kind, far.peer, far.hearing = "trunk", place, False
        if not far.hearing:
            self._ask(place, near)
        self.hosts = {mac: at for mac, at in self.hosts.items() if at not in (place, origin)}
        self._relink()

    def _relink(self) -> None:
        links = sorted(
            (SwitchPort(dpid, number), near.peer)
            for dpid, switch in self.switches.items()
            for number, near in switch.ports.items()
            if near.hearing and near.peer and near.peer > (dpid, number)
            if (far := self.port(near.peer)) and far.hearing and far.peer == (dpid, number)
        )
        for event, some, others in (
            (LinkLost, self.links, links),
            (LinkFound, links, self.links),
        ):
            for link in sorted(set(some) - set(others)):
                self._out.emit(event([list(end) for end in link]))
        if links != self.links or self.paths.flood_ports.keys() != self.switches.keys():
            self.links, self.paths = links, Paths(self.switches, links)
        self._pace_s = max(round_s(len(self.switches)), 2 * len(links) / DISCOVERIES_PER_S)
        self._trunks_note = None
        self.version += 1

    def host_seen(self, mac: str, place: SwitchPort) -> None:
        multicast = mac_number(mac) >> 40 & 1
        if self.hosts.get(mac) == place or multicast or not self.is_edge(place):
            return
        if len(self.hosts) >= MAX_HOSTS:
            del self.hosts[next(iter(self.hosts))]
        self.hosts[mac] = place
        self.version += 1

    def rules(self, dpid: int, switching: bool) -> Iterator[Rule]:
        tables, ports = self._tables, self.switches[dpid].ports
        report, onward = Output(CONTROLLER), Resubmit(tables.sort)
        yield rule(ENTRY, ENTRY_PRIORITY, report, eth_type=ETH_SIGNAL)
        back = Set("eth_dst", TO_CONTROLLER), Output(IN_PORT)
        yield rule(ENTRY, ENTRY_PRIORITY + 1, *back, eth_type=ETH_SIGNAL, eth_dst=AND_BACK)
        if switching:
            yield rule(ENTRY, 0, Resubmit(tables.admit))
        yield rule(tables.notes, 0, Set("reg0", 1))  # marks each beat, unless the rules are gone
        yield rule(tables.admit, 0)
        yield rule(tables.admit, 4, onward, in_port=CONTROLLER)
        yield rule(tables.sort, 0, Resubmit(tables.forward))
        tree, edges = self.paths.flood_ports[dpid], self.edges(dpid)
        yield rule(tables.forward, 0, *map(Output, sorted({*tree, *edges})))
        for number, port in ports.items():
            if port.kind == "edge":
                yield rule(tables.admit, 1, report, onward, in_port=number)
            elif port.kind == "trunk":
                yield rule(tables.admit, 4, onward, in_port=number)
                if number not in tree:
                    yield rule(tables.forward, 1, in_port=number)
        for mac, place in self.hosts.items():
            if place.dpid == dpid:
                yield rule(tables.admit, 2, onward, in_port=place.port, eth_src=mac)
            if (way := self.paths.toward(dpid, place)) is not None:
                yield rule(tables.forward, 3, Output(way), eth_dst=mac)
        yield tables.note(_EDGES, edges)
        self._trunks_note = self._trunks_note or tables.note(_TRUNKS, self._trunks())
        yield self._trunks_note

    def _trunks(self) -> list[list[int]]:
        return sorted(
            [near, number, *port.peer, port.hearing]
            for near, switch in self.switches.items()
            for number, port in switch.ports.items()
            if port.peer
        )
