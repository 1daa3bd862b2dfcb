"""The values of a scenario that no run or sweep records, since any of them could be a secret.

They are told by their place in the file and never by their name: whatever brokerlab only passes on
to another program, it does not record.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from brokerlab.formats import documents
from brokerlab.formats.units import DURATION

NOT_RECORDED = "<not recorded>"

_Place = tuple[str, ...]
_LAB_VARIABLE = re.compile(r"\$\{?BROKERLAB_(URL|BROKER_URLS|RUN_DIR|CA|OPS|WORK_DIR)\}?")
_NUMBER_OR_TRUTH = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?%?|true|false", re.IGNORECASE)
_known_words: set[_Place] = set()


def declare_words(section: str, words: Mapping[str, Iterable[str]]) -> None:
    """Have these values of a section's `options` recorded. They are brokerlab's, so no secret."""
    _known_words.update((section, "options", key, word) for key in words for word in words[key])


def recordable(value: Any, place: _Place = ()) -> Any:
    """A copy of a scenario's data, or of its part at `place`, without the private values."""
    match place:
        case ("workloads", _, "run") | ("workloads", _, "ready", "run") | ("controller", "run"):
            if not isinstance(value, list):
                return NOT_RECORDED
            return value if len(value) <= 1 else [value[0], NOT_RECORDED]
        case (
            ("workloads", _, "run", index)
            | ("workloads", _, "ready", "run", index)
            | ("controller", "run", index)
        ):
            return value if index == "0" else NOT_RECORDED
    if isinstance(value, dict):
        return {key: recordable(item, (*place, str(key).lower())) for key, item in value.items()}
    if isinstance(value, list):
        return [recordable(item, (*place, str(index))) for index, item in enumerate(value)]
    match place:
        case ("workloads", _, "env", *_):
            return value if _LAB_VARIABLE.fullmatch(str(value)) else NOT_RECORDED
        case ("workloads", _, "ready", "log") | ("cluster", "config", _, *_):
            return NOT_RECORDED
        case (_, "options", *_) | ("topology", "args", _):
            if (*place, str(value).lower()) in _known_words:
                return value
            return value if value is None or _is_figure(value) else NOT_RECORDED
    return value


def recordable_setting(assignment: str) -> str:
    """A `KEY=VALUE` of `--set` or `--vary`: as it was typed, or else without its private values."""
    key, _, text = assignment.partition("=")
    value = documents.parse(text, f"--set {key}").data
    if value is None:
        return assignment
    kept = recordable(value, tuple(key.strip().lower().split(".")))
    if kept == value:
        return assignment
    return f"{key}={kept if isinstance(kept, str) else json.dumps(kept, ensure_ascii=False)}"


def places_not_recorded(data: object, place: _Place = ()) -> Iterator[_Place]:
    """Where a run's copy of a scenario lacks a value."""
    if isinstance(data, dict):
        for key, item in data.items():
            yield from places_not_recorded(item, (*place, str(key)))
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from places_not_recorded(item, (*place, str(index)))
    elif data == NOT_RECORDED:
        yield place


def _is_figure(value: object) -> bool:
    """Whether it is a number, a share, a truth value or a time."""
    if _NUMBER_OR_TRUTH.fullmatch(str(value)):
        return True
    try:
        DURATION.parse(value)
    except ValueError:
        return False
    return True
