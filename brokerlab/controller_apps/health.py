"""Where each broker is, and what its probes say is wrong with it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from random import Random

from brokerlab.controller_apps.fabric.switching import SETTLE_S, Fabric
from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import (
    Add,
    Outbox,
    Output,
    Remove,
    Rule,
    Send,
    SwitchPort,
    fingerprint,
)
from brokerlab.controller_apps.virtual_ip import chain
from brokerlab.controller_apps.virtual_ip.pipeline import BrokerLocation, Pipeline
from brokerlab.controller_apps.virtual_ip.probes import IDLE_PATIENCE, UNKNOWN, Probe
from brokerlab.formats.controller_config import VirtualCluster
from brokerlab.protocols.chain import PROBE, tag
from brokerlab.protocols.packets import ARP_REPLY, ARP_REQUEST, BROADCAST, Arp, Segment

SEARCH_S = 0.5
LOSSY, UNUSABLE = 0.06, 0.25
"""The round-trip loss at which a standby is taken out: if a better one remains, and if not."""

_UNREACHABLE = ("silent", "port-down", "split", "not-forwarding")


class Health:
    def __init__(
        self,
        config: VirtualCluster,
        pipeline: Pipeline,
        fabric: Fabric,
        members: Membership,
        rng: Random,
        out: Outbox,
        now: float,
    ) -> None:
        self._config = config
        self._pipeline = pipeline
        self._fabric = fabric
        self._members = members
        self._rng = rng
        self._out = out
        self._started = now
        self.probes: dict[str, Probe] = {}
        self.troubles: dict[str, str | None] = {}
        self.kept_side: frozenset[int] | None = None
        """In a split network: the switches whose brokers go on serving."""
        self._kept_for: object = None
        self._standbys: list[str] = []
        """The brokers that are well, and have none of the cluster's clients."""
        self._searched = float("-inf")
        self._searched_for: Hashable = None
        self._clocks: defaultdict[int, float] = defaultdict(float)
        """Each switch's clock for probes. A round adds one interval at most, so while rounds are
        long, as they are with no client, brokers are asked and judged that much more slowly."""
        self._signs_of_life: set[tuple[int, Rule]] = set()

    def chain(self) -> list[str]:
        return self._members.chain() if self._pipeline.mirror else []

    def clock(self, probe: Probe) -> float:
        return self._clocks[probe.site.place.dpid]

    def sites(self) -> list[BrokerLocation]:
        """The brokers that have been found. A removed one counts until it has left the chain."""
        records, chained = self._members.records, self.chain()
        present = (name for name in records if name in chained or not records[name].removed)
        return [self.probes[name].site for name in present if name in self.probes]

    def probe_at(self, address: str) -> Probe | None:
        return next((p for p in self.probes.values() if p.site.address == address), None)

    def is_chain_broken_for(self, name: str) -> bool:
        """Whether a broker's packets would be lost at another member of the chain."""
        others = (other for other in self.chain() if other != name)
        return any(self.troubles.get(other) in _UNREACHABLE for other in others)

    def locate(self, name: str, mac: str, place: SwitchPort, number: int | None = None) -> None:
        """A broker keeps its number, also from one master to the next: frames under way bear it."""
        taken = {probe.site.number for other, probe in self.probes.items() if other != name}
        if number is None and name in self.probes:
            number = self.probes[name].site.number
        if number is None or number in taken:
            number = next(free for free in itertools.count() if free not in taken)
        site = BrokerLocation(name, number, self._members.records[name].address, mac, place)
        settings = self._pipeline, self._config.probes, self._rng, self._out
        self.probes[name] = Probe(site, self._clocks[place.dpid], *settings)

    def switch_up(self, dpid: int) -> None:
        self._signs_of_life = {sign for sign in self._signs_of_life if sign[0] != dpid}

    def packets_counted(self, place: SwitchPort, received: int) -> None:
        for probe in self.probes.values():
            if probe.site.place == place and not self._fabric.is_shared(place):
                probe.port_counted(received, self.clock(probe))

    def arp_seen(self, place: SwitchPort, arp: Arp) -> None:
        for name, record in self._members.records.items():
            if record.address == arp.sender_ip and not record.removed:
                probe = self.probes.get(name)
                if probe and (probe.site.mac, probe.site.place) == (arp.sender_mac, place):
                    if arp.operation == ARP_REPLY:
                        probe.arp_answered(self.clock(probe))
                elif not probe or record.standing == "out":
                    self.locate(name, arp.sender_mac, place)

    def has_news_of(self, probe: Probe) -> bool:
        """Whether a broker had a trouble when it was last judged, or has one now."""
        return bool(self.troubles.get(probe.site.name) or probe.trouble(self.clock(probe), 1, 1))

    def frame_returned(self, segment: Segment) -> bool:
        """A host has sent back a tagged frame: a probe, or a client's. Returns if that is news."""
        for probe in self.probes.values():
            if probe.forwarding and probe.site.mac == segment.source.mac:
                clock = self.clock(probe)
                probe.heard(clock)
                if segment.target.mac == tag(PROBE):
                    probe.forwarding.probe_returned(segment.seq, clock)
                else:
                    probe.forwarding.frame_returned(clock)
                return self.has_news_of(probe)
        return False

    def round_done(self, dpid: int, period_s: float) -> list[BrokerLocation]:
        """Advance a switch's clock and probe its brokers. Returns those."""
        self._clocks[dpid] += min(period_s, self._config.probes.interval)
        asked = [s for s in self.sites() if s.place.dpid == dpid and self._fabric.is_edge(s.place)]
        for site in asked:
            self.probes[site.name].ask(self._clocks[dpid], site.name in self._standbys)
        return asked

    def search(self, now: float) -> None:
        """Ask every edge port for the brokers that were never found, or may have moved."""
        records, pipeline = self._members.records, self._pipeline
        missing = [
            Arp(ARP_REQUEST, pipeline.mac, pipeline.address, BROADCAST, record.address)
            for name, record in records.items()
            if not record.removed
            if name not in self.probes or self.troubles.get(name) in ("silent", "port-down")
        ]
        state = self._fabric.version if len(self.probes) < len(records) else None
        if not missing or (now - self._searched < SEARCH_S and state == self._searched_for):
            return
        self._searched, self._searched_for = now, state
        for dpid in self._fabric.switches:
            if everywhere := tuple(map(Output, self._fabric.edges(dpid))):
                for request in missing:
                    self._out.tell(dpid, Send(request.frame(), everywhere))

    def choose_side(self, entries: Iterator[int], now: float) -> bool:
        """In a split, keep the side with the most serving brokers, or else the most clients.

        `entries` are the clients' switches. Brokers on a switch that we do not reach count only
        while it may be about to connect. Returns whether a side has just been chosen.
        """
        fabric = self._fabric
        if len(fabric.paths.sides) < 2:
            self._kept_for = self.kept_side = None
            return False
        serving, early = self._members.serving(), now - self._started < SETTLE_S
        homes = Counter(
            site.place.dpid
            for site in self.sites()
            if site.name in serving
            if (fabric.port(site.place) if fabric.reaches(site.place.dpid) else early)
        )
        if (fabric.paths, homes) == self._kept_for:
            return False
        self._kept_for, self.kept_side = (fabric.paths, homes), None
        if not homes:
            return False
        clients = Counter(entries)

        def worth(side: frozenset[int]) -> tuple[int, ...]:
            brokers = sum(homes[dpid] for dpid in side)
            return brokers, sum(clients[dpid] for dpid in side), len(side), -min(side)

        self.kept_side = max(fabric.paths.sides, key=worth)
        return True

    def judge(self, counts: Counter[str]) -> None:
        """Find each broker's trouble. While one serves well, those with no client get more time."""
        records, clients, chained = self._members.records, counts.total(), self.chain()
        for name, probe in self.probes.items():
            # A listener repeats the others' clients' logins on its own broker.
            load = clients if self._config.has_listeners else counts[name]
            probe.count_clients(load, self.clock(probe), evicted=records[name].standing == "out")
        self.troubles = troubles = {name: self._trouble(name) for name in records}
        well = [name for name in self._members.serving() if troubles[name] is None]
        self._standbys = [name for name in well if clients and not counts[name]]
        for name, record in records.items():
            if counts[name] or not well:
                continue
            if troubles[name] and record.standing != "out":
                host_patience = 1 if clients and name in chained else IDLE_PATIENCE
                troubles[name] = self._trouble(name, host_patience, IDLE_PATIENCE)
            if troubles[name] is None and self._is_too_lossy(name, well):
                troubles[name] = "lossy"

    def _trouble(self, name: str, host_patience: int = 1, process_patience: int = 1) -> str | None:
        if (probe := self.probes.get(name)) is None:
            return UNKNOWN
        place = probe.site.place
        if self.kept_side is not None and place.dpid not in self.kept_side:
            return "split"
        if not self._fabric.reaches(place.dpid):
            return UNKNOWN
        if self._fabric.port(place) is None:
            probe.forget_answer()
            return "port-down"
        return probe.trouble(self.clock(probe), host_patience, process_patience)

    def _loss(self, name: str) -> float:
        forwarding = self.probes[name].forwarding
        return forwarding.loss if forwarding else 0.0

    def _is_too_lossy(self, name: str, well: list[str]) -> bool:
        """The last standby is worth slow clients. Loss that all share is not this link's."""
        if (loss := self._loss(name)) < LOSSY:
            return False
        better = sum(3 * self._loss(other) < loss for other in well)
        return better >= (1 if loss >= UNUSABLE else 2)

    def listen_to_suspects(self, counts: Counter[str]) -> None:
        """Have the switches report the packets of brokers whose answers are late.

        These rules come and go too often to be among the standing ones.
        """
        chained, signs = self.chain(), set()
        for name, probe in self.probes.items():
            site, clock = probe.site, self.clock(probe)
            if counts[name] and (probe.host_is_late(clock) or probe.process_is_late(clock)):
                signs.add((site.place.dpid, self._pipeline.sign_of_life(site)))
            if name in chained and probe.host_is_late(clock):
                signs.add((site.place.dpid, chain.sign_of_life(self._pipeline, site)))
        for dpid, sign in sorted(signs - self._signs_of_life, key=repr):
            self._out.tell(dpid, Add(sign, fingerprint(sign)))
        for dpid, sign in sorted(self._signs_of_life - signs, key=repr):
            self._out.tell(dpid, Remove(fingerprint(sign), sign))
        self._signs_of_life = signs
