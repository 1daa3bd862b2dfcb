"""What the logic asks of a switch, as plain data. Field names are os-ken's."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from brokerlab.formats.events.controller import ControllerEvent, ControllerWarning

IN_PORT = 0xFFFFFFF8
CONTROLLER = 0xFFFFFFFD

TAG = 0xB1AB << 48
"""The top of each of our cookies. Rules without it are never read or changed."""
TAG_MASK = 0xFFFF << 48
CONNECTION = 1 << 47
"""Set in the cookies of a connection's rules, which end in their broker's address."""


def is_ours(cookie: int) -> bool:
    return cookie & TAG_MASK == TAG


Value = int | str | tuple[int, int] | tuple[str, str]
"""A field's value, or a value and a mask."""
Match = tuple[tuple[str, Value], ...]


class SwitchPort(NamedTuple):
    """A port of a switch."""

    dpid: int
    port: int


@dataclass(frozen=True, slots=True)
class Output:
    port: int


@dataclass(frozen=True, slots=True)
class Set:
    field: str
    value: int | str


@dataclass(frozen=True, slots=True)
class SetBit:
    field: str
    bit: int


@dataclass(frozen=True, slots=True)
class Copy:
    """Copy the low bits of one field to another."""

    source: str
    target: str
    bits: int


@dataclass(frozen=True, slots=True)
class Resubmit:
    """Run the rule that matches in another table, if any does, and carry on."""

    table: int


@dataclass(frozen=True, slots=True)
class Hash:
    """Put a hash of the addresses and ports, from 0 to `count` - 1, into a register's low bits."""

    target: str
    bits: int
    count: int
    basis: int


@dataclass(frozen=True, slots=True)
class Learn:
    """Have the switch add a rule. A `Copy` takes its value from the packet at hand."""

    table: int
    priority: int
    cookie: int
    match: tuple[Set | Copy, ...]
    loads: tuple[Set | Copy, ...]


@dataclass(frozen=True, slots=True)
class Note:
    """Does nothing. The switch keeps the bytes for whichever controller comes next."""

    data: bytes


@dataclass(frozen=True, slots=True)
class ToEveryController:
    """Send the packet to standbys too, which get no other."""


Action = Output | Set | SetBit | Copy | Resubmit | Hash | Learn | Note | ToEveryController


@dataclass(frozen=True, slots=True)
class Rule:
    table: int
    priority: int
    match: Match
    actions: tuple[Action, ...]


def rule(table: int, priority: int, *actions: Action, **match: Value) -> Rule:
    return Rule(table, priority, tuple(match.items()), actions)


class RuleSet(NamedTuple):
    """Rules that change together. They are read only when what they are made from has changed."""

    name: str
    made_from: object
    rules: Iterable[Rule]


@lru_cache(maxsize=1 << 16)
def fingerprint(wanted: Rule) -> int:
    """A cookie that stands for the whole rule, so that a dump is compared by cookies alone."""
    digest = hashlib.blake2b(repr(wanted).encode(), digest_size=8).digest()
    return TAG | int.from_bytes(digest) % CONNECTION


@dataclass(frozen=True, slots=True)
class Found:
    """A rule as a switch reports it."""

    cookie: int
    table: int
    priority: int
    match: Mapping[str, Any]
    loads: Mapping[str, Any]
    note: bytes = b""
    byte_count: int = 0


@dataclass(frozen=True, slots=True)
class PacketIn:
    place: SwitchPort
    table: int
    frame: bytes
    registers: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Add:
    rule: Rule
    cookie: int


@dataclass(frozen=True, slots=True)
class Remove:
    """Remove the rules with this cookie, or only the one that has this rule's match."""

    cookie: int
    rule: Rule | None = None


@dataclass(frozen=True, slots=True)
class Send:
    frame: bytes
    actions: tuple[Action, ...]
    in_port: int = CONTROLLER


@dataclass(frozen=True, slots=True)
class Barrier:
    number: int


@dataclass(frozen=True, slots=True)
class Dump:
    """Ask for our rules in a table, or for those of them that have this in their match."""

    table: int
    match: Match = ()


@dataclass(frozen=True, slots=True)
class CountPackets:
    """Ask how many packets a port has received."""

    port: int


Role = Literal["master", "slave", "equal"]


@dataclass(frozen=True, slots=True)
class RequestRole:
    role: Role | None
    """None changes nothing, and only asks for the present role and generation."""
    generation: int


@dataclass(frozen=True, slots=True)
class Echo:
    pass


@dataclass(frozen=True, slots=True)
class Disconnect:
    """Close the connection to the switch, which will then connect again."""


Command = Add | Remove | Send | Barrier | Dump | CountPackets | RequestRole | Echo | Disconnect


@dataclass
class Outbox:
    """What the logic has decided and the shell has not yet carried out."""

    commands: list[tuple[int, Command]] = field(default_factory=list)
    events: list[ControllerEvent] = field(default_factory=list)

    def tell(self, dpid: int, command: Command) -> None:
        self.commands.append((dpid, command))

    def send(self, place: SwitchPort, frame: bytes) -> None:
        self.commands.append((place.dpid, Send(frame, (Output(place.port),))))

    def emit(self, event: ControllerEvent) -> None:
        self.events.append(event)

    def warn(self, text: str) -> None:
        self.emit(ControllerWarning(text))
