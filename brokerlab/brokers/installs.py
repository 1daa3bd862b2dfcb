"""Finding RabbitMQ on this machine: Debian's package, a conda prefix or an unpacked release."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from brokerlab.formats.errors import CannotRun

VARIABLE = "BROKERLAB_RABBITMQ"
OLDEST = (3, 10)
KHEPRI_SINCE = (4, 2)
"""From this release on, a new node keeps its metadata in Khepri, and not in Mnesia."""
USUAL_PLACES = (Path("/opt/brokerlab/rabbitmq"), Path("/usr/lib/rabbitmq"))
# Never the `rabbitmq-server` on PATH: that is a wrapper, which switches user.
_SCRIPTS = (
    "sbin/rabbitmq-server",
    "lib/rabbitmq/sbin/rabbitmq-server",
    "lib/rabbitmq/bin/rabbitmq-server",
    "bin/rabbitmq-server",
)


@dataclass(frozen=True, order=True)
class Install:
    number: tuple[int, ...]
    home: Path

    @property
    def version(self) -> str:
        return ".".join(map(str, self.number))

    def program(self, name: str) -> Path:
        return self.home / "sbin" / name

    @property
    def plugins(self) -> list[str]:
        return sorted(path.name.partition("-")[0] for path in self.home.glob("plugins/*-*"))

    @property
    def search_path(self) -> str:
        """A conda prefix brings its own Erlang."""
        own = self.home.parent.parent / "bin"
        path = os.environ.get("PATH", os.defpath)
        return f"{own}{os.pathsep}{path}" if (own / "erl").exists() else path


def install_at(place: Path) -> Install | None:
    """The install that a folder holds, or that a script or its folder belongs to."""
    folders = [place]
    if place.is_file():
        folders = [place.parent, place.parent.parent]
    elif place.name in ("bin", "sbin"):
        folders.append(place.parent)
    for folder in folders:
        for script in filter(Path.is_file, (folder / path for path in _SCRIPTS)):
            home = script.resolve().parent.parent
            for core in home.glob("plugins/rabbit-*"):
                if version := re.match(r"rabbit-(\d+)\.(\d+)\.(\d+)", core.name):
                    return Install(tuple(map(int, version.groups())), home)
    return None


def installed() -> list[Install]:
    """Those in the usual places, newest first."""
    return sorted(filter(None, map(install_at, USUAL_PLACES)), reverse=True)


def choose(place: Path | None = None) -> Install:
    """The install at `place`, else the one that the environment names, else the newest."""
    if not place and os.environ.get(VARIABLE):
        place = Path(os.environ[VARIABLE])
    if place:
        install = install_at(place)
        if not install:
            raise CannotRun(f"{place} holds no RabbitMQ; point {VARIABLE} to an install's folder")
    elif not (install := next(iter(installed()), None)):
        raise CannotRun(
            "RabbitMQ is not installed; run `sudo apt-get install rabbitmq-server`, "
            f"or point {VARIABLE} to an install's folder"
        )
    if install.number < OLDEST:
        raise CannotRun(f"RabbitMQ {install.version} in {install.home} is older than 3.10")
    return install
