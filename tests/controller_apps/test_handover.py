"""Where the handover app's rules lead a reading and its acknowledgement."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from brokerlab.controller_apps.handover.mapping import MAC, Mapping
from brokerlab.controller_apps.openflow.rules import (
    Add,
    Outbox,
    Output,
    Remove,
    Send,
    Set,
    SwitchPort,
)
from brokerlab.formats.handover_config import HandoverConfig
from brokerlab.nodes.messages import decode, encode

ADDRESS, SENSOR, SENSOR_MAC, SENSOR_PORT = "10.9.0.1", "10.9.1.1", "02:00:00:00:01:01", 9
GATEWAYS = {
    f"g{n}": {"address": f"10.9.2.{n}", "mac": f"02:00:00:00:02:0{n}", "port": n} for n in (1, 2, 3)
}


class Switch:
    def __init__(self):
        self.out = Outbox()
        self.app = Mapping(HandoverConfig(address=ADDRESS, gateways=GATEWAYS), self.out)
        self.app.switch_up(1)

    def hear(self, payload):
        packet = Ether(src=SENSOR_MAC, dst=MAC) / IP(src=SENSOR, dst=ADDRESS) / payload
        self.app.packet_in(SwitchPort(1, SENSOR_PORT), bytes(packet))

    def bind(self, leader, term, boot=1):
        self.hear(UDP(sport=7400, dport=7402) / encode("bind", leader=leader, term=term, boot=boot))

    def said(self):
        sent = [command for _, command in self.out.commands if isinstance(command, Send)]
        return [(each.actions[0].port, Ether(each.frame)) for each in sent]

    def carry(self, **packet):
        """The port by which a UDP packet leaves the app's table, and its addresses there."""
        packet |= {"eth_type": 0x800, "ip_proto": 17}
        held = []
        for _, command in self.out.commands:
            if isinstance(command, Add):
                held.append(command)
            elif isinstance(command, Remove):
                held = [each for each in held if each.cookie != command.cookie]
        fits = [c.rule for c in held if c.rule.table and set(c.rule.match) <= packet.items()]
        for action in max(fits, key=lambda rule: rule.priority).actions:
            if isinstance(action, Set):
                packet[action.field] = action.value
            elif isinstance(action, Output):
                return action.port, packet["ipv4_src"], packet["ipv4_dst"]
        return None

    def reading(self):
        return self.carry(ipv4_src=SENSOR, ipv4_dst=ADDRESS, udp_dst=7401)

    def acknowledgement(self, number):
        return self.carry(
            in_port=number, ipv4_src=f"10.9.2.{number}", ipv4_dst=SENSOR, udp_src=7401
        )


@pytest.fixture
def switch():
    return Switch()


def test_a_takeover_remaps_the_address_and_fences_the_deposed_leader(switch):
    assert switch.reading() is None
    switch.bind("g1", 1)
    assert switch.reading() == (1, SENSOR, "10.9.2.1")
    assert switch.acknowledgement(1) == (SENSOR_PORT, ADDRESS, SENSOR)
    switch.bind("g2", 2)
    assert switch.reading() == (2, SENSOR, "10.9.2.2")
    assert switch.acknowledgement(1) is None
    assert switch.acknowledgement(2) == (SENSOR_PORT, ADDRESS, SENSOR)


def test_an_earlier_term_changes_nothing_unless_the_sensor_has_restarted(switch):
    switch.bind("g2", 2)
    switch.bind("g1", 1)
    assert switch.reading()[0] == 2
    answer = decode(switch.said()[-1][1][UDP].load)
    assert answer == ("bound", {"leader": "g2", "term": 2, "boot": 1})
    switch.bind("g1", 1, boot=2)
    assert switch.reading()[0] == 1


@pytest.mark.parametrize(
    "payload",
    [b"", b"[1]", b"\xff", encode("bind"), encode("bind", leader=["g1"], term=1, boot=1)],
)
def test_what_is_not_a_binding_is_ignored(switch, payload):
    switch.hear(UDP(sport=7400, dport=7402) / payload)
    assert (switch.reading(), switch.said()) == (None, [])


def test_a_port_that_goes_down_is_told_once_to_the_other_gateways(switch):
    for place in (SwitchPort(1, SENSOR_PORT), SwitchPort(2, 1), SwitchPort(1, 2), SwitchPort(1, 2)):
        switch.app.port_changed(place, carrier=False)
    told = [(port, decode(frame[UDP].load)) for port, frame in switch.said()]
    assert told == [(port, ("down", {"gateway": "g2"})) for port in (1, 3)]


def test_the_gateway_address_answers_arp(switch):
    request = ARP(hwsrc=SENSOR_MAC, psrc=SENSOR, pdst=ADDRESS)
    frame = Ether(src=SENSOR_MAC, dst="ff:ff:ff:ff:ff:ff") / request
    switch.app.packet_in(SwitchPort(1, SENSOR_PORT), bytes(frame))
    [(port, reply)] = switch.said()
    assert (port, reply.psrc, reply.hwsrc) == (SENSOR_PORT, ADDRESS, MAC)
