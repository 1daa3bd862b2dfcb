"""A run's tasks and attempts as arrays, from its history alone. Times are microseconds."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.clients import Batch
from brokerlab.scenarios.history import NEVER, History, Ints
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.events import NONE, Ending, Outcome
from brokerlab.systems.scheduling.model import OWN

Flags = NDArray[np.bool_]


def find(keys: Ints, wanted: Ints) -> Ints:
    """Where each wanted value first stands among the keys, or NONE."""
    if not len(keys):
        return np.full(len(wanted), NONE)
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, NONE)


def pick(values: Ints, places: Ints, absent: int) -> Ints:
    """The values at these places, and `absent` for a place that is NONE."""
    return np.append(values, absent)[places]


def earliest(groups: Ints, times: Ints, count: int) -> Ints:
    """The least time of each group, or NEVER."""
    least = np.full(count, NEVER)
    np.minimum.at(least, groups, times)
    return least


class Records:
    """Attempts are in order of task, and then of time."""

    def __init__(self, history: History, workers: events.WorkersNamed) -> None:
        self.history, self.workers = history, workers
        self.ids = [id_ for event in history.events(events.TasksNamed) for id_ in event.ids]
        self.tasks = self._table(events.TasksReleased)
        self.count = len(self.tasks["t"])
        self.needed = self._table(events.InputsNeeded)
        self.placed = self._table(events.InputsPlaced)
        self.fetched = self._table(events.InputsFetched)
        self.settled = self._table(events.TasksSettled)
        self.starts = self._table(events.AttemptsStarted)
        self.ends = self._table(events.AttemptsEnded)
        assigned = self._table(events.AttemptsAssigned)
        order = np.lexsort((assigned["t"], assigned["task"]))
        self.attempt, self.task = assigned["attempt"][order], assigned["task"][order]
        self.worker, self.cores = assigned["worker"][order], assigned["cores"][order]
        self.assigned, self.share = assigned["t"][order], assigned["share"][order]
        self.start = pick(self.starts["t"], find(self.starts["attempt"], self.attempt), NEVER)
        self.has_started: Flags = self.start < NEVER
        last = find(self.ends["attempt"], self.attempt)
        self.ending = pick(self.ends["ending"], last, NONE)
        """NONE where the worker never said."""
        self.end = pick(self.ends["t"], last, NEVER)
        self._end_the_interrupted()
        first = find(self.settled["task"], np.arange(self.count))
        self.outcome = pick(self.settled["outcome"], first, Outcome.LOST)
        self.settled_at = pick(self.settled["t"], first, NEVER)
        self.winner = find(self.attempt, pick(self.settled["attempt"], first, NONE))
        """The attempt that finished each task, or NONE."""

    @classmethod
    def of(cls, history: History) -> "Records | None":
        """None for a run without tasks."""
        return history.derived(cls._read)

    @classmethod
    def _read(cls, history: History) -> "Records | None":
        workers = history.first(events.WorkersNamed)
        return cls(history, workers) if workers else None

    def _table(self, kind: type[Batch]) -> dict[str, Ints]:
        columns = self.history.join(kind)
        # The source writes last, so a run that was cut short may name tasks that it lacks.
        if "task" in columns and not (known := columns["task"] < len(self.tasks["t"])).all():
            if self.history.complete:
                raise BadInput(f"the history's `{kind.tag()}` names a task that was not released")
            columns = {name: column[known] for name, column in columns.items()}
        return columns | {"t": self.offset(columns["t"])}

    def offset(self, t: Ints) -> Ints:
        return (t - self.history.zero) // 1000

    def times_of(self, kind: type[events.AboutHost]) -> dict[str, Ints]:
        """When such events came, in order, for each host."""
        found = defaultdict(list)
        for event in self.history.events(kind):
            found[event.name].append(event.t)
        return {name: self.offset(np.sort(times)) for name, times in found.items()}

    def _end_the_interrupted(self) -> None:
        """An attempt that started and has no end ran until its worker died, or the run ended."""
        stops = self.times_of(events.AgentStopped)
        last = [max(table["t"].max(initial=0) for table in (self.starts, self.ends, self.settled))]
        for row in np.flatnonzero(self.has_started & (self.end == NEVER)):
            times = np.append(stops.get(self.workers.names[self.worker[row]], last), last)
            self.end[row] = times[np.searchsorted(times[:-1], self.start[row])]

    @cached_property
    def is_done(self) -> Flags:
        """For each task, whether it was finished, in time or not."""
        done: Flags = (self.outcome == Outcome.DONE) & (self.winner != NONE)
        return done

    @cached_property
    def done_at(self) -> Ints:
        return np.where(self.is_done, pick(self.end, self.winner, NEVER), NEVER)

    @cached_property
    def is_late(self) -> Flags:
        deadline = self.tasks["deadline_us"]
        late: Flags = self.is_done & (deadline != NONE) & (self.done_at > deadline)
        return late

    @cached_property
    def is_completed(self) -> Flags:
        """For each attempt, whether it ran to its end."""
        completed: Flags = self.ending == Ending.COMPLETED
        return completed

    @cached_property
    def ready(self) -> Ints:
        """When each task was released or, if that is later, its last parent ended."""
        ready, edges = self.tasks["t"].copy(), self.needed["parent"] != OWN
        ends = self.done_at[self.needed["parent"][edges]]
        np.maximum.at(ready, self.needed["task"][edges], np.where(ends < NEVER, ends, 0))
        return ready

    @cached_property
    def is_local(self) -> Flags:
        """For each attempt, whether no input reached its worker after it was assigned."""
        width = len(self.workers.names)
        fetches = self.fetched["task"] * width + self.fetched["worker"]
        latest_first = np.argsort(-self.fetched["t"])
        last = find(fetches[latest_first], self.task * width + self.worker)
        return pick(self.fetched["t"][latest_first], last, -NEVER) < self.assigned
