"""Which of the messages that a donor sees were already there at its snapshot's position.

Later publishes, rejects and requeues are *entries*, which the joiner replays itself. Each entry
causes one sighting: in its queue, or further on if it expires there. Messages with the same content
are *twins*, and can only be counted. After a pass over the queues, the old twins number

    at most    the sightings, less the entries that were in their queues before the pass began;
    at least   the sightings, less all entries.

The lowest upper bound of any pass is kept, which is never too few. The bounds meet once a pass
finds no twin in flight. Until then the difference is *doubtful*.
"""

import math
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Exchange
from brokerlab.protocols.amqp.events import Delivered, Published, Queue, Source
from brokerlab.protocols.amqp.message import Message, traits


class Age(Enum):
    """Of a message that is seen, or of one that was counted once the reading is over."""

    OLD = auto()
    NEW = auto()
    DOUBTFUL = auto()


class _Address(NamedTuple):
    """What tells twins in one queue apart. Dead-lettering changes it."""

    exchange: bytes
    key: bytes
    ttl_s: float | None


class _Entry(NamedTuple):
    address: _Address
    possible: frozenset[Queue]
    certain: frozenset[Queue]
    """The queues that it may be routed to, and those that it is."""


_Place = tuple[Queue, _Address]
_Group = _Place | None
"""Bounded together: one place, or with None all those that dead-lettering connects."""
_Bounds = dict[_Group, dict[_Place, int]]


@dataclass(slots=True, eq=False)
class _Twins:
    entered: dict[_Entry, int] = field(default_factory=dict)
    arrived: dict[_Entry, int] = field(default_factory=dict)
    """Those entries that were in their queues when the present pass began."""
    requeued: dict[_Place, int] = field(default_factory=dict)
    seen: dict[_Place, int] = field(default_factory=dict)
    most: _Bounds = field(default_factory=dict)
    least: dict[_Group, int] = field(default_factory=dict)

    awaits_bound: bool = False
    """They were seen in the first pass, and the second is the first to bound them."""

    def are_one_message(self, entries: dict[_Entry, int]) -> bool:
        """Whether a single one of these entries explains a single sighting, as is usual."""
        if self.most or len(entries) != 1 or len(self.seen) != 1:
            return False
        [(entry, entered)], [((queue, address), seen)] = entries.items(), self.seen.items()
        return entered == seen == 1 and address == entry.address and queue in entry.possible

    def doubt(self, group: _Group) -> int:
        return sum(self.most.get(group, {}).values()) - self.least.get(group, 0)


def _content(message: Message) -> int:
    return hash((traits(message.properties).digest, message.body))


def _address(message: Message) -> _Address:
    return _Address(message.exchange, message.routing_key, traits(message.properties).ttl_s)


def _add(counts: dict[_Entry, int], entry: _Entry, count: int = 1) -> None:
    counts[entry] = counts.get(entry, 0) + count


