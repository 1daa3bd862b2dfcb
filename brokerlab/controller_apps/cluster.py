"""The Software-Defined Cluster: probes, membership, policy and connections, acting together.

A failover goes in this order. The broker's rules are removed and its clients reset. Once they
have answered, nothing more of theirs can reach it, and the listeners are told. A new connection
waits until its broker's listener has applied all that the old ones did.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from random import Random

from brokerlab.controller_apps.fabric.switching import SETTLE_S, Fabric
from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import (
    Add,
    Dump,
    Found,
    Outbox,
    Output,
    PacketIn,
    Remove,
    Rule,
    Send,
    SwitchPort,
    fingerprint,
)
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.controller_apps.virtual_ip import chain
from brokerlab.controller_apps.virtual_ip.connections import Connection, Connections
from brokerlab.controller_apps.virtual_ip.next_hops import NextHops
from brokerlab.controller_apps.virtual_ip.pipeline import (
    PROBE_PORTS,
    TO_BROKER,
    TO_CLIENT,
    BrokerLocation,
    Pipeline,
)
from brokerlab.controller_apps.virtual_ip.policies import Candidate, LeastConnections, Policy
from brokerlab.controller_apps.virtual_ip.probes import IDLE_PATIENCE, UNKNOWN, Probe
from brokerlab.controller_apps.virtual_ip.shut_out import ShutOut
from brokerlab.controller_apps.virtual_ip.traffic import POLL_S, Traffic
from brokerlab.controller_apps.virtual_ip.view_barrier import CACHE_LAG_S, ViewBarrier
from brokerlab.formats.control import Status, View
from brokerlab.formats.controller_config import VirtualCluster
from brokerlab.formats.events.controller import ConnectionUnfollowed
from brokerlab.formats.events.verdict import PolicyFailed
from brokerlab.protocols.chain import PROBE, is_tag, tag
from brokerlab.protocols.packets import (
    ACK,
    ARP_REPLY,
    ARP_REQUEST,
    BROADCAST,
    FIN,
    RST,
    SYN,
    Arp,
    Segment,
)

FENCE_S = 0.1
"""The longest wait for a broker's clients to answer. Some may have died with it."""
SEARCH_S = 0.5

LOSSY, UNUSABLE = 0.06, 0.25
"""The round-trip loss at which a standby is taken out: if a better one remains, and if not."""

