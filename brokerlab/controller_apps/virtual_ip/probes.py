"""Whether a broker is alive, asked over the path that its clients take.

ARP asks its host. A TCP connection that we close at once asks its process: only a process that
runs closes its own end in return. That holds for any protocol, with no login and no log line.
Under `mirror` a `ForwardingProbe` stands in for ARP while it comes back.
All times are on the clock of the broker's switch.
"""

import itertools
import math
from random import Random

from brokerlab.controller_apps.openflow.rules import CountPackets, Outbox
from brokerlab.controller_apps.virtual_ip.forwarding_probe import ForwardingProbe
from brokerlab.controller_apps.virtual_ip.pipeline import PROBE_PORTS, BrokerLocation, Pipeline
from brokerlab.formats.controller_config import Probes
from brokerlab.protocols.packets import ACK, ARP_REQUEST, FIN, RST, SYN, Arp, End, Segment

OUR_TTL = 1
"""Marks what the controller itself sends to a broker, so that listeners can pass it over."""
FIRST_HURRY_S, LONGEST_HURRY_S = 0.001, 0.032
"""Between hurried probes. It doubles for as long as the broker goes on ending connections."""
UNKNOWN = "unknown"
OVERDUE_BURST = 3
"""Once an answer is overdue each question is asked this often, so that loss is not silence."""
TRIES_PER_FREEZE = 6
SLOWEST_CONNECT_S = 0.25
IDLE_PATIENCE = 4
"""A host or process that keeps no client waiting may be this many times as slow."""
HANDSHAKES_PER_FREEZE = 3
"""A process is not called frozen before its host has taken this many probes for it. A busy link
or a full backlog keeps them away."""
MIN_FRAME = 60
"""Questions are padded to one size, so that a full queue drops each kind alike."""
JITTER_MEMORY_S = 10.0
MAX_STRETCH = 5
MAX_ROUND_TRIP_S = 0.9
"""A later answer is the host's retransmission."""
BUSY_PACKETS, LONGEST_QUEUE_S = 3, 2.0
"""While a host sends this many packets within `silent_after`, our questions may be waiting in a
queue, for this long at most."""
RUSH_CLIENTS, RUSH_MEMORY_S = 50, 5.0
RUSH_WAIT_S, MAX_RUSH_WAIT_S = 0.01, 5.0
"""A probe queues behind clients that come or go. Each past the first few earns this much time."""
RUSH_SHARE_OF_HOST = 0.03
"""The host's answers only queue on their way to the controller, and get this share of it."""


