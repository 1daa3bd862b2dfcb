"""What clients changed over a stretch of the feed.

A broker is read while its clients carry on, so a reading may differ from the listener's sessions,
or from another broker's reading, by whatever changed meanwhile and by no more.
"""

from collections import Counter
from dataclasses import dataclass, field

from brokerlab.listeners.mqtt.keys import digest, key_of
from brokerlab.protocols.mqtt.codec import Content

UNREAD_S = 0.5
"""How long a packet may wait in a broker's socket."""


@dataclass(eq=False)
class Changes:
    keys: Counter[int] = field(default_factory=Counter)
    """How often a message with each key was published or settled."""
    unread: Counter[int] = field(default_factory=Counter)
    """The same for acknowledgements just before. They explain only a surplus on a broker."""
    retained: set[int] = field(default_factory=set)
    """The digests of topics on which a message was retained."""
    clients: set[bytes] = field(default_factory=set)
    """Those that came, left or changed their subscriptions."""
    brokers: set[int] = field(default_factory=set)
    """The addresses of those that had clients."""

    def total(self, key: int) -> int:
        return self.keys.get(key, 0) + self.unread.get(key, 0)

    def add_message(self, content: Content, key: int | None = None) -> None:
        key = key or key_of(content)
        self.keys[key] = self.keys.get(key, 0) + 1
        if content.retain:
            self.retained.add(digest(content.topic))


class Activity:
    """Adds what happens to every `Changes` that is being recorded."""

    def __init__(self) -> None:
        self._recording: list[Changes] = []
        self._latest = Counter[int]()
        self._earlier = Counter[int]()
        self._aged_at = 0.0

    def start(self) -> Changes:
        """It begins with the latest acknowledgements, which a broker may not have read yet."""
        changes = Changes(unread=self._latest + self._earlier)
        self._recording.append(changes)
        return changes

    def stop(self, changes: Changes) -> None:
        if changes in self._recording:
            self._recording.remove(changes)

    def age(self, now: float) -> None:
        """Forget the acknowledgements that every broker has had the time to read."""
        if now - self._aged_at >= UNREAD_S:
            self._latest, self._earlier, self._aged_at = Counter(), self._latest, now

    def published(self, content: Content, key: int) -> None:
        for changes in self._recording:
            changes.add_message(content, key)

    def settled(self, key: int) -> None:
        self._latest[key] = self._latest.get(key, 0) + 1
        for changes in self._recording:
            changes.keys[key] = changes.keys.get(key, 0) + 1

    def session_changed(self, client: bytes) -> None:
        for changes in self._recording:
            changes.clients.add(client)

    def connected(self, broker: int) -> None:
        for changes in self._recording:
            changes.brokers.add(broker)
