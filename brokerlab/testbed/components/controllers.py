"""The lab's controllers, which run in its own namespace and reach the switches on loopback."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from brokerlab.controller_apps.admin import requests
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.journal import Journal
from brokerlab.testbed import field_radio
from brokerlab.testbed.components.component import BROKERLAB, START_TIMEOUT_S, Frontend
from brokerlab.testbed.network.network import MANAGEMENT_ADDRESS
from brokerlab.topologies.topology import VIRTUAL_IP

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

_OPENFLOW, _LISTENERS, _ADMIN, _METRICS = 6653, 6654, 6655, 9654
_PORT_STEP = 10


class Controllers(Frontend):
    """Named c1 and c2. Outside `mode: sdc` there is one, for switching or for apps alone."""

    def __init__(self, lab: "Lab", apps: Sequence[Path] = (), switching: bool = True) -> None:
        """Without `switching`, traffic other than the virtual IP's is left to the `apps`."""
        super().__init__(lab)
        self._apps = [app.absolute() for app in apps]
        self._switching = switching

    @property
    def names(self) -> list[str]:
        return self.lab.cluster.controller_names(self.lab.topology)

    def config(self, name: str) -> ControllerConfig:
        lab, shift = self.lab, self.names.index(name) * _PORT_STEP
        listeners = MANAGEMENT_ADDRESS if lab.cluster.has_listeners(lab.topology) else "127.0.0.1"
        return ControllerConfig.model_validate(
            {
                "name": name,
                "openflow": f"127.0.0.1:{_OPENFLOW + shift}",
                "listeners": f"{listeners}:{_LISTENERS + shift}",
                "admin": f"127.0.0.1:{_ADMIN + shift}",
                "metrics": f"127.0.0.1:{_METRICS + shift}",
                "credentials": lab.credentials,
                "events": lab.history,
                "apps": self._apps,
                "switching": self._switching,
                "cluster": self._cluster() if lab.cluster.mode == "sdc" else None,
                "handover": field_radio.handover_config(lab.topology),
                "ignore_ports": field_radio.sensor_ports(lab.topology),
            }
        )

    def _cluster(self) -> dict[str, object]:
        cluster, topology = self.lab.cluster, self.lab.topology
        replicated = cluster.has_listeners(topology) or cluster.is_clustered
        return {
            "virtual_ip": VIRTUAL_IP,
            "ports": cluster.ports or [cluster.kind.port],
            "brokers": {
                name: {"address": topology.address(name), "weight": cluster.weights.get(name, 1)}
                for name in topology.brokers
            },
            "policy": cluster.policy,
            "options": cluster.options,
            "replication": cluster.replication if replicated else "none",
            "probes": cluster.probes,
        }

    def start(self) -> None:
        lab = self.lab
        for name in self.names:
            argv = [*BROKERLAB, "controller", str(self.write_config(name, self.config(name)))]
            lab.victims[name].append(lab.network.start(None, argv, name=name, urgent=True))

    def attach(self) -> None:
        """Connect the switches once the controllers listen, as OVS retries only each second."""
        self.lab.progress("waiting for the controller")
        for name in self.names:
            self.lab.wait_for("controller-ready", by=name, timeout=START_TIMEOUT_S)
        self.lab.network.ovs.connect([f"tcp:{self.config(name).openflow}" for name in self.names])

    def wait(self) -> None:
        lab = self.lab
        lab.progress("waiting for the switches")
        for switch in lab.topology.switches:
            lab.wait_for("switch-ready", dpid=lab.topology.dpid(switch), timeout=START_TIMEOUT_S)
        if lab.cluster.mode == "sdc":
            lab.progress("waiting for the brokers to take clients")
            lab.wait_until(
                lambda: self.serving() == lab.topology.brokers, "all brokers to serve", 60
            )

    def serving(self) -> list[str]:
        changes = self.lab.journal.seen("broker-serving", "broker-evicted")
        last = {event["broker"]: event["event"] for event in changes}
        return [name for name in self.lab.topology.brokers if last.get(name) == "broker-serving"]

    def broker_of(self, client: str) -> str | None:
        address = self.lab.topology.address(client)
        newest = {
            event["port"]: event
            for event in self.lab.journal.seen("connection-opened")
            if event["client"] == address
        }
        opened = [newest[port] for port in self.lab.open_ports(client) if port in newest]
        return min(opened, key=lambda event: event["t"])["broker"] if opened else None

    def command(self, command: Literal["drain", "add", "promote"], broker: str) -> None:
        """Do what the admin command of that name does, once a controller is there to do it."""
        lab = self.lab
        name = lab.wait_until(self.active, f"a controller that can {command} {broker}", 10)
        request = requests.Request(command=command, broker=broker, force=True)
        with lab.inside(None):
            requests.ask(self.config(name).admin, lab.credentials, request)

    def active(self) -> str | None:
        return next((n for n in masters(self.lab.journal) if not self.lab.is_struck(n)), None)


def masters(journal: Journal) -> list[str]:
    """The controllers that last said they were master, the newest generation first.

    One that was restarted is none until it has taken over again. Of two that claim together,
    the loser may be the last to say so.
    """
    seen = journal.seen("controller-ready", "controller-active", "controller-standby")
    last = {event["by"]: event for event in seen}
    active = [name for name, event in last.items() if event["event"] == "controller-active"]
    return sorted(active, key=lambda n: (last[n]["generation"], last[n]["t"]), reverse=True)
