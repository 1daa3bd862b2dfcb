"""A cluster: its settings, checked against the mode and the broker that they choose."""

import contextlib
import re
from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from brokerlab.brokers.kinds import Kind
from brokerlab.formats.controller_config import POLICIES
from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.mosquitto import Mosquitto
from brokerlab.testbed.components.rabbitmq import RabbitMQ
from brokerlab.testbed.modes import MODES, Mode
from brokerlab.testbed.settings import ClusterSettings
from brokerlab.topologies.topology import Topology

BROKERS: dict[str, type[Brokers]] = {"rabbitmq": RabbitMQ, "mosquitto": Mosquitto}


class Cluster(ClusterSettings):
    @property
    def kind(self) -> Kind:
        return BROKERS[self.broker].kind

    @property
    def behaviour(self) -> Mode:
        """What `mode` stands for."""
        return MODES[self.mode](self, BROKERS[self.broker])

    @property
    def has_brokers(self) -> bool:
        return self.behaviour.has_brokers

    @property
    def has_disk(self) -> bool:
        return self.has_brokers and self.storage == "disk"

    @property
    def is_clustered(self) -> bool:
        return self.behaviour.is_clustered

    @property
    def has_separate_queues(self) -> bool:
        return self.behaviour.has_separate_queues

    def has_listeners(self, topology: Topology) -> bool:
        return self.behaviour.has_listeners(topology)

    def fit(self, topology: Topology) -> Topology:
        """The network as it runs in this mode: with a proxy, or with its first broker alone."""
        return self.behaviour.fit(topology)

    def check(self, topology: Topology) -> None:
        """Raise Misplaced, with a place under this section, if it cannot run on the topology."""
        self.behaviour.check(topology)
        for name in self.weights:
            if name not in topology.brokers:
                hint = suggestion(name, topology.brokers)
                raise Misplaced(("weights", name), f"no broker is named {name!r}; {hint}")

    def check_installed(self) -> None:
        """Raise Misplaced for a setting that this machine's broker would ignore or refuse."""
        if self.has_brokers:
            with self._blaming_file():
                BROKERS[self.broker].check_installed(self, is_clustered=self.is_clustered)

    def warnings(self) -> list[str]:
        """What of this section has no effect, or an effect that its writer may not expect."""
        found = [f"`cluster.{key}` has no effect with these settings" for key in self.idle_keys()]
        if isinstance(self.config, dict):
            return found
        if left_out := self.config_file.warning:
            found.append(left_out)
        if weak := BROKERS[self.broker].weakening(self.broker_settings):
            keys = ", ".join(f"`{key}`" for key in weak)
            found.append(
                f"{self.config.name} lets a broker drop messages that it has acknowledged, which "
                f"the lab's defaults do not: {keys}"
            )
        return found

    def idle_keys(self) -> list[str]:
        """The keys that were changed from their defaults, to no effect.

        They give a warning and no error, so that one file can be run in every mode.
        """
        effective = self.behaviour.effective_keys()
        return [key for key in self.changed_keys() if key not in effective]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kind = self.kind
        self.behaviour.check_settings()
        if self.options and self.policy in POLICIES:
            raise Misplaced(("options",), f"the policy {self.policy} takes no options")
        for other in (brokers.kind for brokers in BROKERS.values() if brokers.kind != kind):
            for key in self.changed_keys():
                if key in other.own_keys:
                    raise Misplaced((key,), f"this is for {other.title}; `broker` is {self.broker}")
        if self.replication == "quorum" and not kind.clusters:
            cause = f"{kind.title} has no cluster of its own; use mirror, forward or none"
            raise Misplaced(("replication",), cause)
        if self.ports:
            self._check_ports(self.ports)
        with self._blaming_file():
            for key, value in self.broker_settings.items():
                self._check_setting(key, value)
        return self

    @contextlib.contextmanager
    def _blaming_file(self) -> Iterator[None]:
        """Add the file and line to a complaint of a setting that comes from a file."""
        try:
            yield
        except Misplaced as error:
            if isinstance(self.config, dict) or error.place[:-1] != ("config",):
                raise
            key = str(error.place[-1])
            line = self.config_file.lines[key]
            raise Misplaced(("config",), f"{self.config}:{line}: {key}: {error}") from None

    def _check_ports(self, ports: list[int]) -> None:
        first = self.kind.client_port(self.tls)
        if ports[0] != first or len(set(ports)) < len(ports):
            raise Misplaced(("ports",), f"list each port once, with {first} first")
        if len(ports) > 1 and self.replicates_by_listener:
            raise Misplaced(("ports",), "more ports need `replication: quorum` or `none`")

    def _check_setting(self, key: str, value: str) -> None:
        kind = self.kind
        if not re.fullmatch(r"[\w.-]+", key, re.ASCII):
            raise Misplaced(("config", key), f"this is not a key of {kind.config_file}")
        owned = kind.owned_settings + (kind.tls_settings if self.tls else ())
        if any(f"{key}.".startswith(f"{prefix}.") for prefix in owned):
            raise Misplaced(("config", key), f"the lab must set `{key}` itself")
        if not (value.strip() and value.isprintable()) or "#" in value or "$(" in value:
            raise Misplaced(
                ("config", key),
                f"{kind.config_file} cannot hold an empty value, a line break, `#` or `$(` as text",
            )


def from_word(value: object) -> object:
    """`cluster: none` is short for `cluster: {mode: none}`."""
    return {"mode": "none"} if isinstance(value, str) and value.lower() == "none" else value
