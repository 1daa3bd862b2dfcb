"""What a schedule led to, as short sequences of events with their names and figures left out.

It knows no system: any event counts that a run without faults does not have.
"""

import re
import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

import msgspec

from brokerlab.formats.events.log import EventReader, RawEvent
from brokerlab.formats.events.run import FaultHealed, FaultInjected

_WORD = re.compile(r"[\w:-]{1,24}")
_HASH = re.compile(r"[0-9a-f]{8,}")
_RUN_LENGTH = 3
_OWN_EVENTS = (FaultInjected.tag(), FaultHealed.tag())
_STALL = "stall"

Labelled = tuple[int, str]
"""An event's time, and its name followed by its words."""


class Trace(msgspec.Struct):
    sequences: list[int] = []
    """A hash of each run of up to three events."""
    events: list[str] = []
    """The names of those that came only once a fault was healed: the steps of a recovery."""


def labels(run: Path, since: int) -> list[str]:
    """The labels that a run has from this time on."""
    return sorted({label for t, label in labelled(run) if t >= since})


def stall(t: int, outage_ms: float) -> Labelled:
    """A fault's outage as an event, by its order of magnitude. A user's server shows no other."""
    return t, f"{_STALL} {len(str(round(outage_ms)))}"


def traces(
    events: Iterable[Labelled], starts: Sequence[int], end: int, routine: Collection[str]
) -> list[Trace]:
    """One for each of the schedules that began at these times."""
    periods: list[list[str]] = [[] for _ in starts]
    for t, label in sorted(events, key=lambda event: event[0]):
        if starts and starts[0] <= t < end and label not in routine:
            period = periods[bisect_right(starts, t) - 1]
            if label not in period[-2:]:  # Many clients or nodes do the same at once.
                period.append(label)
    return list(map(_trace, periods))


def _trace(period: list[str]) -> Trace:
    names = [label.partition(" ")[0] for label in period]
    sequences = {
        zlib.crc32("\n".join(period[first : last + 1]).encode())
        for last, name in enumerate(names)
        if name not in _OWN_EVENTS
        for first in range(max(last + 1 - _RUN_LENGTH, 0), last + 1)
    }
    before_heal = takewhile(lambda name: name != FaultHealed.tag(), names)
    return Trace(sorted(sequences), sorted(set(names) - {*before_heal, *_OWN_EVENTS, _STALL}))


def labelled(run: Path) -> Iterator[Labelled]:
    for line in EventReader(run / "history.jsonl").lines():
        if b'"age_us"' not in line:  # A batch of messages.
            event: RawEvent = msgspec.json.decode(line)
            name, t = event.pop("event"), event.pop("t")
            yield t, " ".join([name, *_words(event)])


def _words(fields: RawEvent) -> Iterator[str]:
    """Its truth values, and its texts that are single words, such as a cause or a state."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _words(value)
        elif value is True or value is None:
            yield f"{key}={value}"
        elif isinstance(value, str) and _WORD.fullmatch(value) and not _HASH.fullmatch(value):
            yield re.sub(r"\d+", "", value)
