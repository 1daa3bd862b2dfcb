"""The events of a controller. docs/controller.md lists them for users."""

from typing import Literal

from brokerlab.formats.events.log import Event


class ControllerEvent(Event, kw_only=True):
    time: str = ""
    """UTC, for an operator's log."""


class ControllerWarning(ControllerEvent, tag="warning"):
    text: str


class ControllerReady(ControllerEvent, tag="controller-ready"):
    pass


class ControllerStandby(ControllerEvent, tag="controller-standby"):
    pass


class ControllerActive(ControllerEvent, tag="controller-active"):
    generation: int


class SwitchReady(ControllerEvent, tag="switch-ready"):
    dpid: int
    ports: int


class SwitchLost(ControllerEvent, tag="switch-lost"):
    dpid: int


class LinkFound(ControllerEvent, tag="link-found"):
    ends: list[list[int]]
    """A switch's dpid and a port number, for each end."""


class LinkLost(ControllerEvent, tag="link-lost"):
    ends: list[list[int]]


class BrokerJoining(ControllerEvent, tag="broker-joining"):
    broker: str
    donor: str | None


class BrokerServing(ControllerEvent, tag="broker-serving"):
    broker: str


class BrokerEvicted(ControllerEvent, tag="broker-evicted"):
    broker: str
    cause: str


class BrokerJoinFailed(ControllerEvent, tag="broker-join-failed"):
    broker: str
    cause: str


class BrokersAwaited(ControllerEvent, tag="brokers-awaited"):
    """Clients are refused until these can be read, since no other copy is known to be complete."""

    brokers: list[str]


class ConnectionOpened(ControllerEvent, tag="connection-opened"):
    client: str
    port: int
    broker: str


class ConnectionClosed(ControllerEvent, tag="connection-closed"):
    client: str
    port: int


class ConnectionRefused(ControllerEvent, tag="connection-refused"):
    client: str
    port: int


class ClientReset(ControllerEvent, tag="client-reset"):
    client: str
    port: int


class ConnectionUnfollowed(ControllerEvent, tag="connection-unfollowed"):
    client: str
    port: int
    reason: str


class ClientShutOut(ControllerEvent, tag="client-shut-out"):
    client: str
    seconds: float
    reason: str


class AdminCommand(ControllerEvent, tag="admin"):
    command: Literal["status", "drain", "add", "remove", "promote"]
    broker: str
