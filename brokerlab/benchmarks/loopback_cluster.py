"""A Dask scheduler and its workers on this machine, which only their maker can reach."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import dask.config
from distributed import Security

from brokerlab.formats.errors import CannotRun

_START_S = 60


class LoopbackCluster:
    """While it is entered, this process's Dask configuration has its certificates."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack:
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            security = Security.temporary()
            keys = {"cert": security.tls_client_cert, "key": security.tls_client_key}
            tls = dict.fromkeys(("client", "scheduler", "worker"), keys)
            tls["ca-file"] = security.tls_ca_file
            config = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
            (self._folder / "dask.json").write_text(json.dumps(config))
            own = {f"distributed.comm.tls.{key}": value for key, value in tls.items()}
            self._stack.enter_context(dask.config.set(own))
            self.variables = {"DASK_CONFIG": str(self._folder / "dask.json")}
            """What another process needs to reach it."""
            self._start_scheduler()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def add_worker(
        self, prefix: Sequence[str] = (), variables: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start one of a single thread, with these words before its command."""
        options = ["--nthreads=1", "--no-nanny", f"--local-directory={self._folder}"]
        return self._start("dask_worker", [self.address, *options], prefix, variables)

    def _start_scheduler(self) -> None:
        notice = self._folder / "scheduler.json"
        options = ["--port=0", "--protocol=tls", f"--scheduler-file={notice}"]
        self.scheduler = self._start("dask_scheduler", options)
        deadline = time.monotonic() + _START_S
        while not (notice.exists() and notice.read_text().endswith("}")):
            if self.scheduler.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "log").read_text()
                raise CannotRun(f"Dask's scheduler did not start:\n{log[-2000:]}")
            time.sleep(0.05)
        self.address: str = json.loads(notice.read_text())["address"]

    def _start(
        self,
        program: str,
        options: Sequence[str],
        prefix: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> subprocess.Popen[bytes]:
        argv = [*prefix, sys.executable, "-Pm", f"distributed.cli.{program}", *options]
        argv += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        environment = {**os.environ, **self.variables, **(variables or {})}
        with (self._folder / "log").open("ab") as log:
            process = subprocess.Popen(
                argv, stdout=log, stderr=log, cwd="/", env=environment, process_group=0
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process
