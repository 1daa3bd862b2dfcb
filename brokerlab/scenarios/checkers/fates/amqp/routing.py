"""Which queues a message reached, by RabbitMQ's rules for each type of exchange."""

from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from brokerlab.formats.events.amqp import HASH_DIGITS, UNRECORDED, Binding, Route, Settings
from brokerlab.scenarios.checkers.fates.amqp.timeline import NO, OPAQUE, YES, Moment
from brokerlab.scenarios.checkers.fates.amqp.topology import Exchange, ExchangeKind, Queue, Topology
from brokerlab.scenarios.history import NEVER

_REMEMBERED = 50_000
_UNSEEN = ExchangeKind("", None)


class Target(NamedTuple):
    queue: Queue
    certainty: int
    settings: Settings


class _Index(NamedTuple):
    """An exchange's bindings by key, and those whose key has a wildcard."""

    by_key: dict[str, list[Binding]]
    patterns: list[Binding]


class Router:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._known: dict[object, list[Target]] = {}
        self._indexes: dict[Exchange, _Index] = {}
        self.opaque: dict[Queue, str] = {}
        """The queues behind an exchange whose rules are not known, each with that exchange."""

    def targets(self, route: Route, moment: Moment) -> list[Target]:
        times = self._topology.times.get(route.vhost, ())
        when = bisect_right(times, moment.earliest), bisect_right(times, moment.latest)
        headers = self._topology.has_headers_exchange
        key = route.vhost, route.exchange, route.keys, headers and route.headers, when, moment[2]
        if (found := self._known.get(key)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            found = self._known[key] = self._route(route, moment)
        return found

    def is_unseen(self, route: Route) -> bool:
        """Whether neither the wire nor the definitions show its exchange being declared."""
        exchange = self._topology.exchange(route.vhost, route.exchange)
        return bool(route.exchange) and not exchange.timeline.lives

    def _route(self, route: Route, moment: Moment) -> list[Target]:
        reached: dict[str, int] = {}
        visited: dict[str, int] = {}
        waiting = [(route.exchange, YES, "")]
        while waiting:
            name, certainty, behind = waiting.pop()
            if visited.get(name, NO) >= certainty:
                continue
            visited[name] = certainty
            for destination, to_queue, sure in self._destinations(name, route, moment):
                cause = name if sure == OPAQUE else behind
                if not to_queue:
                    waiting.append((destination, min(certainty, sure), cause))
                    continue
                reached[destination] = max(reached.get(destination, NO), min(certainty, sure))
                if cause:
                    self.opaque[self._topology.queue(route.vhost, destination)] = cause
        found = []
        for name, certainty in reached.items():
            queue = self._topology.queues.get((route.vhost, name))
            exists, settings = queue.timeline.at(moment) if queue else (NO, None)
            if queue and certainty == OPAQUE:
                found.append(Target(queue, OPAQUE, settings or queue.settings))
            elif queue and settings:
                found.append(Target(queue, min(certainty, exists), settings))
        return found

    def _destinations(self, name: str, route: Route, moment: Moment) -> list[tuple[str, bool, int]]:
        """Each with whether it is a queue, and how sure it is."""
        if not name:
            return [(key, True, YES) for key in route.keys]
        exchange = self._topology.exchange(route.vhost, name)
        exists, kind = exchange.timeline.at(moment) if exchange.timeline.lives else (YES, _UNSEEN)
        if not kind:
            return []
        matching = self._matching(exchange, kind.type, route)
        if matching is None:
            # Such an exchange may also hold a message back, and route it by later bindings.
            from_then = Moment(moment.earliest, NEVER)
            bound = [each for each, lives in exchange.bindings.items() if lives.at(from_then)[0]]
            found = [(each.destination, each.to_queue, OPAQUE) for each in bound]
        else:
            found = [
                (each.destination, each.to_queue, min(sure, matches))
                for each, matches in matching
                if matches and (sure := exchange.bindings[each].at(moment)[0])
            ]
        surest = max((sure for _, _, sure in found), default=NO)
        if kind.alternate is not None and surest < YES:
            found.append((kind.alternate, False, min(exists, surest or YES)))
        return found

    def _matching(
        self, exchange: Exchange, kind: str, route: Route
    ) -> list[tuple[Binding, int]] | None:
        """Bindings, and how surely each matches. None for a type that is not RabbitMQ's own."""
        if kind == "fanout":
            return [(each, YES) for each in exchange.bindings]
        if kind == "headers":
            return [(each, headers_match(each, route.headers)) for each in exchange.bindings]
        if kind not in ("direct", "topic"):
            return None
        index = self._index(exchange)
        found = [binding for key in route.keys for binding in index.by_key.get(key, ())]
        if kind == "topic":
            for binding in index.patterns:
                if any(topic_matches(binding.key, key) for key in route.keys):
                    found.append(binding)
        return [(each, YES) for each in found]

    def _index(self, exchange: Exchange) -> _Index:
        if exchange not in self._indexes:
            index = self._indexes[exchange] = _Index(defaultdict(list), [])
            for binding in exchange.bindings:
                index.by_key[binding.key].append(binding)
                if {"*", "#"} & set(_words(binding.key)):
                    index.patterns.append(binding)
        return self._indexes[exchange]


@lru_cache(maxsize=4096)
def _words(key: str) -> list[str]:
    return key.split(".") if key else []


def topic_matches(pattern: str, key: str) -> bool:
    words = _words(key)
    matched = {0}  # how many of the key's words the pattern so far can stand for
    for part in _words(pattern):
        if part == "#":
            matched = set(range(min(matched), len(words) + 1))
        else:
            matched = {n + 1 for n in matched if n < len(words) and part in ("*", words[n])}
        if not matched:
            return False
    return len(words) in matched


def headers_match(binding: Binding, headers: str) -> int:
    """YES, NO, or OPAQUE if it depends on a value that the tap did not record."""
    pairs = [headers[at : at + 2 * HASH_DIGITS] for at in range(0, len(headers), 2 * HASH_DIGITS)]
    present = {*pairs, *(pair[:HASH_DIGITS] for pair in pairs)}

    def has(wanted: str) -> int:
        if wanted in present:
            return YES
        return OPAQUE if wanted[:HASH_DIGITS] + UNRECORDED in present else NO

    if binding.match.startswith("any"):
        return max(map(has, binding.headers), default=NO)
    return min(map(has, binding.headers), default=YES)
