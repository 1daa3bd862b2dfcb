"""Runs simulated scenarios in a pool of processes, since starting one can outlast a small run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Self

from brokerlab.scenarios import runner
from brokerlab.scenarios.result import Result
from brokerlab.systems.table import CHECKERS, load_scenario


class Simulations:
    """As `Children`, for scenarios that need no lab. Leaving it ends the runs under way."""

    def __init__(self, jobs: int = 1) -> None:
        self._others = set(multiprocessing.active_children())
        self._pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _set_up_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        for worker in set(multiprocessing.active_children()) - self._others:
            worker.kill()
        self._pool.shutdown()

    def submit(self, file: Path, out: Path, overrides: Sequence[str] = ()) -> Future[Result]:
        return self._pool.submit(_run, file, out, overrides)


def _set_up_worker() -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it however that ends."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(file: Path, out: Path, overrides: Sequence[str]) -> Result:
    return runner.run(load_scenario(file, overrides), out, lambda _: None, CHECKERS).result
