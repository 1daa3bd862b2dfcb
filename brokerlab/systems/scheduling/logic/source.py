"""The source of a run's tasks. It releases them, and keeps each until it has an outcome.

It stands for the application and the scheduler's stable storage, so no fault hits it. Each ready
task is with one dispatcher at a time, and goes to another only when that one has let go or died.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

from msgspec.structs import force_setattr

from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.events import NONE, WHOLE, Outcome
from brokerlab.systems.scheduling.logic import messages
from brokerlab.systems.scheduling.logic.host import Clock
from brokerlab.systems.scheduling.logic.messages import Job
from brokerlab.systems.scheduling.logic.progress import Progress
from brokerlab.systems.scheduling.logic.recorder import ROWS_PER_EVENT, Recorder
from brokerlab.systems.scheduling.model import CENTRE, OWN, Workflow

_CLASS_CODES = {name: code for code, name in enumerate(events.CLASSES)}
_DONE = int(Outcome.DONE)


class Bundle(NamedTuple):
    """A workflow to release. With `copies`, its tasks' inputs are blocks that want placing."""

    workflow: Workflow
    jobs: list[Job]
    copies: int = 0


Release = tuple[float, Job | Bundle]


class SourceHost(Protocol):
    recorder: Recorder

    @property
    def clock(self) -> Clock: ...
    def at(self, time: float, call: Callable[[Any], None], argument: Any) -> None: ...
    def tell_site(self, site: str, message: messages.ToDispatcher) -> None: ...


