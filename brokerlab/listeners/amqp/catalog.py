"""All that a listener knows of its broker's definitions, from the feed and from the broker.

The feed is ahead of the broker while replay lags, and the broker is ahead of the feed when a
change is made outside AMQP. So the broker's listing decides, except for names that the feed has
changed since the listing's position.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from functools import partial

from brokerlab.listeners.amqp.definitions import (
    Binding,
    Definitions,
    Difference,
    Exchange,
    QueueDefinition,
    Step,
)
from brokerlab.listeners.amqp.listing import ListedQueue, Listing, Policy
from brokerlab.listeners.amqp.queue_settings import CLASSIC, QueueSettings, best_policy, combine
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, DURABLE, EXCLUSIVE
from brokerlab.protocols.amqp.events import Queue

BUILT_IN_EXCHANGES = {
    b"amq.direct": b"direct",
    b"amq.fanout": b"fanout",
    b"amq.topic": b"topic",
    b"amq.headers": b"headers",
    b"amq.match": b"headers",
}
_UNKNOWN = QueueDefinition()


class Catalog:
    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.policies: list[Policy] = []
        self._listed: dict[Queue, ListedQueue] = {}
        self.guarded_topics: set[Exchange] = set()
        """Exchanges on which some user's rights depend on the routing key."""
        self.has_ttls = self.has_rejecting_queues = False
        self.unreplicated: set[Queue] = set()
        self._major_version = 4
        self._changed_at: dict[Queue, float] = {}
        self._types: dict[Queue, tuple[QueueDefinition, str]] = {}
        self._settings: dict[Queue, tuple[QueueDefinition, QueueSettings]] = {}
        self._by_source: dict[Exchange, list[Binding]] = {}
        self._indexed_version = -1
        self._reconciled: tuple[object, ...] = ()

    def stamp_changes(self, now: float) -> None:
        """Note the time of what the feed has changed since the last call."""
        self._changed_at.update(dict.fromkeys(self.definitions.changed, now))
        self.definitions.changed.clear()

    def changed_since(self, then: float) -> set[Queue]:
        stamped = {name for name, at in self._changed_at.items() if at >= then}
        return stamped | self.definitions.changed

    def forget_changes(self, before: float) -> None:
        self._changed_at = {name: at for name, at in self._changed_at.items() if at >= before}

    def reconcile(self, listing: Listing, names: dict[Queue, Queue], position: float) -> None:
        """Take in a listing that shows all that was decoded before `position`.

        `names` gives the feed's name for a local one.
        """
        changing = self.changed_since(position)
        shapes = [(q.vhost, q.name, q.type, q.arguments, q.policy) for q in listing.queues]
        if self._reconciled == (listing.export, shapes, self.definitions.version, changing):
            return
        unstamped = set(self.definitions.changed)
        for step in corrections(self.definitions, listing.definitions(names), changing):
            self.definitions.apply(*step)
        self.definitions.changed = unstamped
        self.learn_settings(listing, names, changing)
        self._reconciled = listing.export, shapes, self.definitions.version, changing

    def learn_settings(
        self, listing: Listing, names: dict[Queue, Queue], changing: Container[Queue] = ()
    ) -> None:
        """Take a listing's policies and queue types, and leave the definitions as they are."""
        export, known = listing.export, self.definitions.queues
        self.policies = export.all_policies()
        self.guarded_topics = {
            Exchange(one.vhost.encode(), one.exchange.encode()) for one in export.topic_permissions
        }
        if (major := export.rabbit_version.partition(".")[0]).isdigit():
            self._major_version = int(major)
        shared = listing.shared_queues(names).items()
        self._listed = {q: one for q, one in shared if q in known and q not in changing}
        self._types = {queue: told for queue, told in self._types.items() if queue in known}
        self._types |= {queue: (known[queue], one.type) for queue, one in self._listed.items()}
        self._settings.clear()
        self.has_ttls = self.has_rejecting_queues = False
        self.unreplicated = {queue for queue in known if not self.settings(queue).is_replicated}

    def queue_type(self, queue: Queue) -> str | None:
        """None if it is the vhost's default, and the broker has not yet said what that is."""
        declared = self.definitions.queues.get(queue, _UNKNOWN)
        if (told := self._types.get(queue)) and told[0] is declared:
            return told[1]
        if isinstance(
            name := codec.comparable(declared.arguments.get(b"x-queue-type", b"V")), bytes
        ):
            return name.decode(errors="replace")
        if declared.method and declared.flags & (DURABLE | EXCLUSIVE | AUTO_DELETE) != DURABLE:
            return CLASSIC
        return None

    def set_queue_type(self, queue: Queue, queue_type: str) -> None:
        self._types[queue] = self.definitions.queues.get(queue, _UNKNOWN), queue_type
        self._settings.pop(queue, None)
        self._listed.pop(queue, None)

    def settings(self, queue: Queue) -> QueueSettings:
        declared = self.definitions.queues.get(queue, _UNKNOWN)
        if (cached := self._settings.get(queue)) and cached[0] is declared:
            return cached[1]
        queue_type = self.queue_type(queue) or CLASSIC
        told = self._types.get(queue)
        listed = self._listed.get(queue) if told and told[0] is declared else None
        kinds = "queues", "streams" if queue_type == "stream" else f"{queue_type}_queues"
        users = [policy for policy in self.policies if not policy.is_operators]
        operators = [policy for policy in self.policies if policy.is_operators]
        if listed:
            own = [p for p in users if (p.vhost, p.name) == (listed.vhost, listed.policy)]
        else:
            own = list(filter(None, [best_policy(users, queue, *kinds)]))
        own += filter(None, [best_policy(operators, queue, *kinds)])
        arguments = codec.table(listed.table()) if listed else declared.arguments
        settings = combine(queue_type, arguments, own, self._major_version)
        self._settings[queue] = declared, settings
        self.has_ttls |= settings.ttl_s is not None
        self.has_rejecting_queues |= settings.rejects
        return settings

    def reach(self, exchange: Exchange, key: bytes | None) -> set[Queue]:
        """Every queue that a message may be routed to, and perhaps more. None is any key."""
        queues = self.definitions.queues
        if not exchange.name and key is None:
            return {queue for queue in queues if queue.vhost == exchange.vhost}
        if not exchange.name:
            return {Queue(exchange.vhost, key or b"")} & queues.keys()
        return _walk(exchange, partial(self._destinations, key))[0]

    def passes(self, exchange: Exchange, key: bytes) -> set[Exchange]:
        """Every exchange that a message may pass through, this one too."""
        return _walk(exchange, partial(self._destinations, key))[1]

    def sure_reach(self, exchange: Exchange, key: bytes) -> set[Queue]:
        """The queues that direct, fanout and topic bindings are certain to route a message to."""
        if not exchange.name:
            return self.reach(exchange, key)
        return _walk(exchange, partial(self._sure_destinations, key))[0]

    def _bindings_from(self, exchange: Exchange) -> list[Binding]:
        if self._indexed_version != self.definitions.version:
            self._indexed_version, self._by_source = self.definitions.version, defaultdict(list)
            for binding in self.definitions.all_bindings():
                self._by_source[binding.ends()[0]].append(binding)
        return self._by_source.get(exchange, [])

    def _type_and_arguments(self, exchange: Exchange) -> tuple[bytes | None, dict[bytes, bytes]]:
        if declaration := self.definitions.exchanges.get(exchange):
            _, _, kind, _, table = codec.decode(declaration)[1]
            return kind, codec.table(table)
        return BUILT_IN_EXCHANGES.get(exchange.name), {}

    def _sure_destinations(self, key: bytes, exchange: Exchange) -> Iterator[tuple[bool, Queue]]:
        kind, _ = self._type_and_arguments(exchange)
        for binding in self._bindings_from(exchange):
            if _must_match(kind, binding.key, key):
                yield binding.to_queue, binding.ends()[1]

    def _destinations(self, key: bytes | None, exchange: Exchange) -> Iterator[tuple[bool, Queue]]:
        kind, arguments = self._type_and_arguments(exchange)
        for binding in self._bindings_from(exchange):
            if key is None or _may_match(kind, binding.key, key):
                yield binding.to_queue, binding.ends()[1]
        alternates = [codec.comparable(arguments.get(b"alternate-exchange", b"V"))]
        if policy := best_policy(self.policies, exchange, "exchanges"):
            alternates.append(policy.definition.get("alternate-exchange", "").encode())
        for name in filter(None, alternates):
            yield False, Exchange(exchange.vhost, name)

    def dead_letter_targets(self, queue: Queue, key: bytes | None = None) -> set[Queue]:
        settings = self.settings(queue)
        if settings.dead_letter_exchange is None:
            return set()
        exchange = Exchange(queue.vhost, settings.dead_letter_exchange)
        return self.reach(exchange, settings.dead_letter_key or key)


