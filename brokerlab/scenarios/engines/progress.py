"""Tells the user what is happening in a run, by following its history."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from brokerlab.formats.events.log import EventReader, RawEvent

_SAYINGS = {
    "fault": "{do} of {target}",
    "heal": "{do} of {target} healed",
    "broker-evicted": "{broker} evicted: {cause}",
    "broker-serving": "{broker} is serving",
    "command-ended": "{name} ended",
    "warning": "warning: {text}",
    "problem": "{text}",
}
_COUNTED = ("sent", "confirmed", "received")


class Progress:
    def __init__(self, history: Path, say: Callable[[str], None]) -> None:
        self._reader, self._say = EventReader(history), say
        self._zero: int | None = None
        self._faults: dict[int, RawEvent] = {}
        self._counts = Counter[str]()
        self._next_count_s = 1.0

    def catch_up(self) -> None:
        for event in self._reader.news():
            kind = event["event"]
            if kind == "zero":
                self._zero = event["t"]
                self._say("running")
            elif kind in _COUNTED:
                self._counts[kind] += len(event["seq"])
            elif kind == "foreign":
                self._counts["received"] += len(event["checksum"])
            elif kind in _SAYINGS and self._zero:
                if kind in ("fault", "heal"):
                    event = self._faults.setdefault(event["number"], event) | event
                self._tell((event["t"] - self._zero) / 1e9, _SAYINGS[kind].format_map(event))
        now_s = (time.monotonic_ns() - self._zero) / 1e9 if self._zero else 0
        if now_s >= self._next_count_s:
            self._next_count_s += 1 if now_s < 3 else 2 if now_s < 15 else 15
            counts = ", ".join(f"{self._counts[kind]:,} {kind}" for kind in _COUNTED)
            self._tell(now_s, counts if self._counts else "running")

    def _tell(self, at_s: float, text: str) -> None:
        self._say(f"{at_s:7.2f} s  {text}")
