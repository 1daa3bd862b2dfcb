"""MQTT packets: cutting a byte stream into them, reading their fields, and building them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Final, NamedTuple

from brokerlab.protocols.mark import BUILT_IN_MARK

CONNECT: Final = 1
CONNACK: Final = 2
PUBLISH: Final = 3
PUBACK: Final = 4
PUBREC: Final = 5
PUBREL: Final = 6
PUBCOMP: Final = 7
SUBSCRIBE: Final = 8
SUBACK: Final = 9
UNSUBSCRIBE: Final = 10
UNSUBACK: Final = 11
PINGREQ: Final = 12
PINGRESP: Final = 13
DISCONNECT: Final = 14
AUTH: Final = 15
V31: Final = 3
V311: Final = 4
V5: Final = 5

MESSAGE_EXPIRY, SUBSCRIPTION_ID, SESSION_EXPIRY, ASSIGNED_ID = 0x02, 0x0B, 0x11, 0x12
SERVER_KEEP_ALIVE, AUTH_METHOD, WILL_DELAY, RECEIVE_MAXIMUM = 0x13, 0x15, 0x18, 0x21
ALIAS_MAXIMUM, TOPIC_ALIAS, USER_PROPERTY, MAX_PACKET_SIZE = 0x22, 0x23, 0x26, 0x27
DUP: Final = 0x08
"""In the first byte of a PUBLISH."""

WITH_WILL, TAKEN_OVER = 0x04, 0x8E
FAILURE: Final = 0x80
"""Reason codes. Every one from FAILURE on is a refusal."""
QOS_BITS: Final = 0x03
NO_LOCAL: Final = 0x04
RETAIN_AS_PUBLISHED = 0x08
RETAINED_IF_NEW, NO_RETAINED, RETAIN_HANDLING = 0x10, 0x20, 0x30
"""Subscription options."""
NEVER = 0xFFFFFFFF
"""As a session's expiry."""
MAX_ID = 0xFFFF
PING = bytes([PINGREQ << 4, 0])
MARK = bytes([USER_PROPERTY]) + b"".join(
    len(text).to_bytes(2) + text.encode() for text in BUILT_IN_MARK
)
"""In the CONNECT of a built-in client."""

_VARINT, _BINARY, _PAIR = -1, -2, -3
_SIZES = {
    **dict.fromkeys((0x01, 0x17, 0x19, 0x24, 0x25, 0x28, 0x29, 0x2A), 1),
    **dict.fromkeys((0x13, 0x21, 0x22, 0x23), 2),
    **dict.fromkeys((0x02, 0x11, 0x18, 0x27), 4),
    **dict.fromkeys((0x03, 0x08, 0x09, 0x12, 0x15, 0x16, 0x1A, 0x1C, 0x1F), _BINARY),
    SUBSCRIPTION_ID: _VARINT,
    USER_PROPERTY: _PAIR,
}
_FORWARDED = {0x01, 0x03, 0x08, 0x09, USER_PROPERTY}
"""The properties that a broker hands from publisher to subscriber untouched."""
_OF_PUBLISH = {MESSAGE_EXPIRY, SUBSCRIPTION_ID, TOPIC_ALIAS}
_NOT_IN_TOPIC = re.compile("[+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe\uffff]")
_BRIDGE_BIT = 0x80
_MAX_LEVELS = 200  # Mosquitto's


class Malformed(Exception):
    """No broker would take these bytes."""


class Content(NamedTuple):
    """An application message."""

    topic: bytes
    payload: bytes
    qos: int = 0
    retain: bool = False
    properties: bytes = b""
    """Those that reach subscribers untouched, encoded."""
    expiry_s: int = 0
    """0 is never."""


class Login(NamedTuple):
    client: bytes
    user: bytes | None = None
    password: bytes | None = None

    def __repr__(self) -> str:
        return repr(self.client.decode(errors="replace"))


class Connect(NamedTuple):
    login: Login
    version: int = V5
    clean: bool = True
    expiry_s: int = 0
    """How long the session outlives the connection."""
    keep_alive_s: int = 0
    will: Content | None = None
    will_delay_s: int = 0
    challenged: bool = False
    """It logs in by an exchange of AUTH packets, which cannot be repeated."""
    bridge: bool = False
    """A bridge before MQTT 5. Its subscriptions imply No Local and Retain As Published."""
    receive_maximum: int | None = None
    max_packet_size: int | None = None
    built_in: bool = False
    """One of the lab's own clients, which keep their own record."""


class Subscription(NamedTuple):
    filter: bytes
    options: int
    identifier: int = 0

    @property
    def qos(self) -> int:
        return self.options & QOS_BITS

    @property
    def is_shared(self) -> bool:
        return self.filter.startswith(b"$share/")


class Properties(NamedTuple):
    numbers: dict[int, int]
    strings: dict[int, bytes]
    forwarded: bytes


