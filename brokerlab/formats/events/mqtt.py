"""What the tap and the final drain record of MQTT sessions. No user name or password is in it.

A connection has a number that is unique in the run. Its `position` counts its publishes, or its
deliveries, from 0, and orders those that share a packet and therefore a time.
"""

from collections.abc import Container
from enum import StrEnum

import msgspec

from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.log import Event

RETAIN, REPEATED, DENIED, ACCEPTED, SYSTEM = 1, 2, 4, 8, 16
"""The `flags` of publishes and deliveries.

`REPEATED`: sent before. `DENIED`: the broker's ACL or size limit discards it. `ACCEPTED`: a QoS 2
delivery that got as far as its PUBREC. `SYSTEM`: the broker's own message, or a factory's call.
"""


def delivery_flags(topic: str, retain: bool, repeated: bool, call_topics: Container[str]) -> int:
    is_system = topic.startswith("$SYS/") or topic in call_topics
    return retain * RETAIN | repeated * REPEATED | is_system * SYSTEM


class MqttLimits(Event, tag="mqtt-limits"):
    """What the brokers are set to keep for one session. 0 is no limit."""

    queued_messages: int = 0
    queued_bytes: int = 0
    in_flight: int = 0
    session_expiry_s: int = 0
    save_interval_s: int = 0


class MqttSessionMade(Event, tag="mqtt-session"):
    """The lab made a persistent session before time zero, for a built-in consumer or the drain."""

    client_id: str
    topic: str
    consumer: int
    qos: int = 1


class MqttTopic(Event, tag="mqtt-topic"):
    """A topic was published to for the first time from this host. Batches give its hash."""

    name: str


class MqttConnected(Event, tag="mqtt-connected"):
    """`t` is the CONNACK."""

    connection: int
    client_id: str
    started: int
    """When the CONNECT was sent."""
    clean: bool
    expiry_s: int
    resumed: bool
    version: int = 5
    keep_alive_s: int = 0
    receive_maximum: int | None = None
    max_packet_size: int | None = None
    will: int | None = None
    """The key of its will."""
    readable: list[tuple[str, bool]] | None = None
    """Under an ACL: topic filters, each with whether it allows. The first that matches decides."""
    drain: bool = False


class Filter(msgspec.Struct, frozen=True, omit_defaults=True):
    topics: str
    qos: int = 0
    no_local: bool = False
    retain_as_published: bool = False
    consumer: int = -1
    """The client that its deliveries go to."""


class MqttRequest(Event):
    """`t` is the broker's answer or, if none came, the end of the connection."""

    connection: int
    filters: list[Filter]
    asked: int
    position: int
    """How many publishes the connection had sent by then."""
    answered: bool = True


class MqttSubscribed(MqttRequest, tag="mqtt-subscribed"):
    pass


class MqttUnsubscribed(MqttRequest, tag="mqtt-unsubscribed"):
    pass


class Ending(StrEnum):
    AGREED = "agreed"
    """The client ended it, and the broker promptly closed its side too."""
    HUNG_UP = "hung-up"
    """The client ended it, and nothing shows that the broker heard."""
    BROKEN = "broken"
    """The other side ended it."""


class MqttReleased(Event, tag="mqtt-released"):
    """The client completed a QoS 2 delivery that had come on an earlier connection."""

    connection: int
    packet_id: int


class MqttEnded(Event, tag="mqtt-ended"):
    """A second one for a connection replaces the first, once its broker has closed its side."""

    connection: int
    how: Ending
    heard: int
    """When the broker last sent anything."""
    expiry_s: int
    """The session's, which a DISCONNECT may have changed."""
    goodbye: bool = False
    """Whether the client sent a DISCONNECT."""


class MqttPublished(Batch, tag="mqtt-published"):
    """A row for each PUBLISH. One that is sent again keeps its `publisher` and `seq`."""

    publisher: list[int]
    seq: list[int]
    connection: list[int]
    position: list[int]
    topic: list[int]
    key: list[int]
    """A hash of its topic and body."""
    qos: list[int]
    flags: list[int]
    expiry_s: list[int]
    size: list[int]
    """Of its body."""
    header_size: list[int]
    """Of its topic and properties."""


class MqttDelivered(Batch, tag="mqtt-delivered"):
    consumer: list[int]
    connection: list[int]
    position: list[int]
    key: list[int]
    qos: list[int]
    flags: list[int]
    packet_id: list[int]
    settled_us: list[int]
    """How long until the client was done with it; -1 if it never was."""