class Source:
    def __init__(self, host: SourceHost, releases: Iterator[Release], timeout_s: float) -> None:
        self._host, self._clock, self._recorder = host, host.clock, host.recorder
        self._releases, self._timeout_s = releases, timeout_s
        self._next = next(releases, None)
        self._alive: set[str] = set()
        self._given: defaultdict[str, dict[int, Job]] = defaultdict(dict)
        """By site. Those of a dead centre wait for the next."""
        self._moving: dict[int, tuple[Job, str, str]] = {}
        """Those that are being forwarded, from where and to where."""
        self._workflows: dict[str, Progress] = {}
        self._unplaced: dict[str, int] = {}
        """The workflows of blocks that the centre has yet to place, with their copies."""
        self._is_open = bytearray()
        """For each task that was released."""
        self.open = 0
        """How many have no outcome yet."""
        self.released_at = 0.0
        self.handlers: dict[type, Callable[[str, Any], None]] = {
            messages.Done: self._on_done,
            messages.Witnessed: self._on_witnessed,
            messages.GivenUp: self._on_given_up,
            messages.Starved: self._on_starved,
            messages.Forwarded: self._on_forwarded,
            messages.Claim: self._on_claim,
            messages.Placed: self._on_placed,
        }

    @property
    def has_more(self) -> bool:
        """Whether any task is still to be released."""
        return self._next is not None

    def start(self) -> None:
        if self._next:
            self._host.at(self._next[0], self._release_due, None)

    def stop_releasing(self) -> None:
        if self._next:
            self._recorder.write(events.ReleasesStopped(), self._clock.now)
        self._next = None

    def give_up(self) -> None:
        """The run is over, and what has no outcome is lost."""
        task = self._is_open.find(1)
        while task >= 0:
            self._settle(task, Outcome.LOST, NONE)
            task = self._is_open.find(1, task)

    def on_site_started(self, site: str) -> None:
        self._alive.add(site)
        if site == CENTRE:
            jobs = list(self._given[site].values())
            for name in list(self._workflows):
                self._announce(name)
            for job in jobs:
                self._host.tell_site(site, job)

    def on_site_stopped(self, site: str) -> None:
        self._alive.discard(site)
        if site != CENTRE:
            for job in self._given.pop(site, {}).values():
                self._give(job, CENTRE)

    def _release_due(self, _: None) -> None:
        now = self.released_at = self._clock.now
        while self._next and self._next[0] <= now:
            due, self._next = self._next[1], next(self._releases, None)
            if isinstance(due, Job):
                self._admit(due)
                self._give(due, due.task.origin)
            else:
                self._release_workflow(due)
        self.start()

    def _admit(self, job: Job) -> None:
        task, recorder = job.task, self._recorder
        number = len(self._is_open)
        force_setattr(task, "number", number)
        if not number % ROWS_PER_EVENT:  # Millions may be released at one time.
            recorder.flush(self._clock.now)
        self._is_open.append(1)
        self.open += 1
        deadline = NONE if task.deadline == math.inf else round(task.deadline * 1e6)
        items, least = 0, WHOLE
        if stream := task.stream:
            items = max(round(stream.rate * stream.window), 1)
            least = round(stream.min_share * WHOLE)
        now, code = task.released, _CLASS_CODES[task.task_class]
        recorder.ids.append(task.id)
        recorder.released.append((now, deadline, code, task.cores, items, least))
        for data in task.inputs:
            data.task = number
            recorder.needed.append((now, number, OWN, data.size))
            if task.origin:
                recorder.placed.append((now, number, recorder.index[task.origin]))

    def _release_workflow(self, bundle: Bundle) -> None:
        workflow = bundle.workflow
        for job in bundle.jobs:
            self._admit(job)
        for child in workflow.tasks.values():
            for parent, size in workflow.parents[child.id].items():
                row = (child.released, child.number, workflow.tasks[parent].number, size)
                self._recorder.needed.append(row)
        self._workflows[workflow.name] = Progress(workflow, bundle.jobs)
        if bundle.copies:
            self._unplaced[workflow.name] = bundle.copies
            self._announce(workflow.name)
        else:
            self._begin(workflow.name)

    def _announce(self, name: str) -> None:
        if CENTRE in self._alive:
            workflow, copies = self._workflows[name].workflow, self._unplaced.get(name)
            message = messages.Place(workflow, copies) if copies else messages.Announce(workflow)
            self._host.tell_site(CENTRE, message)

    def _begin(self, name: str) -> None:
        self._announce(name)
        for job in self._workflows[name].roots():
            self._give(job, job.task.origin)

    def _give(self, job: Job, site: str | None) -> None:
        if site is None or site not in self._alive:
            site = CENTRE
        self._given[site][job.task.number] = job
        if site in self._alive:
            self._host.tell_site(site, job)

    def _settle(self, task: int, outcome: int, attempt: int) -> None:
        if self._is_open[task]:
            self._is_open[task] = 0
            self.open -= 1
            self._recorder.settled.append((self._clock.now, task, outcome, attempt))

    def _on_done(self, site: str, message: messages.Done) -> None:
        name = self._given[site].pop(message.task).task.workflow
        self._settle(message.task, _DONE, message.attempt)
        if name:
            ready = self._workflows[name].done(message.task, message.worker, message.share)
            self._close_if_over(name)
            for job in ready:
                self._give(job, job.task.origin)

    def _on_witnessed(self, site: str, message: messages.Witnessed) -> None:
        """The task stays the centre's until that has run it too, but has its outcome now."""
        if message.task in self._given[CENTRE]:
            self._settle(message.task, _DONE, message.attempt)

    def _on_given_up(self, site: str, message: messages.GivenUp) -> None:
        name = self._given[site].pop(message.task).task.workflow
        for task in self._workflows[name].give_up(message.task) if name else [message.task]:
            self._settle(task, message.outcome, NONE)
        if name:
            self._close_if_over(name)

    def _close_if_over(self, name: str) -> None:
        if not self._workflows[name].pending:
            del self._workflows[name]

    def _on_starved(self, site: str, message: messages.Starved) -> None:
        job, parents = self._given[site].pop(message.task), None
        if progress := self._workflows.get(job.task.workflow or ""):
            parents = progress.starved(message.task, message.missing)
            job = progress.job(message.task)
        if parents is None:
            self._host.at(self._clock.now + self._timeout_s, partial(self._give, job), site)
        for parent in parents or ():
            self._recorder.write(events.TaskRedone(parent.task.number), self._clock.now)
            self._give(parent, parent.task.origin)

    def _on_forwarded(self, site: str, message: messages.Forwarded) -> None:
        move = self._moving[message.task] = self._given[site].pop(message.task), site, message.to
        self._host.at(self._clock.now + self._timeout_s, self._return_unclaimed, move)

    def _on_claim(self, site: str, message: messages.Claim) -> None:
        move = self._moving.get(message.task)
        if move and move[2] == site:
            del self._moving[message.task]
            self._give(move[0], site)

    def _return_unclaimed(self, move: tuple[Job, str, str]) -> None:
        job, sender, _ = move
        if self._moving.get(job.task.number) is move:
            del self._moving[job.task.number]
            self._give(job, sender)

    def _on_placed(self, site: str, message: messages.Placed) -> None:
        del self._unplaced[message.workflow]
        recorder = self._recorder
        for task in self._workflows[message.workflow].workflow.tasks.values():
            holders = task.inputs[0].holders = message.holders[task.id]
            recorder.placed += [(self._clock.now, task.number, recorder.index[h]) for h in holders]
        self._begin(message.workflow)
