"""Runs a scenario in a process of its own, since a lab takes over the process that enters it."""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from brokerlab.formats.errors import BadInput, CannotRun

_WIND_DOWN_S = 30


def run_in_child(
    file: Path, out: Path, overrides: Sequence[str] = (), *, report: bool = False
) -> dict[str, Any]:
    """The result of `brokerlab run FILE --out OUT --set ...`, whether it passed or failed.

    Raises BadInput or CannotRun with the command's own message.
    """
    argv = [sys.executable, "-Pm", "brokerlab", "run", "--quiet", f"--out={out}"]
    argv += [*(f"--set={item}" for item in overrides), "--report" if report else "--no-report"]
    with subprocess.Popen(
        [*argv, "--", str(file)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            errors = child.communicate()[1].strip()
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
            try:
                child.communicate(timeout=_WIND_DOWN_S)
            finally:
                child.kill()
            raise
    if child.returncode == BadInput.exit_code:
        raise BadInput(errors)
    if child.returncode not in (0, 1) or not (out / "result.json").exists():
        raise CannotRun(errors or f"the run ended with code {child.returncode}")
    result: dict[str, Any] = json.loads((out / "result.json").read_text())
    return result
