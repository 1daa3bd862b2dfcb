"""Records a host's AMQP publishes, and describes a delivered message in the same terms."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from brokerlab.formats import operations
from brokerlab.formats.events import amqp
from brokerlab.formats.operations import Recorder
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.message import Message, properties
from brokerlab.scenarios.tap import amqp_arguments as arguments
from brokerlab.scenarios.tap.client_identity import TappedClient

_BROKERS_EXCHANGES = (b"amq.rabbitmq.log", b"amq.rabbitmq.trace", b"amq.rabbitmq.event")
_REMEMBERED_ROUTES = 10_000
_VALUES_PER_HEADER = 10_000
"""Past this, a header would give every message a route of its own, and swell the history."""


class _Properties(NamedTuple):
    message_id: str = ""
    label: int = 0
    ttl_ms: int | None = None
    headers: bytes = b""


@lru_cache(maxsize=256)
def _properties(encoded: bytes) -> _Properties:
    try:
        found = properties(encoded)
    except codec.Malformed:
        return _Properties()  # the broker closes the connection, and routes nothing
    ids = found.get("message_id", b""), found.get("correlation_id", b"")
    label = operations.digest(b"\0".join(ids)) >> 15 if any(ids) else 0
    expiration = found.get("expiration", b"").removeprefix(b"+")
    ttl_ms = min(int(expiration), 1 << 40) if expiration.isdigit() else None
    return _Properties(arguments.text(ids[0]), label, ttl_ms, found.get("headers", b""))


@lru_cache(maxsize=256)
def _headers(encoded: bytes) -> tuple[tuple[str, ...], list[tuple[str, str]]]:
    """The further routing keys, and the hashes of all headers."""
    try:
        headers = arguments.table(encoded)
    except (codec.Malformed, RecursionError):
        return (), []
    copies = [value for name in ("CC", "BCC") if isinstance(value := headers.get(name), list)]
    keys = tuple(key for value in copies for key in value if isinstance(key, str))
    return keys, arguments.hashed_headers(headers)


def identity(message: Message) -> tuple[int, int]:
    """Its checksum and label, which stay the same wherever the broker moves it."""
    checksum = operations.checksum(message.body)
    return checksum, _properties(message.properties).label if checksum >= 0 else 0


def flags(message: Message, redelivered: bool) -> int:
    found = amqp.Flag.REDELIVERED if redelivered else 0
    return int(found | amqp.Flag.BROKERS_OWN if message.exchange in _BROKERS_EXCHANGES else found)


@dataclass(slots=True)
class Publish:
    t: int
    publisher: int
    seq: int
    channel: int
    route: int
    size: int
    content: tuple[int, int, bytes, bytes]
    """Its checksum, label, exchange and routing key: what a second sending has in common."""
    returned: bool = False


def content(message: Message) -> tuple[int, int, bytes, bytes]:
    return *identity(message), message.exchange, message.routing_key


class PublishLog:
    """Numbers the messages and routes of one host, across its connections."""

    def __init__(self, recorder: Recorder, first_route: int) -> None:
        self._recorder = recorder
        self._numbers: dict[amqp.Route, int] = {}
        self._header_values = defaultdict[str, set[str]](set)
        self._unwritten = amqp.Routes(first_route, [])
        self._unanswered = defaultdict[object, deque[tuple[int, int]]](deque)
        """By content: the messages that never got an answer, and may well be sent again."""

    def begin(
        self, t: int, client: TappedClient, channel: int, vhost: str, message: Message
    ) -> Publish:
        found, same = _properties(message.properties), content(message)
        if same in self._unanswered and client.job.confirming:
            publisher, seq = self._unanswered[same].popleft()
            if not self._unanswered[same]:
                del self._unanswered[same]
        else:
            publisher, seq = client.number, client.next_seq
            client.next_seq += 1
            self._recorder.sent(t, publisher, seq)
            self._recorder.digested(t, publisher, seq, same[0])
            if found.message_id:
                self._recorder.named(publisher, seq, found.message_id)
        route = self._route(vhost, message, found)
        return Publish(t, publisher, seq, channel, route, len(message.body), same)

    def end(self, t: int, publish: Publish, answer: amqp.Answer) -> None:
        name = publish.publisher, publish.seq
        if publish.returned:
            answer = amqp.Answer.RETURNED
        if answer is amqp.Answer.CONFIRMED:
            self._recorder.confirmed(t, *name)
        elif answer is amqp.Answer.UNANSWERED:
            self._unanswered[publish.content].append(name)
        elif answer is not amqp.Answer.NOT_ASKED:
            self._recorder.refused(t, *name)
        details = publish.channel, publish.route, publish.content[1], publish.size
        waited_us = max(t - publish.t, 0) // 1000
        self._recorder.add(amqp.Published, publish.t, *name, *details, int(answer), waited_us)

    def flush(self) -> None:
        """Write the new routes. Call it before the recorder writes the publishes that use them."""
        if routes := self._unwritten.routes:
            self._recorder.events.write(self._unwritten)
            self._unwritten = amqp.Routes(self._unwritten.first + len(routes), [])

    def _route(self, vhost: str, message: Message, found: _Properties) -> int:
        copies, hashes = _headers(found.headers)
        headers = "".join(name + self._recorded(name, value) for name, value in hashes)
        keys = arguments.text(message.routing_key), *copies
        if not message.exchange and keys[0].startswith(amqp.DIRECT_REPLY):
            keys = amqp.DIRECT_REPLY, *copies
        route = amqp.Route(vhost, arguments.text(message.exchange), keys, headers, found.ttl_ms)
        if route not in self._numbers:
            if len(self._numbers) >= _REMEMBERED_ROUTES:
                self._numbers.clear()
            self._numbers[route] = self._unwritten.first + len(self._unwritten.routes)
            self._unwritten.routes.append(route)
        return self._numbers[route]

    def _recorded(self, header: str, value: str) -> str:
        values = self._header_values[header]
        if len(values) < _VALUES_PER_HEADER:
            values.add(value)
        return value if value in values else amqp.UNRECORDED
