"""The shape of what a lab runs on its network: brokers, controllers, listeners, a proxy."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import yaml
from pydantic import BaseModel

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

# -P: a user's own `brokerlab` or `random.py` in the working folder must not shadow ours.
BROKERLAB = (sys.executable, "-P", "-m", "brokerlab")
START_TIMEOUT_S = 180


class Component:
    """All parts are started before any is waited for, so they come up side by side."""

    def __init__(self, lab: "Lab") -> None:
        self.lab = lab

    def start(self) -> None:
        """Launch its programs."""

    def attach(self) -> None:
        """Do what needs only its own programs, while the brokers still boot."""

    def wait(self) -> None:
        """Return once it is ready."""

    def settle(self, timeout_s: float) -> None:
        """The load has stopped: finish what is under way, and warn of what is amiss."""

    def write_config(self, name: str, config: BaseModel) -> Path:
        """Save a config where only root reads it, and where it ends with the lab."""
        path = self.lab.private / f"{name}.yaml"
        path.write_text(yaml.safe_dump(config.model_dump(mode="json", exclude_none=True)))
        return path


class Frontend(Component):
    """What stands behind the cluster's one address."""

    def serving(self) -> list[str]:
        """The brokers that take clients now."""
        raise NotImplementedError

    def broker_of(self, client: str) -> str | None:
        """The broker of a host's oldest open connection."""
        raise NotImplementedError
