"""A Mosquitto that runs on this host: having it save, and reading the config that it was given."""

import os
import signal
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

_UNREPLICABLE = {
    "connection": "every broker would open that bridge; let the other end open it",
    "mount_point": "its database would have other topics than its clients use",
    "use_username_as_clientid": "its sessions would have other ids than its clients give",
}


class MosquittoProcess:
    def __init__(self, pid_file: Path) -> None:
        """Raises OSError or ValueError."""
        self._pid = int(pid_file.read_text())
        self._proc = Path(f"/proc/{self._pid}")
        if (self._proc / "comm").read_text().strip() != "mosquitto":
            raise ValueError("it is not Mosquitto")

    def ask_to_save(self) -> None:
        os.kill(self._pid, signal.SIGUSR1)

    def unreplicable_setting(self, port: int) -> str:
        """Where its config has what a cluster cannot follow, and why. Raises OSError."""
        words = os.fsdecode((self._proc / "cmdline").read_bytes()).split("\0")
        names = [name for option, name in pairwise(words) if option in ("-c", "--config-file")]
        found = (each for name in names for each in self._unreplicable(self._path(name), port))
        return next(found, "")

    def _path(self, name: str) -> Path:
        return self._proc / "cwd" / name

    def _unreplicable(self, path: Path, port: int, *, is_main: bool = True) -> Iterator[str]:
        is_our_port = True  # a key about a listener belongs to the last one before it in its file
        for number, line in enumerate(os.fsdecode(path.read_bytes()).split("\n"), 1):
            key, _, value = map(str.strip, line.strip().partition(" "))
            if key == "listener":
                is_our_port = value.partition(" ")[0] == str(port)
            elif key == "include_dir" and is_main:
                for included in self._path(value).iterdir():
                    if included.suffix == ".conf":
                        yield from self._unreplicable(included, port, is_main=False)
            elif key == "connection" or (key in _UNREPLICABLE and is_our_port and value != "false"):
                yield f"{path}:{number}: with `{key}`, {_UNREPLICABLE[key]}"
