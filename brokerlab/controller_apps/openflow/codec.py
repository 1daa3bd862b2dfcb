"""Commands as OpenFlow 1.3 messages, and a switch's messages as plain data.

Those that come with each probe or connection are packed and unpacked here. os-ken does the rest.
"""

import struct
from collections.abc import Iterator
from typing import Any

from os_ken.ofproto import ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from brokerlab.controller_apps.openflow import messages, parts, rules

DUMP_XID = 0xB1AB0000
"""With the table in its low byte, this tells our requests from those of other apps."""

_PROTOCOL = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)
_HEADER = struct.Struct("!BBHI")
_PACKET_OUT = struct.Struct("!IIH6x")
"""The buffer, the port that it came by, and the size of the actions."""
_PACKET_IN = struct.Struct("!14xBBQ")
"""The reason, the table and the cookie."""
_FLOW_MOD = struct.Struct("!QQBB4xHIII4x")
"""The cookie and its mask, the table, the command, the priority, and three that we leave open."""
_INSTRUCTION = struct.Struct("!HH4x")
_MULTIPART = struct.Struct("!4xIHH4x")
"""The request's id, the kind of reply, and its flags."""
_FLOW_STATS = struct.Struct("!HB9xH10xQ8xQ")
"""The entry's size, and its rule's table, priority, cookie and count of bytes."""
_WHOLE_COOKIE = _NO_GENERATION = 2**64 - 1
_ROLES: dict[int, rules.Role] = {
    ofp.OFPCR_ROLE_MASTER: "master",
    ofp.OFPCR_ROLE_SLAVE: "slave",
    ofp.OFPCR_ROLE_EQUAL: "equal",
}
_ROLE_NUMBERS = {None: ofp.OFPCR_ROLE_NOCHANGE} | {role: n for n, role in _ROLES.items()}
_ALL_RULES = rules.Rule(ofp.OFPTT_ALL, 0, (), ())


def encode(command: rules.Command) -> bytes:
    match command:
        case rules.Send(frame, actions, in_port):
            wire = parts.encode_actions(actions)
            fixed = _PACKET_OUT.pack(ofp.OFP_NO_BUFFER, in_port, len(wire))
            return _with_header(ofp.OFPT_PACKET_OUT, fixed + wire + frame)
        case rules.Add(rule, cookie):
            wire = parts.encode_actions(rule.actions)
            instruction = _INSTRUCTION.pack(ofp.OFPIT_APPLY_ACTIONS, _INSTRUCTION.size + len(wire))
            return _flow_mod(ofp.OFPFC_ADD, rule, cookie, 0, instruction + wire)
        case rules.Remove(cookie, rule):
            how = ofp.OFPFC_DELETE_STRICT if rule else ofp.OFPFC_DELETE
            return _flow_mod(how, rule or _ALL_RULES, cookie, _WHOLE_COOKIE)
    return _serialized(_request(command))


