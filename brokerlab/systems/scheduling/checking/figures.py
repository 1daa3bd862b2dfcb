"""The `tasks` of result.json. docs/scheduling.md defines each figure."""

from collections import Counter
from typing import TypedDict

import numpy as np

from brokerlab.scenarios.history import Ints
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.checking.records import Flags, Records, earliest, pick
from brokerlab.systems.scheduling.events import NONE, WHOLE, Ending, Outcome


class Spread(TypedDict):
    mean: float | None
    p50: float | None
    p99: float | None


class Counts(TypedDict):
    released: int
    finished: int
    late: int
    dropped: int
    lost: int


class TasksResult(Counts):
    repeated: int
    makespan_ms: float | None
    wait_ms: Spread
    turnaround_ms: Spread
    local_share: float | None
    processed_share: float | None
    cost: float
    deciding_ms: float
    recalled: int
    preempted: int
    transferred_bytes: int
    by_class: dict[str, Counts]
    counts: dict[str, float]


def measure(run: Records) -> TasksResult:
    done, winners = run.is_done, run.winner[run.is_done]
    decided = run.history.events(events.Decided)
    own_counts: Counter[str] = Counter()
    for event in decided:
        own_counts.update(event.counts)
    classes = {name: run.tasks["task_class"] == code for code, name in enumerate(events.CLASSES)}
    span = run.done_at[done].max() - run.tasks["t"].min() if done.any() else None
    return TasksResult(
        **_counts(run, np.ones(run.count, bool)),
        repeated=_repeated(run),
        makespan_ms=None if span is None else _ms(span),
        wait_ms=_spread(run.start[winners] - run.ready[done]),
        turnaround_ms=_spread(run.end[winners] - run.ready[done]),
        local_share=_local_share(run),
        processed_share=_processed_share(run),
        cost=_cost(run),
        deciding_ms=round(1000 * sum(event.seconds for event in decided), 3),
        recalled=int((run.ending == Ending.RECALLED).sum()),
        preempted=int((run.ending == Ending.PREEMPTED).sum()),
        transferred_bytes=round(run.fetched["size"].sum(dtype=float)),
        by_class={name: _counts(run, among) for name, among in classes.items() if among.any()},
        counts=dict(sorted(own_counts.items())),
    )


def _counts(run: Records, among: Flags) -> Counts:
    dropped = run.outcome == Outcome.DROPPED
    return Counts(
        released=int(among.sum()),
        finished=int((among & run.is_done & ~run.is_late).sum()),
        late=int((among & run.is_late).sum()),
        dropped=int((among & dropped).sum()),
        lost=int((among & ~run.is_done & ~dropped).sum()),
    )


def _ms(microseconds: float) -> float:
    return round(float(microseconds) / 1000, 3)


def _spread(times: Ints) -> Spread:
    if not len(times):
        return Spread(mean=None, p50=None, p99=None)
    median, tail = np.percentile(times, [50, 99])
    return Spread(mean=_ms(times.mean()), p50=_ms(median), p99=_ms(tail))


def _repeated(run: Records) -> int:
    """The tasks that were assigned again after an attempt had started, or had vanished."""
    spent = earliest(run.task, np.where(run.ending == NONE, run.assigned, run.start), run.count)
    return len(np.unique(run.task[run.assigned > spent[run.task]]))


def _local_share(run: Records) -> float | None:
    reads = np.zeros(run.count, bool)
    reads[run.needed["task"][run.needed["size"] > 0]] = True
    winners = run.winner[reads & run.is_done]
    return round(float(run.is_local[winners].mean()), 6) if len(winners) else None


def _processed_share(run: Records) -> float | None:
    """Of the streams' items or, where there is no stream, of the tasks."""
    if not run.count:
        return None
    shares = np.where(run.is_done, pick(run.share, run.winner, 0) / WHOLE, 0)
    items = run.tasks["items"]
    return round(float(np.average(shares, weights=items if items.any() else None)), 6)


def _cost(run: Records) -> float:
    ran, fetched = run.has_started, run.fetched
    core_hours = run.cores[ran] * ((run.end[ran] - run.start[ran]) / 3.6e9)
    running = core_hours * np.array(run.workers.prices)[run.worker[ran]]
    prices = np.array([*run.workers.transfer_prices, 0])  # The centre, NONE, is the last.
    moving = fetched["size"] / 1e9 * (prices[fetched["worker"]] + prices[fetched["holder"]])
    return round(float(running.sum() + moving.sum()), 9)