@dataclass
class Splitter:
    """Cuts one direction of a connection into (first byte, body)."""

    unread: bytearray = field(default_factory=bytearray)
    needed: int = 0

    def split(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Raises Malformed, after the packets that came before."""
        if self.unread:
            self.unread += data
            if len(self.unread) < self.needed:
                return
            data = bytes(self.unread)
            self.unread.clear()
        start, end, after = 0, len(data), 0
        while end - start > 1:
            body, size = start + 2, data[start + 1]
            if size > 127:
                size, shift = size & 127, 7
                while body < end and data[body] > 127:
                    size, shift, body = size | (data[body] & 127) << shift, shift + 7, body + 1
                    if shift > 21:
                        raise Malformed("a length takes more than four bytes")
                if body == end:
                    break
                size, body = size | data[body] << shift, body + 1
            after = body + size
            if after > end:
                break
            yield data[start], data[body:after]
            start = after
        if start < end:
            self.unread += data[start:]
            self.needed = after - start


class Fields:
    """Reads a packet's body from left to right."""

    def __init__(self, body: bytes, at: int = 0) -> None:
        self._body, self.at = body, at

    @property
    def more(self) -> bool:
        return self.at < len(self._body)

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self._body):
            raise Malformed("a packet ends inside a field")
        return self._body[start : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def binary(self) -> bytes:
        return self.take(self.number(2))

    def varint(self) -> int:
        value = 0
        for shift in (0, 7, 14, 21):
            byte = self.number(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise Malformed("a length takes more than four bytes")

    def properties(self, version: int) -> Properties:
        numbers: dict[int, int] = {}
        strings: dict[int, bytes] = {}
        forwarded, seen = [], set()
        block = self.take(self.varint()) if version == V5 else b""
        fields = Fields(block)
        while fields.more:
            start, name = fields.at, fields.number(1)
            size = _SIZES.get(name)
            if size is None or (name in seen and size not in (_PAIR, _VARINT)):
                raise Malformed(f"property {name} is unknown or repeated")
            seen.add(name)
            if size == _PAIR:
                fields.binary(), fields.binary()
            elif size == _BINARY:
                strings[name] = fields.binary()
            else:
                numbers[name] = fields.varint() if size == _VARINT else fields.number(size)
            if name in _FORWARDED:
                forwarded.append(block[start : fields.at])
        return Properties(numbers, strings, b"".join(forwarded))


@lru_cache(maxsize=256)
def checked_topic(topic: bytes) -> bytes:
    try:
        valid = topic and not _NOT_IN_TOPIC.search(topic.decode())
    except UnicodeDecodeError:
        valid = False
    if not valid or topic.count(b"/") > _MAX_LEVELS:
        raise Malformed("a topic is empty, too deep, or holds a wildcard or what is not text")
    return topic


def read_publish(first: int, body: bytes, version: int) -> tuple[Content, int, int | None]:
    """The message, its packet id, and its topic alias. With an alias the topic may be empty."""
    qos, packet_id = first >> 1 & 3, 0
    try:
        at = 2 + (body[0] << 8 | body[1])
        topic = body[2:at]
        if qos:
            packet_id = body[at] << 8 | body[at + 1]
            at += 2
        plain = version != V5 or not body[at]
    except IndexError:
        raise Malformed("a PUBLISH is cut short") from None
    if qos == 3 or (qos and not packet_id) or at > len(body):
        raise Malformed("a PUBLISH has no valid QoS, packet id or topic")
    if plain:
        return Content(topic, body[at + (version == V5) :], qos, bool(first & 1)), packet_id, None
    fields = Fields(body, at)
    numbers, strings, forwarded = fields.properties(version)
    if (numbers.keys() | strings.keys()) - _FORWARDED - _OF_PUBLISH:
        raise Malformed("a PUBLISH has a property of another packet")
    expiry_s = numbers.get(MESSAGE_EXPIRY, 0)
    content = Content(topic, body[fields.at :], qos, bool(first & 1), forwarded, expiry_s)
    return content, packet_id, numbers.get(TOPIC_ALIAS)


def read_connect(body: bytes) -> Connect:
    fields = Fields(body)
    name, version = fields.binary(), fields.number(1)
    bridge, version = bool(version & _BRIDGE_BIT), version & ~_BRIDGE_BIT
    if (name, version) not in ((b"MQIsdp", V31), (b"MQTT", V311), (b"MQTT", V5)):
        raise Malformed("this is no MQTT 3.1, 3.1.1 or 5")
    flags, keep_alive_s = fields.number(1), fields.number(2)
    # With the bridge bit, Mosquitto reads the rest of the header as that of MQTT 3.1.1.
    header_version = V311 if bridge else version
    numbers, strings, user_properties = fields.properties(header_version)
    client, clean, will, delay_s = fields.binary(), bool(flags & 0x02), None, 0
    if flags & 0x04:
        terms, _, forwarded = fields.properties(version)
        topic, payload = checked_topic(fields.binary()), fields.binary()
        qos, delay_s = min(flags >> 3 & 3, 2), terms.get(WILL_DELAY, 0)
        retain = bool(flags & 0x20)
        will = Content(topic, payload, qos, retain, forwarded, terms.get(MESSAGE_EXPIRY, 0))
    user = _credential(fields, version) if flags & 0x80 else None
    password = _credential(fields, version) if flags & 0x40 else None
    expiry_s = numbers.get(SESSION_EXPIRY, 0) if header_version == V5 or clean else NEVER
    login, challenged = Login(client, user, password), AUTH_METHOD in strings
    bridge = bridge and version != V5
    return Connect(
        *(login, version, clean, expiry_s, keep_alive_s, will, delay_s, challenged, bridge),
        receive_maximum=numbers.get(RECEIVE_MAXIMUM),
        max_packet_size=numbers.get(MAX_PACKET_SIZE),
        built_in=MARK in user_properties,
    )


def _credential(fields: Fields, version: int) -> bytes | None:
    """A user name or password. MQTT 3.1 may announce one and leave it out."""
    try:
        return fields.binary()
    except Malformed:
        if version == V31:
            return None
        raise


def read_connack(body: bytes, version: int) -> tuple[bool, int, Properties]:
    """Whether a session was there, the reason code, and the broker's terms."""
    fields = Fields(body)
    present, reason = bool(fields.number(1) & 1), fields.number(1)
    return present, reason, fields.properties(version if fields.more else V311)


def is_refusal(data: bytes) -> bool:
    """Whether a broker's first bytes are a CONNACK that turns the client away."""
    return len(data) > 3 and data[0] == CONNACK << 4 and data[3] != 0


def read_answer(body: bytes) -> tuple[int, int]:
    """The packet id and reason code of a PUBACK, PUBREC, PUBREL or PUBCOMP."""
    if len(body) < 2:
        raise Malformed("an acknowledgement has no packet id")
    return body[0] << 8 | body[1], body[2] if len(body) > 2 else 0


def read_request(kind: int, body: bytes, version: int) -> tuple[int, list[Subscription]]:
    """The packet id and filters of a SUBSCRIBE or UNSUBSCRIBE."""
    fields, found = Fields(body), []
    packet_id = fields.number(2)
    identifier = fields.properties(version).numbers.get(SUBSCRIPTION_ID, 0)
    while fields.more:
        found.append(Subscription(fields.binary(), fields.number(kind == SUBSCRIBE), identifier))
    return packet_id, found


def read_grants(body: bytes, version: int) -> tuple[int, bytes]:
    """The packet id of a SUBACK or UNSUBACK, and its reason code for each filter."""
    fields = Fields(body)
    packet_id, _ = fields.number(2), fields.properties(version)
    return packet_id, body[fields.at :]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def _binary(value: bytes) -> bytes:
    return len(value).to_bytes(2) + value


def _sized(block: bytes) -> bytes:
    return varint(len(block)) + block


def _number(name: int, value: int) -> bytes:
    size = _SIZES[name]
    return bytes([name]) + (varint(value) if size == _VARINT else value.to_bytes(size))


def connect(asked: Connect, window: int = MAX_ID, marked: bool = False) -> bytes:
    """Never with a will."""
    (client, user, password), version = asked.login, asked.version
    flags = (user is not None) << 7 | (password is not None) << 6 | asked.clean << 1
    body = _binary(b"MQIsdp" if version == V31 else b"MQTT") + bytes([version, flags])
    body += asked.keep_alive_s.to_bytes(2)
    if version == V5:
        terms = _number(SESSION_EXPIRY, asked.expiry_s) + _number(RECEIVE_MAXIMUM, window)
        body += _sized(terms + MARK * marked)
    body += b"".join(_binary(each) for each in (client, user, password) if each is not None)
    return bytes([CONNECT << 4]) + _sized(body)


def publish(content: Content, packet_id: int) -> bytes:
    """In MQTT 5, as all below."""
    topic, payload, qos, retain, properties, expiry_s = content
    if expiry_s:
        properties += _number(MESSAGE_EXPIRY, expiry_s)
    head = _binary(topic) + (packet_id.to_bytes(2) if qos else b"")
    head += _sized(properties) if properties else b"\0"
    first = bytes([PUBLISH << 4 | qos << 1 | retain])
    return b"".join((first, varint(len(head) + len(payload)), head, payload))


def answer(kind: int, packet_id: int) -> bytes:
    return ((kind << 4 | (kind == PUBREL) << 1) << 24 | 2 << 16 | packet_id).to_bytes(4)


def subscribe(subscription: Subscription, packet_id: int) -> bytes:
    topics, options, identifier = subscription
    properties = _sized(_number(SUBSCRIPTION_ID, identifier) if identifier else b"")
    body = packet_id.to_bytes(2) + properties + _binary(topics) + bytes([options])
    return bytes([SUBSCRIBE << 4 | 2]) + _sized(body)


def unsubscribe(filters: Iterable[bytes], packet_id: int) -> bytes:
    body = packet_id.to_bytes(2) + b"\0" + b"".join(map(_binary, filters))
    return bytes([UNSUBSCRIBE << 4 | 2]) + _sized(body)


def disconnect(expiry_s: int | None = None) -> bytes:
    """Without a new expiry for the session, it is the same in every version."""
    body = b"" if expiry_s is None else b"\0" + _sized(_number(SESSION_EXPIRY, expiry_s))
    return bytes([DISCONNECT << 4]) + _sized(body)
