"""The fog's orchestrator: it distributes, balances and replicates (Algorithms 4 to 6)."""

import math
from collections import Counter, deque

from brokerlab.systems.scheduling.model import Task, Tier, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.rtsif.priorities import IN_TURN, assign_urgent


class Orchestrator:
    def __init__(self, scheduler: Scheduler, soft_share: float) -> None:
        self._scheduler, self._soft_share = scheduler, soft_share
        self._tiers: dict[Tier, list[Worker]] = {"mist": [], "fog": [], "cloud": []}
        for worker in scheduler.workers.values():
            self._tiers[worker.tier].append(worker)
        self._firm: deque[Task] = deque()
        self._soft: deque[Task] = deque()
        self._soft_credit = 0.0
        self._seen: Counter[str] = Counter()
        self._means: dict[str, float] = {}
        """Of the estimates of each class."""
        self._mean = 0.0
        """Those of firm and soft tasks, weighted as in Equation 8."""
        self._longest = 0.0
        """The paper's delta, at speed 1."""
        self._overloaded_until = -math.inf

    def receive(self, task: Task) -> None:
        """A hard task comes here only if it has no mist worker that can run it."""
        self._observe(task)
        if task.task_class == "hard":
            self._run_hard(task)
        elif task.task_class == "firm":
            self._firm.append(task)
        elif self._belongs_in_cloud(task) and (cloud := self._least_loaded(task, "cloud")):
            self._scheduler.count("diverted", task.task_class == "soft")
            self._run(task, cloud)
        else:
            self._soft.append(task)
        self.serve()

    def _belongs_in_cloud(self, task: Task) -> bool:
        return task.task_class == "none" or self._is_overloaded

    @property
    def _is_overloaded(self) -> bool:
        return self._scheduler.now < self._overloaded_until

    def _observe(self, task: Task) -> None:
        kind, means = task.task_class, self._means
        self._seen[kind] += 1
        mean = means.get(kind, 0.0)
        means[kind] = mean + (task.estimate - mean) / self._seen[kind]
        firm = means.get("firm", means.get("soft", means[kind]))
        self._mean = firm * (1 - self._soft_share) + means.get("soft", firm) * self._soft_share
        if kind in ("firm", "soft"):
            self._longest = max(self._longest, task.estimate)

    def _run_hard(self, task: Task) -> None:
        if not (worker := self._least_loaded(task, "fog", "mist", "cloud")):
            self._scheduler.postpone(task)
            return
        assign_urgent(self._scheduler, task, worker)
        if task.persistent and (
            other := self._least_loaded(task, "fog", "mist", "cloud", but=worker)
        ):
            assign_urgent(self._scheduler, task, other)
            self._scheduler.count("replicas")

    def serve(self) -> None:
        """Give each task to the shortest wait, for as long as that is under the cloud's time."""
        while self._firm or self._soft:
            contended = bool(self._firm and self._soft)
            is_soft = self._soft_credit + self._soft_share >= 1 - 1e-9 if contended else self._soft
            queue = self._soft if is_soft else self._firm
            worker = self._least_loaded(queue[0], "fog", "cloud", "mist")
            if worker is None:
                self._scheduler.postpone(queue.popleft())
                continue
            wait = self._wait(worker)
            if wait and wait >= self._cloud_turnaround(queue[0], worker):
                self._overloaded_until = self._scheduler.now + self._longest / worker.speed
                return
            if contended:
                self._soft_credit += self._soft_share - bool(is_soft)
            self._run(queue.popleft(), worker)

    def _run(self, task: Task, worker: Worker) -> None:
        self._scheduler.assign(task, worker, IN_TURN)
        if not task.persistent:
            return
        tiers: tuple[Tier, ...] = ("cloud", "fog") if self._is_overloaded else ("fog", "cloud")
        if other := self._least_loaded(task, *tiers, "mist", but=worker):
            self._scheduler.assign(task, other, IN_TURN)
            self._scheduler.count("replicas")

    def _wait(self, worker: Worker) -> float:
        """Equation 8, for a worker with any number of cores."""
        return max(1 - worker.free, 0) * self._mean / (worker.cores * worker.speed)

    def _cloud_turnaround(self, task: Task, worker: Worker) -> float:
        """The paper's eta. With no cloud it is delta, so that the two queues still take turns."""
        scheduler = self._scheduler
        if not (cloud := self._least_loaded(task, "cloud")):
            return self._longest / worker.speed
        sending = scheduler.network.delay(scheduler.site, cloud.name)
        communication = sending + scheduler.fetch_time(task, cloud)
        return communication + self._wait(cloud) + self._mean / cloud.speed

    def _least_loaded(self, task: Task, *tiers: Tier, but: Worker | None = None) -> Worker | None:
        """In the first of the tiers that has a worker for the task: the one of shortest wait."""
        for tier in tiers:
            fitting = [
                each
                for each in self._tiers[tier]
                if each.up and each.cores >= task.cores and each is not but
            ]
            if fitting:
                return min(fitting, key=lambda each: (1 - each.free) / (each.cores * each.speed))
        return None
