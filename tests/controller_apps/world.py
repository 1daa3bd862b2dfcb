"""A master on one switch, whose brokers answer its probes as a kernel and a process would."""

from collections import defaultdict
from random import Random

from brokerlab.controller_apps.master import Master
from brokerlab.controller_apps.openflow.rules import (
    CONNECTION,
    Add,
    Barrier,
    PacketIn,
    Remove,
    Send,
    Set,
    SwitchPort,
)
from brokerlab.controller_apps.virtual_ip import policies
from brokerlab.controller_apps.virtual_ip.pipeline import PROBE_PORTS, TO_BROKER, TO_CLIENT
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.controller import ControllerEvent
from brokerlab.protocols import chain, packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Arp, End, Segment
from tests.controller_apps.ideal_listener import IdealListener

BROKERS = {"b1": 1, "b2": 2}
CLIENT_PORT = 9
SERVICE = 5672


def host(number, port):
    return End(f"02:00:00:00:00:{number:02x}", f"10.0.0.{number}", port)


def fields_of(events, kind):
    """The own fields of each event of one kind."""
    stamps = ControllerEvent.__struct_fields__
    return [
        {name: getattr(event, name) for name in event.__struct_fields__ if name not in stamps}
        for event in events
        if event.tag() == kind
    ]


class World:
    def __init__(self, policy=None, replication="none", ports=BROKERS, **probes):
        brokers = {name: {"address": host(n, 0).ip} for name, n in BROKERS.items()}
        cluster = {"virtual_ip": "10.0.0.100", "brokers": brokers, "replication": replication}
        config = ControllerConfig(credentials="unused", cluster=cluster | {"probes": probes})
        self.config = config
        self.probes, self.ports, self.now = config.cluster.probes, ports, 0.0
        self.master = Master(config, policy or policies.RoundRobin(), 1, Random(1), 0)
        self.cluster = self.master.cluster
        self.tables, self.end = self.cluster.pipeline.tables, self.cluster.pipeline.end
        self.state = dict.fromkeys(BROKERS, "well")
        self.listeners = {name: IdealListener(name) for name in BROKERS}
        self.lose = lambda: False
        self.events, self.rules, self.barriers = [], {}, []
        self.got = defaultdict(list)
        """What the controller has sent to each broker, and to "client", probes aside."""
        self.master.switch_up(1, dict.fromkeys([*BROKERS.values(), CLIENT_PORT], True), [], 0)
        self.wait(20 * self.probes.interval)
        assert self.serving == list(BROKERS)

    @property
    def serving(self):
        return self.cluster.members.serving()

    def seen(self, kind):
        return fields_of(self.events, kind)

    def wait(self, seconds):
        for _ in range(round(seconds / self.probes.interval)):
            self.now += self.probes.interval
            view = self.cluster.members.view()
            for listener in self.listeners.values():
                self.cluster.reported(listener.answer(view, self.now), self.now)
            self.master.round_done(1, self.probes.interval, self.now)
            self.master.tick(self.now)
            self.settle()

    def report(self, port, packet, table=None):
        table = self.tables.rewrite if table is None else table
        self.master.packet_in(PacketIn(SwitchPort(1, port), table, packet.frame(), {}), self.now)

    def client_sends(self, flags, seq=0, ack=0, port=40000, table=None):
        segment = Segment(host(CLIENT_PORT, port), self.end(SERVICE), flags, seq, ack)
        self.report(CLIENT_PORT, segment, table)
        self.settle()

    def broker_sends(self, name, mapped, flags, ack=0, table=None, size=0):
        segment = Segment(host(BROKERS[name], SERVICE), self.end(mapped), flags, 7, ack, size)
        self.report(self.ports[name], segment, table)
        self.settle()

    def connect(self, port=40000):
        """The broker and the mapped port of a new connection."""
        self.got.clear()
        self.client_sends(SYN, 100, port=port)
        [(name, [syn])] = self.got.items()
        self.broker_sends(name, syn.source.port, SYN | ACK, 101)
        return name, syn.source.port

    def settle(self):
        while True:
            done = self.master.step(self.now)
            self.events += done.events
            if not done.commands:
                return
            for _, command in done.commands:
                self._obey(command)

    def _obey(self, command):
        match command:
            case Add(rule, cookie) if cookie & CONNECTION:
                self.rules[rule.match] = cookie
            case Remove(cookie, None):
                self.rules = {match: c for match, c in self.rules.items() if c != cookie}
            case Remove(cookie, rule) if cookie & CONNECTION:
                del self.rules[rule.match]
            case Barrier(number):
                self.barriers.append(number)
            case Send(frame, actions):
                loads = {a.field: a.value for a in actions if isinstance(a, Set)}
                if self._send_back(frame):
                    return
                self._carry(packets.parse(frame), loads, getattr(actions[0], "port", None))

    def _send_back(self, frame):
        for name, number in BROKERS.items():
            if back := chain.returned(frame, host(number, 0).mac):
                if self.state[name] != "silent" and not self.lose():
                    self.report(self.ports[name], packets.parse(back), self.tables.sort)
                return True
        return False

    def _carry(self, packet, loads, out_port):
        names = {host(number, 0).ip: name for name, number in BROKERS.items()}
        if isinstance(packet, Arp):
            name = names[packet.target_ip]
            if self.state[name] != "silent" and not self.lose():
                reply = Arp(2, *host(BROKERS[name], 0)[:2], packet.sender_mac, packet.sender_ip)
                self.report(self.ports[name], reply, self.tables.sort)
        elif not isinstance(packet, Segment):
            return
        elif loads.get("reg0") == TO_BROKER:
            name = names[host(int(loads["eth_dst"][-2:], 16), 0).ip]
            self.got[name].append(packet._replace(source=self.end(loads["reg1"])))
        elif loads.get("reg0") == TO_CLIENT or packet.target.ip not in names:
            self.got["client"].append(packet)
        elif packet.source.port in PROBE_PORTS:
            self._answer_probe(names[packet.target.ip], packet)
        else:
            copied = {probe.site.copy_mac: name for name, probe in self.cluster.probes.items()}
            self.got[copied.get(packet.target.mac, f"b{out_port}")].append(packet)

    def _answer_probe(self, name, probe):
        state, back = self.state[name], (probe.target, probe.source)
        if state == "silent" or probe.flags & RST:
            return
        if state == "dead":
            self.report(self.ports[name], probe.reset())
        elif probe.flags & SYN:
            self.report(self.ports[name], Segment(*back, SYN | ACK, 0, probe.next_seq))
        else:
            flags = ACK if state == "frozen" else ACK | FIN
            self.report(self.ports[name], Segment(*back, flags, 1, probe.next_seq))
