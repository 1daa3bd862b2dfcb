"""The values of `cluster.mode`: what each allows, and which components it runs."""

import copy
from collections.abc import Mapping
from typing import ClassVar

from brokerlab.brokers import haproxy
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.listener_config import MAX_BROKERS
from brokerlab.testbed.components.brokers import Brokers, Direct
from brokerlab.testbed.components.component import Component, Frontend
from brokerlab.testbed.components.controllers import Controllers, VirtualIp
from brokerlab.testbed.components.haproxy import PROXY, Proxy
from brokerlab.testbed.components.listeners import Listeners
from brokerlab.testbed.context import Context
from brokerlab.testbed.settings import ClusterSettings
from brokerlab.topologies.topology import Topology

QUORUM = 3

_BROKER_KEYS = ("definitions", "rabbitmq", "config", "plugins", "password_file", "acl_file", "tls")


class Mode:
    """What stands behind the cluster's address. Its checks raise Misplaced, at a key."""

    has_brokers: ClassVar[bool] = True
    has_virtual_ip: ClassVar[bool] = False
    """Whether controllers manage the brokers, so that a fault can drain one or hit them."""

    def __init__(self, settings: ClusterSettings, brokers: type[Brokers]) -> None:
        self.settings = settings
        self.brokers = brokers

    @property
    def is_clustered(self) -> bool:
        """Whether the brokers form a cluster of their own."""
        return False

    @property
    def has_separate_queues(self) -> bool:
        """Whether connections to the address can reach brokers that each have their own queues."""
        return False

    def has_listeners(self, topology: Topology) -> bool:
        return False

    def effective_keys(self) -> set[str]:
        """The keys of `cluster` that have an effect."""
        return {"mode", "broker", "storage", *_BROKER_KEYS}

    def controller_names(self, topology: Topology) -> list[str]:
        return _controller_names(topology, 1)

    def check_settings(self) -> None:
        """Refuse what cannot work on any topology."""

    def check(self, topology: Topology) -> None:
        """Refuse a topology that it cannot run on."""
        if not topology.brokers:
            raise Misplaced(("mode",), "the topology has no broker; add one, or `cluster: none`")

    def fit(self, topology: Topology) -> Topology:
        """The network as it runs in this mode."""
        return topology

    def components(self, context: Context, controller: Mapping[str, object]) -> list[Component]:
        """What it runs, in order. `controller` holds further keys of the controllers' config."""
        raise NotImplementedError

    def _optional_controller(
        self, context: Context, controller: Mapping[str, object]
    ) -> list[Component]:
        """Learning switches would flood a loop forever, so that needs a controller too."""
        if controller or context.topology.has_loop:
            return [Controllers(context, self.controller_names(context.topology), controller)]
        return []

    def _check_quorum(self, topology: Topology, key: str) -> None:
        if self.is_clustered and (count := len(topology.brokers)) < QUORUM:
            raise Misplaced(
                (key,),
                f"a {self.brokers.kind.title} cluster needs {QUORUM} brokers to survive the loss "
                f"of one, and the topology has {count}; give it `brokers: {QUORUM}`",
            )


