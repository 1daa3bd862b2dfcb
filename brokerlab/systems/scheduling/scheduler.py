"""The base of every scheduler: the events that it is given, and the actions that it can take.

It has no socket and no clock, so the simulator and the lab run it alike.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from typing import Protocol

from brokerlab.systems.scheduling.model import CENTRE, Attempt, Data, Report, Task, Worker, Workflow


class Network(Protocol):
    """The links as the scenario gives them. Ends are workers' names, or CENTRE."""

    def delay(self, source: str, to: str) -> float: ...
    def bandwidth(self, source: str, to: str) -> float:
        """Of the narrowest link between them, in bytes a second. It may be infinite."""

    def transfer_time(self, size: float, source: str, to: str) -> float:
        """How long a fetch takes with the links to itself."""


class Actions(Protocol):
    """What carries a scheduler's actions out. `Scheduler` describes each."""

    def assign(
        self,
        task: Task,
        worker: Worker,
        priority: float,
        cores: int | None,
        share: float,
        window: float | None,
        evict_above: float | None,
    ) -> Attempt: ...
    def withdraw(self, attempt: Attempt, even_if_running: bool) -> None: ...
    def copy(self, data: Data, to: Worker, source: str | None) -> None: ...
    def forward(self, task: Task, site: str) -> None: ...
    def drop(self, task: Task) -> None: ...
    def postpone(self, task: Task) -> None: ...
    def after(self, delay: float, call: Callable[[], object]) -> None: ...
    def count(self, name: str, amount: float) -> None: ...
    def attempts_of(self, task: Task) -> Sequence[Attempt]: ...


