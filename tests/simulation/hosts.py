"""Hosts on the fake switches: brokers whose copy is a set of numbers, and their clients.

A segment's size says what it asks or answers, and its sequence number is the message. A client
has one request open at a time and repeats it, which stands for TCP's retransmission.
"""

import itertools

from brokerlab.formats.control import END_MARKER_FLAGS, TRUSTED_DSCP, Evidence
from brokerlab.protocols import chain, packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Arp, End, Segment

VIRTUAL_IP, VIRTUAL_MAC, SERVICE = "10.0.0.100", "06:b1:0a:00:00:64", 5672
PUBLISH, CONFIRM, GET, DELIVER, SETTLE, SETTLED = range(2, 8)
RETRANSMIT_S = 0.2
AUTOSAVE_S = 1.0
PROBED_EVERY_S = 0.11


def is_transient(message):
    return message % 3 == 0


class Host:
    def __init__(self, world, name, number, dpid):
        self.world, self.clock = world, world.clock
        self.name, self.dpid, self.port = name, dpid, number
        self.mac, self.ip = f"02:00:00:00:00:{number:02x}", f"10.0.0.{number}"
        self.unplugged = self.silenced = 0
        self.loss = self.delay_s = 0.0

    def send(self, packet):
        self.world.network.from_host(self, packet.frame())


class Broker:
    """With `syncs` it is a RabbitMQ, and otherwise a Mosquitto that saves once a second."""

    def __init__(self, host, syncs):
        self._host, self.syncs = host, syncs
        self._processes = itertools.count(1)
        self.messages, self.disk, self.restored = set(), set(), set()
        self.stopped = self.frozen = self.alarm = 0
        self._crashed_at = -1.0
        self.start()
        if not syncs:
            host.clock.after(host.clock.rng.random(), self._autosave)

    def start(self):
        self.process, self.connections = next(self._processes), {}
        self.restarted_between_probes = self._host.clock.now - self._crashed_at < PROBED_EVERY_S

    def crash(self):
        if not self.syncs:
            self._host.world.ledger.may_repeat = True  # as it has not saved what was settled
        self.process, self.connections, self.messages = 0, {}, set(self.disk)
        self.restored, self._crashed_at = set(self.disk), self._host.clock.now

    @property
    def responds(self):
        return self.process and not self.frozen

    def _autosave(self):
        if self.responds:
            self.save()
        self._host.clock.after(AUTOSAVE_S, self._autosave)

    def save(self):
        self.disk = {one for one in self.messages if not (self.syncs and is_transient(one))}
        if self.connections:
            self._host.world.ledger.durable |= self.disk & self._host.confirmed_here

    def answer(self, port, request):
        """The answer to a client's request, or None while it has to wait."""
        answered = self.connections[port]
        key = request.size, request.seq
        if key not in answered and self.responds and not (self.alarm and request.size == PUBLISH):
            answered[key] = self._carry_out(*key)
        return answered.get(key)

    def _carry_out(self, kind, message):
        if kind == GET:
            oldest = min(self.messages, default=0)
            self._host.world.delivering(oldest)
            return DELIVER, oldest
        if kind == PUBLISH:
            self.messages.add(message)
            self._host.confirmed_here.add(message)
        else:
            self.messages.discard(message)
        if self.syncs:
            self.save()
        return CONFIRM if kind == PUBLISH else SETTLED, message


