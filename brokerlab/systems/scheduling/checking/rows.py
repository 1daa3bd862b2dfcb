"""The rows of tasks.csv: one for each attempt, and one for each task that was given up."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from brokerlab.scenarios.history import NEVER, Ints
from brokerlab.systems.scheduling.checking.records import Records, pick
from brokerlab.systems.scheduling.events import NONE, Ending, Outcome

OUTCOMES = (
    *("repeated", "recalled", "preempted", "cancelled", "starved", "failed", "interrupted"),
    *("finished", "late", "dropped", "lost"),
)
"""The first are in the order of `Ending`. Each task has exactly one row with one of the last."""
_ROWS_AT_ONCE = 50_000


class Row(NamedTuple):
    task: str
    attempt: int
    worker: str
    released_ms: float
    start_ms: float | None
    end_ms: float | None
    outcome: str
    local: bool | None


def outcomes(run: Records) -> Ints:
    """For each attempt, its place in OUTCOMES."""
    codes = np.where(run.ending == NONE, len(Ending), run.ending)
    late = run.is_late[run.is_done]
    codes[run.winner[run.is_done]] = OUTCOMES.index("finished") + late
    return codes


def rows(run: Records) -> Iterator[tuple[Any, ...]]:
    """With the fields of `Row`, in order of release."""
    given_up = np.flatnonzero(~run.is_done)
    is_lost = run.outcome[given_up] != Outcome.DROPPED
    task = np.concatenate([run.task, given_up])
    order = np.argsort(task, kind="stable")
    task = task[order]
    attempt = np.where(order < len(run.task), order, NONE)
    number = np.arange(len(task)) - np.searchsorted(task, task) + 1
    outcome = np.concatenate([outcomes(run), OUTCOMES.index("dropped") + is_lost])[order]
    start = pick(run.start, attempt, NEVER)
    end = np.where(start < NEVER, pick(run.end, attempt, NEVER), NEVER)
    worker, local = pick(run.worker, attempt, NONE), pick(run.is_local.astype(int), attempt, NONE)
    for first in range(0, len(task), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        yield from zip(
            _words(run.ids, task[part]),
            number[part].tolist(),
            _words([*run.workers.names, ""], worker[part]),
            _milliseconds(run.ready[task[part]]),
            _milliseconds(start[part]),
            _milliseconds(end[part]),
            _words(OUTCOMES, outcome[part]),
            _words((False, True, None), local[part]),
            strict=True,
        )


def _words(words: Any, places: Ints) -> Iterator[Any]:
    return map(words.__getitem__, places.tolist())


def _milliseconds(times: Ints) -> list[float | None]:
    values: list[float | None] = (times / 1000).tolist()
    for index in np.flatnonzero(times == NEVER):
        values[index] = None
    return values
