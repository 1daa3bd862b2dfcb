"""The base classes of what a lab runs on its network: brokers, controllers, listeners, a proxy."""

import sys
from pathlib import Path

from pydantic import BaseModel

from brokerlab.testbed.context import Context
from brokerlab.topologies.topology import VIRTUAL_IP

# -P: a user's own `brokerlab` or `random.py` in the working folder must not shadow ours.
BROKERLAB = (sys.executable, "-P", "-m", "brokerlab")


class Component:
    """One part of a lab. Making one checks the machine for its programs, and starts nothing.

    The lab takes each step for all components before the next, so they come up side by side.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def start(self) -> None:
        """Launch its programs."""

    def attach(self) -> None:
        """Do what needs only its own programs, while the brokers still boot."""

    def wait(self) -> None:
        """Return once it is ready."""

    def after_heal(self) -> None:
        """A fault was undone. Begin what an operator would do then, and return at once."""

    def is_healthy(self) -> bool:
        """Whether it has recovered from every fault so far. A fault's `when:` waits for this."""
        return True

    def settle(self, timeout_s: float) -> None:
        """The load has stopped: finish what is under way, and warn of what is wrong."""

    def stop(self) -> None:
        """End its threads, as the lab is closing. The lab ends its programs."""

    def versions(self) -> dict[str, str]:
        """Those of its programs, by name, for a result."""
        return {}

    def write_config(self, name: str, config: BaseModel) -> Path:
        """Save a config where only root reads it, and where it ends with the lab."""
        path = self.context.private / f"{name}.yaml"
        # JSON is YAML too, and quotes all text, so that none is read back as a number.
        path.write_text(config.model_dump_json(exclude_none=True), "utf-8")
        return path


class Frontend(Component):
    """What clients reach at the cluster's one address. A lab has exactly one.

    This base class is that of a lab without brokers.
    """

    @property
    def address(self) -> str:
        return str(VIRTUAL_IP)

    def serving(self) -> list[str]:
        """The brokers that take clients now."""
        return []

    def broker_of(self, client: str) -> str | None:
        """The broker of a host's oldest open connection."""
        return None

    def open_ports(self, client: str) -> list[int]:
        """The local ports of a host's established connections to the cluster's address."""
        return self.context.network.open_ports(client, self.address)
