"""All that a controller knows and decides while it is master. It does no I/O and reads no clock.

One is made at each takeover, and learns the rest from the switches' rules.
"""

from collections.abc import Iterator, Mapping
from random import Random

from brokerlab.controller_apps.cluster import Cluster
from brokerlab.controller_apps.fabric.switching import SETTLE_S, Fabric, round_s
from brokerlab.controller_apps.openflow.cache_purge import CachePurge
from brokerlab.controller_apps.openflow.rules import (
    CONNECTION,
    Add,
    Command,
    Dump,
    Found,
    Outbox,
    PacketIn,
    Remove,
    Rule,
    RuleSet,
    fingerprint,
)
from brokerlab.controller_apps.openflow.tables import ENTRY, ROUTE_PRIORITY, Tables
from brokerlab.controller_apps.virtual_ip.policies import Policy
from brokerlab.formats.controller_config import ControllerConfig, Probes
from brokerlab.formats.events.controller import SwitchLost
from brokerlab.protocols import packets

EVERY_TABLE = 255
SMALL_NETWORK = 20
"""With more switches, changes of links and hosts that come close together wait for each other."""


class Master:
    def __init__(
        self, config: ControllerConfig, policy: Policy, generation: int, rng: Random, now: float
    ) -> None:
        self._switching = config.switching
        self._tables = tables = Tables.starting_at(config.first_table)
        self._out = out = Outbox()
        probes = config.cluster.probes if config.cluster else Probes()
        self.fabric = Fabric(tables, probes, rng.randbytes(32), out)
        self.cluster: Cluster | None = None
        if config.cluster:
            self.cluster = Cluster(
                config.cluster, policy, tables, self.fabric, generation << 20, rng, out, now
            )
        self._made: dict[tuple[int, str], tuple[object, dict[int, Rule]]] = {}
        """Each switch's sets of rules, by cookie, with what they were made from."""
        self._installed: dict[int, set[int]] = {}
        self._inherited: dict[int, set[int]] = {}
        self._state: tuple[object, ...] = ()
        self._ways: object = None
        """The paths and the cluster's state that the standing rules were last made for."""
        self._purge = CachePurge(tables.admit, rng)
        self._purged_for: object = None
        self._started = now
        self._reconciled = float("-inf")
        self._unaudited: set[int] = set()
        self._auditing: set[int] = set()

    def switch_up(
        self, dpid: int, carriers: Mapping[int, bool], dump: list[Found], now: float
    ) -> None:
        self.fabric.switch_up(dpid, carriers, dump)
        self._purged_for = None
        self._installed[dpid] = {found.cookie for found in dump if not found.cookie & CONNECTION}
        self._inherited[dpid] = {
            found.cookie
            for found in dump
            if found.table == self._tables.forward and found.priority <= ROUTE_PRIORITY
        }
        if self.cluster:
            self.cluster.switch_up(dpid, dump, now)
            if any(found.cookie & CONNECTION for found in dump):
                self._unaudited.add(dpid)

    def switch_down(self, dpid: int) -> None:
        self.fabric.switch_down(dpid)
        del self._installed[dpid]
        self._auditing.discard(dpid)
        self._out.emit(SwitchLost(dpid))

    def packet_in(self, packet: PacketIn, now: float) -> bool:
        """Returns whether it calls for a `step`."""
        if packet.table == self._tables.admit:
            self.fabric.host_seen(packets.source_mac(packet.frame), packet.place)
            if self.cluster and isinstance(first := packets.parse(packet.frame), packets.Segment):
                self.cluster.new_host_sent(first)
            return True
        match packets.parse(packet.frame):
            case packets.Signal(payload) if packet.table == ENTRY:
                self.fabric.discovered(packet.place, payload)
            case packets.Arp() as arp if self.cluster:
                self.cluster.arp_seen(packet.place, arp)
            case packets.Segment() as segment if self.cluster:
                return self.cluster.segment_seen(packet, segment, now)
        return True

    def round_done(self, dpid: int, period_s: float, now: float) -> None:
        self.fabric.round_done(dpid, period_s)
        if self.cluster:
            self.cluster.round_done(dpid, period_s, now)

    def dumped(self, dpid: int, table: int, dump: list[Found], now: float) -> None:
        if self.cluster and table == EVERY_TABLE:
            self._auditing.discard(dpid)
            self.cluster.audit(dpid, dump, True, now)
        elif self.cluster and table == self._tables.taken:
            self.cluster.adopt(dump, now)
        elif self.cluster:
            self.cluster.counted(dpid, dump, now)

    def _settled(self, now: float) -> bool:
        return len(self._installed) == len(self.fabric.switches) or now - self._started > SETTLE_S

    def tick(self, now: float) -> None:
        if self.cluster is None:
            return
        self.cluster.tick(now)
        if not self._auditing:  # a rule removed now would still be in the dump, and come back
            self.cluster.connections.tidy(now)
        if self._settled(now):
            for dpid in self._unaudited & self._installed.keys():
                self._auditing.add(dpid)
                self._out.tell(dpid, Dump(EVERY_TABLE))
            self._unaudited.clear()

    @property
    def next_due(self) -> float | None:
        """When `step` has work, if nothing happens before."""
        return self.cluster.next_due if self.cluster else None

    def step(self, now: float) -> Outbox:
        """Decide, and hand over all that is to be done. Changes of standing rules come first."""
        if self.cluster:
            self.cluster.step(now)
        self._out.commands = [*self._reconcile(now), *self._out.commands, *self._purge_caches()]
        return self.replies()

    def replies(self) -> Outbox:
        commands = [pair for pair in self._out.commands if pair[0] in self._installed]
        done = Outbox(commands, self._out.events)
        self._out.commands, self._out.events = [], []
        return done

    def _purge_caches(self) -> list[tuple[int, Command]]:
        """After all but the everyday changes, which are a new host and a connection's own rules."""
        changes = self._ways, self.cluster and self.cluster.connections.cache_doubts
        if changes == self._purged_for:
            return []
        self._purged_for, purge = changes, self._purge.commands()
        return [(dpid, command) for dpid in self._installed for command in purge]

    def _wanted(self, dpid: int, now: float) -> dict[int, Rule]:
        """A switch's standing rules, by cookie."""
        sets = [RuleSet("fabric", self.fabric.version, self.fabric.rules(dpid, self._switching))]
        if self.cluster:
            sets += self.cluster.rules(dpid, now)
        wanted: dict[int, Rule] = {}
        for name, made_from, rules in sets:
            made = self._made.get((dpid, name))
            if made is None or made[0] != made_from:
                made = self._made[dpid, name] = made_from, {fingerprint(one): one for one in rules}
            wanted |= made[1]
        return wanted

    def _reconcile(self, now: float) -> Iterator[tuple[int, Command]]:
        settled = self._settled(now)
        cluster = self.cluster and self.cluster.state(now)
        state = self.fabric.version, settled, cluster
        switches = len(self._installed)
        hurried = switches > SMALL_NETWORK and now - self._reconciled < round_s(switches)
        if state == self._state or (hurried and state[1:] == self._state[1:]):
            return
        self._state, self._ways, self._reconciled = state, (self.fabric.paths, cluster), now
        for dpid, installed in self._installed.items():
            wanted = self._wanted(dpid, now)
            # Later tables first, so that no packet is sent to one that is still empty.
            # In each, exceptions before the rule that they are an exception to.
            new = wanted.keys() - installed
            for cookie in sorted(new, key=lambda c: (-wanted[c].table, -wanted[c].priority, c)):
                yield dpid, Add(wanted[cookie], cookie)
            # The last master's ways to hosts on switches that have yet to connect are still good.
            spared = self._inherited.get(dpid, set()) - wanted.keys()
            for cookie in (installed | spared if settled else installed - spared) - wanted.keys():
                yield dpid, Remove(cookie)
            self._inherited[dpid] = set() if settled else spared
            self._installed[dpid] = set(wanted)
