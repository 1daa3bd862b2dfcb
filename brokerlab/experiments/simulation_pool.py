"""Runs simulated scenarios in processes that stay, since starting one can outlast a small run."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from brokerlab.experiments.helper_process import HelperProcess
from brokerlab.experiments.pool import Pool
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios import runner
from brokerlab.scenarios.result import Result
from brokerlab.systems.table import CHECKERS, load_scenario


class Simulations(Pool):
    """Up to `jobs` runs at a time, of scenarios that need no lab."""

    def __init__(self, jobs: int = 1) -> None:
        self._threads = ThreadPoolExecutor(jobs)
        self._helpers: dict[int, HelperProcess] = {}
        """By thread."""
        self._lock = threading.Lock()
        self._closed = False

    def __exit__(self, *failure: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for helper in self._helpers.values():
            helper.end()
        self._threads.shutdown()

    def submit(self, file: Path, out: Path, overrides: Sequence[str] = ()) -> Future[Result]:
        return self._threads.submit(lambda: self._helper().call(simulate, file, out, overrides))

    def _helper(self) -> HelperProcess:
        with self._lock:
            if self._closed:
                raise CannotRun("the run was interrupted")
            helper = self._helpers.get(threading.get_ident())
            if not (helper and helper.is_alive):
                helper = self._helpers[threading.get_ident()] = HelperProcess()
            return helper


def simulate(file: Path, out: Path, overrides: Sequence[str]) -> Result:
    return runner.run(load_scenario(file, overrides), out, lambda _: None, CHECKERS).result
