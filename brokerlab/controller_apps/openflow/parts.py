"""The matches and actions inside OpenFlow messages, to and from bytes.

os-ken is slow at them, and most recur. So it encodes or decodes each field and action once.
TCP flags, registers and learning are Open vSwitch's extensions, so no other switch will do.
"""

import struct
from functools import lru_cache
from typing import Any

from os_ken.ofproto import nicira_ext
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from brokerlab.controller_apps.openflow import rules
from brokerlab.protocols import packets

BEAT_REASON = ofp.OFPR_INVALID_TTL
"""The reason for a packet-in that standbys subscribe to. No rule of ours could give it."""

_CACHED = 1 << 13
_TYPE_AND_SIZE = struct.Struct("!HH")
_SYMMETRIC_L3L4 = 2
_BITS = {"eth_type": 16, "ip_proto": 8, "eth_dst": 48}


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


@lru_cache(maxsize=_CACHED)
def _encode_field(name: str, value: rules.Value) -> tuple[int, bytes]:
    """A field's bytes, after its rank: in that order, each follows its prerequisites."""
    number, *value_and_mask = ofp.oxm_from_user(name, value)
    wire = bytearray()
    ofp.oxm_serialize(number, *value_and_mask, wire, 0)
    return number[0] if isinstance(number, tuple) else number, bytes(wire)


@lru_cache(maxsize=_CACHED)
def _decode_field(wire: bytes) -> tuple[str, Any]:
    name, value = ofp.oxm_to_user(*ofp.oxm_parse(wire, 0)[:3])
    return name, value


def encode_match(match: rules.Match) -> bytes:
    ranked = sorted([_encode_field(name, value) for name, value in match])
    fields = b"".join([wire for _, wire in ranked])
    return _padded(_TYPE_AND_SIZE.pack(ofp.OFPMT_OXM, 4 + len(fields)) + fields)


def decode_match(message: bytes, start: int) -> tuple[dict[str, Any], int]:
    """The fields of the match at `start`, and where the rest of the message begins."""
    size = _TYPE_AND_SIZE.unpack_from(message, start)[1]
    at, fields = start + 4, {}
    while at < start + size:
        end = at + 4 + message[at + 3]
        name, value = _decode_field(message[at:end])
        fields[name], at = value, end
    return fields, start + size + -size % 8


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


@lru_cache(maxsize=_CACHED)
def _encode_action(action: rules.Action) -> bytes:
    wire = bytearray()
    _action(action).serialize(wire, 0)
    return _padded(bytes(wire))


def encode_actions(actions: tuple[rules.Action, ...]) -> bytes:
    return b"".join(map(_encode_action, actions))


@lru_cache(maxsize=_CACHED)
def _decode_action(wire: bytes) -> rules.Set | rules.Note | None:
    match action := parser.OFPAction.parser(wire, 0):
        case parser.OFPActionSetField():
            return rules.Set(action.key, action.value)
        case parser.NXActionRegLoad():
            return rules.Set(action.dst, action.value)
        case parser.NXActionNote():
            return rules.Note(bytes(action.note))
    return None


def decode_actions(wire: bytes) -> tuple[dict[str, Any], bytes]:
    """The values that a list of actions loads, and its note."""
    at, loads, note = 0, {}, b""
    while at < len(wire):
        end = at + _TYPE_AND_SIZE.unpack_from(wire, at)[1]
        action, at = _decode_action(wire[at:end]), end
        if isinstance(action, rules.Set):
            loads[action.field] = action.value
        elif action:
            note = action.data
    return loads, note
