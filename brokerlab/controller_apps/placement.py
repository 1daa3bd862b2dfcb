"""Which broker a new connection goes to, and when it has to wait or is refused."""

from collections import defaultdict
from collections.abc import Iterable

from brokerlab.controller_apps.fabric.switching import Fabric
from brokerlab.controller_apps.health import Health
from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.controller_apps.virtual_ip.connections import Connection, Connections
from brokerlab.controller_apps.virtual_ip.pipeline import BrokerLocation
from brokerlab.controller_apps.virtual_ip.policies import (
    Candidate,
    LeastConnections,
    Policy,
    SwitchPolicy,
)
from brokerlab.controller_apps.virtual_ip.segments import Segments
from brokerlab.controller_apps.virtual_ip.shut_out import ShutOut
from brokerlab.controller_apps.virtual_ip.traffic import Traffic
from brokerlab.formats.events.verdict import PolicyFailed


class Placement:
    def __init__(
        self,
        policy: Policy,
        fabric: Fabric,
        members: Membership,
        health: Health,
        connections: Connections,
        segments: Segments,
        out: Outbox,
    ) -> None:
        self._policy = policy
        self._fabric = fabric
        self._members = members
        self._health = health
        self._connections = connections
        self._segments = segments
        self._out = out
        self._policy_failed = False
        self.traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        self.shut_out = ShutOut(out)
        self.slots: list[BrokerLocation] = []
        """The brokers that switches may choose by themselves."""

    def _usable(self) -> list[BrokerLocation]:
        names, sites = self._members.taking_clients(), self._health.sites()
        return [s for s in sites if s.name in names and self._fabric.reaches(s.place.dpid)]

    def _is_holding(self, name: str) -> bool:
        """Whether a broker's new clients must wait. In a broken chain their SYNs would be lost."""
        return self._members.holding(name) or self._health.is_chain_broken_for(name)

    def update_slots(self, now: float) -> None:
        """There are none during a failover, when the controller has to hold new connections."""
        self.slots = []
        if not isinstance(self._policy, SwitchPolicy) or self._members.is_starting():
            return
        usable = {site.name: site for site in self._usable()}
        if usable and not any(map(self._is_holding, usable)):
            self._members.used()  # since no controller may be there to see the first client
            chosen = self._policy.slots(self._candidates(usable, now))
            self.slots = [usable[candidate.name] for candidate in chosen]

    def place_waiting(self, now: float) -> None:
        connections = self._connections
        if not connections.waiting:
            return
        usable = self._usable()
        held = {site.name for site in usable if self._is_holding(site.name)}
        shut_out = self.shut_out.addresses(now)
        for known in list(connections.waiting):
            if known.client.ip in shut_out:
                if self.shut_out.is_refused(known.client.ip):
                    self._segments.refuse(known, now)
                continue
            if known.site and known.site not in usable:
                connections.strand(known, now)  # its broker was passed over while it waited
            if known.site is None:
                self._assign(known, usable, now)
            if known.site and known.site.name not in held:
                self._segments.release(known)

    def _assign(self, known: Connection, usable: list[BrokerLocation], now: float) -> None:
        sites = {
            site.name: site
            for site in usable
            if site.name not in known.refused_by
            if self._fabric.paths.joined(known.entry, site.place.dpid)
        }
        if sites:
            name = self._choose(known, list(sites), now)
            self._members.used()
            self.traffic[name].placed(now)
            if not self._connections.assign(known, sites[name]):
                self._segments.refuse(known, now)
        elif not self._members.expects_service():
            self._segments.refuse(known, now)

    def _candidates(self, names: Iterable[str], now: float) -> list[Candidate]:
        candidates = []
        for name in names:
            count, traffic = self._connections.counts[name], self.traffic[name]
            young = min(count, traffic.unmeasured(now))
            weight = self._members.records[name].weight
            candidates.append(Candidate(name, weight, count, traffic.bits_per_s, young))
        return candidates

    def _choose(self, known: Connection, names: list[str], now: float) -> str:
        candidates = self._candidates(names, now)
        client = known.client.ip, known.client.port
        try:
            return names[candidates.index(self._policy.choose(client, tuple(candidates)))]
        except Exception as error:  # a user's policy must not take the cluster down
            if not self._policy_failed:
                self._policy_failed = True
                self._out.emit(PolicyFailed(cause=repr(error)))
                self._out.warn(f"the policy failed, so least-connections stood in: {error!r}")
            return LeastConnections().choose(client, candidates).name
