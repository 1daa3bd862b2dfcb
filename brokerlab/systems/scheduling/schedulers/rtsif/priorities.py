"""RTSIF's order on a worker: hard tasks by deadline, and then all others, which they may evict."""

from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler

IN_TURN = 1.0
"""The priority of the tasks that a fog or cloud worker takes as they come."""


def assign_urgent(scheduler: Scheduler, task: Task, worker: Worker) -> None:
    """Assign a hard or a firm task. A hard one evicts the firm task with the latest deadline."""
    if task.task_class == "hard":
        scheduler.assign(task, worker, -1 / (1 + task.deadline), evict_above=0)
    else:
        scheduler.assign(task, worker, IN_TURN + task.deadline)
