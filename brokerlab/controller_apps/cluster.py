"""The Software-Defined Cluster: probes, membership, policy and connections, acting together.

A failover goes in this order. The broker's rules are removed and its clients reset. Once they
have answered, nothing more of theirs can reach it, and the listeners are told. A new connection
waits until its broker's listener has applied all that the old ones did.
"""

import itertools
from collections.abc import Iterator
from random import Random

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.health import Health
from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import (
    Dump,
    Found,
    Outbox,
    PacketIn,
    RuleSet,
    SwitchPort,
)
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.controller_apps.placement import Placement
from brokerlab.controller_apps.virtual_ip import chain, switch_placement
from brokerlab.controller_apps.virtual_ip.client_list import ClientList
from brokerlab.controller_apps.virtual_ip.connections import Connections
from brokerlab.controller_apps.virtual_ip.next_hops import NextHops
from brokerlab.controller_apps.virtual_ip.pipeline import (
    PROBE_PORTS,
    TO_BROKER,
    TO_CLIENT,
    Pipeline,
)
from brokerlab.controller_apps.virtual_ip.policies import Policy, SwitchPolicy
from brokerlab.controller_apps.virtual_ip.segments import Segments
from brokerlab.controller_apps.virtual_ip.traffic import POLL_S
from brokerlab.controller_apps.virtual_ip.view_barrier import CACHE_LAG_S, ViewBarrier
from brokerlab.formats.control import Status, View
from brokerlab.formats.controller_config import VirtualCluster
from brokerlab.formats.events.controller import ConnectionUnfollowed
from brokerlab.protocols.chain import is_tag
from brokerlab.protocols.packets import (
    ACK,
    FIN,
    RST,
    SYN,
    Arp,
    Segment,
)

FENCE_S = 0.1
"""The longest wait for a broker's clients to answer. Some may have died with it."""
REPEATS_S = (0.004, 0.012, 0.025, CACHE_LAG_S)
"""When SYNs go again after a member has left the chain: a switch's cache may still visit it."""
AUDIT_S, AUDIT_PARTS = 1.0, 32
"""A switch's report of a connection that it placed can be lost. So the ports that it has chosen
are read, a part at a time, since all at once could hold up a failover."""

_NOTE, _NEXT_HOPS_NOTE = 2, 4


