"""The lab's controllers, which run in its own namespace and reach the switches on loopback."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from brokerlab.controller_apps.admin import requests
from brokerlab.controller_apps.openflow.rules import CONNECTION, TAG, TAG_MASK
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.errors import BrokerlabError
from brokerlab.formats.events.controller import (
    BrokerEvicted,
    BrokerServing,
    ConnectionOpened,
    ControllerActive,
    ControllerReady,
    ControllerStandby,
    SwitchReady,
)
from brokerlab.formats.events.journal import Journal
from brokerlab.protocols.packets import ip_number
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import BROKERLAB, Component, Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.network import port_forwarding
from brokerlab.testbed.network.network import MANAGEMENT_ADDRESS
from brokerlab.topologies.topology import VIRTUAL_IP

_OPENFLOW, _LISTENERS, _ADMIN, _METRICS, _REST = 6653, 6654, 6655, 9654, 8080
_PORT_STEP = 10


class Controllers(Component):
    """Controllers that switch packets and run apps, and know of no brokers."""

    def __init__(
        self, context: Context, names: Sequence[str], settings: Mapping[str, object]
    ) -> None:
        """`settings` are further keys of each controller's config."""
        super().__init__(context)
        self.names = names
        self._settings = settings
        self._listeners_address = "127.0.0.1"

    def config(self, name: str) -> ControllerConfig:
        shift = self.names.index(name) * _PORT_STEP
        return ControllerConfig.model_validate(
            {
                "name": name,
                "openflow": f"127.0.0.1:{_OPENFLOW + shift}",
                "listeners": f"{self._listeners_address}:{_LISTENERS + shift}",
                "admin": f"127.0.0.1:{_ADMIN + shift}",
                "metrics": f"127.0.0.1:{_METRICS + shift}",
                "rest": f"127.0.0.1:{_REST + shift}",
                "credentials": self.context.credentials,
                "events": self.context.history,
                **self._settings,
            }
        )

    def start(self) -> None:
        for name in self.names:
            argv = [*BROKERLAB, "controller", str(self.write_config(name, self.config(name)))]
            process = self.context.network.start(None, argv, name=name, urgent=True)
            self.context.processes[name].append(process)

    def attach(self) -> None:
        """Connect the switches once the controllers listen, as OVS retries only each second."""
        context = self.context
        context.progress("waiting for the controller")
        context.wait_until(
            lambda: {e.by for e in context.journal.events(ControllerReady)} >= set(self.names),
            "the controller to start",
        )
        context.network.ovs.connect([f"tcp:{self.config(name).openflow}" for name in self.names])
        if "apps" in self._settings:
            self._share_rest_interface()

    def _share_rest_interface(self) -> None:
        """If the apps serve one, put it on the loopback of each client that has its port free."""
        network = self.context.network
        if network.listens(None, _REST):
            clients = [
                host for host in network.topology.clients if not network.listens(host, _REST)
            ]
            port_forwarding.forward(network, clients, None, [_REST], "rest")

    def wait(self) -> None:
        context = self.context
        context.progress("waiting for the switches")
        dpids = set(map(context.topology.dpid, context.topology.switches))
        context.wait_until(
            lambda: {event.dpid for event in context.journal.events(SwitchReady)} >= dpids,
            "the switches to connect",
        )

    def is_healthy(self) -> bool:
        """Whether one is master. What it said before it was last started does not count."""
        if not (name := self.active()):
            return False
        [process] = self.context.processes[name]
        claims = self.context.journal.events(ControllerActive)
        return any(claim.by == name and claim.t > process.started for claim in claims)

    def active(self) -> str | None:
        """The controller that is master now, if any is."""
        running = (name for name in masters(self.context.journal) if not self.context.is_down(name))
        return next(running, None)


