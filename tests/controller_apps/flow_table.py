"""A fake Open vSwitch, which runs the controller's real rules on real frames.

It has no clock and no queue: each call returns what comes out, and the caller delivers that.
Checksums are not updated, and there is no datapath cache to lag behind the rules.
"""

import struct
from collections import Counter
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import itemgetter
from typing import NamedTuple
from zlib import crc32

from brokerlab.controller_apps.openflow import messages, rules
from brokerlab.protocols import packets

EVERY_TABLE = 255
MAX_DEPTH = 64

_ETHERNET = {"eth_dst": (0, 6), "eth_src": (6, 6)}
_IP = _ETHERNET | {"ipv4_src": (26, 4), "ipv4_dst": (30, 4)}
_TCP = _IP | {"tcp_src": (34, 2), "tcp_dst": (36, 2)}
_ICMP = _IP | {"icmpv4_type": (34, 1)}
_ARP = _ETHERNET | {
    "arp_op": (20, 2),
    "arp_sha": (22, 6),
    "arp_spa": (28, 4),
    "arp_tha": (32, 6),
    "arp_tpa": (38, 4),
}
_OFFSETS = _TCP | _ICMP | _ARP
_REGISTERS = ("metadata", *(f"reg{number}" for number in range(8)))
_BLANK = dict.fromkeys([*_OFFSETS, *_REGISTERS, "ip_proto", "ip_dscp", "tcp_flags", "pkt_mark"], 0)
_IP_TCP_HEADERS = struct.Struct("!23xB2xIIHH9xB")


class Frame(NamedTuple):
    """A frame that leaves by a port."""

    port: int
    frame: bytes


class ToController(NamedTuple):
    controller: object
    message: messages.Message


@cache
def _number(value):
    if isinstance(value, str):
        return packets.mac_number(value) if ":" in value else packets.ip_number(value)
    return value


def _as_reported(field, number):
    if field.startswith("ipv4"):
        return packets.ip_text(number)
    return packets.mac_text(number) if field in _ETHERNET else number


def _fields(frame, in_port):
    fields = _BLANK.copy()
    fields["in_port"] = in_port
    kind = fields["eth_type"] = int.from_bytes(frame[12:14])
    layout = _ETHERNET
    if kind == packets.ETH_ARP:
        layout = _ARP
    elif kind == packets.ETH_IP and frame[23] == packets.IP_TCP:
        names = "ip_proto", "ipv4_src", "ipv4_dst", "tcp_src", "tcp_dst", "tcp_flags"
        fields.update(zip(names, _IP_TCP_HEADERS.unpack_from(frame), strict=True))
        fields["ip_dscp"] = frame[15] >> 2
    elif kind == packets.ETH_IP:
        fields["ip_proto"] = frame[23]
        layout = _ICMP if frame[23] == packets.IP_ICMP else _IP
    for name, (start, size) in layout.items():
        fields[name] = int.from_bytes(frame[start : start + size])
    return fields


@dataclass(eq=False, slots=True)
class _Entry:
    rule: rules.Rule
    cookie: int
    byte_count: int = 0


class _Group:
    """The rules of a table that have one priority and look at the same bits."""

    def __init__(self, masks):
        self.entries = {}
        if len(masks) > 1 and all(mask is None for _, mask in masks):
            self.key = itemgetter(*(name for name, _ in masks))
        else:
            bits = [(name, -1 if mask is None else mask) for name, mask in masks]
            self.key = lambda fields: tuple([fields[name] & mask for name, mask in bits])


@lru_cache(maxsize=1 << 14)
def _position(priority, match):
    """The group that a rule belongs to, and its key there."""
    masks, values = [], []
    for name, value in sorted(match):
        value, mask = map(_number, value) if isinstance(value, tuple) else (_number(value), None)
        masks.append((name, mask))
        values.append(value)
    return (priority, tuple(masks)), tuple(values)


class FlowTables:
    def __init__(self):
        self._tables = {}

    def add(self, rule, cookie):
        shape, key = _position(rule.priority, rule.match)
        groups = self._tables.setdefault(rule.table, {})
        if shape not in groups:
            groups[shape] = _Group(shape[1])
            ordered = sorted(groups.items(), key=lambda item: -item[0][0])
            groups = self._tables[rule.table] = dict(ordered)
        groups[shape].entries[key] = _Entry(rule, cookie)

    def remove(self, cookie, rule=None):
        doomed = [rule] if rule else [e.rule for e in self.entries() if e.cookie == cookie]
        for each in doomed:
            shape, key = _position(each.priority, each.match)
            group = self._tables.get(each.table, {}).get(shape)
            if group and key in group.entries and group.entries[key].cookie == cookie:
                del group.entries[key]

    def entries(self, table=EVERY_TABLE):
        tables = self._tables.values() if table == EVERY_TABLE else [self._tables.get(table, {})]
        return [e for groups in tables for group in groups.values() for e in group.entries.values()]

    def lookup(self, table, fields):
        for group in self._tables.get(table, {}).values():
            if entry := group.entries.get(group.key(fields)):
                return entry
        return None

    def dump(self, table=EVERY_TABLE, match=()):
        return [
            found
            for found in map(_found, self.entries(table))
            if all(found.match[name] & mask == value for name, (value, mask) in match)
        ]


def _found(entry):
    rule = entry.rule
    loads = {a.field: a.value for a in rule.actions if isinstance(a, rules.Set)}
    note = b"".join(a.data for a in rule.actions if isinstance(a, rules.Note))
    match = dict(rule.match)
    return rules.Found(
        entry.cookie, rule.table, rule.priority, match, loads, note, entry.byte_count
    )


