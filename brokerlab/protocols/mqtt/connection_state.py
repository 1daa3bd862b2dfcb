"""One MQTT connection as a bystander sees it: bytes of both sides in, events out."""

from dataclasses import dataclass, field
from typing import NamedTuple

from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Malformed, Splitter, Subscription
from brokerlab.protocols.tcp import CLIENT

MAX_BEFORE_LOGIN = 16 << 20
_IGNORED = (codec.PINGREQ, codec.PINGRESP, codec.AUTH, codec.SUBACK, codec.UNSUBACK)
"""Packets from a client that change nothing. Some versions of Mosquitto take all of them."""


class Connected(NamedTuple):
    """The broker let the client in. `connect` has the terms that the broker imposed."""

    connect: Connect
    resumed: bool


@dataclass(init=False, slots=True)
class Published:
    packet_id: int
    content: Content

    def __init__(self, packet_id: int, content: Content) -> None:
        self.packet_id = packet_id
        self.content = content


@dataclass(init=False, slots=True)
class Answered:
    """The broker's PUBACK or PUBREC. Before MQTT 5 it never refuses."""

    packet_id: int
    refused: bool

    def __init__(self, packet_id: int, refused: bool) -> None:
        self.packet_id = packet_id
        self.refused = refused


class Released(NamedTuple):
    packet_id: int


class Completed(NamedTuple):
    """The broker's PUBCOMP."""

    packet_id: int
    refused: bool


@dataclass(init=False, slots=True)
class Delivered:
    packet_id: int
    content: Content
    repeated: bool = False
    """The DUP flag."""

    def __init__(self, packet_id: int, content: Content, repeated: bool = False) -> None:
        self.packet_id = packet_id
        self.content = content
        self.repeated = repeated


class Accepted(NamedTuple):
    """The client's PUBREC: the broker will not send that delivery again."""

    packet_id: int


@dataclass(init=False, slots=True)
class Settled:
    """The client is done with a delivery. At QoS 2 that is PUBCOMP: many keep it until PUBREL."""

    packet_id: int

    def __init__(self, packet_id: int) -> None:
        self.packet_id = packet_id


class Requested(NamedTuple):
    """A SUBSCRIBE or UNSUBSCRIBE as it is sent. Brokers answer them in order."""

    kind: int
    subscriptions: list[Subscription]


class Subscribed(NamedTuple):
    granted: list[Subscription]


class Unsubscribed(NamedTuple):
    filters: list[bytes]


class Left(NamedTuple):
    """The client's DISCONNECT."""

    with_will: bool
    expiry_s: int | None


class Unreadable(NamedTuple):
    cause: str


Event = (
    Connected
    | Published
    | Answered
    | Released
    | Completed
    | Delivered
    | Accepted
    | Settled
    | Requested
    | Subscribed
    | Unsubscribed
    | Left
    | Unreadable
)


def _splitters() -> list[Splitter]:
    return [Splitter(), Splitter()]


