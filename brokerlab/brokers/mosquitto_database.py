"""A reader of mosquitto.db, the file in which Mosquitto 2 saves sessions and retained messages.

The file is a header and a run of chunks. Each chunk has a type, a length, a C struct and then its
strings. The struct's 64-bit fields are in the host's byte order, and the others in the network's.
"""

import struct
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Content, Subscription

_MAGIC = b"\x00\xb5\x00mosquitto db"
_VERSION = 6
_HEADER = struct.Struct("!15s4xI")
_CHUNK = struct.Struct("!II")
_SETTINGS, _MESSAGE, _QUEUED, _RETAINED, _SUBSCRIPTION, _CLIENT = range(1, 7)
_MESSAGE_FIELDS = struct.Struct("!8s8sI2xHHH2xBB")
_QUEUED_FIELDS = struct.Struct("!8sHHBxBB")
_SUBSCRIPTION_FIELDS = struct.Struct("!IHHBB2x")
_CLIENT_FIELDS = struct.Struct("!8sI2xH2xH4x")
_INCOMING = 0


class Delivery(NamedTuple):
    """A message in a session's queue."""

    number: int
    """The same for every copy of one published message. It grows in the order of publishing."""
    content: Content
    qos: int
    retain: bool
    identifier: int = 0
    """That of the subscription that matched."""


@dataclass
class StoredSession:
    user: bytes | None
    expiry_s: int
    ends_unix_s: int = 0
    """0 if its client is connected, or it never ends."""
    subscriptions: dict[bytes, Subscription] = field(default_factory=dict)
    """Mosquitto saves no shared ones."""
    deliveries: list[Delivery] = field(default_factory=list)
    queued_count: int = 0
    """Of its deliveries and unreleased publishes, with those that have expired."""
    unreleased: dict[int, Content] = field(default_factory=dict)
    """Its client's QoS 2 publishes that wait for their PUBREL, by packet id."""


@dataclass
class Database:
    sessions: dict[bytes, StoredSession] = field(default_factory=dict)
    retained: list[Content] = field(default_factory=list)


def parse(data: bytes, now_unix_s: float, with_backlogs: bool = True) -> Database:
    """What has not expired, each message with the rest of its time. Raises ValueError.

    Without backlogs it is several times as fast, and only counts what sessions hold.
    """
    try:
        if _HEADER.unpack_from(data) != (_MAGIC, _VERSION):
            raise ValueError(f"it is not a Mosquitto database of version {_VERSION}")
        return _Parser(data, int(now_unix_s), with_backlogs).parse()
    except (struct.error, LookupError, codec.Malformed):
        raise ValueError("it is damaged") from None


class _Parser:
    def __init__(self, data: bytes, now_unix_s: int, with_backlogs: bool) -> None:
        self._with_backlogs = with_backlogs
        self._data = data
        self._now = now_unix_s
        self._database = Database()
        self._messages: dict[bytes, Content] = {}
        self._session = StoredSession(None, 0)
        """That of the latest client chunk, which its queued messages follow."""

    def parse(self) -> Database:
        readers = {
            _SETTINGS: lambda start, end: None,
            _MESSAGE: self._message if self._with_backlogs else self._message_if_retained,
            _QUEUED: self._queued if self._with_backlogs else self._count_queued,
            _RETAINED: self._retained,
            _SUBSCRIPTION: self._subscription,
            _CLIENT: self._client,
        }
        end = _HEADER.size
        while end < len(self._data):
            kind, length = _CHUNK.unpack_from(self._data, end)
            start = end + _CHUNK.size
            end = start + length
            if end > len(self._data):
                raise ValueError("it is cut short")
            readers[kind](start, end)
        self._database.sessions = {
            client: session
            for client, session in self._database.sessions.items()
            if session.expiry_s and not 0 < session.ends_unix_s < self._now
        }
        return self._database

    def _message(self, start: int, end: int) -> None:
        data = self._data
        number, expiry, payload_size, client_size, user_size, topic_size, qos, retain = (
            _MESSAGE_FIELDS.unpack_from(data, start)
        )
        left_s = 0
        if ends_unix_s := int.from_bytes(expiry, sys.byteorder):
            left_s = ends_unix_s - self._now
            if left_s <= 0:
                return
        topic_at = start + _MESSAGE_FIELDS.size + client_size + user_size
        payload_at = topic_at + topic_size
        properties_at = payload_at + payload_size
        properties = b""
        if properties_at < end:
            properties = codec.Fields(data, properties_at).properties(codec.V5).forwarded
        topic, payload = data[topic_at:payload_at], data[payload_at:properties_at]
        self._messages[number] = Content(topic, payload, qos, bool(retain), properties, left_s)

    def _message_if_retained(self, start: int, end: int) -> None:
        if self._data[start + _MESSAGE_FIELDS.size - 1]:
            self._message(start, end)

    def _count_queued(self, start: int, end: int) -> None:
        self._session.queued_count += 1

    def _queued(self, start: int, end: int) -> None:
        data, session = self._data, self._session
        session.queued_count += 1
        number, packet_id, client_size, qos, flags, direction = _QUEUED_FIELDS.unpack_from(
            data, start
        )
        if not (content := self._messages.get(number)):
            return
        properties_at = start + _QUEUED_FIELDS.size + client_size
        if direction == _INCOMING:
            session.unreleased[packet_id] = content
            return
        identifier = 0
        if properties_at < end:
            numbers = codec.Fields(data, properties_at).properties(codec.V5).numbers
            identifier = numbers.get(codec.SUBSCRIPTION_ID, 0)
        order = int.from_bytes(number, sys.byteorder)
        session.deliveries.append(Delivery(order, content, qos, bool(flags >> 4), identifier))

    def _retained(self, start: int, end: int) -> None:
        if content := self._messages.get(self._data[start:end]):
            self._database.retained.append(content._replace(retain=True))

    def _subscription(self, start: int, end: int) -> None:
        identifier, client_size, _, qos, options = _SUBSCRIPTION_FIELDS.unpack_from(
            self._data, start
        )
        client_at = start + _SUBSCRIPTION_FIELDS.size
        filter_at = client_at + client_size
        topics = self._data[filter_at:end]
        if session := self._database.sessions.get(self._data[client_at:filter_at]):
            session.subscriptions[topics] = Subscription(topics, qos | options, identifier)

    def _client(self, start: int, end: int) -> None:
        ends, expiry_s, client_size, _ = _CLIENT_FIELDS.unpack_from(self._data, start)
        client_at = start + _CLIENT_FIELDS.size
        user_at = client_at + client_size
        self._session = self._database.sessions[self._data[client_at:user_at]] = StoredSession(
            self._data[user_at:end] or None, expiry_s, int.from_bytes(ends, sys.byteorder)
        )
