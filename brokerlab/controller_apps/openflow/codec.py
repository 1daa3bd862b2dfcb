"""Commands as os-ken's OpenFlow 1.3 messages, and a switch's messages as plain data.

TCP flags, registers and learning are Open vSwitch's extensions, so no other switch will do.
"""

import struct
from functools import lru_cache
from typing import Any

from os_ken.ofproto import nicira_ext, ofproto_protocol
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from brokerlab.controller_apps.openflow import messages, rules
from brokerlab.protocols import packets

BEAT_REASON = ofp.OFPR_INVALID_TTL
"""The reason for a packet-in that standbys subscribe to. No rule of ours could give it."""

_PROTOCOL = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)
_PACKET_OUT = struct.Struct("!BBHIIIH6x")
_SYMMETRIC_L3L4 = 2
_BITS = {"eth_type": 16, "ip_proto": 8, "eth_dst": 48}
_NO_GENERATION = 2**64 - 1
_ROLES: dict[int, rules.Role] = {
    ofp.OFPCR_ROLE_MASTER: "master",
    ofp.OFPCR_ROLE_SLAVE: "slave",
    ofp.OFPCR_ROLE_EQUAL: "equal",
}
_ROLE_NUMBERS = {None: ofp.OFPCR_ROLE_NOCHANGE} | {role: n for n, role in _ROLES.items()}


def _flow_spec(kind: Any, part: rules.Set | rules.Copy) -> Any:
    if isinstance(part, rules.Copy):
        return kind(src=(part.source, 0), dst=(part.target, 0), n_bits=part.bits)
    value = part.value
    if isinstance(value, str):
        value = packets.mac_number(value) if ":" in value else packets.ip_number(value)
    return kind(src=value, dst=(part.field, 0), n_bits=_BITS.get(part.field, 32))


def _action(action: rules.Action) -> Any:
    match action:
        case rules.Output(port):
            return parser.OFPActionOutput(port, ofp.OFPCML_NO_BUFFER)
        case rules.Set(field, value):
            return parser.OFPActionSetField(**{field: value})
        case rules.SetBit(field, bit):
            return parser.NXActionRegLoad(nicira_ext.ofs_nbits(bit, bit), field, 1)
        case rules.Resubmit(table):
            return parser.NXActionResubmitTable(table_id=table)
        case rules.Copy(source, target, bits):
            return parser.NXActionRegMove(source, target, bits)
        case rules.Hash(target, bits, count, basis):
            modulo, span = nicira_ext.NX_MP_ALG_MODULO_N, nicira_ext.ofs_nbits(0, bits - 1)
            return parser.NXActionMultipath(
                _SYMMETRIC_L3L4, basis, modulo, count - 1, 0, span, target
            )
        case rules.Learn(table, priority, cookie, match, loads):
            specs = [_flow_spec(parser.NXFlowSpecMatch, part) for part in match]
            specs += [_flow_spec(parser.NXFlowSpecLoad, part) for part in loads]
            return parser.NXActionLearn(table, specs, priority=priority, cookie=cookie)
        case rules.Note(data):
            return parser.NXActionNote(list(data))
        case rules.ToEveryController():
            return parser.NXActionController(ofp.OFPCML_NO_BUFFER, 0, BEAT_REASON)


class _Encoded(parser.OFPAction):  # type: ignore[misc]
    """An action that os-ken has serialized once. Most recur, and it is slow at them."""

    def __init__(self, action: rules.Action) -> None:
        self.wire = bytearray()
        _action(action).serialize(self.wire, 0)
        self.wire += bytes(-len(self.wire) % 8)
        self.len = len(self.wire)

    def serialize(self, buffer: bytearray, offset: int) -> None:
        buffer.extend(bytes(max(0, offset - len(buffer))))  # its header is written afterwards
        buffer[offset : offset + self.len] = self.wire


_encoded = lru_cache(maxsize=4096)(_Encoded)


def _message(command: rules.Command) -> Any:
    match command:
        case rules.Add(rule, cookie):
            encoded = list(map(_encoded, rule.actions))
            return parser.OFPFlowMod(
                _PROTOCOL,
                cookie=cookie,
                table_id=rule.table,
                priority=rule.priority,
                match=parser.OFPMatch(**dict(rule.match)),
                instructions=[parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, encoded)],
            )
        case rules.Remove(cookie, held):
            return parser.OFPFlowMod(
                _PROTOCOL,
                cookie=cookie,
                cookie_mask=2**64 - 1,
                table_id=held.table if held else ofp.OFPTT_ALL,
                command=ofp.OFPFC_DELETE_STRICT if held else ofp.OFPFC_DELETE,
                priority=held.priority if held else 0,
                out_port=ofp.OFPP_ANY,
                out_group=ofp.OFPG_ANY,
                match=parser.OFPMatch(**dict(held.match if held else ())),
            )
        case rules.Barrier(number):
            barrier = parser.OFPBarrierRequest(_PROTOCOL)
            barrier.set_xid(number)
            return barrier
        case rules.Dump(table):
            request = parser.OFPFlowStatsRequest(
                _PROTOCOL, table_id=table, cookie=rules.TAG, cookie_mask=rules.TAG_MASK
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


DUMP_XID = 0xB1AB0000
"""With the table in its low byte, this tells our requests from those of other apps."""


def encode(command: rules.Command) -> bytes:
    if isinstance(command, rules.Send):  # by hand, as every probe is one
        actions = b"".join(_encoded(action).wire for action in command.actions)
        size = _PACKET_OUT.size + len(actions) + len(command.frame)
        header = ofp.OFP_VERSION, ofp.OFPT_PACKET_OUT, size, 0, ofp.OFP_NO_BUFFER
        return _PACKET_OUT.pack(*header, command.in_port, len(actions)) + actions + command.frame
    message = _message(command)
    message.serialize()
    return bytes(message.buf)


def found(stats: Any) -> rules.Found:
    loads, note = {}, b""
    for instruction in stats.instructions:
        for action in getattr(instruction, "actions", ()):
            if isinstance(action, parser.OFPActionSetField):
                loads[action.key] = action.value
            elif isinstance(action, parser.NXActionRegLoad):
                loads[action.dst] = action.value
            elif isinstance(action, parser.NXActionNote):
                note = bytes(action.note)
    match = dict(stats.match.items())
    return rules.Found(
        stats.cookie, stats.table_id, stats.priority, match, loads, note, stats.byte_count
    )


def has_carrier(port: Any) -> bool:
    return not (port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN)


def subscription() -> bytes:
    """The request for packet-ins as a master, for beats alone as a slave, and for port changes."""
    beats = 1 << BEAT_REASON
    packet_ins = beats | 1 << ofp.OFPR_NO_MATCH | 1 << ofp.OFPR_ACTION
    message = parser.OFPSetAsync(_PROTOCOL, [packet_ins, beats], [7, 7], [15, 0])
    message.serialize()
    return bytes(message.buf)


def decode(message: Any) -> messages.Message | None:
    """A message that stands alone. None for port changes, parts of dumps and other errors."""
    match message.msg_type:
        case ofp.OFPT_PACKET_IN if message.reason == BEAT_REASON:
            return messages.Beat(bytes(message.data), bool(message.match.get("reg0")))
        case ofp.OFPT_PACKET_IN:
            registers = dict(message.match.items())
            port = rules.SwitchPort(message.datapath.id, registers["in_port"])
            return rules.PacketIn(port, message.table_id, bytes(message.data), registers)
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
