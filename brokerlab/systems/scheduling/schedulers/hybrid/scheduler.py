"""`hybrid`: tune a workflow's streams, size its tasks, and place them by time x cost."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from brokerlab.formats.units import Share
from brokerlab.nodes.node import Duration
from brokerlab.systems.scheduling.model import Attempt, Stream, Task, Worker, Workflow
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.choices import Estimator, Placement
from brokerlab.systems.scheduling.schedulers.hybrid import estimators, grouping, placements
from brokerlab.systems.scheduling.schedulers.hybrid.demand import Demand, Floats, Need, Queueing
from brokerlab.systems.scheduling.schedulers.hybrid.occupancy import Occupancy
from brokerlab.systems.scheduling.schedulers.hybrid.plan import Plan, Slot


class Hybrid(Scheduler):
    """A lone task is a workflow of one. One whose planned worker is down is placed anew."""

    estimator: Estimator = "gradient"
    placement: Placement = "cooperative"
    centres: Annotated[int, Field(ge=1)] = 8
    """The most edge centres that may cooperate."""
    relaxation: Share = 0.05
    utilisation: Annotated[Share, Field(gt=0, lt=1)] = 0.8
    max_wait: Annotated[Duration, Field(gt=0)] | None = None
    """Of an item in a stream's queue, on average."""
    variation: Annotated[float, Field(ge=0)] = 1.0
    particles: Annotated[int, Field(ge=1, le=1000)] = 30
    rounds: Annotated[int, Field(ge=1, le=10_000)] = 100

    def start(self) -> None:
        self._queueing = Queueing(self.utilisation, self.max_wait or math.inf, self.variation)
        self._occupancy = dict.fromkeys(self.workers.values(), Occupancy())
        self._needs: dict[str, Need] = {}
        self._slots: dict[str, Slot] = {}
        self._lone_settings: dict[tuple[Stream | None, int], Floats] = {}
        """The windows of one stream are alike, so one search serves them all."""

    def on_workflow(self, workflow: Workflow) -> None:
        demand = Demand(workflow, self.now, self._queueing)
        needs = demand.needs(self._tune(demand))
        self._needs |= needs
        self._slots |= self._place(needs)

    def on_ready(self, task: Task) -> None:
        need = self._needs.get(task.id) or self._lone_need(task)
        slot = self._slots.pop(task.id, None)
        if not (slot and slot.worker.up):
            alone = replace(need, task=task, parents={}, children={})
            slot = self._place({task.id: alone}).get(task.id)
        if slot is None:
            self.postpone(task)
        elif task.stream:
            share, window = need.share, need.limit
            self.assign(task, slot.worker, slot.start, cores=slot.cores, share=share, window=window)
        else:
            self.assign(task, slot.worker, slot.start, cores=slot.cores)

    def on_done(self, attempt: Attempt) -> None:
        if not attempt.worker.attempts and not self._slots:
            self._occupancy[attempt.worker] = Occupancy()  # Else errors of estimate would add up.

    def on_down(self, worker: Worker) -> None:
        self._occupancy[worker] = Occupancy()

    def _lone_need(self, task: Task) -> Need:
        workflow = Workflow(task.id, {task.id: task}, {task.id: {}}, {task.id: {}})
        demand, kind = Demand(workflow, self.now, self._queueing), (task.stream, task.max_cores)
        if kind not in self._lone_settings:
            self._lone_settings[kind] = self._tune(demand)
        return demand.needs(self._lone_settings[kind])[task.id]

    def _tune(self, demand: Demand) -> Floats:
        def objective(settings: Floats) -> Floats:
            self.count("evaluations", len(settings))
            if self.estimator != "profiled":
                return demand.time_by_cores(settings)
            needs = map(demand.needs, settings)
            return np.array([grouping.grouped_time_by_cores(n, self.relaxation) for n in needs])

        floors = demand.floors
        match self.estimator if (floors < 1).any() else "untuned":
            case "gradient":
                return estimators.gradient_descent(objective, floors)
            case "profiled":
                return estimators.profiled_descent(objective, floors)
            case "pso" | "pso-repaired":
                random = np.random.default_rng(self.random.getrandbits(64))
                repair = self.estimator == "pso-repaired"
                return estimators.swarm(
                    objective, floors, self.particles, self.rounds, random, repair=repair
                )
            case "sampled":
                return estimators.sampled(floors)
            case _:
                return estimators.untuned(floors)

    def _place(self, needs: dict[str, Need]) -> dict[str, Slot]:
        """A slot for each task, or for none if one of them fits no live worker."""
        workers = [worker for worker in self.workers.values() if worker.up]
        widest = max((worker.cores for worker in workers), default=0)
        if any(need.task.cores > widest for need in needs.values()):
            return {}
        plan = Plan(self, needs, self._occupancy)
        match self.placement:
            case "cooperative":
                groups = grouping.groups_of(needs, self.relaxation)
                placements.cooperatively(plan, groups, workers, self.centres)
            case "paths":
                placements.by_paths(plan, workers)
            case "groups":
                placements.by_groups(plan, grouping.groups_of(needs, self.relaxation), workers)
            case "random":
                placements.at_random(plan, workers)
        return dict(plan.slots)