class Tally:
    def __init__(self, catalog: Catalog, feed_names: dict[Queue, Queue]) -> None:
        self._catalog = catalog
        self._feed_names = feed_names
        self._twins: dict[int, _Twins] = {}
        """By content. Only of contents that have had an entry."""
        self._unconfirmed: dict[Source, dict[int, tuple[_Twins, _Entry]]] = {}
        self._confirmed: list[tuple[_Twins, _Entry]] = []
        self._unanswered: deque[tuple[float, _Twins, _Entry]] = deque()
        """Rejects and requeues, which no confirm vouches for, with their times."""
        self._unpromised: deque[tuple[float, _Twins, _Entry]] = deque()
        """Likewise the publishes of clients that ask for no confirms."""
        self._to_bound: set[_Twins] = set()
        self._fallback: dict[_Twins, _Bounds] | None = None
        self.is_first_pass = True
        self._emptied: set[Queue] = set()
        self._linked: set[Queue] = set()
        self._routes: dict[tuple[bytes, _Address, bool], _Entry] = {}
        self._routes_version = -1

    def _route(self, vhost: bytes, address: _Address, *, has_cc: bool) -> _Entry:
        catalog = self._catalog
        if self._routes_version != catalog.definitions.version:
            self._routes_version, self._routes = catalog.definitions.version, {}
        if (entry := self._routes.get((vhost, address, has_cc))) is None:
            exchange, key = Exchange(vhost, address.exchange), address.key
            if not exchange.name:
                key = self._feed_names.get(Queue(vhost, key), Queue(vhost, key)).name
            possible = frozenset(catalog.reach(exchange, None if has_cc else key))
            entry = _Entry(address, possible, frozenset(catalog.sure_reach(exchange, key)))
            self._routes[vhost, address, has_cc] = entry
        return entry

    def _dead_letter(self, queue: Queue, address: _Address, *, has_cc: bool) -> _Entry | None:
        settings = self._catalog.settings(queue)
        if settings.dead_letter_exchange is None:
            return None
        key = settings.dead_letter_key
        dead = _Address(settings.dead_letter_exchange, address.key if key is None else key, None)
        return self._route(queue.vhost, dead, has_cc=has_cc and key is None)

    def _enter(self, message: Message, entry: _Entry) -> _Twins:
        if (twins := self._twins.get(content := _content(message))) is None:
            twins = self._twins[content] = _Twins()
        _add(twins.entered, entry)
        return twins

    def published(self, publish: Published, now: float) -> None:
        message = publish.message
        has_cc = traits(message.properties).copied
        entry = self._route(publish.login.vhost, _address(message), has_cc=has_cc)
        twins = self._enter(message, entry)
        if publish.confirming:
            self._unconfirmed.setdefault(publish.source, {})[publish.number] = twins, entry
        else:
            self._unpromised.append((now, twins, entry))

    def confirmed(self, publish: Published, *, accepted: bool) -> None:
        if found := self._unconfirmed.get(publish.source, {}).pop(publish.number, None):
            twins, entry = found
            if not accepted:
                took = {q for q in entry.certain if not self._catalog.settings(q).rejects}
                entry = _Entry(entry.address, frozenset(took), frozenset(took))
            self._confirmed.append((twins, entry))

    def channel_ended(self, source: Source, now: float) -> None:
        self._unpromised += ((now, *one) for one in self._unconfirmed.pop(source, {}).values())

    def rejected(self, delivery: Delivered, now: float) -> None:
        message = delivery.message
        has_cc = traits(message.properties).copied
        if entry := self._dead_letter(delivery.queue, _address(message), has_cc=has_cc):
            self._unanswered.append((now, self._enter(message, entry), entry))

    def requeued(self, delivery: Delivered, now: float) -> None:
        place = delivery.queue, _address(delivery.message)
        twins = self._enter(delivery.message, entry := _return_to(place))
        twins.requeued[place] = twins.requeued.get(place, 0) + 1
        self._unanswered.append((now, twins, entry))

    def emptied(self, queue: Queue) -> None:
        """A queue was purged or deleted, so what is not seen there need not have expired."""
        self._emptied.add(queue)

    def saw(self, queue: Queue, message: Message, *, redelivered: bool, by_client: bool) -> Age:
        """A message has left its queue. If it is doubtful, ask `age` after the last pass."""
        twins = self._twins.get(_content(message)) if self._twins else None
        if twins is None:
            return Age.OLD
        place = queue, _address(message)
        if by_client and self._fallback is not None and twins in self._fallback:
            twins.most = self._fallback[twins]  # a sample may have missed it on its way
        self._to_bound.add(twins)
        if redelivered and twins.requeued.get(place):
            twins.requeued[place] -= 1
            _add(twins.entered, _return_to(place), -1)
            _add(twins.arrived, _return_to(place), -1)
            return Age.NEW
        twins.seen[place] = twins.seen.get(place, 0) + 1
        return Age.DOUBTFUL

    def begin_pass(self, arrived_before: float, *, trusts_least: bool = False) -> None:
        """Unconfirmable entries from before that time are taken to be in their queues.

        With `trusts_least`, so are all publishes that will never be confirmed. Their twins then
        come to the highest lower bound so far, which is exact if the broker ever caught up with
        them. If it never did, the joiner lacks only messages that were promised to no one.
        """
        published_before = math.inf if trusts_least else arrived_before
        for entries, before in (
            (self._unanswered, arrived_before),
            (self._unpromised, published_before),
        ):
            while entries and entries[0][0] <= before:
                self._confirmed.append(entries.popleft()[1:])
        for twins, entry in self._confirmed:
            _add(twins.arrived, entry)
        self._confirmed = []

    def begin_samples(self) -> None:
        """Passes from now on do not wait for deliveries, so a delivery annuls those before it."""
        self._fallback = {}

    def end_pass(self, read: Container[Queue]) -> None:
        """All that these queues held when the pass began has been seen."""
        if self.is_first_pass:
            for queue in self._catalog.definitions.queues:
                if targets := self._catalog.dead_letter_targets(queue):
                    self._linked |= {queue, *targets}
        for twins in self._to_bound:
            if twins.are_one_message(twins.arrived if twins.awaits_bound else twins.entered):
                twins.awaits_bound = self.is_first_pass
                continue
            if self._fallback is not None:
                self._fallback.setdefault(twins, twins.most)
            self._bound(twins, read)
        self._to_bound = {
            one for one in self._to_bound if one.awaits_bound or any(map(one.doubt, one.most))
        }
        self.is_first_pass = False

    def _bound(self, twins: _Twins, read: Container[Queue]) -> None:
        lower = self._unexplained(twins.seen, twins.entered, None)
        most = twins.most = dict(twins.most)
        is_first, twins.awaits_bound = self.is_first_pass or twins.awaits_bound, False
        for group, upper in self._unexplained(twins.seen, twins.arrived, read).items():
            least = twins.least[group] = max(twins.least.get(group, 0), sum(lower[group].values()))
            known = sum(most.get(group, {}).values())
            if is_first or known < least or least <= sum(upper.values()) < known:
                most[group] = upper

    def _unexplained(
        self, seen: dict[_Place, int], entries: dict[_Entry, int], read: Container[Queue] | None
    ) -> _Bounds:
        """The sightings that entries have not caused: for certain, or with no `read` possibly."""
        left = Counter(seen)
        waiting = [(entry, count, list[Queue]()) for entry, count in entries.items() if count > 0]
        while waiting:
            entry, count, path = waiting.pop()
            for queue in entry.possible:
                if read is not None and queue not in read:
                    continue
                if found := min(count, left[queue, entry.address]):
                    left[queue, entry.address] -= found
                may_expire = entry.address.ttl_s is not None or self._catalog.settings(queue).drops
                if count == found or not may_expire or queue in path:
                    continue
                dead = self._dead_letter(queue, entry.address, has_cc=read is None)
                if dead and (read is None or self._has_expired(entry, queue)):
                    waiting.append((dead, count - found, [*path, queue]))
        groups: _Bounds = {}
        for place, count in left.items():
            groups.setdefault(self._group(place), {})[place] = count
        return groups

    def _has_expired(self, entry: _Entry, queue: Queue) -> bool:
        """Whether nothing else explains that it was not seen in this queue."""
        declared, settings = (
            self._catalog.definitions.queues.get(queue),
            self._catalog.settings(queue),
        )
        if declared is None or declared.owner or queue in self._emptied:
            return False
        may_be_refused = settings.rejects and settings.ttl_s is None
        return queue in entry.certain and not may_be_refused

    def _group(self, place: _Place) -> _Group:
        return None if place[0] in self._linked else place

    def in_doubt(self) -> set[Queue]:
        """The queues that another pass must read to narrow the bounds."""
        found: set[Queue] = set()
        for twins in self._to_bound:
            for group in filter(twins.doubt, twins.most):
                found.update(queue for queue, _ in twins.most[group])
                if group is None:
                    entered = {queue for entry in twins.entered for queue in entry.possible}
                    found.update(self._downstream(entered & self._linked))
        return found

    def _downstream(self, queues: Iterable[Queue]) -> Iterator[Queue]:
        reached = set(queues)
        waiting = list(reached)
        while waiting:
            yield (queue := waiting.pop())
            targets = self._catalog.dead_letter_targets(queue) - reached
            reached |= targets
            waiting += targets

    def age(self, queue: Queue, message: Message) -> Age:
        """Ask once for each doubtful sighting, in their order: the earliest twins are the old."""
        twins, place = self._twins[_content(message)], (queue, _address(message))
        group = self._group(place)
        kept = twins.most.get(group, {})
        if not kept.get(place):
            return Age.NEW
        is_doubtful = kept[place] <= twins.doubt(group)
        kept[place] -= 1
        if not is_doubtful:
            twins.least[group] -= 1
        return Age.DOUBTFUL if is_doubtful else Age.OLD


def _return_to(place: _Place) -> _Entry:
    queue, address = place
    return _Entry(address, frozenset([queue]), frozenset([queue]))
