"""Workers that are alike, so that a scheduler weighs one of each kind and not all of them."""

from collections.abc import Hashable

from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler


def kind_of(worker: Worker, scheduler: Scheduler) -> Hashable:
    """Idle workers of one kind take equally long over a task, unless it `singles_out` some."""
    network, ends = scheduler.network, (scheduler.site, worker.name)
    return worker.speed, worker.cores, worker.rack, network.delay(*ends), network.bandwidth(*ends)


def singles_out(task: Task, scheduler: Scheduler) -> list[Worker]:
    """The workers that may differ from their kind for this task."""
    workers = scheduler.workers
    if task.times or task.cores > 1:
        return list(workers.values())
    names = dict.fromkeys(holder for data in task.inputs for holder in data.holders)
    return [workers[name] for name in names if name in workers]
