"""Following a running lab's history for the few kinds of event that steer it."""

import json
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from brokerlab.formats.events.log import E, EventReader, RawEvent, decode, header


class Journal:
    """Follows each kind apart and parses no other, since workloads write far more than that."""

    def __init__(self, path: Path) -> None:
        self._readers: defaultdict[str, EventReader] = defaultdict(lambda: EventReader(path))
        self._lines: defaultdict[str, list[bytes]] = defaultdict(list)
        self._decoded: defaultdict[type, list[Any]] = defaultdict(list)
        self._times: defaultdict[str, list[int]] = defaultdict(list)
        self._lock = threading.Lock()

    def events(self, *kinds: type[E]) -> list[E]:
        """Every event of these kinds so far, oldest first."""
        found: list[E] = []
        with self._lock:
            for kind in kinds:
                decoded = self._decoded[kind]
                decoded += (decode(line, kind) for line in self._read(kind.tag())[len(decoded) :])
                found += decoded
        return sorted(found, key=lambda event: event.t)

    def seen(self, *tags: str) -> list[RawEvent]:
        """The same by name and untyped, for users' scripts."""
        with self._lock:
            found = [json.loads(line) for tag in tags for line in self._read(tag)]
        return sorted(found, key=lambda event: event["t"])

    def first_time(self, tag: str, since: int) -> int | None:
        """When the first event of this name came, from a time on."""
        with self._lock:
            times = self._times[tag]
            times += (header(line).t for line in self._read(tag)[len(times) :])
            return min((t for t in times if t >= since), default=None)

    def _read(self, tag: str) -> list[bytes]:
        needle = f'"event":{json.dumps(tag)}'.encode()
        new = self._readers[tag].lines()
        self._lines[tag] += (line for line in new if needle in line and header(line).event == tag)
        return self._lines[tag]
