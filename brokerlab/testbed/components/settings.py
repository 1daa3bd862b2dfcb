"""How a lab's brokers are put together: the `cluster:` section, and a Lab's keyword arguments."""

import copy
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from brokerlab.brokers import definitions, haproxy, installs, mosquitto
from brokerlab.brokers.kinds import KINDS, Kind
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.controller_config import POLICIES, PolicyName, Port, Probes, Weight
from brokerlab.formats.documents import Misplaced, Model, suggestion
from brokerlab.formats.listener_config import MAX_BROKERS
from brokerlab.topologies.topology import Topology

PROXY = "p1"
QUORUM = 3

# The modes in which a key has an effect. Elsewhere it earns a warning and no error, so that one
# file can be run in every mode.
_MODES = {
    "policy": ("sdc", "haproxy"),
    "weights": ("sdc", "haproxy"),
    "replication": ("sdc",),
    "controllers": ("sdc",),
    "probes": ("sdc",),
    "ports": ("sdc",),
    **dict.fromkeys(
        ("definitions", "rabbitmq", "config", "plugins", "password_file", "acl_file"),
        ("sdc", "haproxy", "single"),
    ),
}


def _definitions(path: ConfigPath) -> ConfigPath:
    definitions.read(path)
    return path.absolute()


def _passwords(path: ConfigPath) -> ConfigPath:
    mosquitto.read_passwords(path)
    return path.absolute()


def _acl(path: ConfigPath) -> ConfigPath:
    mosquitto.read_acl(path)
    return path.absolute()


def _install(path: ConfigPath) -> ConfigPath:
    if not installs.install_at(path):
        raise ValueError(f"{path} holds no RabbitMQ; give the folder of an install")
    return path.absolute()


