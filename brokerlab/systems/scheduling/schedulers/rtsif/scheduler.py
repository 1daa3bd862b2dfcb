"""`rtsif`: an instance on each mist worker, and the fog's orchestrator at the centre."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from brokerlab.formats.units import Share
from brokerlab.nodes.node import Duration
from brokerlab.systems.scheduling.model import CENTRE, Attempt, Task, Worker
from brokerlab.systems.scheduling.scheduler import Scheduler
from brokerlab.systems.scheduling.schedulers.rtsif.mist import MistNode
from brokerlab.systems.scheduling.schedulers.rtsif.orchestrator import Orchestrator


class Rtsif(Scheduler):
    soft_share: Share = 0.3
    """The paper's mu: of the fog's tasks, the share that are soft while both kinds wait."""
    period: Annotated[Duration, Field(ge=0.001)] = 1.0
    """Between corrections of a mist worker's quota for firm tasks."""
    worst_case: Annotated[float, Field(ge=1)] = 2.0
    """A task's worst-case run time, over its estimate."""

    def sites(self) -> Iterable[str]:
        return [name for name, worker in self.workers.items() if worker.tier == "mist"]

    def start(self) -> None:
        self.role: Orchestrator | MistNode
        if self.site == CENTRE:
            self.role = Orchestrator(self, self.soft_share)
        else:
            self.role = MistNode(self, self.period, self.worst_case)

    def on_ready(self, task: Task) -> None:
        self.role.receive(task)

    def on_free(self, worker: Worker) -> None:
        self.role.serve()

    def on_returned(self, attempt: Attempt) -> None:
        if isinstance(self.role, MistNode):
            self.role.note_eviction(attempt)
        super().on_returned(attempt)
