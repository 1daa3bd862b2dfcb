"""A real controller on fake switches, with hosts that answer as kernels do. No listener runs."""

from collections import deque
from random import Random

from brokerlab.controller_apps.controller import Controller
from brokerlab.controller_apps.openflow.rules import PacketIn
from brokerlab.controller_apps.virtual_ip import policies
from brokerlab.controller_apps.virtual_ip.pipeline import COPY_MACS
from brokerlab.formats.controller_config import ControllerConfig, VirtualCluster
from brokerlab.protocols import chain, packets
from brokerlab.protocols.packets import ACK, FIN, RST, SYN, Arp, End, Segment
from tests.controller_apps.flow_table import Frame, Switch
from tests.controller_apps.world import SERVICE, fields_of

VIRTUAL_IP = "10.0.0.100"
STAR = {"b1": 1, "b2": 1, "b3": 1, "h1": 1}, []
RING = {"b1": 1, "b2": 3, "b3": 4, "h1": 2}, [(1, 2), (2, 3), (3, 4), (4, 1)]


class MirrorWithoutListeners(VirtualCluster):
    has_listeners = property(lambda self: False)


class Host:
    def __init__(self, name, number, dpid):
        self.name, self.dpid, self.port = name, dpid, number
        self.mac, self.ip = f"02:00:00:00:00:{number:02x}", f"10.0.0.{number}"
        self.forwards, self.refuses = True, False
        self.loses = lambda: False
        self.held = None
        """As a list, it collects the frames that come, until `Network.release`."""

    def answers(self, frame, log):
        """Yields what it sends in return, and logs the segments of clients' connections."""
        packet = packets.parse(frame)
        if isinstance(packet, Arp) and (packet.operation, packet.target_ip) == (1, self.ip):
            yield Arp(2, self.mac, self.ip, packet.sender_mac, packet.sender_ip).frame()
        if not isinstance(packet, Segment):
            return
        is_probe = min(packet.source.port, packet.target.port) < 1024
        if back := chain.returned(frame, self.mac):
            how = "chained"
            if self.forwards:
                yield back
        elif packet.target.mac == self.mac:
            how = "delivered"
            ends = packet.target, packet.source
            if packet.flags == SYN and self.refuses:
                yield packet.reset().frame()
            elif packet.flags == SYN:
                yield Segment(*ends, SYN | ACK, 0, packet.next_seq).frame()
            elif is_probe and packet.flags & FIN:
                yield Segment(*ends, FIN | ACK, 1, packet.next_seq).frame()
        elif packet.target.mac.startswith(COPY_MACS[0][:12]):
            how = "copied"
        else:
            return
        if not is_probe:
            log.append((self.name, how, packet))


