"""The last few seconds of traffic by queue, which bound how far two true copies can differ."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Exchange
from brokerlab.protocols.amqp.channel_state import Channel
from brokerlab.protocols.amqp.events import Published, Queue

BUCKET_S = 0.05
KEPT_S = 5.0
DELIVERING_S = 2.0
"""A consumer that has had a message this lately may have more on their way."""
FLOOD = 1000
"""Past this many publishes that nothing confirms, any number may wait in a socket's buffer."""
UNKNOWN_AGE_S = 1.0
"""How old a peer's summary may be, where no stream's position shows it."""
MAX_EXPIRING_ROUTES = 10_000

Route = tuple[bytes, bytes, bytes | None]
"""A vhost, an exchange, and the routing key if that alone names the queue."""


def short_id(stream: int) -> int:
    """As much of a stream's id as MessagePack can hold."""
    return stream % 2**63


def _route(publish: Published) -> Route:
    message = publish.message
    is_direct = not message.exchange and b"CC" not in message.properties
    return publish.login.vhost, message.exchange, message.routing_key if is_direct else None


@dataclass(slots=True)
class _Bucket:
    ended: float = float("inf")
    positions: dict[int, int] = field(default_factory=dict)
    """How far each stream that carried something has come."""
    delivered: Counter[Queue] = field(default_factory=Counter)
    requeued: Counter[Queue] = field(default_factory=Counter)
    published: Counter[Route] = field(default_factory=Counter)
    unconfirmable: Counter[Route] = field(default_factory=Counter)


@dataclass(slots=True)
class InFlight:
    """How many messages may have left or entered each queue since a peer counted it."""

    left: Counter[Queue] = field(default_factory=Counter)
    entered: Counter[Queue] = field(default_factory=Counter)
    unbounded: set[Queue] = field(default_factory=set)
    """Queues for which `entered` is no upper bound."""


class Activity:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._current = _Bucket()
        self._buckets = deque([self._current])
        self._rotated = 0.0
        self._expiring_routes: set[Route] = set()
        self.expiring: set[Queue] = set()
        """Queues that have had messages with an expiration."""

    def advanced(self, stream: int, position: int) -> None:
        self._current.positions[stream] = position

    def age_s(self, positions: dict[int, int], now: float) -> float:
        """How long ago the feed passed these positions of a peer's."""
        for bucket in self._buckets:
            age_s = max(0, now - bucket.ended)
            for stream, position in bucket.positions.items():
                theirs = positions.get(short_id(stream))
                is_later = age_s < UNKNOWN_AGE_S if theirs is None else position > theirs
                if is_later:
                    return age_s
        return 0

    def published(self, publish: Published, *, confirmable: bool) -> None:
        route, bucket = _route(publish), self._current
        (bucket.published if confirmable else bucket.unconfirmable)[route] += 1
        if publish.message.expires:
            self._expiring_routes.add(route)

    def delivered(self, queue: Queue) -> None:
        self._current.delivered[queue] += 1

    def requeued(self, queue: Queue) -> None:
        self._current.requeued[queue] += 1

    def rotate(self, now: float) -> None:
        if now - self._rotated < BUCKET_S:
            return
        self._rotated = self._current.ended = now
        self._current = _Bucket()
        self._buckets.append(self._current)
        while self._buckets[0].ended < now - KEPT_S:
            self._buckets.popleft()
        if len(self._expiring_routes) > MAX_EXPIRING_ROUTES:
            self._note_expiring()

    def _reach(self, route: Route) -> set[Queue]:
        return self._catalog.reach(Exchange(route[0], route[1]), route[2])

    def _note_expiring(self) -> None:
        self.expiring.intersection_update(self._catalog.definitions.queues)
        while self._expiring_routes:
            self.expiring |= self._reach(self._expiring_routes.pop())

    def in_flight(
        self, now: float, window_s: float, channels: Iterable[tuple[Channel, bool]]
    ) -> InFlight:
        """Each open channel comes with whether its client has stopped reading."""
        self._note_expiring()
        found, delivering = InFlight(), set[Queue]()
        published, unconfirmable = Counter[Route](), Counter[Route]()
        for bucket in self._buckets:
            unconfirmable.update(bucket.unconfirmable)
            if bucket.ended >= now - DELIVERING_S:
                delivering.update(bucket.delivered)
            if bucket.ended >= now - window_s:
                found.left.update(bucket.delivered)
                found.entered.update(bucket.requeued)
                published.update(bucket.published)
        for channel, is_stalled in channels:
            published.update(map(_route, channel.unconfirmed.values()))
            for consumer in channel.consumers.values():
                if is_stalled or consumer.queue in delivering:
                    # The broker may have taken these from the queue and not yet sent them.
                    found.entered[consumer.queue] += consumer.prefetch
                    if consumer.auto_ack or not consumer.prefetch:
                        found.unbounded.add(consumer.queue)
        for route, count in (published + unconfirmable).items():
            queues = self._reach(route)
            found.entered.update(dict.fromkeys(queues, count))
            if unconfirmable[route] > FLOOD:
                found.unbounded |= queues
        return found