class Cluster(Model):
    mode: Literal["sdc", "haproxy", "single", "none"] = "sdc"
    """With `none` no broker starts, and the brokers' hosts are plain hosts."""
    broker: Literal["rabbitmq", "mosquitto"] = "rabbitmq"
    policy: PolicyName = "primary"
    options: dict[str, Any] = Field(default_factory=dict)
    weights: dict[Annotated[str, AfterValidator(str.lower)], Weight] = Field(default_factory=dict)
    replication: Literal["mirror", "forward", "quorum", "none"] = "mirror"
    controllers: int = Field(default=1, ge=1, le=2)
    probes: Probes = Field(default_factory=Probes)
    ports: list[Port] | None = Field(default=None, min_length=1, max_length=16)
    tuning: Literal["tuned", "patient", "default"] = "tuned"
    queue_type: Literal["quorum", "classic"] = "quorum"
    definitions: Annotated[ConfigPath, AfterValidator(_definitions)] | None = None
    rabbitmq: Annotated[ConfigPath, AfterValidator(_install)] | None = None
    config: dict[str, str] = Field(default_factory=dict)
    plugins: list[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]] = Field(default_factory=list)
    password_file: Annotated[ConfigPath, AfterValidator(_passwords)] | None = None
    acl_file: Annotated[ConfigPath, AfterValidator(_acl)] | None = None

    @property
    def kind(self) -> Kind:
        return KINDS[self.broker]

    @property
    def is_clustered(self) -> bool:
        """Whether the brokers form a RabbitMQ cluster."""
        wanted = self.mode == "haproxy" or (self.mode, self.replication) == ("sdc", "quorum")
        return wanted and self.kind.clusters

    def has_listeners(self, topology: Topology) -> bool:
        replicated = self.mode == "sdc" and self.replication in ("mirror", "forward")
        return replicated and len(topology.brokers) > 1

    def controller_names(self, topology: Topology) -> list[str]:
        """c1 and c2, unless the topology has nodes of those names."""
        prefix = "controller" if {"c1", "c2"} & set(topology.graph) else "c"
        return [f"{prefix}{n + 1}" for n in range(self.controllers if self.mode == "sdc" else 1)]

    def check(self, topology: Topology) -> None:
        """Raise Misplaced, with a place under this section, if it cannot run on the topology."""
        count = len(topology.brokers)
        if not count and self.mode != "none":
            raise Misplaced(("mode",), "the topology has no broker; add one, or `cluster: none`")
        if self.is_clustered and count < QUORUM:
            raise Misplaced(
                ("mode" if self.mode == "haproxy" else "replication",),
                f"a RabbitMQ cluster needs {QUORUM} brokers to survive the loss of one, and the "
                f"topology has {count}; give it `brokers: {QUORUM}`",
            )
        if self.has_listeners(topology) and count > MAX_BROKERS:
            raise Misplaced(
                ("replication",),
                f"{self.replication} takes up to {MAX_BROKERS} brokers; the topology has {count}",
            )
        for name in self.weights.keys() - set(topology.brokers):
            hint = suggestion(name, topology.brokers)
            raise Misplaced(("weights", name), f"no broker is named {name!r}; {hint}")

    def check_plugins(self) -> None:
        """Raise Misplaced for one that this machine's RabbitMQ lacks, and would boot without."""
        for index, plugin in enumerate(self.plugins if self.mode != "none" else ()):
            if plugin not in (install := installs.choose(self.rabbitmq)).plugins:
                hint = suggestion(plugin, (p for p in install.plugins if p.startswith("rabbitmq_")))
                cause = f"RabbitMQ {install.version} has no {plugin!r}; {hint}"
                raise Misplaced(("plugins", index), cause)

    def fit(self, topology: Topology) -> Topology:
        """The network as it runs in this mode: with a proxy, or with its first broker alone."""
        if self.mode == "haproxy" and topology.brokers and not topology.named("proxy"):
            if PROXY in topology.graph:
                raise Misplaced(("mode",), f"the proxy is named {PROXY}; rename your own node")
            topology = copy.deepcopy(topology)
            topology.add_host(PROXY, "proxy", topology.uplink(topology.brokers[0]).far.node)
        elif self.mode == "single" and len(topology.brokers) > 1:
            topology = copy.deepcopy(topology)
            topology.graph.remove_nodes_from(topology.brokers[1:])
        return topology

    def idle_keys(self) -> list[str]:
        """The keys that were changed from their defaults, to no effect."""
        idle = [key for key, modes in _MODES.items() if self.mode not in modes]
        idle += [] if self.is_clustered else ["queue_type"]
        idle += [] if self.is_clustered or self.mode == "haproxy" else ["tuning"]
        return [key for key in idle if getattr(self, key) != getattr(Cluster(), key)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mode == "haproxy" and self.policy not in haproxy.BALANCE:
            known = ", ".join(haproxy.BALANCE)
            raise Misplaced(("policy",), f"HAProxy has no such policy; choose from {known}")
        if self.options and self.policy in POLICIES:
            raise Misplaced(("options",), f"the policy {self.policy} takes no options")
        kind, ports = self.kind, self.ports or [self.kind.port]
        for other in (each for each in KINDS.values() if each != kind):
            for key in other.own_keys:
                if getattr(self, key) != Cluster.model_fields[key].get_default(
                    call_default_factory=True
                ):
                    raise Misplaced((key,), f"this is for {other.title}; `broker` is {self.broker}")
        if self.replication == "quorum" and not kind.clusters:
            cause = f"{kind.title} has no cluster of its own; use mirror, forward or none"
            raise Misplaced(("replication",), cause)
        if ports[0] != kind.port or len(set(ports)) < len(ports):
            raise Misplaced(("ports",), f"list each port once, with {kind.port} first")
        if len(ports) > 1 and self.replication in ("mirror", "forward"):
            raise Misplaced(("ports",), "more ports need `replication: quorum` or `none`")
        for key, value in self.config.items():
            _check_setting(kind, key, value)
        return self


def from_word(value: object) -> object:
    """`cluster: none` is short for `cluster: {mode: none}`."""
    return {"mode": "none"} if isinstance(value, str) and value.lower() == "none" else value


def _check_setting(kind: Kind, key: str, value: str) -> None:
    if not re.fullmatch(r"[\w.-]+", key, re.ASCII):
        raise Misplaced(("config", key), f"this is not a key of {kind.config_file}")
    if any(f"{key}.".startswith(f"{owned}.") for owned in kind.owned_settings):
        raise Misplaced(("config", key), f"the lab must set `{key}` itself")
    if not (value.strip() and value.isprintable()) or "#" in value or "$(" in value:
        cause = f"{kind.config_file} cannot hold an empty value, a line break, `#` or `$(` as text"
        raise Misplaced(("config", key), cause)