class Network:
    def __init__(self, layout=STAR, policy="primary"):
        homes, links = layout
        self.hosts = {name: Host(name, n, dpid) for n, (name, dpid) in enumerate(homes.items(), 1)}
        self.peers = {(host.dpid, host.port): host for host in self.hosts.values()}
        for near, far in links:
            self.peers |= {(near, 20 + far): (far, 20 + near), (far, 20 + near): (near, 20 + far)}
        self.switches = {
            dpid: Switch(dpid, [port for at, port in self.peers if at == dpid])
            for dpid, _ in self.peers
        }
        self.brokers = [name for name in homes if name.startswith("b")]
        brokers = {name: {"address": self.hosts[name].ip} for name in self.brokers}
        cluster = MirrorWithoutListeners(virtual_ip=VIRTUAL_IP, brokers=brokers, policy=policy)
        self.config = ControllerConfig().model_copy(update={"cluster": cluster})
        self.now, self.log, self.events = 0.0, [], []
        self.chain = None
        """If set, it stands for the membership's."""
        self.deaf = set()
        """Switches whose commands wait."""
        self.after_command = lambda: None
        self.loses_reports = False
        self._arrivals, self._inbox, self._commands = deque(), deque(), []
        self.start_controller()
        self.wait(0.7)
        assert self.serving == self.brokers

    def start_controller(self):
        policy = policies.load(self.config.cluster.policy, {})
        self.controller = Controller(self.config, policy, Random(1), lambda: 1000 + self.now)
        for dpid, switch in self.switches.items():
            self.controller.connected(dpid, switch.connect("c1"), self.now)

    def stop_controller(self):
        self.controller = None
        for switch in self.switches.values():
            switch.disconnect("c1")

    @property
    def cluster(self):
        return self.controller.master.cluster

    @property
    def serving(self):
        return self.cluster.members.serving()

    def seen(self, kind):
        return fields_of(self.events, kind)

    def wait(self, seconds):
        for _ in range(round(seconds * 100)):
            self.now += 0.01
            self.settle()

    def settle(self):
        self.carry()
        while self.controller:
            while self._inbox:
                self.controller.received(*self._inbox.popleft(), self.now)
            if self.controller.master:
                self.cluster.members.chain = lambda: self.chain or self.serving
            decided = self.controller.step(self.now)
            self.events += decided.events
            commands, self._commands = [*self._commands, *decided.commands], []
            for dpid, command in commands:
                if dpid in self.deaf:
                    self._commands.append((dpid, command))
                else:
                    self._take(dpid, self.switches[dpid].command("c1", command))
                    self.after_command()
            self.carry()
            if not self._inbox:
                return

    def _take(self, dpid, effects):
        for effect in effects:
            if isinstance(effect, Frame):
                self._arrivals.append((self.peers[dpid, effect.port], effect.frame))
            elif not (self.loses_reports and isinstance(effect.message, PacketIn)):
                self._inbox.append((dpid, effect.message))

    def carry(self):
        """Move frames until none is left, without the controller."""
        while self._arrivals:
            at, frame = self._arrivals.popleft()
            if not isinstance(at, Host):
                self._take(at[0], self.switches[at[0]].receive(at[1], frame))
            elif at.held is not None:
                at.held.append(frame)
            elif not at.loses():
                for answer in at.answers(frame, self.log):
                    self.send(at.name, answer)

    def release(self, name):
        host = self.hosts[name]
        self._arrivals += ((host, frame) for frame in host.held)
        host.held = None

    def send(self, name, frame):
        host = self.hosts[name]
        self._arrivals.append(((host.dpid, host.port), frame))

    def trace(self, name, segment, controller=True):
        """The hosts that a segment comes to, in order, each with how."""
        self.carry()
        self.log.clear()
        self.send(name, segment.frame())
        self.settle() if controller else self.carry()
        return [(host, how) for host, how, _ in self.log]

    def connect(self, port=40000, address=None):
        """None if it is refused or left waiting."""
        host = self.hosts["h1"]
        virtual = End("06:b1:0a:00:00:64", VIRTUAL_IP, SERVICE)
        syn = Segment(End(host.mac, address or host.ip, port), virtual, SYN, port)
        self.trace("h1", syn)
        delivered = [(name, segment) for name, how, segment in self.log if how == "delivered"]
        if len(delivered) < 2 or delivered[-1][1].flags & RST:
            return None
        return Connection(self, syn, *delivered[0])


class Connection:
    def __init__(self, network, syn, broker, as_delivered):
        self.network, self.broker = network, broker
        self.upstream = Segment(syn.source, syn.target, ACK, size=9)
        self.downstream = Segment(as_delivered.target, as_delivered.source, ACK, size=9)
        flow_key = packets.ip_number(as_delivered.target.ip) << 16 | as_delivered.source.port
        self.stream = flow_key << 32 | syn.seq

    def up(self, controller=True):
        return self.network.trace("h1", self.upstream, controller)

    def down(self, controller=True):
        return self.network.trace(self.broker, self.downstream, controller)
