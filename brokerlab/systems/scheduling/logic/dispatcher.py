"""Runs one instance of a scheduler: keeps its view, calls its events, carries out its actions."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import count
from random import Random
from typing import Any, cast

from msgspec.structs import replace

from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.events import WHOLE, Ending, Outcome
from brokerlab.systems.scheduling.logic import messages
from brokerlab.systems.scheduling.logic.host import Host, Setup
from brokerlab.systems.scheduling.logic.routes import Routes
from brokerlab.systems.scheduling.model import CENTRE, Attempt, Data, Task, Worker
from brokerlab.systems.scheduling.scheduler import Actions, Scheduler

MAX_RETURNS = 1000
"""A task that is taken back so often is going round in a circle."""
MAX_SPINS = 100_000
"""So many timers of no delay, besides ten for each task, may be set at one time to no effect."""
_COMPLETED = int(Ending.COMPLETED)
_ROUNDING = 1e-9


class Misuse(ValueError):
    """A scheduler has asked for what cannot be done."""


def make_scheduler(
    kind: type[Scheduler], setup: Setup, routes: Routes, site: str, actions: Actions | None
) -> Scheduler:
    """An instance with a view of its own. Without `actions` it can only be asked questions."""
    workers = {each.name: replace(each, free=each.cores, attempts={}) for each in setup.workers}
    random = Random(f"scheduler {setup.seed} {site}")
    scheduler = kind(workers, routes, random, site, cast(Actions, actions))
    vars(scheduler).update(setup.options)
    return scheduler


class Dispatcher:
    """`incarnation` is a number that no other dispatcher of the run has."""

    def __init__(
        self, host: Host, kind: type[Scheduler], setup: Setup, routes: Routes, incarnation: int
    ) -> None:
        self._host, self._clock, self._recorder = host, host.clock, host.recorder
        self._site, self._timeout_s = host.name, setup.timeout_s
        self.scheduler = make_scheduler(kind, setup, routes, host.name, self)
        self._workers = dict(self.scheduler.workers)
        self._sites = {CENTRE, *self.scheduler.sites()}
        wants_starts = kind.on_start is not Scheduler.on_start
        self._hello = messages.Hello(host.name, wants_starts, kind.on_report != Scheduler.on_report)
        self._greeted: set[str] = set()
        self._ids = count(incarnation << 32)
        self._jobs: dict[int, messages.Job] = {}
        """The scheduler's tasks, by number."""
        self._attempts: dict[int, Attempt] = {}
        self._of_task: dict[int, list[Attempt]] = {}
        """The attempts that can still finish each task."""
        self._copies: defaultdict[str, dict[tuple[int, int], Data]] = defaultdict(dict)
        """What each worker has been told to fetch."""
        self._postponed: list[Task] = []
        self._returns: Counter[int] = Counter()
        self._spun_at, self._spins = 0.0, 0
        self._counts: defaultdict[str, float] = defaultdict(float)
        self.stopwatch: Callable[[], float] = time.perf_counter
        self.deciding_s = 0.0
        self._recorded_s = 0.0
        self.handlers: dict[type, Callable[[Any], None]] = {
            messages.Job: self._on_job,
            messages.Announce: self._on_announce,
            messages.Place: self._on_place,
            messages.Handover: lambda message: host.tell_source(messages.Claim(message.task)),
            messages.Witnessed: host.tell_source,
            messages.Started: self._on_started,
            messages.Stayed: self._on_stayed,
            messages.Ended: self._on_ended,
            messages.Copied: self._on_copied,
            messages.Reported: self._on_reported,
        }

    def start(self) -> None:
        for name in self._workers if self._site == CENTRE else [self._site]:
            self._greet(name)
        self._decide(self.scheduler.start)

    def record(self) -> None:
        """Write down what the scheduler has spent and counted since the last time."""
        if self.deciding_s > self._recorded_s:
            decided = events.Decided(self.deciding_s - self._recorded_s, dict(self._counts))
            self._recorder.write(decided, self._clock.now)
            self._recorded_s = self.deciding_s
            self._counts.clear()

    def _decide(self, event: Callable[..., object], *arguments: object) -> None:
        self.scheduler.now = self._clock.now
        began = self.stopwatch()
        event(*arguments)
        self.deciding_s += self.stopwatch() - began

    def _greet(self, worker: str) -> None:
        self._greeted.add(worker)
        self._host.watch(worker)
        self._host.send(worker, self._hello)

    # From the source.

    def _on_job(self, job: messages.Job) -> None:
        self._jobs[job.task.number] = job
        self._decide(self.scheduler.on_ready, job.task)

    def _on_announce(self, message: messages.Announce) -> None:
        self._decide(self.scheduler.on_workflow, message.workflow)

    def _on_place(self, message: messages.Place) -> None:
        tasks, holders = list(message.workflow.tasks.values()), {}

        def place() -> None:
            placed = self.scheduler.place(tasks, message.copies)
            for task in tasks:
                names = holders[task.id] = tuple(placed.get(task.id, ()))
                if len(names) != message.copies or not self._workers.keys() >= set(names):
                    raise Misuse(f"`place` must name {message.copies} workers for {task.id}")

        self._decide(place)
        self._host.tell_source(messages.Placed(message.workflow.name, holders))

    # From the engine's watch on the workers.

    def on_silent(self, name: str) -> None:
        worker, scheduler = self._workers[name], self.scheduler
        if not worker.up:
            return
        worker.up = False
        self._recorder.write(events.WorkerLost(name), self._clock.now)
        self._decide(scheduler.on_down, worker)
        for attempt in list(worker.attempts.values()):
            was_live = self._forget(attempt)
            self._decide(scheduler.on_lost if was_live else scheduler.on_cancelled, attempt)
        for data in self._copies.pop(name, {}).values():
            self._decide(scheduler.on_copied, data, worker, False)

    def on_back(self, name: str) -> None:
        """A worker answers again after a silence, or as a new process."""
        self.on_silent(name)
        worker = self._workers[name]
        worker.up = True
        self._recorder.write(events.WorkerRegained(name), self._clock.now)
        self._greet(name)
        self._decide(self.scheduler.on_up, worker)
        self._decide(self.scheduler.on_free, worker)
        if self._postponed:  # Workers often return together, and the first must not get all.
            self.after(self._timeout_s / 4, self._release_postponed)

    def _release_postponed(self) -> None:
        tasks, self._postponed = self._postponed, []
        for task in tasks:
            if task.number in self._jobs:
                self.scheduler.on_ready(task)

    # From the workers. An attempt that is not known here has been written off.

    def _on_started(self, message: messages.Started) -> None:
        if attempt := self._attempts.get(message.attempt):
            attempt.start = message.at
            self._decide(self.scheduler.on_start, attempt)

    def _on_stayed(self, message: messages.Stayed) -> None:
        if attempt := self._attempts.get(message.attempt):
            attempt.leaving = False

    def _on_ended(self, message: messages.Ended) -> None:
        if not (attempt := self._attempts.get(message.attempt)):
            return
        scheduler, number = self.scheduler, attempt.task.number
        attempt.start, attempt.end = message.start, message.end
        news: messages.ToSource | None = None
        if not self._forget(attempt):
            event = scheduler.on_cancelled
        elif message.ending == _COMPLETED:
            event = scheduler.on_done
            news = messages.Done(number, attempt.id, attempt.worker.name, attempt.share)
        elif message.ending not in (Ending.STARVED, Ending.FAILED):
            event = scheduler.on_returned
            self._count_return(attempt.task)
        elif number in self._of_task:
            event = scheduler.on_cancelled
        elif message.ending == Ending.STARVED:
            event, news = scheduler.on_cancelled, messages.Starved(number, message.missing)
        else:
            event, news = scheduler.on_cancelled, messages.GivenUp(number, Outcome.LOST)
        if news:
            self._release(number)
        self._decide(event, attempt)
        self._decide(scheduler.on_free, attempt.worker)
        if news:
            self._host.tell_source(news)

    def _on_copied(self, message: messages.Copied) -> None:
        if data := self._copies[message.worker].pop(message.data, None):
            if message.arrived and message.worker not in data.holders:
                data.holders += (message.worker,)
            worker = self._workers[message.worker]
            self._decide(self.scheduler.on_copied, data, worker, message.arrived)

    def _on_reported(self, message: messages.Reported) -> None:
        worker = self._workers[message.worker]
        for id_, start in message.report.running.items():
            if attempt := worker.attempts.get(id_):
                attempt.start = start
        if worker.up:
            self._decide(self.scheduler.on_report, worker, message.report)

    def _forget(self, attempt: Attempt) -> bool:
        """Take an attempt out of the view. Returns whether its task still counted on it."""
        worker, number = attempt.worker, attempt.task.number
        del self._attempts[attempt.id], worker.attempts[attempt.id]
        worker.free += attempt.cores
        live = self._of_task.get(number)
        if not live or attempt not in live:
            return False
        live.remove(attempt)
        if not live:
            del self._of_task[number]
        return True

    def _release(self, number: int) -> None:
        """The task is the scheduler's no more."""
        del self._jobs[number]
        for attempt in self._of_task.pop(number, ()):
            attempt.leaving = True
            self._host.send(attempt.worker.name, messages.Withdraw(attempt.id, Ending.CANCELLED))

    def _count_return(self, task: Task) -> None:
        self._returns[task.number] += 1
        if self._returns[task.number] > MAX_RETURNS:
            raise Misuse(f"{task.id} was recalled or preempted more than {MAX_RETURNS:,} times")

    def _count_spin(self, now: float) -> None:
        self._spun_at, self._spins = now, self._spins + 1 if now == self._spun_at else 1
        if self._spins > MAX_SPINS + 10 * len(self._jobs):
            raise Misuse("`after` is called again and again with no delay, so time cannot pass")

    # The scheduler's actions.

    def assign(
        self,
        task: Task,
        worker: Worker,
        priority: float,
        cores: int | None,
        share: float,
        window: float | None,
        evict_above: float | None,
    ) -> Attempt:
        job = self._jobs.get(task.number) or self._job(task)
        task, name = job.task, worker.name
        if not worker.up:
            raise Misuse(f"{task.id} cannot go to {name}, which is down")
        if cores is None:
            cores = task.cores
        elif not (isinstance(cores, int) and task.cores <= cores <= task.max_cores):
            raise Misuse(f"{task.id} takes {task.cores} to {task.max_cores} cores, not {cores}")
        if cores > worker.cores:
            raise Misuse(f"{task.id} needs {cores} cores, and {name} has {worker.cores}")
        if priority != priority:
            raise Misuse(f"{task.id} cannot have a priority of NaN")
        if task.stream or share != 1 or window:
            window = _checked_window(task, share, window)
        if name not in self._greeted:
            self._greet(name)
        id_, now, share = next(self._ids), self._clock.now, float(share * task.share)
        attempt = Attempt(id_, task, worker, cores, now, None, None, share)
        self._attempts[id_] = worker.attempts[id_] = attempt
        self._of_task.setdefault(task.number, []).append(attempt)
        worker.free -= cores
        self._spins = 0
        row = (now, id_, task.number, self._recorder.index[name], cores, round(share * WHOLE))
        self._recorder.assigned.append(row)
        if evict_above is not None:
            evict_above = float(evict_above)
        order = messages.Assign(
            self._site, id_, job, cores, float(priority), share, window or 0.0, evict_above
        )
        self._host.send(name, order)
        return attempt

    def withdraw(self, attempt: Attempt, even_if_running: bool) -> None:
        if attempt.id in self._attempts:
            attempt.leaving = True
            ending = Ending.PREEMPTED if even_if_running else Ending.RECALLED
            self._host.send(attempt.worker.name, messages.Withdraw(attempt.id, ending))

    def copy(self, data: Data, to: Worker, source: str | None) -> None:
        if source and source not in data.holders:
            raise Misuse(f"{source} does not hold the data that is to be copied from it")
        if not to.up:
            self.after(0, lambda: self.scheduler.on_copied(data, to, False))
            return
        if to.name not in self._greeted:
            self._greet(to.name)
        self._copies[to.name][data.id] = data
        holders = (source,) if source else data.holders
        self._host.send(to.name, messages.Copy(self._site, replace(data, holders=holders)))

    def forward(self, task: Task, site: str) -> None:
        self._job(task)
        if site == self._site or site not in self._sites:
            raise Misuse(f"{task.id} cannot be forwarded to {site!r}: no other instance is there")
        if task.number in self._of_task:
            raise Misuse(f"{task.id} cannot be forwarded while it has an attempt")
        self._release(task.number)
        self._host.tell_source(messages.Forwarded(task.number, site))
        self._host.send(site, messages.Handover(task.number))

    def drop(self, task: Task) -> None:
        self._release(self._job(task).task.number)
        self._spins = 0
        self._host.tell_source(messages.GivenUp(task.number, Outcome.DROPPED))

    def postpone(self, task: Task) -> None:
        self._postponed.append(self._job(task).task)

    def after(self, delay: float, call: Callable[[], object]) -> None:
        if not delay >= 0:
            raise Misuse(f"`after` takes a delay of 0 or more, not {delay}")
        now = self._clock.now
        if (due := now + float(delay)) == now:
            self._count_spin(now)
        self._host.at(due, self._decide, call)

    def count(self, name: str, amount: float) -> None:
        self._counts[str(name)] += float(amount)
        if not math.isfinite(self._counts[str(name)]):
            raise Misuse(f"`count` takes a finite number, not {amount}")

    def attempts_of(self, task: Task) -> Sequence[Attempt]:
        return tuple(self._of_task.get(task.number, ()))

    def _job(self, task: Task) -> messages.Job:
        if job := self._jobs.get(task.number):
            return job
        raise Misuse(f"{task.id} is not this scheduler's: it is not ready, or it has gone")


def _checked_window(task: Task, share: float, window: float | None) -> float:
    """How long a stream's task lasts at least."""
    if not (stream := task.stream):
        raise Misuse(f"{task.id} is not a stream's, so it takes no `share` or `window`")
    window = stream.window if window is None else window
    most = min(window / stream.window, 1)
    if not stream.min_share - _ROUNDING <= share <= most + _ROUNDING:
        raise Misuse(
            f"{task.id} needs a share from {stream.min_share:g} to {most:g}, not {share:g}"
        )
    return float(window)
