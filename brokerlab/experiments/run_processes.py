"""Runs scenarios in processes of their own, since a lab takes over the process that enters it."""

import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from brokerlab.experiments.pool import Pool
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.result import Result, read_result

_WIND_DOWN_S = 30


class Children(Pool):
    """Up to `jobs` runs at a time, each as a `brokerlab run` command."""

    def __init__(self, jobs: int = 1) -> None:
        self._pool = ThreadPoolExecutor(jobs)
        self._runs: set[Future[Result]] = set()
        self._running: set[subprocess.Popen[str]] = set()
        self._lock = threading.Lock()
        self._closed = False

    def __exit__(self, *failure: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        # A script's background job ignores SIGINT, and so do its children.
        is_deaf = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
        self._signal(signal.SIGTERM if is_deaf else signal.SIGINT)
        try:
            wait([run for run in self._runs.copy() if run.running()], _WIND_DOWN_S)
        finally:
            self._signal(signal.SIGKILL)

    def submit(
        self, file: Path, out: Path, overrides: Sequence[str] = (), *, report: bool = False
    ) -> Future[Result]:
        """The result of `brokerlab run FILE --out OUT --set ...`, whether it passed or failed.

        It raises BadInput or CannotRun with the command's own message.
        """
        argv = [sys.executable, "-Pm", "brokerlab", "run", "--quiet", f"--out={out}"]
        argv += [*(f"--set={item}" for item in overrides), "--report" if report else "--no-report"]
        run = self._pool.submit(self._run, [*argv, "--", str(file)], out)
        self._runs.add(run)
        run.add_done_callback(self._runs.discard)
        return run

    def _signal(self, number: int) -> None:
        with self._lock:
            self._closed = True
            for child in self._running:
                child.send_signal(number)

    def _run(self, argv: list[str], out: Path) -> Result:
        with self._lock:
            if self._closed:
                raise CannotRun("the run was interrupted")
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            self._running.add(child)
        errors = child.communicate()[1].strip()
        with self._lock:
            self._running.remove(child)
        if child.returncode == BadInput.exit_code:
            raise BadInput(errors)
        if child.returncode not in (0, 1) or not (out / "result.json").exists():
            raise CannotRun(errors or f"the run ended with code {child.returncode}")
        return read_result(out / "result.json")


def run_in_child(
    file: Path, out: Path, overrides: Sequence[str] = (), *, report: bool = False
) -> Result:
    with Children() as children:
        return children.submit(file, out, overrides, report=report).result()
