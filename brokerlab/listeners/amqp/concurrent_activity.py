"""Recent publishes and local deliveries, for when this broker and another both have clients.

A local consumer may then have taken the copy of what another broker delivered, and a local
publisher may have put an identical message in its place.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

GENERATION = 50_000

V = TypeVar("V")


class Recent(Generic[V]):
    """A dict that keeps its newest entries: one generation at least, two at most."""

    def __init__(self, generation: int = GENERATION) -> None:
        self._generation = generation
        self._new: dict[Hashable, V] = {}
        self._old: dict[Hashable, V] = {}

    def __bool__(self) -> bool:
        return bool(self._new or self._old)

    def put(self, key: Hashable, value: V) -> None:
        self._new[key] = value
        if len(self._new) >= self._generation:
            self.age()

    def get(self, key: Hashable, default: V) -> V:
        return self._new.get(key, self._old.get(key, default))

    def age(self) -> None:
        self._old, self._new = self._new, {}


class ConcurrentActivity:
    """Positions in the feed, by fingerprint."""

    def __init__(self) -> None:
        self.published: Recent[int] = Recent()
        self.published_here: Recent[int] = Recent()
        self.delivered_here: Recent[int] = Recent()
        """By queue and fingerprint."""

    def age(self) -> None:
        for recent in (self.published, self.published_here, self.delivered_here):
            recent.age()
