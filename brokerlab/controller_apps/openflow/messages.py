"""What a switch tells a controller, as plain data. `rules.py` has the other direction."""

from dataclasses import dataclass

from brokerlab.controller_apps.openflow.rules import Found, PacketIn, Role


@dataclass(frozen=True, slots=True)
class Beat:
    """A master's heartbeat, which the switch hands to every controller."""

    frame: bytes
    rules_present: bool


@dataclass(frozen=True, slots=True)
class PortChanged:
    port: int
    carrier: bool


@dataclass(frozen=True, slots=True)
class BarrierReply:
    number: int


@dataclass(frozen=True, slots=True)
class EchoReply:
    pass


@dataclass(frozen=True, slots=True)
class DumpReply:
    table: int
    rules: list[Found]
    has_more: bool = False
    """A long dump comes in parts."""


@dataclass(frozen=True, slots=True)
class PacketCount:
    port: int
    received: int


@dataclass(frozen=True, slots=True)
class RoleReply:
    role: Role
    generation: int | None
    """The newest that the switch has seen. None if it has never had a master."""


@dataclass(frozen=True, slots=True)
class RoleRefused:
    """The switch has seen a newer generation than the one in our request."""


@dataclass(frozen=True, slots=True)
class NotMaster:
    """The switch refused a command, because another controller has become its master."""


Message = (
    PacketIn
    | Beat
    | PortChanged
    | BarrierReply
    | EchoReply
    | DumpReply
    | PacketCount
    | RoleReply
    | RoleRefused
    | NotMaster
)
