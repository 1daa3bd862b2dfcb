"""The cluster's MQTT sessions: who subscribes to what, and what each is still owed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from paho.mqtt.matcher import MQTTMatcher

from brokerlab.listeners.mqtt.operations import Message
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Content, Login, Subscription

CACHED_TOPICS = 10_000
REMEMBERED_STRAYS = 1000


def key_of(content: Content, with_properties: bool) -> int:
    """The same for every copy of a message, within one process."""
    return hash((content.topic, content.payload, content.properties if with_properties else b""))


@dataclass(eq=False)
class Session:
    login: Login
    version: int
    expiry_s: int
    """0 for one that ends with its connection. Of those only the holder is followed."""
    holder: int | None = None
    """The stream of its client, while that is connected."""
    broker: int = 0
    """The address of its client's latest broker."""
    ends_at: float = math.inf
    subscriptions: dict[bytes, Subscription] = field(default_factory=dict)
    owed: dict[int, list[Message]] = field(default_factory=dict)
    """By key. Equal messages are counted, not merged."""
    owed_count: int = 0
    in_flight: dict[int, Content] = field(default_factory=dict)
    """Deliveries by that broker, by packet id."""
    unreleased: dict[int, Content] = field(default_factory=dict)
    """QoS 2 publishes that the broker will not take a second time."""
    strays: list[tuple[float, Content]] = field(default_factory=list)
    """Acknowledged though not owed, as is a will that its own broker published before we knew."""
    passed_at: float = 0
    """When the newest acknowledged message was published."""

    def key(self, content: Content) -> int:
        return key_of(content, self.version == codec.V5)

    def owe(self, message: Message) -> None:
        self.owed.setdefault(self.key(message.content), []).append(message)
        self.owed_count += 1

    def settle(self, content: Content, now: float) -> int:
        key = self.key(content)
        if alike := self.owed.get(key):
            self.passed_at = alike.pop(0).at
            self.owed_count -= 1
            if not alike:
                del self.owed[key]
        elif not content.retain or self.version == codec.V5:
            self.strays.append((now, content))
            del self.strays[:-REMEMBERED_STRAYS]
        return key

    def forgive(self, message: Message) -> None:
        key = self.key(message.content)
        self._keep(key, [each for each in self.owed.get(key, ()) if each is not message])

    def forgive_older(self, than: float) -> None:
        """Its broker passed these over: an ACL hides them, or they expired."""
        old = []
        for key, alike in self.owed.items():
            if alike[0].at >= than:
                break
            old.append((key, [each for each in alike if each.at >= than]))
        for key, left in old:
            self._keep(key, left)

    def _keep(self, key: int, left: list[Message]) -> None:
        self.owed_count -= len(self.owed.pop(key, ())) - len(left)
        if left:
            self.owed[key] = left

    def had(self, content: Content, since: float) -> bool:
        """Whether it has acknowledged this already. Each stray answers once."""
        key = self.key(content)
        for stray in self.strays:
            if stray[0] >= since and self.key(stray[1]) == key:
                self.strays.remove(stray)
                return True
        return False

    def backlog(self) -> list[Message]:
        return sorted((m for alike in self.owed.values() for m in alike), key=lambda m: m.serial)

    def rekey(self) -> None:
        backlog, self.owed, self.owed_count = self.backlog(), {}, 0
        for message in backlog:
            self.owe(message)

    def remaining_s(self, now: float) -> int:
        if self.ends_at == math.inf:
            return self.expiry_s
        return max(math.ceil(self.ends_at - now), 0)

    def filters(self, *, shared: bool) -> list[Subscription]:
        return [each for each in self.subscriptions.values() if each.is_shared == shared]


class Routes:
    """Which sessions a message is queued for. QoS 0 and shared subscriptions queue nothing here."""

    def __init__(self) -> None:
        self._tree = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._members: dict[bytes, dict[Session, bool]] = {}
        self._cache: dict[bytes, list[tuple[Session, bool]]] = {}

    def add(self, session: Session, subscription: Subscription) -> None:
        self.remove(session, subscription.filter)
        if subscription.options & 3 and not subscription.is_shared:
            members = self._members.setdefault(subscription.filter, {})
            members[session] = bool(subscription.options & codec.NO_LOCAL)
            self._tree[subscription.filter.decode("latin-1")] = members

    def remove(self, session: Session, topics: bytes) -> None:
        self._cache.clear()
        members = self._members.get(topics, {})
        if members.pop(session, None) is not None and not members:
            del self._members[topics], self._tree[topics.decode("latin-1")]

    def of(self, topic: bytes) -> list[tuple[Session, bool]]:
        """Each with whether it leaves out its own messages."""
        if (found := self._cache.get(topic)) is None:
            if len(self._cache) >= CACHED_TOPICS:
                self._cache.clear()
            found = self._cache[topic] = list(self._match(topic))
        return found

    def _match(self, topic: bytes) -> Iterator[tuple[Session, bool]]:
        seen = set()
        for members in self._tree.iter_match(topic.decode("latin-1")):  # type: ignore[no-untyped-call]
            for session, no_local in members.items():
                # Mosquitto sends a copy for each filter in MQTT 5, and one in all before it.
                if session.version == codec.V5 or session not in seen:
                    seen.add(session)
                    yield session, no_local
