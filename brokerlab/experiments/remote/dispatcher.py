"""Hands batches of jobs to a cluster's workers, each batch to one, and again if that one dies.

Dask's scheduler is not left to choose. It would split a batch, and use a worker of any version.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Protocol

from brokerlab.experiments.pool import Job, Pool, WorkerGone
from brokerlab.experiments.remote import run_folders, tasks
from brokerlab.experiments.remote.parcel import Parcel
from brokerlab.experiments.remote.workers import Unusable, Worker
from brokerlab.experiments.variants import MAX_VARIANTS
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.result import Result

MAX_ATTEMPTS = 4
NO_WORKER_S = 60
"""How long a cluster may be without a usable worker."""
_REVIEW_S = 0.5
_DEPTH = 3
"""Simulated batches for each thread of a worker, so that it never waits for the next order."""
_MAX_BATCHES_AT_ONCE = 4096


class Cluster(Protocol):
    address: str

    def workers(self) -> dict[str, int]: ...

    def executor(self, worker: str, *, overlapping: bool) -> Executor: ...

    def close(self, workers: Sequence[str], farewell: Callable[[], None]) -> None: ...


@dataclass
class _Batch:
    left: deque[tuple[Job, Parcel, Future[Result]]]
    worker: str | None = None
    """Where it must go on, once any of its runs has finished."""
    attempts: int = 0

    def fail(self, error: CannotRun) -> None:
        while self.left:
            self.left.popleft()[2].set_exception(error)


class Dispatcher(Pool):
    """Making one waits for a usable worker. With `has_labs`, each worker gets one job at a time."""

    def __init__(self, cluster: Cluster, *, has_labs: bool, say: Callable[[str], None]) -> None:
        self._cluster, self._has_labs, self._say = cluster, has_labs, say
        self._caller = uuid.uuid4().hex
        self._parcel = lru_cache(MAX_VARIANTS)(Parcel)
        self._workers: dict[str, Worker] = {}
        self._free: deque[_Batch] = deque()
        self._tied: list[_Batch] = []
        self._threads = ThreadPoolExecutor(_MAX_BATCHES_AT_ONCE)
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._failure: CannotRun | None = None
        self._has_had_worker = False
        self._threads.submit(self._watch)
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._failure or self._has_had_worker)
            if self._failure:
                raise self._failure
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *failure: object) -> None:
        with self._changed:
            self._closing.set()
            used = [address for address, each in self._workers.items() if each.is_usable]
            self._give_up(CannotRun("the run was interrupted"))
        self._threads.shutdown()
        self._cluster.close(used, partial(tasks.depart, self._caller))

    def capacity(self, jobs: int) -> int:
        with self._changed:
            return sum(each.slots for each in self._workers.values() if not each.refusal) or jobs

    def submit(self, file: Path, out: Path, overrides: Sequence[str] = ()) -> Future[Result]:
        return self.submit_together([Job(file, out, tuple(overrides))], [])[0]

    def submit_together(self, jobs: Sequence[Job], beside: Sequence[Path]) -> list[Future[Result]]:
        batch = _Batch(deque((j, self._parcel(j.file, j.overrides), Future()) for j in jobs))
        futures = [future for _, _, future in batch.left]
        if beside:
            places = {p.worker if p else "" for p in map(run_folders.placement_of, beside)}
            batch.worker = places.pop() if len(places) == 1 else ""
        with self._changed:
            (self._free if batch.worker is None else self._tied).append(batch)
            self._hand_out()
        return futures

    def _watch(self) -> None:
        usable_at = time.monotonic()
        try:
            if not self._cluster.workers():
                self._say(f"waiting for a worker to join {self._cluster.address}")
            while not self._closing.is_set():
                present = self._cluster.workers()
                with self._changed:
                    self._review(present)
                    if any(not each.refusal for each in self._workers.values()):
                        usable_at = time.monotonic()
                    else:
                        self._check_patience(time.monotonic() - usable_at)
                self._closing.wait(_REVIEW_S)
        except CannotRun as error:
            with self._changed:
                self._give_up(error)

    def _review(self, present: dict[str, int]) -> None:
        """Take note of the workers that have come and gone."""
        if self._failure:
            return
        for address in self._workers.keys() - present.keys():
            worker = self._workers.pop(address)
            worker.give_up()
            if worker.batches:
                self._say(f"the worker {address} is gone; its runs start again on another")
        for address in sorted(present.keys() - self._workers.keys()):
            slots = 1 if self._has_labs else present[address]
            executor = self._cluster.executor(address, overlapping=not self._has_labs)
            self._workers[address] = Worker(address, slots, executor, self._caller)
            self._threads.submit(self._examine, self._workers[address])
        self._hand_out()

    def _check_patience(self, waited_s: float) -> None:
        """With no usable worker: those that all are refused from the start will not get better."""
        if waited_s > NO_WORKER_S or (self._workers and not self._has_had_worker):
            lines = [f"the scheduler at {self._cluster.address} has no worker that can be used"]
            lines += (f"  - {each.address}: {each.refusal}" for each in self._workers.values())
            raise CannotRun("\n".join(lines))

    def _examine(self, worker: Worker) -> None:
        worker.examine(self._has_labs)
        with self._changed:
            worker.is_examined = True
            self._has_had_worker |= worker.is_usable
            self._tell_of_refusal(worker)
            self._hand_out()
            self._changed.notify_all()

    def _tell_of_refusal(self, worker: Worker) -> None:
        if worker.refusal and not self._failure:
            self._say(f"the worker {worker.address} is refused: {worker.refusal}")

    def _give_up(self, error: CannotRun) -> None:
        self._failure = self._failure or error
        for worker in self._workers.values():
            worker.give_up()
        self._hand_out()
        self._changed.notify_all()

    def _hand_out(self) -> None:
        """Start every batch that has a place, and fail those that never will."""
        while self._failure and (queue := self._tied or self._free):
            queue.pop().fail(self._failure)
        for batch in list(self._tied):
            worker = self._workers.get(batch.worker or "")
            if not worker or worker.refusal:
                self._tied.remove(batch)
                batch.fail(WorkerGone("the worker that ran the seed's other variants is gone"))
            elif worker.is_usable and worker.batches < worker.slots:
                self._tied.remove(batch)
                self._start(batch, worker)
        usable = [each for each in self._workers.values() if each.is_usable]
        slots = sum(each.slots for each in self._workers.values() if not each.refusal)
        while self._free and usable:
            worker = min(usable, key=lambda each: each.batches / each.slots)
            # The last batches wait here, for whichever worker is free first.
            depth = 1 if self._has_labs or len(self._free) <= _DEPTH * slots else _DEPTH
            if worker.batches >= depth * worker.slots:
                return
            self._start(self._free.popleft(), worker)

    def _start(self, batch: _Batch, worker: Worker) -> None:
        worker.batches += 1
        batch.attempts += 1
        self._threads.submit(self._run, batch, worker)

    def _run(self, batch: _Batch, worker: Worker) -> None:
        while batch.left:
            job, parcel, future = batch.left[0]
            try:
                later = (each[:2] for each in islice(batch.left, 1, None))
                future.set_result(worker.run(job, parcel, later))
                batch.worker = worker.address
            except Unusable:
                break
            except Exception as error:
                future.set_exception(error)
            batch.left.popleft()
        with self._changed:
            worker.batches -= 1
            if batch.left:
                self._tell_of_refusal(worker)
                self._take_back(batch)
            self._hand_out()

    def _take_back(self, batch: _Batch) -> None:
        if batch.worker:
            self._tied.append(batch)
        elif batch.attempts < MAX_ATTEMPTS:
            self._free.appendleft(batch)
        else:
            batch.fail(CannotRun(f"{MAX_ATTEMPTS} workers in a row died while they had this run"))
