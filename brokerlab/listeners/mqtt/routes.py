"""Which sessions' subscriptions match a topic."""

from collections.abc import Iterator

from paho.mqtt.matcher import MQTTMatcher

from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.protocols.mqtt.codec import Subscription

CACHED_TOPICS = 10_000

Route = tuple[Session, Subscription]


def pattern_of(topics: bytes) -> bytes:
    """A filter without its `$share/GROUP/`."""
    return topics.split(b"/", 2)[-1] if topics.startswith(b"$share/") else topics


def matches(topics: bytes, topic: bytes) -> bool:
    pattern, levels = pattern_of(topics).split(b"/"), topic.split(b"/")
    if topic.startswith(b"$") and pattern[0] in (b"+", b"#"):
        return False
    if pattern[-1] == b"#":
        pattern = pattern[:-1]
        levels = levels[: len(pattern)]
    return len(pattern) == len(levels) and all(
        wanted in (b"+", level) for wanted, level in zip(pattern, levels, strict=True)
    )


class Routes:
    def __init__(self) -> None:
        self._tree = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._by_pattern: dict[bytes, dict[tuple[Session, bytes], Subscription]] = {}
        self._cache: dict[bytes, list[Route]] = {}

    def add(self, session: Session, subscription: Subscription) -> None:
        self._cache.clear()
        pattern = pattern_of(subscription.filter)
        members = self._by_pattern.setdefault(pattern, {})
        members[session, subscription.filter] = subscription
        self._tree[pattern.decode("latin-1")] = members

    def remove(self, session: Session, topics: bytes) -> None:
        pattern = pattern_of(topics)
        members = self._by_pattern.get(pattern, {})
        if members.pop((session, topics), None):
            self._cache.clear()
            if not members:
                del self._by_pattern[pattern], self._tree[pattern.decode("latin-1")]

    def of(self, topic: bytes) -> list[Route]:
        """Every matching subscription, in the order in which Mosquitto tries them."""
        if (found := self._cache.get(topic)) is None:
            if len(self._cache) >= CACHED_TOPICS:
                self._cache.clear()
            found = self._cache[topic] = list(self._match(topic))
        return found

    def _match(self, topic: bytes) -> Iterator[Route]:
        for members in self._tree.iter_match(topic.decode("latin-1")):  # type: ignore[no-untyped-call]
            for (session, _), subscription in members.items():
                yield session, subscription