class BrokerHost(Host):
    def __init__(self, world, name, number, dpid, syncs):
        super().__init__(world, name, number, dpid)
        self.broker, self.listener = Broker(self, syncs), None
        self.evidence, self.saved = Evidence(), set()
        self.seen, self.confirmed_here = set(), set()
        self.forwards = False
        self.refused_under = 0
        """The process that its listener vouched for when its kernel last refused a connection."""
        self.listener_stopped = self.disk_full = self.firewalled = self.overflowing = 0

    @property
    def isolated(self):
        """Whether its listener reaches no controller and no peer."""
        is_cut = self.unplugged or self.silenced or self.world.network.switches_down[self.dpid]
        return self.firewalled or (is_cut and not self.world.shape.side_network)

    def holds(self, message):
        is_queued = self.listener and self.listener.will_add(message)
        return message in self.broker.messages or is_queued

    def holds_unrestarted(self, message):
        return self.holds(message) and message not in self.broker.restored

    def receive(self, frame):
        packet = packets.parse(frame)
        if isinstance(packet, Arp) and (packet.operation, packet.target_ip) == (1, self.ip):
            self.send(Arp(2, self.mac, self.ip, packet.sender_mac, packet.sender_ip))
        if not isinstance(packet, Segment):
            return
        self._capture(packet)
        if back := chain.returned(frame, self.mac):
            if self.forwards:
                self.world.network.from_host(self, back)
        elif packet.target[:2] == (self.mac, self.ip) and packet.flags != END_MARKER_FLAGS:
            self._serve(packet)

    def _capture(self, packet):
        if packet.size == CONFIRM:
            self.seen.add(packet.seq)
        if self.listener and min(packet.source.port, packet.target.port) >= 1024:
            self.listener.capture(packet)

    def _accept(self, syn_ack):
        frame = bytearray(syn_ack.frame())
        if self.listener and self.listener.life.trusted_process not in (0, self.refused_under):
            frame[15] = TRUSTED_DSCP << 2
        self.world.network.from_host(self, bytes(frame))

    def _serve(self, packet):
        broker, port = self.broker, packet.source.port
        ends = packet.target, packet.source
        if packet.flags & RST:
            broker.connections.pop(port, None)
        elif not broker.process:
            if packet.flags == SYN and self.listener:
                self.refused_under = self.listener.life.trusted_process
            self.send(packet.reset())
        elif packet.flags == SYN:
            if port >= 1024:
                broker.connections[port] = {}
            self._accept(Segment(*ends, SYN | ACK, 0, packet.next_seq))
        elif port < 1024:
            self.send(Segment(*ends, ACK if broker.frozen else ACK | FIN, 1, packet.next_seq))
        elif port not in broker.connections:
            self.send(packet.reset())
        elif packet.size < PUBLISH:
            self.send(Segment(*ends, ACK))
        else:
            is_first = not broker.connections[port]
            if answer := broker.answer(port, packet):
                if is_first and packet.size == PUBLISH:
                    self.world.accepted(self)
                reply = Segment(*ends, ACK, answer[1], packet.seq, answer[0])
                self._capture(reply)
                self.send(reply)


class Client(Host):
    """It publishes, and settles a little less than it publishes, so that a backlog grows."""

    def __init__(self, world, name, number, dpid):
        super().__init__(world, name, number, dpid)
        self._ports = itertools.count(40000)
        self._port = self._request = None
        self.confirmed_at = -1.0

    def connect(self):
        self._port = next(self._ports)
        self._ask(SYN, self._port, 0)

    def _ask(self, flags, seq, size):
        ends = End(self.mac, self.ip, self._port), End(VIRTUAL_MAC, VIRTUAL_IP, SERVICE)
        self._request = Segment(*ends, flags, seq, 0, size)
        self._repeat(self._request)

    def _repeat(self, request):
        if request is self._request:
            self.clock.after(RETRANSMIT_S, self._repeat, request)
            self.send(request)

    def _next(self, port):
        if port == self._port:
            kind = GET if self.clock.rng.random() < 0.4 else PUBLISH
            self._ask(ACK, next(self.world.numbers), kind)

    def receive(self, frame):
        packet = packets.parse(frame)
        if not isinstance(packet, Segment) or packet.target.ip != self.ip:
            return
        if packet.target.port != self._port:
            if not packet.flags & RST:
                self.send(packet.reset())
        elif packet.flags & RST:
            self._port = self._request = None
            self.clock.after(self.clock.rng.choice((0.002, 0.1, 0.2)), self.connect)
        elif packet.size == 1:
            self.send(Segment(packet.target, packet.source, ACK))
        elif self._request and self._request.flags == SYN:
            if packet.flags & SYN:
                self._ask(ACK, next(self.world.numbers), PUBLISH)
        elif self._request and (packet.size, packet.ack) == (
            self._request.size + 1,
            self._request.seq,
        ):
            self._answered(packet.size, packet.seq)

    def _answered(self, kind, message):
        ledger, self._request = self.world.ledger, None
        if kind == DELIVER and message:
            ledger.acking(message)
            self._ask(ACK, message, SETTLE)
            return
        if kind == CONFIRM:
            self.confirmed_at = self.clock.now
            ledger.confirmed(message)
        elif kind == SETTLED:
            ledger.settled.add(message)
        self.clock.after(self.clock.rng.choice((0.005, 0.05, 0.3)), self._next, self._port)