class Sdc(Mode):
    """The software-defined cluster: brokers behind a virtual IP."""

    has_virtual_ip = True

    @property
    def is_clustered(self) -> bool:
        return self.settings.replication == "quorum"

    @property
    def has_separate_queues(self) -> bool:
        return not self.is_clustered and self.settings.policy != "primary"

    def has_listeners(self, topology: Topology) -> bool:
        return self.settings.replicates_by_listener and len(topology.brokers) > 1

    def effective_keys(self) -> set[str]:
        own = {"policy", "options", "weights", "replication", "controllers", "probes", "ports"}
        if self.is_clustered:
            own |= {"queue_type", "tuning"}
        return super().effective_keys() | own

    def controller_names(self, topology: Topology) -> list[str]:
        return _controller_names(topology, self.settings.controllers)

    def check_settings(self) -> None:
        settings = self.settings
        if settings.tls and settings.replicates_by_listener:
            others = "quorum or none" if self.brokers.kind.clusters else "none"
            raise Misplaced(
                ("tls",),
                f"`mode: sdc` with `replication: {settings.replication}` cannot carry TLS, since "
                f"its listeners must read the stream; set `replication` to {others}, or `mode` "
                "to haproxy or single",
            )

    def check(self, topology: Topology) -> None:
        super().check(topology)
        self._check_quorum(topology, "replication")
        if self.has_listeners(topology) and (count := len(topology.brokers)) > MAX_BROKERS:
            raise Misplaced(
                ("replication",),
                f"{self.settings.replication} takes up to {MAX_BROKERS} brokers; "
                f"the topology has {count}",
            )

    def components(self, context: Context, controller: Mapping[str, object]) -> list[Component]:
        names = self.controller_names(context.topology)
        has_listeners = self.has_listeners(context.topology)
        brokers = self.brokers(
            context, self.settings, joined=self.is_clustered, has_listeners=has_listeners
        )
        controllers = VirtualIp(context, names, controller, brokers, has_listeners=has_listeners)
        if has_listeners:
            return [brokers, controllers, Listeners(context, brokers, controllers)]
        return [brokers, controllers]


class HaProxy(Mode):
    """The rival: HAProxy in front of brokers that are clustered or bridged."""

    @property
    def is_clustered(self) -> bool:
        return self.brokers.kind.clusters

    def effective_keys(self) -> set[str]:
        return super().effective_keys() | {"policy", "weights", "tuning", "queue_type"}

    def check_settings(self) -> None:
        if self.settings.policy not in haproxy.BALANCE:
            known = ", ".join(haproxy.BALANCE)
            raise Misplaced(("policy",), f"HAProxy has no such policy; choose from {known}")

    def check(self, topology: Topology) -> None:
        super().check(topology)
        self._check_quorum(topology, "mode")

    def fit(self, topology: Topology) -> Topology:
        if not topology.brokers or topology.named("proxy"):
            return topology
        if PROXY in topology.graph:
            raise Misplaced(("mode",), f"the proxy is named {PROXY}; rename your own node")
        topology = copy.deepcopy(topology)
        topology.add_host(PROXY, "proxy", topology.uplink(topology.brokers[0]).far.node)
        return topology

    def components(self, context: Context, controller: Mapping[str, object]) -> list[Component]:
        brokers = self.brokers(context, self.settings, joined=True)
        return [brokers, *self._optional_controller(context, controller), Proxy(context, brokers)]


class Single(Mode):
    """The first broker alone."""

    def fit(self, topology: Topology) -> Topology:
        if len(topology.brokers) > 1:
            topology = copy.deepcopy(topology)
            topology.graph.remove_nodes_from(topology.brokers[1:])
        return topology

    def components(self, context: Context, controller: Mapping[str, object]) -> list[Component]:
        brokers = self.brokers(context, self.settings, joined=False)
        return [brokers, *self._optional_controller(context, controller), Direct(context, brokers)]


class NoBrokers(Mode):
    """A bare network, whose broker hosts are plain hosts."""

    has_brokers = False

    def effective_keys(self) -> set[str]:
        return {"mode", "broker"}

    def check_settings(self) -> None:
        if self.settings.tls:
            raise Misplaced(("tls",), "`mode: none` cannot carry TLS, since it starts no broker")

    def check(self, topology: Topology) -> None:
        """Any topology will do."""

    def components(self, context: Context, controller: Mapping[str, object]) -> list[Component]:
        if "apps" in controller:
            controller = {**controller, "switching": False}  # The user's apps do all of it.
        return [*self._optional_controller(context, controller), Frontend(context)]


def _controller_names(topology: Topology, count: int) -> list[str]:
    """c1 and c2, unless the topology has nodes of those names."""
    prefix = "controller" if {"c1", "c2"} & set(topology.graph) else "c"
    return [f"{prefix}{number}" for number in range(1, count + 1)]


MODES: dict[str, type[Mode]] = {"sdc": Sdc, "haproxy": HaProxy, "single": Single, "none": NoBrokers}
