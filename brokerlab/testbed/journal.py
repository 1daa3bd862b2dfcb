"""Reading a running lab's history for the few kinds of event that steer it."""

import json
import threading
from collections import defaultdict
from pathlib import Path

from brokerlab.formats.events import Event


class Journal:
    """Follows each kind apart and parses no other, since workloads write far more than that."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[str, int] = defaultdict(int)
        self._events: dict[str, list[Event]] = defaultdict(list)
        self._lock = threading.Lock()

    def seen(self, *kinds: str) -> list[Event]:
        """Every event of these kinds so far, oldest first."""
        with self._lock:
            for kind in kinds:
                self._catch_up(kind)
            return sorted((e for kind in kinds for e in self._events[kind]), key=lambda e: e["t"])

    def _catch_up(self, kind: str) -> None:
        mark = f'"event":{json.dumps(kind)}'.encode()
        with self._path.open("rb") as lines:
            lines.seek(self._offsets[kind])
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offsets[kind] += len(line)
                if mark in line and (event := json.loads(line))["event"] == kind:
                    self._events[kind].append(event)