def corrections(known: Definitions, listed: Definitions, changing: set[Queue]) -> list[Step]:
    """The steps that make definitions agree with a listing's, except for the changing names."""
    gone = Difference.between(known, listed, changing)
    new = Difference.between(listed, known, changing)
    new.queues.update(q for q in listed.queues if q in known.queues and not known.queues[q].method)
    return [*gone.removals(), *new.additions(listed)]


def _walk(
    exchange: Exchange, destinations: Callable[[Exchange], Iterator[tuple[bool, Queue]]]
) -> tuple[set[Queue], set[Exchange]]:
    """Where bindings lead, and by way of what. A destination comes with whether it is a queue."""
    found: set[Queue] = set()
    seen, waiting = {exchange}, [exchange]
    while waiting:
        for to_queue, name in destinations(waiting.pop()):
            if to_queue:
                found.add(name)
            elif name not in seen:
                seen.add(name)
                waiting.append(name)
    return found, seen


def _must_match(kind: bytes | None, pattern: bytes, key: bytes) -> bool:
    if kind != b"topic":
        return kind == b"fanout" or (kind == b"direct" and pattern == key)
    words = key.split(b".") if key else []
    matched = {0}  # how many words the pattern so far may have taken
    for wanted in pattern.split(b".") if pattern else []:
        if wanted == b"#" and matched:
            matched = set(range(min(matched), len(words) + 1))
        else:
            matched = {n + 1 for n in matched if n < len(words) and wanted in (b"*", words[n])}
    return len(words) in matched


def _may_match(kind: bytes | None, pattern: bytes, key: bytes) -> bool:
    if kind == b"direct":
        return pattern == key
    if kind != b"topic":
        return True
    for wanted, word in zip(pattern.split(b"."), key.split(b"."), strict=False):
        if wanted == b"#":
            break
        if wanted not in (b"*", word):
            return False
    return True
