"""The rules that every run with tasks must keep. Each yields a sentence for each breach."""

from collections.abc import Callable, Iterator

import numpy as np

from brokerlab.scenarios.history import NEVER, Ints
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.checking.records import Flags, Records, earliest, find, pick
from brokerlab.systems.scheduling.events import NONE, WHOLE, Ending, Outcome
from brokerlab.systems.scheduling.model import OWN


def _first(flags: Flags, describe: Callable[[int], str]) -> Iterator[str]:
    """The first breach in words, and how many more there are."""
    if count := int(flags.sum()):
        yield describe(int(flags.argmax())) + (f" (and {count - 1:,} more)" if count > 1 else "")


def _when(time: int) -> str:
    return f"{time / 1000:,.3f} ms"


def _attempt(run: Records, row: int) -> str:
    return f"{run.ids[run.task[row]]} on {run.workers.names[run.worker[row]]}"


def parents_end_first(run: Records) -> Iterator[str]:
    ended = earliest(run.task[run.is_completed], run.end[run.is_completed], run.count)
    started = earliest(run.task, run.start, run.count)
    edges = run.needed["parent"] != OWN
    child, parent = run.needed["task"][edges], run.needed["parent"][edges]
    yield from _first(
        started[child] < ended[parent],
        lambda n: (
            f"{run.ids[child[n]]} started at {_when(started[child[n]])}, "
            f"before its parent {run.ids[parent[n]]} had ended"
        ),
    )


def inputs_arrive_first(run: Records) -> Iterator[str]:
    """An input is on a worker that it was placed on, fetched to or written on."""
    sized = run.needed["size"] > 0
    task, parent = run.needed["task"][sized], run.needed["parent"][sized]
    # A pair for each input and each started attempt of its task.
    started = np.flatnonzero(run.has_started)
    first = np.searchsorted(run.task[started], task)
    counts = np.searchsorted(run.task[started], task, side="right") - first
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    row = started[np.repeat(first, counts) + within]
    task, parent, worker = np.repeat(task, counts), np.repeat(parent, counts), run.worker[row]

    def key(reader: Ints, writer: Ints | int, host: Ints) -> Ints:
        keys: Ints = (reader * (run.count + 1) + writer + 1) * len(run.workers.names) + host
        return keys

    def soonest(keys: Ints, times: Ints, wanted: Ints) -> Ints:
        order = np.argsort(times)
        return pick(times[order], find(keys[order], wanted), NEVER)

    wanted, placed, fetched, done = (
        key(task, parent, worker),
        run.placed,
        run.fetched,
        run.is_completed,
    )
    there = np.minimum.reduce(
        [
            soonest(key(placed["task"], OWN, placed["worker"]), placed["t"], wanted),
            soonest(
                key(fetched["task"], fetched["parent"], fetched["worker"]), fetched["t"], wanted
            ),
            soonest(
                key(run.task[done], 0, run.worker[done]), run.end[done], key(parent, 0, worker)
            ),
        ]
    )
    yield from _first(
        run.start[row] < there,
        lambda n: f"{_attempt(run, row[n])} started before an input had arrived there",
    )


def cores_suffice(run: Records) -> Iterator[str]:
    rows = np.flatnonzero(run.has_started)
    time = np.concatenate([run.start[rows], run.end[rows]])
    change = np.concatenate([run.cores[rows], -run.cores[rows]])
    worker = np.tile(run.worker[rows], 2)
    order = np.lexsort((change, time, worker))  # At one time, ends come before starts.
    busy, worker, time = np.cumsum(change[order]), worker[order], time[order]
    yield from _first(
        busy > np.array(run.workers.cores)[worker],
        lambda n: (
            f"{run.workers.names[worker[n]]} ran {busy[n]} cores' worth at {_when(time[n])}, "
            f"and has {run.workers.cores[worker[n]]}"
        ),
    )
    yield from _first(
        run.cores < run.tasks["cores"][run.task],
        lambda n: f"{_attempt(run, n)} had fewer cores than it needs",
    )


def replicas_are_apart(run: Records) -> Iterator[str]:
    order = np.lexsort((run.assigned, run.worker, run.task))
    one, other = order[:-1], order[1:]
    pairs = (run.task[one] == run.task[other]) & (run.worker[one] == run.worker[other])
    pairs &= run.end[one] >= run.assigned[other]
    one, other = one[pairs], other[pairs]
    write_offs = run.times_of(events.WorkerLost)
    redone = {event.task for event in run.history.events(events.TaskRedone)}

    def are_replicas(first: int, second: int) -> bool:
        """They are not if the scheduler had given the first up, and it did not run on."""
        if max(run.start[first], run.start[second]) < min(run.end[first], run.end[second]):
            return True
        times = write_offs.get(run.workers.names[run.worker[first]], np.empty(0))
        return not (
            run.attempt[first] >> 32 != run.attempt[second] >> 32
            or run.ending[first] in (Ending.RECALLED, Ending.PREEMPTED, Ending.STARVED)
            or run.task[first] in redone
            or ((run.assigned[first] <= times) & (times <= run.assigned[second])).any()
        )

    yield from _first(
        np.array(list(map(are_replicas, one, other)), bool),
        lambda n: f"{_attempt(run, one[n])} had a replica on the same worker",
    )
    copies = np.sort(run.placed["task"] * len(run.workers.names) + run.placed["worker"])
    task, worker = np.divmod(copies, len(run.workers.names))
    yield from _first(
        copies[1:] == copies[:-1],
        lambda n: (
            f"the block of {run.ids[task[n]]} has two copies on {run.workers.names[worker[n]]}"
        ),
    )


def one_outcome_each(run: Records) -> Iterator[str]:
    outcomes = np.bincount(run.settled["task"], minlength=run.count)
    # A run that was cut short has left tasks open, and its verdict says so already.
    wrong = outcomes != 1 if run.history.complete else outcomes > 1
    yield from _first(wrong, lambda n: f"{run.ids[n]} has {outcomes[n]} outcomes")
    ran = pick(run.ending, run.winner, NONE) == Ending.COMPLETED
    ran &= pick(run.task, run.winner, NONE) == np.arange(run.count)
    ran &= pick(run.start, run.winner, NEVER) < NEVER
    yield from _first(
        (run.outcome == Outcome.DONE) & ~ran,
        lambda n: f"{run.ids[n]} counts as done, and no worker ran it to its end",
    )


def attempts_are_assigned(run: Records) -> Iterator[str]:
    started = run.starts["attempt"]
    yield from _first(
        (find(run.attempt, started) == NONE) | (find(started, started) != np.arange(len(started))),
        lambda n: f"an attempt started at {_when(run.starts['t'][n])}, unassigned or not first",
    )
    yield from _first(
        run.start < run.tasks["t"][run.task],
        lambda n: f"{_attempt(run, n)} started before it was released",
    )


def streams_keep_their_share(run: Records) -> Iterator[str]:
    least = run.tasks["min_share"][run.task]
    yield from _first(
        (run.tasks["items"][run.task] > 0) & (run.share + 1 < least),
        lambda n: (
            f"{_attempt(run, n)} processed {run.share[n] / WHOLE:.1%} of its window, "
            f"and must process {least[n] / WHOLE:.1%}"
        ),
    )


RULES = (
    parents_end_first,
    inputs_arrive_first,
    cores_suffice,
    replicas_are_apart,
    one_outcome_each,
    attempts_are_assigned,
    streams_keep_their_share,
)
