"""SCC-DSO's rivals. A worker runs its own blocks, then its rack's, then any, with no prefetch."""

from collections.abc import Mapping, Sequence

from brokerlab.nodes.node import Duration
from brokerlab.systems.scheduling.model import Task, Worker
from brokerlab.systems.scheduling.schedulers.delay import Delay
from brokerlab.systems.scheduling.schedulers.scc_dso import placement


class RfFd(Delay):
    """`rf-fd`: blocks fill the disks evenly, whatever the workers' speed."""

    wait: Duration = 0.001
    """Only so that a worker does not steal before it has seen the whole job."""

    def place(self, blocks: Sequence[Task], copies: int) -> Mapping[str, Sequence[str]]:
        workers = placement.eligible(self.workers, copies)
        self.random.shuffle(workers)
        rates = {worker: self.weight(worker) for worker in workers}
        return placement.spread(blocks, copies, rates, self.random)

    def weight(self, worker: Worker) -> float:
        return 1.0


class Rsync(RfFd):
    """`rsync`: blocks go by the workers' nominal speed."""

    def weight(self, worker: Worker) -> float:
        return worker.cores * worker.speed
