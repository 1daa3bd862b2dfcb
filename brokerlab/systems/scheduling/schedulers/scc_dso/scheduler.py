"""`scc-dso`: predict, place, order, watch, migrate and prefetch."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Annotated

from pydantic import Field

from brokerlab.systems.scheduling.model import Attempt, Data, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.scc_dso import placement
from brokerlab.systems.scheduling.schedulers.scc_dso.predictor import Case, Predictor
from brokerlab.systems.scheduling.schedulers.scc_dso.queues import Queues


def best_source(delays: Mapping[str, float], connections: Mapping[str, int], target: str) -> str:
    """Equation 15: of the holders in `delays`, the least unlike the target, on scales of 0 to 1."""
    apart = {holder: abs(connections[holder] - connections[target]) for holder in delays}
    slowest, busiest = max(delays.values()) or 1, max(apart.values()) or 1
    return min(delays, key=lambda each: math.hypot(delays[each] / slowest, apart[each] / busiest))


class SccDso(Scheduler):
    """Tasks wait here, in a queue for each worker, until that worker has a core for them."""

    theta: Annotated[float, Field(ge=1)] = 2.0
    """Migration begins when so many tasks are left for each core."""
    predict: bool = True
    migrate: bool = True
    prefetch: bool = True

    def start(self) -> None:
        self.queues = Queues(self.workers.values())
        self._predictor = Predictor()
        self._runs = self._runs_at_training = 0
        self._first_copies: dict[str, str] = {}
        self._migrated: set[str] = set()
        self._copying: dict[tuple[Hashable, str], str] = {}
        """The source of each prefetch under way, by its data and target."""
        self._idle = dict(self.workers)
        self._cores = sum(worker.cores for worker in self.workers.values())
        self._is_due = False

    def place(self, blocks: Sequence[Task], copies: int) -> Mapping[str, Sequence[str]]:
        self._train(fmean(block.estimate for block in blocks))
        rates = {
            worker: worker.cores * worker.speed / self.queues.slowdowns[worker]
            for worker in placement.eligible(self.workers, copies)
        }
        placed = placement.spread(blocks, copies, rates, self.random)
        self._first_copies |= {block: holders[0] for block, holders in placed.items()}
        return placed

    def on_ready(self, task: Task) -> None:
        """A block's task goes with its first copy, and any other where it should end first."""
        owner = self.workers.get(self._first_copies.pop(task.id, ""))
        if not (owner and owner.up and owner.cores >= task.cores):
            owner = min(self.candidates(task), key=lambda w: self._end_on(task, w), default=None)
        if owner is None:
            self.postpone(task)
        else:
            self.queues.add(task, owner)
            self._serve_soon()

    def on_start(self, attempt: Attempt) -> None:
        """Having this method makes `attempt.start` known, and with it a task's progress."""

    def on_done(self, attempt: Attempt) -> None:
        task = attempt.task
        self._migrated.discard(task.id)
        if attempt.start is None or attempt.end is None or task.stream or task.times:
            return
        size = task.estimate * task.share
        self._predictor.record(_case(attempt.worker, size), attempt.end - attempt.start)
        self._runs += 1
        if self._runs >= self._runs_at_training * 1.1 + len(self.workers):
            self._train(size)

    def on_free(self, worker: Worker) -> None:
        self._idle[worker.name] = worker
        self._serve_soon()

    def on_down(self, worker: Worker) -> None:
        self._copying = {key: src for key, src in self._copying.items() if key[1] != worker.name}
        for task in list(self.queues.own[worker].values()):
            self.queues.remove(task)
            self.on_ready(task)

    def on_copied(self, data: Data, worker: Worker, arrived: bool) -> None:
        self._copying.pop((data.id, worker.name), None)

    def _train(self, size: float) -> None:
        self._runs_at_training = self._runs
        if self.predict:
            self._predictor.train()
            workers = list(self.workers.values())
            slowdowns = self._predictor.slowdowns([_case(worker, size) for worker in workers])
            self.queues.slowdowns = dict(zip(workers, slowdowns, strict=True))

    def _end_on(self, task: Task, worker: Worker) -> float:
        """How long from now a task would end, if it joined that worker's queue."""
        has_room = worker.free >= task.cores + len(self.queues.own[worker])
        wait = 0 if has_room else self.queues.remaining(worker, self.now)
        return wait + self.fetch_time(task, worker) + self.queues.run_time(task, worker)

    def _serve_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self.after(0, self._serve)

    def _serve(self) -> None:
        self._is_due = False
        for worker in list(self._idle.values()):
            own = self.queues.own[worker]
            while own and (task := next(iter(own.values()))).cores <= worker.free:
                self._run(task, worker)
            if not worker.up or worker.free <= 0:
                del self._idle[worker.name]
        if self._idle and self.queues.owner:
            self._feed_the_idle()
        if self.migrate and self._is_watching():
            while self._migrate_one():
                pass

    def _run(self, task: Task, worker: Worker) -> None:
        self.queues.remove(task)
        self.assign(task, worker)

    def _feed_the_idle(self) -> None:
        """An empty queue takes its last spare, or else the last task of the longest queue."""
        queues = self.queues
        ends = {each: queues.last_end(each, self.now) for each, own in queues.own.items() if own}
        for worker in self._idle.values():
            while ends and worker.free > 0 and not queues.own[worker]:
                spares = reversed(queues.spares[worker.name].values())
                for task in chain(spares, [queues.last(max(ends, key=ends.__getitem__))]):
                    owner = queues.owner[task.id]
                    if task.cores <= worker.free and self._end_on(task, worker) < ends[owner]:
                        break
                else:
                    break
                self._run(task, worker)
                del ends[owner]
                if queues.own[owner]:
                    ends[owner] = queues.last_end(owner, self.now)
                if owner.name in self._idle:  # Its queue's head may be one that fits now.
                    self._serve_soon()

    def _is_watching(self) -> bool:
        """Equation 12: a share of 1 - theta n / m has finished when theta n tasks are left."""
        waiting, most = len(self.queues.owner), self.theta * self._cores
        if not 0 < waiting <= most:
            return False
        return waiting + sum(len(each.attempts) for each in self.workers.values()) <= most

    def _migrate_one(self) -> bool:
        """Move the last task of the longest queue, if Equation 14 allows it and it gains."""
        queues = self.queues
        left = {each: queues.remaining(each, self.now) for each in queues.own if each.up}
        sources = [e for e in left if queues.own[e] and queues.last(e).id not in self._migrated]
        if not sources:
            return False
        source = max(sources, key=left.__getitem__)
        task = queues.last(source)
        until_its_turn = left[source] - queues.run_time(task, source) / source.cores
        ends = {
            target: left[target] + queues.run_time(task, target)
            for target in self.candidates(task)
            if target is not source
            and self.fetch_time(task, target) < min(left[target], until_its_turn)
        }
        if not ends or min(ends.values()) >= queues.last_end(source, self.now):
            return False
        self._move(task, min(ends, key=ends.__getitem__))
        return True

    def _move(self, task: Task, target: Worker) -> None:
        self.queues.remove(task)
        self.queues.add(task, target)
        self._migrated.add(task.id)
        self.count("migrations")
        self._serve_soon()
        for data in task.inputs:
            if self.prefetch and data.size and target.name not in data.holders:
                self._prefetch(data, target)

    def _prefetch(self, data: Data, target: Worker) -> None:
        delays = {
            holder: self.network.transfer_time(data.size, holder, target.name)
            for holder in data.holders
            if holder not in self.workers or self.workers[holder].up
        }
        if delays:
            connections = Counter([*self._copying.values(), *(to for _, to in self._copying)])
            source = best_source(delays, connections, target.name)
            self._copying[data.id, target.name] = source
            self.copy(data, target, source)
            self.count("prefetches")


def _case(worker: Worker, size: float) -> Case:
    return Case(worker.name, size, worker.speed, worker.labels.get("load", 0.0))
