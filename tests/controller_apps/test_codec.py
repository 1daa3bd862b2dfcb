"""The messages that are packed by hand are those that os-ken would make and read."""

import struct

from os_ken.ofproto import ofproto_parser, ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from brokerlab.controller_apps.openflow import codec, rules
from tests.controller_apps.network import RING, Network

PROTOCOL = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)


def parsed(raw):
    return ofproto_parser.msg(PROTOCOL, *ofproto_parser.header(raw), raw)


def test_every_rule_keeps_its_place_and_match():
    network = Network(RING, "hash")
    network.connect()
    for entry in network.switches[1].tables.entries():
        rule = entry.rule
        expected = list(parser.OFPMatch(**dict(rule.match)).items())
        for command, how in (
            (rules.Add(rule, entry.cookie), ofp.OFPFC_ADD),
            (rules.Remove(entry.cookie, rule), ofp.OFPFC_DELETE_STRICT),
        ):
            read = parsed(codec.encode(command))
            place = read.command, read.table_id, read.priority, read.cookie
            assert place == (how, rule.table, rule.priority, entry.cookie)
            assert list(read.match.items()) == expected


def packet_in(cookie):
    match = bytearray()
    parser.OFPMatch(in_port=3, reg1=40000).serialize(match, 0)
    body = struct.pack("!IHBBQ", ofp.OFP_NO_BUFFER, 5, ofp.OFPR_ACTION, 106, cookie)
    body += match + b"\0\0frame"
    return struct.pack("!BBHI", ofp.OFP_VERSION, ofp.OFPT_PACKET_IN, 8 + len(body), 0) + body


def test_only_our_own_packet_ins_are_taken_from_os_ken():
    ours = codec.decode_own(7, packet_in(rules.TAG | 1))
    assert ours == rules.PacketIn((7, 3), 106, b"frame", {"in_port": 3, "reg1": 40000})
    assert codec.decode_own(7, packet_in(1)) is None
    assert parsed(packet_in(1)).data == b"frame"
