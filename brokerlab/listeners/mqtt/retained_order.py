"""The order in which messages were lately retained, of which Mosquitto keeps no record.

A merge needs it to tell which of two copies has the newer message on a topic.
"""

from collections import OrderedDict
from collections.abc import Iterable

from brokerlab.listeners.mqtt.keys import digest

REMEMBERED = 50_000

Entry = tuple[int, int]
"""The digests of a topic and a payload. An empty payload is a deletion."""


class RetainedOrder:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.last_read: dict[int, int] = {}
        """The payloads that the local broker was last seen to retain, by topic, as digests."""
        self._ranks = OrderedDict((entry, rank) for rank, entry in enumerate(entries))
        self._next_rank = len(self._ranks)

    def entries(self) -> list[Entry]:
        """Oldest first."""
        return list(self._ranks)

    def add(self, topic: bytes, payload: bytes) -> None:
        name = digest(topic)
        replaced = self.last_read.get(name)
        if replaced is not None and (name, replaced) not in self._ranks:
            self._append((name, replaced))
        self._append((name, digest(payload)))

    def _append(self, entry: Entry) -> None:
        self._ranks[entry] = self._next_rank
        self._ranks.move_to_end(entry)
        self._next_rank += 1
        if len(self._ranks) > REMEMBERED:
            self._ranks.popitem(last=False)

    def newer(self, topic: bytes, one: bytes, other: bytes) -> bytes | None:
        """The later of two payloads on a topic. None unless both are known."""
        ranks = {self._ranks.get((digest(topic), digest(each)), -1): each for each in (one, other)}
        return None if -1 in ranks else ranks[max(ranks)]

    def clear(self) -> None:
        self.last_read = {}
        self._ranks.clear()
