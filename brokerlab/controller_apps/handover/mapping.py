"""Which leader each sensor's readings go to, and who may acknowledge them.

A sensor decides who leads it, and says so in a `bind` message. The switch keeps the binding with
the highest term, so a late or repeated one changes nothing. Each binding is two rules: readings go
to the leader, and only that leader's acknowledgements come back, from the gateway address. Those of
every other gateway are dropped, which is the fence.
"""

from collections.abc import Iterator
from typing import NamedTuple

from brokerlab.controller_apps.handover.events import GatewayDown, HandoverReady, SensorBound
from brokerlab.controller_apps.handover.ports import APP_PORT, CONTROL_PORT, READINGS_PORT
from brokerlab.controller_apps.openflow.rules import (
    CONTROLLER,
    Action,
    Add,
    Outbox,
    Output,
    Remove,
    Resubmit,
    Rule,
    Set,
    SwitchPort,
    Value,
    rule,
)
from brokerlab.formats.handover_config import HandoverConfig
from brokerlab.nodes.messages import decode, encode
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ETH_ARP, ETH_IP, Arp, End
from brokerlab.protocols.udp import IP_UDP, Datagram

TAG = 0xB1AC << 48
"""The cookie of the app's fixed rules. A sensor's rules have its address in the low bits."""
MAC = "02:b1:ac:00:00:01"
ENTRY_PRIORITY = 30000
MAX_SENSORS = 65536

_UDP: dict[str, Value] = {"eth_type": ETH_IP, "ip_proto": IP_UDP}


class Binding(NamedTuple):
    boot: int
    """When the sensor started, in its own milliseconds. Terms begin again at each start."""
    term: int
    leader: str | None
    mac: str
    port: int

    def replaces(self, held: "Binding") -> bool:
        """Whether it is of a later term, or is the same binding from a sensor that has moved."""
        if (self.boot, self.term) != (held.boot, held.term):
            return (self.boot, self.term) > (held.boot, held.term)
        return self.leader == held.leader and self != held


class Mapping:
    def __init__(self, config: HandoverConfig, out: Outbox) -> None:
        self._config, self._out = config, out
        self._address = str(config.address)
        self._dpid = config.dpid
        self._bindings: dict[str, Binding] = {}
        self._names = {gateway.port: name for name, gateway in config.gateways.items()}
        self._down: set[str] = set()

    def switch_up(self, dpid: int) -> None:
        """Install the fixed rules. An earlier controller's bindings work until they are renewed."""
        if self._dpid is None:
            self._dpid = dpid
        if dpid != self._dpid:
            if self._config.dpid is None:
                self._out.warn(f"the handover app runs on switch {self._dpid}; set `handover.dpid`")
            return
        # Another master may have come between, so what we remember may be out of date.
        self._bindings.clear()
        self._down.clear()
        self._out.tell(dpid, Remove(TAG))
        for fixed in self._fixed_rules():
            self._out.tell(dpid, Add(fixed, TAG))
        self._out.emit(HandoverReady(dpid))

    def _fixed_rules(self) -> Iterator[Rule]:
        table, address = self._config.table, self._address
        yield rule(0, ENTRY_PRIORITY, Output(CONTROLLER), eth_type=ETH_ARP, arp_tpa=address)
        yield rule(0, ENTRY_PRIORITY, Resubmit(table), eth_type=ETH_IP, ipv4_dst=address)
        yield rule(table, 3, Output(CONTROLLER), **_UDP, ipv4_dst=address, udp_dst=APP_PORT)
        yield rule(table, 1, eth_type=ETH_IP, ipv4_dst=address)
        yield rule(table, 1, **_UDP, udp_src=READINGS_PORT)
        for gateway in self._config.gateways.values():
            acknowledging = {"in_port": gateway.port, "udp_src": READINGS_PORT}
            yield rule(0, ENTRY_PRIORITY, Resubmit(table), **_UDP, **acknowledging)
        if self._config.next_table:
            yield rule(table, 0, Resubmit(self._config.next_table))

    def packet_in(self, place: SwitchPort, frame: bytes) -> None:
        if datagram := Datagram.parse(frame):
            message = decode(datagram.payload)
            if message and message[0] == "bind":
                self._bind(place, datagram.source, message[1])
        elif isinstance(arp := packets.parse(frame), Arp) and arp.operation == 1:
            reply = Arp(2, MAC, self._address, arp.sender_mac, arp.sender_ip)
            self._out.send(place, reply.frame())

    def _bind(self, place: SwitchPort, sensor: End, fields: dict[str, object]) -> None:
        boot, term, leader = (fields.get(key) for key in ("boot", "term", "leader"))
        known = leader is None or (isinstance(leader, str) and leader in self._config.gateways)
        if not (known and isinstance(boot, int) and isinstance(term, int)):
            return
        assert leader is None or isinstance(leader, str)
        wanted = Binding(boot, term, leader, sensor.mac, place.port)
        held = self._bindings.get(sensor.ip)
        if held is None and len(self._bindings) >= MAX_SENSORS:
            return
        if held is None or wanted.replaces(held):
            self._bindings[sensor.ip] = held = wanted
            cookie = TAG | packets.ip_number(sensor.ip) | 1 << 32
            self._out.tell(place.dpid, Remove(cookie))
            for each in self._sensor_rules(sensor.ip, wanted):
                self._out.tell(place.dpid, Add(each, cookie))
            self._out.emit(SensorBound(sensor.ip, leader, term))
        self._send(
            place, sensor, encode("bound", leader=held.leader, term=held.term, boot=held.boot)
        )

    def _sensor_rules(self, sensor: str, binding: Binding) -> Iterator[Rule]:
        if binding.leader is None:
            return
        table, leader = self._config.table, self._config.gateways[binding.leader]
        readings = {"ipv4_src": sensor, "ipv4_dst": self._address, "udp_dst": READINGS_PORT}
        inward = Set("ipv4_dst", str(leader.address)), *self._deliver(leader.mac, leader.port)
        yield rule(table, 2, *inward, **_UDP, **readings)  # type: ignore[arg-type]
        answers = {"in_port": leader.port, "ipv4_dst": sensor, "udp_src": READINGS_PORT}
        outward = Set("ipv4_src", self._address), *self._deliver(binding.mac, binding.port)
        yield rule(table, 2, *outward, **_UDP, **answers)  # type: ignore[arg-type]

    def _deliver(self, mac: str, port: int) -> tuple[Action, ...]:
        if self._config.next_table:
            return (Resubmit(self._config.next_table),)
        return Set("eth_src", MAC), Set("eth_dst", mac), Output(port)

    def port_changed(self, place: SwitchPort, carrier: bool) -> None:
        """Tell the other gateways at once what their heartbeats would tell them later."""
        down = self._names.get(place.port)
        if down is None or place.dpid != self._dpid:
            return
        if carrier:
            self._down.discard(down)
            return
        if down in self._down:
            return
        self._down.add(down)
        message = encode("down", gateway=down)
        for name, gateway in self._config.gateways.items():
            if name not in self._down:
                target = End(gateway.mac, str(gateway.address), CONTROL_PORT)
                self._send(SwitchPort(place.dpid, gateway.port), target, message)
        self._out.emit(GatewayDown(down))

    def _send(self, place: SwitchPort, target: End, payload: bytes) -> None:
        source = End(MAC, self._address, APP_PORT)
        self._out.send(place, Datagram(source, target, payload).frame())