class Cluster:
    def __init__(
        self,
        config: VirtualCluster,
        policy: Policy,
        tables: Tables,
        fabric: Fabric,
        first_epoch: int,
        rng: Random,
        out: Outbox,
        now: float,
    ) -> None:
        self._policy = policy
        self._tables = tables
        self._fabric = fabric
        self._out = out
        mirror = config.replication == "mirror"
        self.pipeline = Pipeline(tables, str(config.virtual_ip), config.ports, mirror)
        self.members = Membership(config, first_epoch, now, out)
        self.health = Health(config, self.pipeline, fabric, self.members, rng, out, now)
        self.connections = Connections(self.pipeline, fabric, rng, out)
        self.segments = Segments(self.connections, self.pipeline, fabric, self.health.sites, out)
        self._placement = Placement(
            policy, fabric, self.members, self.health, self.connections, self.segments, out
        )
        self.probes, self.traffic = self.health.probes, self._placement.traffic
        self.client_list = ClientList(self.connections, first_epoch)
        self._views = ViewBarrier(out)
        self._next_hops = NextHops(self.connections)
        self._chained: list[str] = []
        self._repeats_at: list[float] = []
        self._fences: dict[str, float] = {}
        """Evicted brokers whose clients have yet to answer, each with the end of the wait."""
        self._polled = float("-inf")
        self._audited, self._audits = now, itertools.count()
        self._has_listeners = config.has_listeners

    @property
    def view(self) -> View | None:
        """The newest view that the switches have taken from us, with the rules for its chain."""
        return self._views.published

    @property
    def next_due(self) -> float | None:
        """When `step` has work, if nothing happens before."""
        hurried = (probe.hurry_at for probe in self.probes.values())
        due = (self.connections.resets.next_due, *self._repeats_at[:1], *hurried)
        return min((time for time in due if time is not None), default=None)

    def homes(self) -> set[int]:
        """The switches that have a broker."""
        return {probe.site.place.dpid for probe in self.probes.values()}

    def switch_up(self, dpid: int, dump: list[Found], now: float) -> None:
        note = self._tables.read_note(_NOTE, dump)
        if note and note["address"] == self.pipeline.address and self.members.recall(note, now):
            for name, (address, mac, *place) in note["sites"].items():
                if self.members.records[name].address == address:
                    self.health.locate(
                        name, mac, SwitchPort(*place), note.get("numbers", {}).get(name)
                    )
            self._views.inherit(self.health.chain())
        self._next_hops.recall(self._tables.read_note(_NEXT_HOPS_NOTE, dump) or {})
        self.audit(dpid, dump, False, now)
        self.client_list.ask_back()
        self.health.switch_up(dpid)
        self._views.switch_up(dpid)

    def audit(self, dpid: int, dump: list[Found], prune: bool, now: float) -> None:
        """Bring what we know of the connections and what a switch holds of them into line."""
        self.adopt(dump, now)
        self.connections.reconcile(dpid, dump, prune)

    def adopt(self, dump: list[Found], now: float) -> None:
        """Take over the connections in a dump that we did not know, or end them."""
        sites = {probe.site.address: probe.site for probe in self.probes.values()}
        self.connections.adopt(dump, sites, now)
        serving = self.members.serving()
        self.connections.strand_where(lambda c: bool(c.site and c.site.name not in serving), now)

    def counted(self, dpid: int, dump: list[Found], now: float) -> None:
        for site in self.health.sites():
            if site.place.dpid == dpid:
                total = sum(
                    found.byte_count
                    for found in dump
                    if found.match.get("reg0") in (TO_BROKER, TO_CLIENT)
                    if {site.mac, site.address} & set(found.match.values())
                )
                self.traffic[site.name].counted(total, now)

    def arp_seen(self, place: SwitchPort, arp: Arp) -> None:
        if self._fabric.is_edge(place):
            self._next_hops.announced(arp.sender_ip, arp.sender_mac)
            self.health.arp_seen(place, arp)

    def new_host_sent(self, segment: Segment) -> None:
        """The first frame from a MAC address at a port may belong to an open connection."""
        if segment.target.ip == self.pipeline.address:
            self.connections.sent_from_new_mac(segment)

    def segment_seen(self, packet: PacketIn, segment: Segment, now: float) -> bool:
        """Returns whether it calls for a `step`. A good answer, or a mere report, does not."""
        tables, segments, health = self._tables, self.segments, self.health
        if is_tag(segment.target.mac):
            if packet.table == tables.rewrite:
                segments.missed_in_chain(packet, segment, now)
                return True
            return health.frame_returned(segment)
        probe = None
        if segment.target.port not in self.pipeline.ports:
            probe = health.probe_at(segment.source.ip)
            if probe is None or probe.site.place != packet.place:
                if not probe and packet.table == tables.rewrite and not segment.flags & RST:
                    self._out.send(packet.place, segment.reset().frame())
                return False
            probe.heard(health.clock(probe))
        if packet.table == tables.sort:
            if probe and segment.size:
                probe.wrote(health.clock(probe))
        elif probe and segment.target.port in PROBE_PORTS:
            if packet.table == tables.rewrite:
                probe.answered(segment, health.clock(probe))
                if segment.flags & RST and probe.awaits(segment):  # taken, and then dropped
                    return probe.hurry(now)
            return health.has_news_of(probe)
        elif packet.table in (tables.flags, tables.pick):
            segments.reported(packet, segment, now)
            if probe and segment.flags & (FIN | RST):
                return probe.hurry(now)
        elif packet.table == tables.remap:
            return self._placed_by_switch(packet, segment, now)
        elif not probe and segment.flags & (SYN | ACK | RST) == SYN:
            self._next_hops.client_came(segment.source.ip, segment.source.mac)
            segments.requested(packet, segment, self.members.taking_clients(), now)
        else:
            refusal = segments.missed(packet, segment, self._placement.slots, now)
            if refusal and probe and segment.source.port == self.pipeline.ports[0]:
                probe.refused()
        return packet.table == tables.rewrite

    def _placed_by_switch(self, packet: PacketIn, syn: Segment, now: float) -> bool:
        for probe in self.probes.values():
            if probe.site.mac == syn.target.mac:
                self.members.used()
                self._next_hops.client_came(syn.source.ip, syn.source.mac)
                known = self.segments.placed_by_switch(packet, syn, probe.site, now)
                if probe.site.name not in self.members.serving():
                    self.connections.strand(known, now)
                    return True
        return False

    def round_done(self, dpid: int, period_s: float, now: float) -> None:
        for site in self.health.round_done(dpid, period_s):
            if site.name not in self._fences and self.health.troubles.get(site.name) != "silent":
                self.connections.clear_broker(site, now)
        if dpid == min(self.homes(), default=None):
            self._send_end_markers()  # again, since one may be lost

    def _send_end_markers(self) -> None:
        if self._fences or not self.pipeline.mirror:
            return
        for name in self.members.unapplied():
            record = self.members.records[name]
            self.segments.show_listeners(
                name, self.pipeline.end_marker(record.address, record.ended)
            )

    def tick(self, now: float) -> None:
        self.health.search(now)
        self.segments.tidy(now)
        if self._has_listeners and self.view:
            self.client_list.refresh(now)
        if now - self._polled >= POLL_S:
            self._polled = now
            for dpid in {site.place.dpid for site in self.health.sites()}:
                self._out.tell(dpid, Dump(self._tables.rewrite))
        if now - self._audited >= AUDIT_S:
            self._audited, part = now, (next(self._audits) % AUDIT_PARTS, AUDIT_PARTS - 1)
            for dpid in self.homes():
                self._out.tell(dpid, Dump(self._tables.taken, (("reg1", part),)))

    def step(self, now: float) -> None:
        """Act on everything that has been seen since the last step."""
        members, connections, health = self.members, self.connections, self.health
        if health.choose_side((known.entry for known in connections), now):
            kept = health.kept_side or ()
            connections.strand_where(lambda known: known.entry not in kept, now)
        for name, record in members.records.items():
            probe = self.probes.get(name)
            gone = record.removed and record.standing == "out" and name not in self._fences
            gone = gone and name not in health.chain()
            if probe and (gone or probe.site.address != record.address):
                connections.clear_broker(self.probes.pop(name).site, now)
        for probe in self.probes.values():
            probe.ask_if_hurried(now)
        health.judge(connections.counts)
        for name in members.step(health.troubles, connections.counts, now):
            if probe := self.probes.get(name):
                connections.fence(probe.site, now)
                if members.records[name].cause != "port-down":
                    self._fences[name] = now + FENCE_S
        connections.resets.elicit_acks(now)
        self._fences = {
            name: deadline
            for name, deadline in self._fences.items()
            if now < deadline and connections.resets.awaits_clients_of(name)
        }
        self._placement.place_waiting(now)
        self._placement.update_slots(now)
        health.listen_to_suspects(connections.counts)
        self._follow_chain(now)
        self._publish(now)

    def _follow_chain(self, now: float) -> None:
        chained = self.health.chain()
        if set(self._chained) - set(chained):
            self._repeats_at = [now + wait_s for wait_s in REPEATS_S]
            self._views.chain_sent(chained, self._connected())
        self._chained = list(chained)
        if self._repeats_at and now >= self._repeats_at[0]:
            self._repeats_at = [due for due in self._repeats_at if due > now]
            self.segments.repeat_syns()
            if not self._repeats_at:
                self.segments.repeat_syn_acks()

    def _connected(self) -> list[int]:
        return [dpid for dpid in self._fabric.switches if self._fabric.reaches(dpid)]

    def _publish(self, now: float) -> None:
        members = self.members
        if not self._fences and self._views.is_behind(members.epoch, self._chained):
            self._send_end_markers()
            self._views.propose(members.view(), self._chained, self._connected())
        serving = (self.probes[name] for name in members.serving() if name in self.probes)
        self._views.publish((probe.site.place.dpid for probe in serving), now)

    def barrier_done(self, dpid: int, number: int, now: float) -> None:
        self._views.answered(dpid, number, now)

    def reported(self, status: Status, now: float) -> bool:
        """Take a listener's status in. Returns whether it calls for a `step`."""
        is_news = self.members.reported(status, now)
        for stream, reason in status.unfollowed.items():
            self.reset_unfollowed(stream, reason, now)
        return is_news

    def reset_unfollowed(self, stream: int, reason: str, now: float) -> None:
        """Reset, at both ends, a connection that a listener cannot follow, if it is still open."""
        if (known := self.connections.of_stream(stream)) is None:
            return
        address = known.client.ip
        self._out.emit(ConnectionUnfollowed(address, known.client.port, reason))
        self.connections.strand(known, now)
        shared = any(other.client.ip == address and not other.syn for other in self.connections)
        self._placement.shut_out.strike(address, known.since, shared, reason, now)

    def state(self, now: float) -> object:
        """Differs whenever `rules` would."""
        clients = self._placement.shut_out.addresses(now), self._next_hops.routers
        brokers = self.health.sites(), self.health.chain(), self._placement.slots
        return self.members.epoch, brokers, clients

    def rules(self, dpid: int, now: float) -> Iterator[RuleSet]:
        pipeline, sites, paths = self.pipeline, self.health.sites(), self._fabric.paths
        yield RuleSet("virtual IP", (sites, paths), pipeline.rules(dpid, sites, paths))
        if pipeline.mirror:
            chained = self.health.chain()
            chain_rules = chain.rules(pipeline, dpid, sites, chained, paths)
            yield RuleSet("chain", (sites, chained, paths), chain_rules)
        if isinstance(self._policy, SwitchPolicy):
            standing = switch_placement.standing_rules(pipeline, dpid, sites, self._has_listeners)
            yield RuleSet("placing", sites, standing)
            slots = [site for site in self._placement.slots if paths.joined(dpid, site.place.dpid)]
            slot_rules = switch_placement.slot_rules(pipeline, dpid, slots, self._has_listeners)
            yield RuleSet("slots", slots, slot_rules)
            shut_out = self._placement.shut_out.addresses(now)
            asking = (switch_placement.ask_controller(pipeline, address) for address in shut_out)
            yield RuleSet("shut out", shut_out, asking)
        places = {site.name: [site.address, site.mac, *site.place] for site in sites}
        note = self.members.note() | {"address": pipeline.address, "sites": places}
        note["numbers"] = {site.name: site.number for site in sites}
        notes = (_NOTE, note), (_NEXT_HOPS_NOTE, self._next_hops.routers)
        yield RuleSet("notes", notes, itertools.starmap(self._tables.note, notes))