class Probe:
    def __init__(
        self,
        site: BrokerLocation,
        now: float,
        pipeline: Pipeline,
        settings: Probes,
        rng: Random,
        out: Outbox,
    ) -> None:
        self.site = site
        self._pipeline = pipeline
        self._settings = settings
        self._rng = rng
        self._out = out
        self._ports = itertools.cycle(port for port in PROBE_PORTS if port not in pipeline.ports)
        self._opened: dict[int, tuple[int, float]] = {}
        """By port: the first sequence number of a probe, and when it was sent."""
        self._handshakes, self._round_trip_s = 0, 0.0
        self.forwarding = ForwardingProbe(site, pipeline) if pipeline.mirror else None
        self._asked = self._connected = self._hurried = float("-inf")
        self.host_heard = self._process_heard = now
        self.hurry_at: float | None = None
        self._hurry_s = FIRST_HURRY_S
        self._was_standby = False
        self._port_count: int | None = None
        self._busy_at = float("-inf")
        self._answer: str | None = UNKNOWN
        self._longest_gap_s = self._longest_gap_at = 0.0
        self._clients, self._rush, self._rush_at = 0, 0.0, now
        request = Arp(ARP_REQUEST, pipeline.mac, pipeline.address, site.mac, site.address)
        self._arp_request = request.frame()

    @property
    def _rush_wait_s(self) -> float:
        return min(max(self._rush - RUSH_CLIENTS, 0) * RUSH_WAIT_S, MAX_RUSH_WAIT_S)

    def _silent(self, now: float, patience: float = 1) -> bool:
        """Whether the host has not answered in time. One that was lately slow gets longer."""
        limit_s = self._settings.silent_after
        if now - self._longest_gap_at < JITTER_MEMORY_S:
            limit_s = min(max(limit_s, 2 * self._longest_gap_s), MAX_STRETCH * limit_s)
        limit_s += self._rush_wait_s * RUSH_SHARE_OF_HOST
        heard = self.host_heard
        if now - heard < LONGEST_QUEUE_S:
            heard = max(heard, self._busy_at)
        return now - heard > patience * limit_s + 1e-6

    def port_counted(self, received: int, now: float) -> None:
        """How many packets its switch port has received. Unlike a rule's, the count never lags."""
        if self._port_count is None:
            self._port_count = received
        elif received - self._port_count >= BUSY_PACKETS:
            self._port_count, self._busy_at = received, now

    def _frozen(self, now: float, patience: int) -> bool:
        limit_s = self._settings.frozen_after * patience
        if not limit_s or self._answer == "refused":
            return False
        queued_s = self._rush_wait_s
        if self._handshakes < HANDSHAKES_PER_FREEZE:
            queued_s = MAX_RUSH_WAIT_S
        return now - self._process_heard > limit_s + queued_s + 3 * self._round_trip_s

    def trouble(self, now: float, host_patience: int, process_patience: int) -> str | None:
        """Why the broker cannot serve, UNKNOWN before its first answer, or None."""
        if self._silent(now, host_patience):
            return "silent"
        if self._answer == "refused":
            return self._answer
        if self.forwarding and self.forwarding.is_broken:
            return "not-forwarding"
        if self._frozen(now, process_patience):
            return "frozen"
        if self.forwarding and self.forwarding.returned_at is None:
            return UNKNOWN
        return self._answer

    def count_clients(self, clients: int, now: float, *, evicted: bool) -> None:
        faded = self._rush * math.exp(min(self._rush_at - now, 0) / RUSH_MEMORY_S)
        self._rush = 0 if evicted else faded + abs(clients - self._clients)
        self._clients, self._rush_at = clients, now

    def host_is_late(self, now: float) -> bool:
        """Whether the host will soon count as silent, unless its clients' packets are seen."""
        return self._silent(now, 0.4) and now - self.host_heard > self._settings.interval + 1e-6

    def process_is_late(self, now: float) -> bool:
        """Whether the process will soon count as frozen, unless it is seen writing to a client."""
        return 0 < self._settings.frozen_after / 2 < now - self._process_heard

    def _ask_host(self, now: float) -> None:
        forwarding = self.forwarding
        if forwarding:
            overdue = forwarding.returned_at is None or forwarding.returned_at < self._asked
            failed = self._silent(now) or forwarding.is_broken
        else:
            overdue, failed = self.host_heard < self._asked, self._silent(now)
        if self.host_heard >= self._asked:
            self._port_count = None
        elif not self._silent(now):
            self._out.tell(self.site.place.dpid, CountPackets(self.site.place.port))
        self._asked = now
        for _ in range(OVERDUE_BURST if overdue and not failed else 1):
            frames = [forwarding.next_probe(now).frame(OUR_TTL)] if forwarding else []
            if overdue or not forwarding:
                frames.append(self._arp_request)
            for frame in frames:
                self._out.send(self.site.place, frame.ljust(MIN_FRAME, b"\0"))

    def ask(self, now: float, is_standby: bool) -> None:
        """A standby's process has more time to answer, and is asked that much less often."""
        settings = self._settings
        if self._was_standby and not is_standby and not self._handshakes:
            self.wrote(now)
        self._was_standby = is_standby
        if now - self._asked >= settings.interval - 1e-6:
            self._ask_host(now)
        limit_s = settings.frozen_after * (IDLE_PATIENCE if is_standby else 1)
        pace_s = min(limit_s / TRIES_PER_FREEZE or 1, SLOWEST_CONNECT_S)
        if now - self._connected >= max(pace_s, settings.interval) - 1e-6:
            self._connected = now
            self._connect()

    def hurry(self, real_now: float) -> bool:
        """Probe soon: the broker has ended a connection, as a killed one does just before it closes
        its port. Returns whether that sets `hurry_at`."""
        if self.hurry_at is not None:
            return False
        if real_now - self._hurried > 2 * LONGEST_HURRY_S:
            self._hurry_s = FIRST_HURRY_S / 2
        self.hurry_at = max(real_now, self._hurried + self._hurry_s)
        return True

    def ask_if_hurried(self, real_now: float) -> None:
        if self.hurry_at is not None and real_now >= self.hurry_at:
            self.hurry_at, self._hurried = None, real_now
            self._hurry_s = min(2 * self._hurry_s, LONGEST_HURRY_S)
            self._connect()

    def awaits(self, segment: Segment) -> bool:
        """Whether a segment belongs to a probe that the process has yet to answer."""
        return segment.target.port in self._opened

    def _connect(self) -> None:
        port, seq = next(self._ports), self._rng.getrandbits(32)
        self._opened[port] = seq, self._asked
        broker = End(self.site.mac, self.site.address, self._pipeline.ports[0])
        self._send(Segment(self._pipeline.end(port), broker, SYN, seq))

    def _send(self, segment: Segment) -> None:
        self._out.send(self.site.place, segment.frame(OUR_TTL))

    def forget_answer(self) -> None:
        """Await a new answer: the last one is from before the broker was cut off."""
        self._answer = UNKNOWN

    def refused(self) -> None:
        self._answer = "refused"
        self._opened.clear()  # what it still answers to older probes is no sign of life

    def heard(self, now: float) -> None:
        gap_s = now - self.host_heard
        if self._silent(now):
            self.wrote(now)
            self.forget_answer()
        elif gap_s >= self._longest_gap_s or now - self._longest_gap_at >= JITTER_MEMORY_S:
            self._longest_gap_s, self._longest_gap_at = gap_s, now
        self.host_heard = now

    def arp_answered(self, now: float) -> None:
        self.heard(now)
        if self.forwarding:
            self.forwarding.arp_answered()

    def wrote(self, now: float) -> None:
        self._process_heard, self._handshakes = now, 0

    def answered(self, segment: Segment, now: float) -> None:
        first, sent = self._opened.get(segment.target.port, (None, now))
        acked = None if first is None else (segment.ack - first) % 2**32
        if segment.flags & RST:
            if acked == 1:
                self.refused()
            return
        if segment.flags & SYN and acked == 1:
            if self._answer == "refused":
                self.forget_answer()
                self.wrote(now)
            self._handshakes += 1
            self._round_trip_s = min(max(now - sent - self._settings.interval, 0), MAX_ROUND_TRIP_S)
            if self._settings.frozen_after:
                ends = segment.target, segment.source
                self._send(Segment(*ends, ACK | FIN, segment.ack, segment.next_seq))
                return
        elif acked not in (1, 2):
            self._send(segment.reset())
            return
        elif not (segment.flags & FIN or segment.size):
            return
        self._answer = None
        self.wrote(now)
        del self._opened[segment.target.port]
        self._send(segment.reset())
