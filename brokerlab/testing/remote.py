"""A test's handle on a lab that runs in a child process. They talk in lines of JSON."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from brokerlab.formats.errors import BadInput, CannotRun

if TYPE_CHECKING:  # pytest loads this module in every session.
    from brokerlab.scenarios.verdict import Verdict

_WIND_DOWN_S = 30


@dataclass(frozen=True)
class RemoteFault:
    lab: "RemoteLab"
    number: int
    do: str
    target: str
    """What was hit, such as the broker that `broker-of:h1` stood for."""

    def heal(self) -> None:
        self.lab._ask("heal", numbers=[self.number])


class RemoteLab:
    """A context manager. Connections to its URLs, on loopback, enter the lab as h1's."""

    url: str
    broker_urls: dict[str, str]
    ca: Path | None
    """The certificate to trust, if the lab has TLS."""

    def __init__(
        self, folder: Path, base: Path, scenario: str | Path | None, settings: Mapping[str, object]
    ) -> None:
        """Paths among the arguments are relative to `base`."""
        self.folder = folder
        self._base = base
        self._opening = {"folder": folder, "scenario": scenario, "settings": settings}
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        self._child = subprocess.Popen(
            [*_as_root(), sys.executable, "-Pm", "brokerlab.testing.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._base,
        )
        try:
            self.url, self.broker_urls, has_tls = self._ask("open", **self._opening)
        except BaseException:
            self._terminate()
            self._close()
            raise
        self.ca = self.folder / "ca.pem" if has_tls else None
        return self

    def __exit__(self, *failure: object) -> None:
        try:
            self._ask("check")
        finally:
            self._close()

    def inject(self, do: str, target: str, **settings: object) -> RemoteFault:
        """Apply a fault now. It stays until it is healed."""
        return RemoteFault(self, *self._ask("inject", do=do, target=target, settings=settings))

    def heal(self) -> None:
        """Undo every fault, and wait until all brokers take clients again."""
        self._ask("recover")

    def serving(self) -> list[str]:
        """The brokers that take clients now."""
        return list(self._ask("serving"))

    def verdict(self, **expect: object) -> "Verdict":
        """Judge what the test did, once. The arguments are the keys of a scenario's `expect`."""
        from brokerlab.scenarios.verdict import Verdict

        return Verdict(self._ask("verdict", expect=expect, is_unaware=self._is_unaware()))

    def _is_unaware(self) -> bool:
        """Whether the test may have yet to notice a broken connection. The lab cannot see it."""
        from brokerlab.scenarios.workloads.unnoticed_breaks import family, local_addresses

        pids = family(os.getpid()) - family(self._child.pid)
        ports = (urlsplit(url).port for url in (self.url, *self.broker_urls.values()))
        try:
            return any(local_addresses(pids, port) for port in ports if port)
        except OSError:
            return True

    def _ask(self, command: str, **arguments: object) -> Any:
        assert self._child.stdin and self._child.stdout
        with self._turn:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([command, arguments], default=str), file=self._child.stdin)
                self._child.stdin.flush()
            line = self._child.stdout.readline()
        if not line:
            raise CannotRun(f"the lab's process ended with code {self._child.wait()}")
        answer = json.loads(line)
        if "error" in answer:
            raise (BadInput if answer["bad_input"] else CannotRun)(answer["error"])
        return answer["value"]

    def _close(self) -> None:
        try:
            self._child.communicate('["close", {}]\n', _WIND_DOWN_S)
        finally:
            self._terminate()

    def _terminate(self) -> None:
        # Under sudo we may not signal it, and the end of its input ends it.
        with contextlib.suppress(PermissionError):
            self._child.terminate()


def _as_root() -> list[str]:
    """Off Linux the child runs as it is, and says what to do."""
    if sys.platform != "linux" or not os.geteuid():
        return []
    sudo = ["sudo", "--non-interactive"]
    if not shutil.which("sudo") or subprocess.run([*sudo, "true"], capture_output=True).returncode:
        raise CannotRun("a lab needs root; run `sudo -v` first, or run pytest itself with sudo")
    return sudo