@dataclass
class ConnectionState:
    asked: Connect | None = None
    is_open: bool = False
    silent: list[bool] = field(default_factory=lambda: [False, False])
    """For each side, whether nothing more that it sends counts."""
    splitters: list[Splitter] = field(default_factory=_splitters)
    aliases: list[dict[int, bytes]] = field(default_factory=lambda: [{}, {}])
    max_alias: list[int] = field(default_factory=lambda: [0, codec.MAX_ID])
    eager: list[tuple[int, bytes]] = field(default_factory=list)
    """What the client sent without waiting for its CONNACK."""
    early_bytes: int = 0
    requests: list[list[Subscription]] = field(default_factory=list)
    """Unanswered SUBSCRIBEs and UNSUBSCRIBEs. Mosquitto answers in order, and lets ids repeat."""

    def receive(self, side: int, data: bytes) -> list[Event]:
        events: list[Event] = []
        if self.silent[side]:
            return events
        try:
            if not self.is_open:
                self.early_bytes += len(data)
                if self.early_bytes > MAX_BEFORE_LOGIN:
                    raise Malformed("too much comes before the login")
            for first, body in self.splitters[side].split(data):
                if side == CLIENT:
                    self._from_client(first, body, events)
                else:
                    self._from_broker(first, body, events)
                if self.silent[side]:
                    break
        except Malformed as error:
            self._give_up(side, error, events)
        return events

    def _give_up(self, side: int, error: Malformed, events: list[Event]) -> None:
        self.silent[side], self.splitters[side] = True, Splitter()
        events.append(Unreadable(str(error)))

    def _from_client(self, first: int, body: bytes, events: list[Event]) -> None:
        kind = first >> 4
        if self.asked is None:
            if kind != codec.CONNECT:
                raise Malformed("the first packet is no CONNECT")
            self.asked = codec.read_connect(body)
        elif not self.is_open:
            self.eager.append((first, body))
        elif kind == codec.PUBLISH:
            packet_id, content = self._message(CLIENT, first, body, self.asked.version)
            events.append(Published(packet_id, content))
        elif kind in (codec.PUBACK, codec.PUBCOMP, codec.PUBREC):
            packet_id, reason = codec.read_answer(body)
            is_refusal = self.asked.version == codec.V5 and reason >= codec.FAILURE
            if kind != codec.PUBREC or is_refusal:
                events.append(Settled(packet_id))
            else:
                events.append(Accepted(packet_id))
        elif kind == codec.PUBREL:
            events.append(Released(codec.read_answer(body)[0]))
        elif kind in (codec.SUBSCRIBE, codec.UNSUBSCRIBE):
            _, request = codec.read_request(kind, body, self.asked.version)
            self.requests.append(request)
            events.append(Requested(kind, request))
        elif kind == codec.DISCONNECT:
            events.append(_left(first, body, self.asked.version))
            self.silent[CLIENT] = True
        elif kind not in _IGNORED:
            raise Malformed(f"a client sends a packet of type {kind}")

    def _from_broker(self, first: int, body: bytes, events: list[Event]) -> None:
        if self.asked is None:
            return
        kind, version = first >> 4, self.asked.version
        if not self.is_open:
            if kind == codec.CONNACK:
                self._admit(self.asked, body, events)
        elif kind == codec.PUBLISH:
            packet_id, content = self._message(1 - CLIENT, first, body, version)
            events.append(Delivered(packet_id, content, bool(first & codec.DUP)))
        elif kind in (codec.PUBACK, codec.PUBREC):
            packet_id, reason = codec.read_answer(body)
            events.append(Answered(packet_id, reason >= codec.FAILURE))
        elif kind == codec.PUBCOMP:
            packet_id, reason = codec.read_answer(body)
            events.append(Completed(packet_id, reason >= codec.FAILURE))
        elif kind == codec.SUBACK:
            _, codes = codec.read_grants(body, version)
            pairs = zip(self._oldest_request(), codes, strict=False)
            implied = codec.NO_LOCAL | codec.RETAIN_AS_PUBLISHED if self.asked.bridge else 0
            granted = [
                asked._replace(options=asked.options & ~codec.QOS_BITS | implied | qos)
                for asked, qos in pairs
                if qos <= 2
            ]
            events.append(Subscribed(granted))
        elif kind == codec.UNSUBACK:
            _, codes = codec.read_grants(body, version)
            asked = self._oldest_request()
            pairs = zip(asked, codes or bytes(len(asked)), strict=False)
            events.append(Unsubscribed([s.filter for s, code in pairs if code < codec.FAILURE]))

    def _oldest_request(self) -> list[Subscription]:
        return self.requests.pop(0) if self.requests else []

    def _admit(self, asked: Connect, body: bytes, events: list[Event]) -> None:
        present, reason, (numbers, strings, _) = codec.read_connack(body, asked.version)
        eager, self.eager = self.eager, []
        if reason:
            self.silent = [True, True]
            return
        self.is_open, self.max_alias[CLIENT] = True, numbers.get(codec.ALIAS_MAXIMUM, 0)
        self.asked = asked._replace(
            login=asked.login._replace(client=strings.get(codec.ASSIGNED_ID, asked.login.client)),
            expiry_s=numbers.get(codec.SESSION_EXPIRY, asked.expiry_s),
            keep_alive_s=numbers.get(codec.SERVER_KEEP_ALIVE, asked.keep_alive_s),
        )
        # MQTT 3.1 does not say whether the session was there.
        resumed = not asked.clean if asked.version == codec.V31 else present
        events.append(Connected(self.asked, resumed))
        try:
            for packet in eager:
                self._from_client(*packet, events)
                if packet[0] >> 4 == codec.DISCONNECT:
                    break
        except Malformed as error:
            self._give_up(CLIENT, error, events)

    def _message(self, side: int, first: int, body: bytes, version: int) -> tuple[int, Content]:
        content, packet_id, alias = codec.read_publish(first, body, version)
        if alias is not None:
            if not 0 < alias <= self.max_alias[side]:
                raise Malformed("a topic alias is out of range")
            topic = self.aliases[side][alias] = content.topic or self.aliases[side].get(alias, b"")
            content = content._replace(topic=topic)
        if side == CLIENT:
            codec.checked_topic(content.topic)
        return packet_id, content


def _left(first: int, body: bytes, version: int) -> Left:
    # To Mosquitto a DISCONNECT with reserved flags or surplus bytes is an error, not a goodbye.
    if first & 0x0F and version != codec.V31:
        return Left(True, None)
    if version != codec.V5 or not body:
        return Left(bool(body), None)
    fields = codec.Fields(body, 1)
    numbers = fields.properties(version).numbers if fields.more else {}
    return Left(body[0] == codec.WITH_WILL, numbers.get(codec.SESSION_EXPIRY))
