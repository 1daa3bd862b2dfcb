"""Records a host's AMQP publishes with their routes."""

from collections import defaultdict, deque
from dataclasses import dataclass
from functools import lru_cache

from brokerlab.formats.events import amqp
from brokerlab.formats.operations import Recorder
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.message import Message
from brokerlab.scenarios.tap import amqp_arguments as arguments
from brokerlab.scenarios.tap.amqp_identity import (
    Properties,
    addressee,
    identity,
    mark,
    read_properties,
)
from brokerlab.scenarios.tap.client_identity import TappedClient

_REMEMBERED_ROUTES = 10_000
_VALUES_PER_HEADER = 10_000
"""Past this, a header would give every message a route of its own, and swell the history."""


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
    mark: int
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
        found, same = read_properties(message.properties), content(message)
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
                self._recorder.named(publisher, seq, arguments.text(found.message_id))
        route = self._route(vhost, message, found)
        return Publish(t, publisher, seq, channel, route, len(message.body), same, mark(message))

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
        row = *name, *details, int(answer), waited_us, publish.mark
        self._recorder.add(amqp.Published, publish.t, *row)

    def flush(self) -> None:
        """Write the new routes. Call it before the recorder writes the publishes that use them."""
        if routes := self._unwritten.routes:
            self._recorder.events.write(self._unwritten)
            self._unwritten = amqp.Routes(self._unwritten.first + len(routes), [])

    def _route(self, vhost: str, message: Message, found: Properties) -> int:
        copies, hashes = _headers(found.headers)
        headers = "".join(name + self._recorded(name, value) for name, value in hashes)
        keys = arguments.text(message.routing_key), *copies
        if caller := addressee(message):
            keys = amqp.DIRECT_REPLY, *copies
        exchange = arguments.text(message.exchange)
        own = found.ttl_ms, found.is_persistent
        route = amqp.Route(vhost, exchange, keys, headers, *own, caller)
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