class _Packet:
    """One frame on its way through the tables."""

    def __init__(self, switch, frame, in_port):
        self.switch = switch
        self.frame = bytearray(frame)
        self.fields = _fields(frame, in_port)
        self.effects = []

    def write(self, name, value):
        self.fields["in_port" if name == "in_port_nxm" else name] = value
        if name in _OFFSETS:
            start, size = _OFFSETS[name]
            self.frame[start : start + size] = value.to_bytes(size)

    def write_low_bits(self, name, value, bits):
        mask = (1 << bits) - 1
        self.write(name, self.fields[name] & ~mask | value & mask)

    def resubmit(self, table, depth=0):
        assert depth < MAX_DEPTH, "the rules loop"
        if entry := self.switch.tables.lookup(table, self.fields):
            entry.byte_count += len(self.frame)
            self.run(entry.rule.actions, table, depth + 1)

    def run(self, actions, table, depth=0):
        for action in actions:
            kind = type(action)
            if kind is rules.Resubmit:
                self.resubmit(action.table, depth)
            elif kind is rules.Set:
                self.write(action.field, _number(action.value))
            elif kind is rules.SetBit:
                self.write(action.field, self.fields[action.field] | 1 << action.bit)
            elif kind is rules.Output:
                self.output(action.port, table)
            elif kind is rules.Copy:
                self.write_low_bits(action.target, self.fields[action.source], action.bits)
            elif kind is rules.Hash:
                self.write_low_bits(action.target, self.hash(action), action.bits)
            elif kind is rules.Learn:
                self.learn(action)
            elif kind is rules.ToEveryController:
                beat = messages.Beat(bytes(self.frame), bool(self.fields["reg0"]))
                self.effects += [ToController(each, beat) for each in self.switch.roles]
            else:
                assert kind is rules.Note, f"the fake switch lacks {action}"

    def output(self, port, table):
        in_port, switch = self.fields["in_port"], self.switch
        if port == rules.CONTROLLER:
            registers = {name: self.fields[name] for name in _REGISTERS if self.fields[name]}
            at = rules.SwitchPort(switch.dpid, in_port)
            packet_in = rules.PacketIn(at, table, bytes(self.frame), registers)
            for controller, role in switch.roles.items():
                if role != "slave":
                    self.effects.append(ToController(controller, packet_in))
        elif port != in_port:
            port = in_port if port == rules.IN_PORT else port
            if switch.carriers.get(port):
                self.effects.append(Frame(port, bytes(self.frame)))

    def hash(self, action):
        ends = [self.fields[name] for name in ("ipv4_src", "ipv4_dst", "tcp_src", "tcp_dst")]
        return (
            crc32(repr((action.basis, ends[0] ^ ends[1], ends[2] ^ ends[3])).encode())
            % action.count
        )

    def learn(self, action):
        def resolved(part):
            if isinstance(part, rules.Set):
                return part.field, part.value
            number = self.fields[part.source] & (1 << part.bits) - 1
            return part.target, _as_reported(part.target, number)

        loads = tuple(rules.Set(*resolved(part)) for part in action.loads)
        match = tuple(map(resolved, action.match))
        self.switch.tables.add(
            rules.Rule(action.table, action.priority, match, loads), action.cookie
        )


class Switch:
    """A controller is named by any hashable value. Calls return `Frame`s and `ToController`s."""

    def __init__(self, dpid, ports):
        self.dpid = dpid
        self.carriers = dict.fromkeys(ports, True)
        self.received = Counter()
        self.restart()

    def restart(self):
        """Forget every rule, controller and generation."""
        self.tables, self.roles, self.generation = FlowTables(), {}, None

    def connect(self, controller):
        """Returns the carriers, for `Controller.connected`."""
        self.roles[controller] = "equal"
        return dict(self.carriers)

    def disconnect(self, controller):
        self.roles.pop(controller, None)

    def set_carrier(self, port, carrier):
        self.carriers[port] = carrier
        return [ToController(each, messages.PortChanged(port, carrier)) for each in self.roles]

    def receive(self, port, frame):
        """A frame arrives on a port."""
        if not self.carriers.get(port):
            return []
        self.received[port] += 1
        packet = _Packet(self, frame, port)
        packet.resubmit(0)
        return packet.effects

    def command(self, controller, command):
        """Carry out a controller's command. One that is not connected is ignored."""
        if controller not in self.roles:
            return []
        reply = None
        match command:
            case rules.Send() | rules.Add() | rules.Remove() if self.roles[controller] == "slave":
                reply = messages.NotMaster()
            case rules.Send(frame, actions, in_port):
                packet = _Packet(self, frame, in_port)
                packet.run(actions, EVERY_TABLE)
                return packet.effects
            case rules.Add(rule, cookie):
                self.tables.add(rule, cookie)
            case rules.Remove(cookie, rule):
                self.tables.remove(cookie, rule)
            case rules.Barrier(number):
                reply = messages.BarrierReply(number)
            case rules.Dump(table, match):
                reply = messages.DumpReply(table, self.tables.dump(table, match))
            case rules.CountPackets(port):
                reply = messages.PacketCount(port, self.received[port])
            case rules.Echo():
                reply = messages.EchoReply()
            case rules.RequestRole(role, generation):
                reply = self._request_role(controller, role, generation)
            case rules.Disconnect():
                self.disconnect(controller)
        return [ToController(controller, reply)] if reply else []

    def _request_role(self, controller, role, generation):
        if role:
            if self.generation is not None and generation < self.generation:
                return messages.RoleRefused()
            self.generation = generation
            for other, held in self.roles.items():
                if role == held == "master":
                    self.roles[other] = "slave"
            self.roles[controller] = role
        return messages.RoleReply(self.roles[controller], self.generation)