class Scheduler:
    """Decides where tasks run. Its annotated class attributes are its `options`, with defaults.

    A task is the scheduler's from `on_ready` until it is done, dropped or forwarded. A scheduler
    that is restarted is a new object, and is given its workflows and tasks again.
    """

    def __init__(
        self,
        workers: dict[str, Worker],
        network: Network,
        random: Random,
        site: str,
        actions: Actions,
    ) -> None:
        """The engine calls this. Set up your own state in `start`."""
        self.workers = workers
        self.network = network
        self.random = random
        self.site = site
        """The worker that this instance runs on, or CENTRE."""
        self.now = 0.0
        self._actions = actions

    # Asked before the run, of an instance that is never started.

    def check(self) -> None:
        """Raise ValueError, with the cause, if its options do not suit each other or `workers`."""

    def sites(self) -> Iterable[str]:
        """The workers that run an instance of their own, beside the central one.

        A task goes to the instance at its origin, if one is alive there, and else to the centre.
        A site hears from its own worker and from those that it has used, and takes the rest as up.
        """
        return ()

    # Events.

    def start(self) -> None:
        """Called once, before any other event."""

    def place(self, blocks: Sequence[Task], copies: int) -> Mapping[str, Sequence[str]]:
        """The holders of each task's block, by the task's id. The centre is asked at their release.

        A block is its task's only input, and is on its holders at once.
        """
        up = [name for name, worker in self.workers.items() if worker.up]
        names = up if len(up) >= copies else list(self.workers)
        return {task.id: self.random.sample(names, copies) for task in blocks}

    def on_workflow(self, workflow: Workflow) -> None:
        """A workflow is released, and none of its tasks is ready yet. Only the centre is told."""

    def on_ready(self, task: Task) -> None:
        """A task can run. One that was done comes again if its output is needed and gone."""
        raise NotImplementedError("a scheduler needs an `on_ready`")

    def on_start(self, attempt: Attempt) -> None:
        """An attempt has started. Workers say so only to a scheduler that has this method."""

    def on_done(self, attempt: Attempt) -> None:
        """An attempt has finished its task. The task's other attempts are stopped."""

    def on_lost(self, attempt: Attempt) -> None:
        """An attempt's worker is down. Unless a replica lives, the task is ready again."""
        if not self.attempts_of(attempt.task):
            self.on_ready(attempt.task)

    def on_returned(self, attempt: Attempt) -> None:
        """An attempt was recalled or preempted. Unless a replica lives, the task is ready again."""
        if not self.attempts_of(attempt.task):
            self.on_ready(attempt.task)

    def on_cancelled(self, attempt: Attempt) -> None:
        """An attempt is over and needs no answer: its task is done, dropped, or lacks an input.

        In the last case `on_ready` brings the task back, once the input may be had.
        """

    def on_free(self, worker: Worker) -> None:
        """A worker that is up may have room: it follows each end of an attempt, and `on_up`."""

    def on_copied(self, data: Data, worker: Worker, arrived: bool) -> None:
        """A `copy` has ended. If it arrived, `data.holders` now has the worker."""

    def on_report(self, worker: Worker, report: Report) -> None:
        """Workers report each period in which they are busy, to a scheduler with this method."""

    def on_down(self, worker: Worker) -> None:
        """A worker has fallen silent. `on_lost` follows for each of its attempts."""

    def on_up(self, worker: Worker) -> None:
        """A worker that was down is back, with none of this scheduler's attempts."""

    # Actions.

    def assign(
        self,
        task: Task,
        worker: Worker,
        priority: float = 0.0,
        *,
        cores: int | None = None,
        share: float = 1.0,
        window: float | None = None,
        evict_above: float | None = None,
    ) -> Attempt:
        """Queue a task on a worker that is up. A second attempt at the same time is a replica.

        The worker fetches the inputs at once. Of the attempts that have theirs, it starts the one
        of least `priority`, and then the oldest. To find it cores, the worker preempts any
        scheduler's attempts whose priority is greater than `evict_above`, the greatest first.

        A stream's task may be given a shorter `window`, and may process only a `share` of the
        full window's items.
        """
        return self._actions.assign(task, worker, priority, cores, share, window, evict_above)

    def recall(self, attempt: Attempt) -> None:
        """Take an attempt back unless it has started. `on_returned` follows if it had not."""
        self._actions.withdraw(attempt, False)

    def preempt(self, attempt: Attempt) -> None:
        """Take an attempt back, and lose its work. `on_returned` follows unless it was done."""
        self._actions.withdraw(attempt, True)

    def copy(self, data: Data, to: Worker, source: str | None = None) -> None:
        """Have a worker fetch data ahead of need, from `source` or else the nearest holder."""
        self._actions.copy(data, to, source)

    def forward(self, task: Task, site: str = CENTRE) -> None:
        """Hand a task that has no attempt to another instance, whose `on_ready` gets it.

        If that one has not taken it within the `timeout`, this one's `on_ready` gets it again.
        """
        self._actions.forward(task, site)

    def drop(self, task: Task) -> None:
        """Give a task up, and with it its attempts and its descendants."""
        self._actions.drop(task)

    def postpone(self, task: Task) -> None:
        """Set aside a task for which no worker is up. `on_ready` gets it when one has come back."""
        self._actions.postpone(task)

    def after(self, delay: float, call: Callable[[], object]) -> None:
        """Call back later. With no delay, that is after the tasks that are ready together."""
        self._actions.after(delay, call)

    def count(self, name: str, amount: float = 1) -> None:
        """Add to a figure of its own, which the result has under `tasks.counts`."""
        self._actions.count(name, amount)

    # What it knows.

    def attempts_of(self, task: Task) -> Sequence[Attempt]:
        return self._actions.attempts_of(task)

    def candidates(self, task: Task) -> list[Worker]:
        """The workers that are up and have enough cores for a task, busy or not."""
        return [each for each in self.workers.values() if each.up and each.cores >= task.cores]

    def fetch_time(self, task: Task, worker: Worker) -> float:
        """An estimate of how long a worker takes to get a task's inputs."""
        time = self.network.transfer_time
        return max(
            (
                min(time(data.size, holder, worker.name) for holder in data.holders)
                for data in task.inputs
            ),
            default=0.0,
        )

    def response_time(self, task: Task, worker: Worker) -> float:
        """An estimate of how long from `assign` a task takes to end on a worker with room."""
        sending = self.network.delay(self.site, worker.name)
        fetching = self.fetch_time(task, worker) if task.inputs else 0.0
        return sending + fetching + task.time_on(worker)