def _with_header(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(ofp.OFP_VERSION, kind, _HEADER.size + len(body), 0) + body


def _flow_mod(how: int, rule: rules.Rule, cookie: int, mask: int, rest: bytes = b"") -> bytes:
    left_open = ofp.OFP_NO_BUFFER, ofp.OFPP_ANY, ofp.OFPG_ANY
    fixed = _FLOW_MOD.pack(cookie, mask, rule.table, how, rule.priority, *left_open)
    return _with_header(ofp.OFPT_FLOW_MOD, fixed + parts.encode_match(rule.match) + rest)


def _serialized(message: Any) -> bytes:
    message.serialize()
    return bytes(message.buf)


def _request(command: rules.Command) -> Any:
    match command:
        case rules.Barrier(number):
            barrier = parser.OFPBarrierRequest(_PROTOCOL)
            barrier.set_xid(number)
            return barrier
        case rules.Dump(table, match):
            ours = {"cookie": rules.TAG, "cookie_mask": rules.TAG_MASK}
            request = parser.OFPFlowStatsRequest(
                _PROTOCOL, table_id=table, match=parser.OFPMatch(**dict(match)), **ours
            )
            request.set_xid(DUMP_XID | table)
            return request
        case rules.CountPackets(port):
            request = parser.OFPPortStatsRequest(_PROTOCOL, 0, port)
            request.set_xid(DUMP_XID)
            return request
        case rules.RequestRole(role, generation):
            return parser.OFPRoleRequest(_PROTOCOL, _ROLE_NUMBERS[role], generation)
        case rules.Echo():
            return parser.OFPEchoRequest(_PROTOCOL)
    raise ValueError(f"{command} is not an OpenFlow message")


def subscription() -> bytes:
    """The request for packet-ins as a master, for beats alone as a slave, and for port changes."""
    beats = 1 << parts.BEAT_REASON
    packet_ins = beats | 1 << ofp.OFPR_NO_MATCH | 1 << ofp.OFPR_ACTION
    return _serialized(parser.OFPSetAsync(_PROTOCOL, [packet_ins, beats], [7, 7], [15, 0]))


def decode_own(dpid: int, raw: bytes) -> messages.Message | None:
    """A packet-in from one of our rules, or a part of a dump that we asked for. Otherwise None."""
    if raw[1] == ofp.OFPT_PACKET_IN:
        reason, table, cookie = _PACKET_IN.unpack_from(raw)
        if reason == parts.BEAT_REASON or rules.is_ours(cookie):
            registers, end = parts.decode_match(raw, _PACKET_IN.size)
            frame = raw[end + 2 :]
            if reason == parts.BEAT_REASON:
                return messages.Beat(frame, bool(registers.get("reg0")))
            place = rules.SwitchPort(dpid, registers["in_port"])
            return rules.PacketIn(place, table, frame, registers)
    elif raw[1] == ofp.OFPT_MULTIPART_REPLY:
        xid, kind, flags = _MULTIPART.unpack_from(raw)
        if kind == ofp.OFPMP_FLOW and xid & ~0xFF == DUMP_XID:
            has_more = bool(flags & ofp.OFPMPF_REPLY_MORE)
            return messages.DumpReply(xid & 0xFF, list(_dumped(raw)), has_more)
    return None


def _dumped(raw: bytes) -> Iterator[rules.Found]:
    at = _MULTIPART.size
    while at < len(raw):
        size, table, priority, cookie, byte_count = _FLOW_STATS.unpack_from(raw, at)
        match, end = parts.decode_match(raw, at + _FLOW_STATS.size)
        # A rule of ours has one instruction at most, which applies its actions.
        loads, note = parts.decode_actions(raw[end + _INSTRUCTION.size : at + size])
        yield rules.Found(cookie, table, priority, match, loads, note, byte_count)
        at += size


def has_carrier(port: Any) -> bool:
    return not (port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN)


def decode(message: Any) -> messages.Message | None:
    """A message that os-ken has parsed. None for port changes and for other errors."""
    match message.msg_type:
        case ofp.OFPT_BARRIER_REPLY:
            return messages.BarrierReply(message.xid)
        case ofp.OFPT_MULTIPART_REPLY if message.type == ofp.OFPMP_PORT_STATS and message.body:
            return messages.PacketCount(message.body[0].port_no, message.body[0].rx_packets)
        case ofp.OFPT_ECHO_REPLY:
            return messages.EchoReply()
        case ofp.OFPT_ROLE_REPLY:
            generation = None if message.generation_id == _NO_GENERATION else message.generation_id
            return messages.RoleReply(_ROLES[message.role], generation)
        case ofp.OFPT_ERROR if message.type == ofp.OFPET_ROLE_REQUEST_FAILED:
            return messages.RoleRefused()
        case ofp.OFPT_ERROR if message.type == ofp.OFPET_BAD_REQUEST:
            return messages.NotMaster() if message.code == ofp.OFPBRC_IS_SLAVE else None
    return None