_NOTE, _NEXT_HOPS_NOTE = 2, 4
_UNREACHABLE = ("silent", "port-down", "split", "not-forwarding")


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
        self._config = config
        self._policy = policy
        self._tables = tables
        self._fabric = fabric
        self._rng = rng
        self._out = out
        mirror = config.replication == "mirror"
        self.pipeline = Pipeline(tables, str(config.virtual_ip), config.ports, mirror)
        self.members = Membership(config, first_epoch, now, out)
        self.connections = Connections(self.pipeline, fabric, self._sites, rng, out)
        self.probes: dict[str, Probe] = {}
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.troubles: dict[str, str | None] = {}
        self._views = ViewBarrier(out)
        self._next_hops = NextHops(self.connections)
        self._shut_out = ShutOut(out)
        self._chained: list[str] = []
        self._repeat_handshakes_at: float | None = None
        self._fences: dict[str, float] = {}
        self._kept: frozenset[int] | None = None
        self._kept_for: object = None
        self._searched = self._polled = float("-inf")
        self._searched_for: Hashable = None
        self._clocks: defaultdict[int, float] = defaultdict(float)
        """Each switch's clock for probes. A round adds one interval at most, so while rounds are
        long, as they are with no client, brokers are asked and judged that much more slowly."""
        self._started = now
        self._policy_failed = False
        self._signs_of_life: set[tuple[int, Rule]] = set()

    @property
    def view(self) -> View | None:
        """The newest view that the switches have taken from us, with the rules for its chain."""
        return self._views.published

    def _chain(self) -> list[str]:
        return self.members.chain() if self.pipeline.mirror else []

    def _clock(self, site: BrokerLocation) -> float:
        return self._clocks[site.place.dpid]

    def _sites(self) -> list[BrokerLocation]:
        records, chained = self.members.records, self._chain()
        present = (name for name in records if name in chained or not records[name].removed)
        return [self.probes[name].site for name in present if name in self.probes]

    def homes(self) -> set[int]:
        """The switches that have a broker."""
        return {probe.site.place.dpid for probe in self.probes.values()}

    def _probe_at(self, address: str) -> Probe | None:
        return next((p for p in self.probes.values() if p.site.address == address), None)

    def _locate(self, name: str, mac: str, place: SwitchPort, number: int | None = None) -> None:
        """A broker keeps its number, also from one master to the next: frames under way bear it."""
        taken = {probe.site.number for other, probe in self.probes.items() if other != name}
        if number is None and name in self.probes:
            number = self.probes[name].site.number
        if number is None or number in taken:
            number = next(free for free in itertools.count() if free not in taken)
        site = BrokerLocation(name, number, self.members.records[name].address, mac, place)
        settings = self.pipeline, self._config.probes, self._rng, self._out
        self.probes[name] = Probe(site, self._clock(site), *settings)

    def switch_up(self, dpid: int, dump: list[Found], now: float) -> None:
        note = self._tables.read_note(_NOTE, dump)
        if note and note["address"] == self.pipeline.address and self.members.recall(note, now):
            for name, (address, mac, *place) in note["sites"].items():
                if self.members.records[name].address == address:
                    self._locate(name, mac, SwitchPort(*place), note.get("numbers", {}).get(name))
            self._views.inherit(self._chain())
        self._next_hops.recall(self._tables.read_note(_NEXT_HOPS_NOTE, dump) or {})
        self.audit(dpid, dump, False, now)
        self._signs_of_life = {sign for sign in self._signs_of_life if sign[0] != dpid}
        self._views.switch_up(dpid)

    def audit(self, dpid: int, dump: list[Found], prune: bool, now: float) -> None:
        """Bring what we know of the connections and what a switch holds of them into line."""
        sites = {probe.site.address: probe.site for probe in self.probes.values()}
        self.connections.adopt(dump, sites, now)
        serving = self.members.serving()
        self.connections.strand_where(lambda c: bool(c.site and c.site.name not in serving), now)
        self.connections.reconcile(dpid, dump, prune)

    def counted(self, dpid: int, dump: list[Found], now: float) -> None:
        for site in self._sites():
            if site.place.dpid == dpid:
                total = sum(
                    found.byte_count
                    for found in dump
                    if found.match.get("reg0") in (TO_BROKER, TO_CLIENT)
                    if {site.mac, site.address} & set(found.match.values())
                )
                self.traffic[site.name].counted(total, now)

    def packets_counted(self, place: SwitchPort, received: int) -> None:
        for probe in self.probes.values():
            if probe.site.place == place and not self._fabric.is_shared(place):
                probe.port_counted(received, self._clock(probe.site))

    def arp_seen(self, place: SwitchPort, arp: Arp) -> None:
        if not self._fabric.is_edge(place):
            return
        self._next_hops.announced(arp.sender_ip, arp.sender_mac)
        for name, record in self.members.records.items():
            if record.address == arp.sender_ip and not record.removed:
                probe = self.probes.get(name)
                if probe and (probe.site.mac, probe.site.place) == (arp.sender_mac, place):
                    if arp.operation == ARP_REPLY:
                        probe.arp_answered(self._clock(probe.site))
                elif not probe or record.standing == "out":
                    self._locate(name, arp.sender_mac, place)

    def new_host_sent(self, segment: Segment) -> None:
        """The first frame from a MAC address at a port may belong to an open connection."""
        if segment.target.ip == self.pipeline.address:
            self.connections.sent_from_new_mac(segment)

    def _returned(self, packet: PacketIn, segment: Segment) -> None:
        """A frame of the chain."""
        if packet.table == self._tables.rewrite:
            self.connections.missed_in_chain(packet, segment)
            return
        for probe in self.probes.values():
            if probe.forwarding and probe.site.mac == segment.source.mac:
                clock = self._clock(probe.site)
                probe.heard(clock)
                if segment.target.mac == tag(PROBE):
                    probe.forwarding.probe_returned(segment.seq, clock)
                else:
                    probe.forwarding.frame_returned(clock)

    def segment_seen(self, packet: PacketIn, segment: Segment, now: float) -> None:
        tables, connections = self._tables, self.connections
        if is_tag(segment.target.mac):
            self._returned(packet, segment)
            return
        probe = None
        if segment.target.port not in self.pipeline.ports:
            probe = self._probe_at(segment.source.ip)
            if probe is None or probe.site.place != packet.place:
                if not probe and packet.table == tables.rewrite and not segment.flags & RST:
                    self._out.send(packet.place, segment.reset().frame())
                return
            probe.heard(self._clock(probe.site))
        if packet.table == tables.sort:
            if probe and segment.size:
                probe.wrote(self._clock(probe.site))
        elif probe and segment.target.port in PROBE_PORTS:
            if packet.table == tables.rewrite:
                probe.answered(segment, self._clock(probe.site))
        elif packet.table == tables.flags:
            connections.copied(segment, now)
            if probe and segment.flags & (FIN | RST):
                probe.hurry(now)
        elif packet.table == tables.remap:
            self._placed_by_switch(segment, packet.registers["reg1"], now)
        elif not probe and segment.flags & (SYN | ACK | RST) == SYN:
            self._next_hops.client_came(segment.source.ip, segment.source.mac)
            connections.requested(packet, segment, self.members.taking_clients(), now)
        else:
            refusal = connections.missed(packet, segment, now)
            if refusal and probe and segment.source.port == self.pipeline.ports[0]:
                probe.refused()

    def _placed_by_switch(self, syn: Segment, mapped: int, now: float) -> None:
        for probe in self.probes.values():
            if probe.site.mac == syn.target.mac:
                self.members.used()
                self._next_hops.client_came(syn.source.ip, syn.source.mac)
                self.connections.placed_by_switch(syn, probe.site, mapped, now)
                if probe.site.name not in self.members.serving():
                    self.connections.fence(probe.site, now)

    def round_done(self, dpid: int, period_s: float, now: float) -> None:
        self._clocks[dpid] += min(period_s, self._config.probes.interval)
        for site in self._sites():
            if site.place.dpid == dpid and self._fabric.is_edge(site.place):
                self.probes[site.name].ask(self._clock(site))
                if site.name not in self._fences and self.troubles.get(site.name) != "silent":
                    self.connections.clear_broker(site, now)
        if dpid == min(self.homes(), default=None):
            self._send_end_markers()  # again, since one may be lost

    def _send_end_markers(self) -> None:
        if self._fences or not self.pipeline.mirror:
            return
        for name in self.members.unapplied():
            record = self.members.records[name]
            self.connections.witness(name, self.pipeline.end_marker(record.address, record.ended))

    def tick(self, now: float) -> None:
        self._search(now)
        if now - self._polled >= POLL_S:
            self._polled = now
            for dpid in {site.place.dpid for site in self._sites()}:
                self._out.tell(dpid, Dump(self._tables.rewrite))

    def _search(self, now: float) -> None:
        """Ask every edge port for the brokers that were never found, or may have moved."""
        missing = [
            record.address
            for name, record in self.members.records.items()
            if not record.removed
            if name not in self.probes or self.troubles.get(name) in ("silent", "port-down")
        ]
        state = self._fabric.version if len(self.probes) < len(self.members.records) else None
        if not missing or (now - self._searched < SEARCH_S and state == self._searched_for):
            return
        self._searched, self._searched_for = now, state
        for dpid in self._fabric.switches:
            everywhere = tuple(map(Output, self._fabric.edges(dpid)))
            if not everywhere:
                continue
            for address in missing:
                request = Arp(
                    ARP_REQUEST, self.pipeline.mac, self.pipeline.address, BROADCAST, address
                )
                self._out.tell(dpid, Send(request.frame(), everywhere))

    def _trouble(self, name: str, host_patience: int = 1, process_patience: int = 1) -> str | None:
        if (probe := self.probes.get(name)) is None:
            return UNKNOWN
        place = probe.site.place
        if self._kept is not None and place.dpid not in self._kept:
            return "split"
        if not self._fabric.reaches(place.dpid):
            return UNKNOWN
        if self._fabric.port(place) is None:
            probe.forget_answer()
            return "port-down"
        return probe.trouble(self._clock(probe.site), host_patience, process_patience)

    def _judge(self) -> dict[str, str | None]:
        """Each broker's trouble. While one serves well, those with no client get more time."""
        records, counts = self.members.records, self.connections.counts
        clients, chained = counts.total(), self._chain()
        for name, probe in self.probes.items():
            # A listener repeats the others' clients' logins on its own broker.
            load = clients if self._config.has_listeners else counts[name]
            evicted = records[name].standing == "out"
            probe.count_clients(load, self._clock(probe.site), evicted=evicted)
        troubles = {name: self._trouble(name) for name in records}
        well = [name for name in self.members.serving() if troubles[name] is None]
        for name, record in records.items():
            if counts[name] or not well:
                continue
            if troubles[name] and record.standing != "out":
                host_patience = 1 if clients and name in chained else IDLE_PATIENCE
                troubles[name] = self._trouble(name, host_patience, IDLE_PATIENCE)
            if troubles[name] is None and self._is_too_lossy(name, well):
                troubles[name] = "lossy"
        return troubles

    def _loss(self, name: str) -> float:
        forwarding = self.probes[name].forwarding
        return forwarding.loss if forwarding else 0.0

    def _is_too_lossy(self, name: str, well: list[str]) -> bool:
        """The last standby is worth slow clients. Loss that all share is not this link's."""
        if (loss := self._loss(name)) < LOSSY:
            return False
        better = sum(3 * self._loss(other) < loss for other in well)
        return better >= (1 if loss >= UNUSABLE else 2)

    def _choose_side(self, now: float) -> None:
        """In a split, keep the side with the most serving brokers, or else the most clients.

        Brokers on a switch that we do not reach count only while it may be about to connect.
        """
        fabric = self._fabric
        if len(fabric.paths.sides) < 2:
            self._kept_for = self._kept = None
            return
        serving, early = self.members.serving(), now - self._started < SETTLE_S
        homes = Counter(
            site.place.dpid
            for site in self._sites()
            if site.name in serving
            if (fabric.port(site.place) if fabric.reaches(site.place.dpid) else early)
        )
        if (fabric.paths, homes) == self._kept_for:
            return
        self._kept_for, self._kept = (fabric.paths, homes), None
        if not homes:
            return
        clients = Counter(known.entry for known in self.connections)

        def worth(side: frozenset[int]) -> tuple[int, ...]:
            brokers = sum(homes[dpid] for dpid in side)
            return brokers, sum(clients[dpid] for dpid in side), len(side), -min(side)

        kept = self._kept = max(fabric.paths.sides, key=worth)
        self.connections.strand_where(lambda known: known.entry not in kept, now)

    def step(self, now: float) -> None:
        """Act on everything that has been seen since the last step."""
        members, connections = self.members, self.connections
        self._choose_side(now)
        for name, record in members.records.items():
            probe = self.probes.get(name)
            gone = record.removed and record.standing == "out" and name not in self._fences
            gone = gone and name not in self._chain()
            if probe and (gone or probe.site.address != record.address):
                connections.clear_broker(self.probes.pop(name).site, now)
        self.troubles = self._judge()
        for name in members.step(self.troubles, connections.counts, now):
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
        self._place(now)
        self._listen_to_suspects()
        self._follow_chain(now)
        self._publish(now)

    def _follow_chain(self, now: float) -> None:
        chained = self._chain()
        if set(self._chained) - set(chained):
            self._repeat_handshakes_at = now + CACHE_LAG_S
            self._views.chain_sent(chained, self._connected())
        self._chained = list(chained)
        if self._repeat_handshakes_at is not None and now >= self._repeat_handshakes_at:
            self._repeat_handshakes_at = None
            self.connections.repeat_handshakes()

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

    def reported(self, status: Status, now: float) -> None:
        """Take a listener's status in."""
        self.members.reported(status, now)
        for stream, reason in status.unfollowed.items():
            self.reset_unfollowed(stream, reason, now)

    def reset_unfollowed(self, stream: int, reason: str, now: float) -> None:
        """Reset, at both ends, a connection that a listener cannot follow, if it is still open."""
        if (known := self.connections.of_stream(stream)) is None:
            return
        address = known.client.ip
        self._out.emit(ConnectionUnfollowed(address, known.client.port, reason))
        self._out.warn(f"a connection from {address} cannot be replicated, and is reset: {reason}")
        self.connections.strand(known, now)
        shared = any(other.client.ip == address and not other.syn for other in self.connections)
        self._shut_out.strike(address, known.since, shared, reason, now)

    def _usable(self) -> list[BrokerLocation]:
        names = self.members.taking_clients()
        return [s for s in self._sites() if s.name in names and self._fabric.reaches(s.place.dpid)]

    def _is_holding(self, name: str) -> bool:
        """Whether a broker's new clients must wait. In a broken chain their SYNs would be lost."""
        broken = (
            self.troubles.get(other) in _UNREACHABLE for other in self._chain() if other != name
        )
        return self.members.holding(name) or any(broken)

    def _place(self, now: float) -> None:
        connections = self.connections
        if not connections.waiting:
            return
        usable = self._usable()
        held = {site.name for site in usable if self._is_holding(site.name)}
        shut_out = self._shut_out.addresses(now)
        for known in list(connections.waiting):
            if known.client.ip in shut_out:
                if self._shut_out.is_refused(known.client.ip):
                    connections.refuse(known, now)
                continue
            if known.site and known.site not in usable:
                connections.strand(known, now)  # its broker was passed over while it waited
            if known.site is None:
                sites = {
                    site.name: site
                    for site in usable
                    if site.name not in known.refused_by
                    if self._fabric.paths.joined(known.entry, site.place.dpid)
                }
                if not sites:
                    if not self.members.expects_service():
                        connections.refuse(known, now)
                    continue
                name = self._choose(known, list(sites), now)
                self.members.used()
                self.traffic[name].placed(now)
                connections.assign(known, sites[name], now)
            if known.site and known.site.name not in held:
                connections.release(known)

    def _choose(self, known: Connection, names: list[str], now: float) -> str:
        candidates = []
        for name in names:
            count, traffic = self.connections.counts[name], self.traffic[name]
            young = min(count, traffic.unmeasured(now))
            weight = self.members.records[name].weight
            candidates.append(Candidate(name, weight, count, traffic.bits_per_s, young))
        client = known.client.ip, known.client.port
        try:
            return names[candidates.index(self._policy.choose(client, tuple(candidates)))]
        except Exception as error:  # a user's policy must not take the cluster down
            if not self._policy_failed:
                self._policy_failed = True
                self._out.emit(PolicyFailed(cause=repr(error)))
                self._out.warn(f"the policy failed, so least-connections stood in: {error!r}")
            return LeastConnections().choose(client, candidates).name

    def _listen_to_suspects(self) -> None:
        """These rules come and go too often to be among the standing ones."""
        counts, signs = self.connections.counts, set()
        for name, probe in self.probes.items():
            site, clock = probe.site, self._clock(probe.site)
            if counts[name] and (probe.host_is_late(clock) or probe.process_is_late(clock)):
                signs.add((site.place.dpid, self.pipeline.sign_of_life(site)))
            if name in self._chained and probe.host_is_late(clock):
                signs.add((site.place.dpid, chain.sign_of_life(self.pipeline, site)))
        for dpid, sign in sorted(signs ^ self._signs_of_life, key=repr):
            cookie = fingerprint(sign)
            self._out.tell(
                dpid, Add(sign, cookie) if (dpid, sign) in signs else Remove(cookie, sign)
            )
        self._signs_of_life = signs

    def _slots(self) -> list[BrokerLocation]:
        """While a failover is being applied the switches place nothing: the controller holds it."""
        usable = self._usable() if self._policy.in_switch else []
        if any(self._is_holding(site.name) for site in usable):
            return []
        return [site for site in usable for _ in range(self.members.records[site.name].weight)]

    def state(self, now: float) -> object:
        """Differs whenever `rules` would."""
        clients = self._shut_out.addresses(now), self._next_hops.routers
        return self.members.epoch, self._sites(), list(self._chain()), self._slots(), clients

    def rules(self, dpid: int, now: float) -> Iterator[Rule]:
        pipeline, sites, paths = self.pipeline, self._sites(), self._fabric.paths
        yield from pipeline.rules(dpid, sites, paths)
        if pipeline.mirror:
            yield from chain.rules(pipeline, dpid, sites, self._chain(), paths)
        yield from pipeline.flag_rules(self._policy.in_switch)
        if self._policy.in_switch:
            slots = [site for site in self._slots() if paths.joined(dpid, site.place.dpid)]
            yield from pipeline.placement_rules(dpid, slots)
            yield from map(pipeline.ask_controller, self._shut_out.addresses(now))
        places = {site.name: [site.address, site.mac, *site.place] for site in sites}
        note = self.members.note() | {"address": pipeline.address, "sites": places}
        note["numbers"] = {site.name: site.number for site in sites}
        yield self._tables.note(_NOTE, note)
        yield self._tables.note(_NEXT_HOPS_NOTE, self._next_hops.routers)
