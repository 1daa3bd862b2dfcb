"""Whether a broker is alive, asked over the path that its clients take.

ARP asks its host. A TCP connection that we close at once asks its process: only a process that
runs closes its own end in return. That holds for any protocol, with no login and no log line.
All times are on the clock of the broker's switch.
"""

import itertools
import math
from random import Random

from brokerlab.controller_apps.openflow.rules import Outbox, Output, Send
from brokerlab.controller_apps.virtual_ip.pipeline import PROBE_PORTS, BrokerLocation, Pipeline
from brokerlab.formats.controller_config import Probes
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Arp, End, Segment

OUR_TTL = 1
"""Marks what the controller itself sends to a broker, so that listeners can pass it over."""
HURRY_S = 0.005
UNKNOWN = "unknown"
OVERDUE_BURST = 3
"""Once an answer is overdue each question is asked this often, so that loss is not silence."""
TRIES_PER_FREEZE = 6
SLOWEST_CONNECT_S = 0.25
IDLE_PATIENCE = 4
"""A broker with no client keeps nobody waiting, so it may be this many times as slow."""
JITTER_MEMORY_S = 10.0
MAX_STRETCH = 5
RUSH_CLIENTS, RUSH_MEMORY_S = 50, 5.0
RUSH_WAIT_S, MAX_RUSH_WAIT_S = 0.01, 5.0
"""A probe queues behind clients that come or go. Each past the first few earns this much time."""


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
        self._first_seqs: dict[int, int] = {}
        self._asked = self._connected = self._hurried = float("-inf")
        self.host_heard = self._process_heard = now
        self._answer: str | None = UNKNOWN
        self._longest_gap_s = self._longest_gap_at = 0.0
        self._clients, self._rush, self._rush_at = 0, 0.0, now
        request = Arp(1, pipeline.mac, pipeline.address, site.mac, site.address)
        self._question = Send(request.frame(), (Output(site.place.port),))

    def _silent(self, now: float, patience: float = 1) -> bool:
        """A host that has lately been slow to answer, and did, may take twice as long again."""
        limit_s = self._settings.silent_after
        if now - self._longest_gap_at < JITTER_MEMORY_S:
            limit_s = min(max(limit_s, 2 * self._longest_gap_s), MAX_STRETCH * limit_s)
        return now - self.host_heard > patience * limit_s + 1e-6

    def trouble(self, now: float, patience: int = 1) -> str | None:
        """Why the broker cannot serve, UNKNOWN before its first answer, or None."""
        if self._silent(now, patience):
            return "silent"
        limit_s = self._settings.frozen_after * patience
        queued_s = min(max(self._rush - RUSH_CLIENTS, 0) * RUSH_WAIT_S, MAX_RUSH_WAIT_S)
        if self._answer != "refused" and 0 < limit_s < now - self._process_heard - queued_s:
            return "frozen"
        return self._answer

    def count_clients(self, clients: int, now: float, *, evicted: bool) -> None:
        faded = self._rush * math.exp(min(self._rush_at - now, 0) / RUSH_MEMORY_S)
        self._rush = 0 if evicted else faded + abs(clients - self._clients)
        self._clients, self._rush_at = clients, now

    def suspect(self, now: float) -> bool:
        """On its way to silent or frozen. One that is merely busy still talks to its clients."""
        if self._silent(now, 0.4) and now - self.host_heard > self._settings.interval + 1e-6:
            return True
        return 0 < self._settings.frozen_after / 2 < now - self._process_heard

    def ask(self, now: float) -> None:
        settings = self._settings
        if now - self._asked >= settings.interval - 1e-6:
            overdue = self.host_heard < self._asked and not self._silent(now)
            self._asked = now
            for _ in range(OVERDUE_BURST if overdue else 1):
                self._out.tell(self.site.place.dpid, self._question)
        pace_s = min(settings.frozen_after / TRIES_PER_FREEZE or 1, SLOWEST_CONNECT_S)
        if now - self._connected >= max(pace_s, settings.interval) - 1e-6:
            self._connected = now
            self._connect()

    def hurry(self, real_now: float) -> None:
        """The broker has ended a connection, which is how a killed one first shows."""
        if real_now - self._hurried >= HURRY_S:
            self._hurried = real_now
            self._connect()

    def _connect(self) -> None:
        port, seq = next(self._ports), self._rng.getrandbits(32)
        self._first_seqs[port] = seq
        broker = End(self.site.mac, self.site.address, self._pipeline.ports[0])
        self._send(Segment(self._pipeline.end(port), broker, SYN, seq))

    def _send(self, segment: Segment) -> None:
        self._out.send(self.site.place, segment.frame(OUR_TTL))

    def doubt(self) -> None:
        """What it said before it was cut off says nothing of now."""
        self._answer = UNKNOWN

    def refused(self) -> None:
        self._answer = "refused"
        self._first_seqs.clear()  # what it still answers to older probes is no sign of life

    def heard(self, now: float) -> None:
        gap_s = now - self.host_heard
        if self._silent(now):
            self._process_heard = now
            self.doubt()
        elif gap_s >= self._longest_gap_s or now - self._longest_gap_at >= JITTER_MEMORY_S:
            self._longest_gap_s, self._longest_gap_at = gap_s, now
        self.host_heard = now

    def wrote(self, now: float) -> None:
        self._process_heard = now

    def answered(self, segment: Segment, now: float) -> None:
        first = self._first_seqs.get(segment.target.port)
        acked = None if first is None else (segment.ack - first) % 2**32
        if segment.flags & RST:
            if acked == 1:
                self.refused()
            return
        if segment.flags & SYN and acked == 1:
            if self._answer == "refused":
                self._answer, self._process_heard = UNKNOWN, now
            if self._settings.frozen_after:
                ends = segment.target, segment.source
                self._send(Segment(*ends, ACK | FIN, segment.ack, segment.next_seq))
                return
        elif acked not in (1, 2):
            self._send(segment.reset())
            return
        elif not (segment.flags & FIN or segment.size):
            return
        self._answer, self._process_heard = None, now
        del self._first_seqs[segment.target.port]
        self._send(segment.reset())