class VirtualIp(Controllers, Frontend):
    """Controllers that also put the brokers behind one virtual IP."""

    def __init__(
        self,
        context: Context,
        names: Sequence[str],
        settings: Mapping[str, object],
        brokers: Brokers,
        *,
        has_listeners: bool,
    ) -> None:
        cluster, topology = brokers.settings, context.topology
        section = {
            "virtual_ip": VIRTUAL_IP,
            "ports": cluster.ports or [brokers.port],
            "brokers": {
                name: {"address": topology.address(name), "weight": cluster.weights.get(name, 1)}
                for name in topology.brokers
            },
            "policy": cluster.policy,
            "options": cluster.options,
            "replication": cluster.replication if has_listeners or brokers.joined else "none",
            "probes": cluster.probes,
        }
        super().__init__(context, names, {**settings, "cluster": section})
        if has_listeners:
            self._listeners_address = MANAGEMENT_ADDRESS

    def attach(self) -> None:
        self.context.network.ovs.keep_cache_small()
        super().attach()

    def wait(self) -> None:
        super().wait()
        context = self.context
        context.progress("waiting for the brokers to take clients")
        context.wait_until(
            lambda: self.serving() == context.topology.brokers, "all brokers to serve", 60
        )

    @property
    def tables(self) -> Tables:
        return Tables.starting_at(self.config(self.names[0]).first_table)

    def serving(self) -> list[str]:
        journal = self.context.journal
        changes: list[BrokerServing | BrokerEvicted] = [
            *journal.events(BrokerServing),
            *journal.events(BrokerEvicted),
        ]
        last = {change.broker: change for change in sorted(changes, key=lambda change: change.t)}
        brokers = self.context.topology.brokers
        return [name for name in brokers if isinstance(last.get(name), BrokerServing)]

    def broker_of(self, client: str) -> str | None:
        address = self.context.topology.address(client)
        events = self.context.journal.events(ConnectionOpened)
        newest = {event.port: event for event in events if event.client == address}
        ports = self.open_ports(client)
        if opened := [newest[port] for port in ports if port in newest]:
            return min(opened, key=lambda event: event.t).broker
        return self._placed_by_switch(address, ports)

    def _placed_by_switch(self, address: str, ports: Collection[int]) -> str | None:
        """The broker of a connection that no controller has reported, from its rule's cookie."""
        topology, ovs = self.context.topology, self.context.network.ovs
        brokers = {ip_number(topology.address(name)): name for name in topology.brokers}
        match = f"cookie={TAG | CONNECTION}/{TAG_MASK | CONNECTION},tcp,nw_src={address}"
        for switch in set(ovs.vsctl("list-br").split()).intersection(topology.switches):
            rules = ovs.ofctl("dump-flows", switch, match)
            for cookie, port in re.findall(r"cookie=(\w+),.*tp_src=(\d+)", rules):
                if int(port) in ports:
                    return brokers.get(int(cookie, 16) % 2**32)
        return None

    def command(self, command: Literal["drain", "add", "promote"], broker: str) -> None:
        """Do what the admin command of that name does, once a controller is there to do it."""
        name = self.context.wait_until(self.active, f"a controller that can {command} {broker}", 10)
        self._ask(name, requests.Request(command=command, broker=broker, force=True))

    def set_drained(self, broker: str, is_drained: bool) -> bool:
        """Drain a broker or let it return. Returns whether a controller was there to do it."""
        request = requests.Request(
            command="drain" if is_drained else "add", broker=broker, force=True
        )
        if name := self.active():
            with contextlib.suppress(BrokerlabError):
                self._ask(name, request)
                return True
        return False

    def _ask(self, controller: str, request: requests.Request) -> None:
        with self.context.inside(None):
            requests.ask(self.config(controller).admin, self.context.credentials, request)


def masters(journal: Journal) -> list[str]:
    """The controllers that last said they were master, the newest generation first.

    One that was restarted is none until it has taken over again. Of two that claim together,
    the loser may be the last to say so.
    """
    events = journal.events(ControllerReady, ControllerActive, ControllerStandby)
    last = {event.by: event for event in events}
    active = [event for event in last.values() if isinstance(event, ControllerActive)]
    active.sort(key=lambda event: (event.generation, event.t), reverse=True)
    return [event.by for event in active]
