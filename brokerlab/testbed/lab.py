"""The running lab: a network with its brokers, and whatever stands in front of them."""

import contextlib
import importlib.metadata
import os
import platform
import re
import socket
import subprocess
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from brokerlab.brokers.definitions import Login
from brokerlab.formats.channel import create_credentials
from brokerlab.formats.documents import Misplaced, from_arguments
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.journal import Journal
from brokerlab.formats.events.log import EventLog, RawEvent
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import Component, Frontend
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.components.haproxy import Proxy
from brokerlab.testbed.components.listeners import Listeners
from brokerlab.testbed.components.mosquitto import Mosquittos
from brokerlab.testbed.components.rabbitmq import Rabbits
from brokerlab.testbed.components.settings import Cluster
from brokerlab.testbed.extras import Extras
from brokerlab.testbed.faults import kinds
from brokerlab.testbed.field_radio import FieldRadio
from brokerlab.testbed.host import requirements, sudo_user
from brokerlab.testbed.host.processes import Process, run_tool, wait_until
from brokerlab.testbed.interactive import registry
from brokerlab.testbed.network import port_forwarding
from brokerlab.testbed.network.captures import capturing
from brokerlab.testbed.network.network import Network
from brokerlab.testbed.network.ovs import chosen_datapath
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import VIRTUAL_IP, Shaping, Topology

P = TypeVar("P", bound=Component)
T = TypeVar("T")

_BROKERS: dict[str, type[Brokers]] = {"rabbitmq": Rabbits, "mosquitto": Mosquittos}
_FRONTS: dict[str, type[Frontend]] = {"sdc": Controllers, "haproxy": Proxy, "single": Brokers}
_ESTABLISHED = "01"


class Lab:
    """A context manager that is ready for clients once entered, and leaves nothing behind.

    `settings` are the keys of a scenario's `cluster:` section; `apps`, `reach` and `capture` are
    its keys of those names. With a `folder`, the history and the logs are kept there. Entering a
    process's first lab forks it into new namespaces, where only the calling thread goes on.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        folder: str | Path | None = None,
        progress: Callable[[str], None] = lambda step: None,
        cluster: Cluster | None = None,
        apps: Sequence[str | Path] = (),
        reach: Sequence[int] = (),
        capture: Sequence[str] = (),
        **settings: object,
    ) -> None:
        self.cluster = cluster or from_arguments(Cluster, "Lab", **settings)
        self._extras = from_arguments(Extras, "Lab", apps=apps, reach=reach, capture=capture)
        try:
            self.cluster.check(topology)
            self.topology = self.cluster.fit(topology)
            self._captured = self._extras.captured(self.topology)
        except Misplaced as error:
            raise BadInput(f"Lab(): {error.place[0]}: {error}") from None
        self.progress = progress
        self.login = Login()
        self.faults: list[kinds.Fault] = []
        self.victims: dict[str, list[Process]] = defaultdict(list)
        """The programs that `kill` and `freeze` hit, by target."""
        self._folder = Path(folder).absolute() if folder else None
        self.network = Network(self.topology, self._folder and self._folder / "logs")

    def _assemble(self) -> list[Component]:
        mode, apps = self.cluster.mode, self._extras.apps
        parts: list[Component] = [] if mode == "none" else [_BROKERS[self.cluster.broker](self)]
        field = layout_of(self.topology)
        if mode == "sdc" or apps or field or self.topology.has_loop:
            parts.append(Controllers(self, apps, switching=not (apps and mode == "none")))
        if field:
            parts.append(FieldRadio(self))
        if self.cluster.has_listeners(self.topology):
            parts.append(Listeners(self))
        if self.cluster.mode == "haproxy":
            requirements.demand(requirements.PROXY)
            parts.append(Proxy(self))
        return parts

    def demand_machine(self) -> None:
        """Raise, with the remedy, if the machine lacks anything that this lab needs."""
        requirements.demand(requirements.NETWORK)
        requirements.demand(requirements.CAPTURE if self._captured else {})
        chosen_datapath()
        self._parts = self._assemble()

    def __enter__(self) -> Self:
        self.demand_machine()
        self.progress("building the network")
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.network)
            self._open_files()
            stack.callback(self.events.close)
            for key in self.cluster.idle_keys():
                self.events.warn(f"`cluster.{key}` has no effect with these settings")
            for warning in self.topology.warnings:
                self.events.warn(warning)
            stack.enter_context(capturing(self, self._captured))
            if self._extras.reach:
                port_forwarding.reach_out(self, self._extras.reach)
            for part in self._parts:
                part.start()
            if not any(isinstance(part, Controllers) for part in self._parts):
                self.network.ovs.learn()
            for part in self._parts:
                part.attach()
            for part in self._parts:
                part.wait()
            stack.enter_context(registry.announcing(self))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def _open_files(self) -> None:
        self.folder = self._folder or self.network.scratch
        self.history = self.folder / "history.jsonl"
        self.events = EventLog(self.history, "lab")
        sudo_user.give(self.history)
        self.journal: Journal = Journal(self.history)
        self.private = self.network.scratch / "private"
        self.private.mkdir(mode=0o700)
        self.credentials = self.private / "cluster.pem"
        create_credentials(self.credentials)

    @property
    def address(self) -> str:
        single = self.cluster.mode == "single"
        return self.topology.address(self.topology.brokers[0]) if single else str(VIRTUAL_IP)

    @property
    def url(self) -> str:
        """The cluster's one address, with a login."""
        return self.cluster.kind.url(self.login, self.address)

    @property
    def broker_urls(self) -> dict[str, str]:
        """Each broker's own address, by name. What is done there is never replicated."""
        address = self.topology.address
        return {
            name: self.cluster.kind.url(self.login, address(name)) for name in self.topology.brokers
        }

    @property
    def variables(self) -> dict[str, str]:
        """What a command finds in its environment."""
        brokers = self.cluster.mode != "none"
        return {
            "BROKERLAB_URL": self.url if brokers else "",
            "BROKERLAB_BROKER_URLS": ",".join(self.broker_urls.values()) if brokers else "",
            "BROKERLAB_RUN_DIR": str(self.folder),
        }

    @property
    def mininet(self) -> Any:
        """The underlying `mininet.net.Mininet`."""
        return self.network.mininet

    def run(
        self,
        host: str | None,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program on a host, as root, and return its exit code and output."""
        return self.network.run(host, argv, env={**self.variables, **(env or {})}, timeout=timeout)

    def start(
        self,
        host: str | None,
        argv: Sequence[str | Path],
        *,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        as_caller: bool = False,
        essential: bool = False,
    ) -> Process:
        """Start a program on a host and leave it running, with its output in logs/`name`.log."""
        return self.network.start(
            host,
            argv,
            name=name or f"{host}-{len(self.network.processes)}",
            env={**self.variables, **(env or {})},
            cwd=cwd,
            as_caller=as_caller,
            essential=essential,
        )

    def inside(self, host: str | None) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread opens meanwhile belong to the host, and stay there."""
        return self.network.inside(host)

    def inject(self, do: str, target: str, **settings: object) -> kinds.Fault:
        """Apply a fault now. It stays until its `heal` is called. `degrade` takes settings."""
        shaping = from_arguments(Shaping, "inject", **settings)
        try:
            kinds.check(do, target, self.topology, self.cluster, shaping)
        except Misplaced as error:
            raise BadInput(str(error)) from None
        self.faults.append(kinds.Fault(self, len(self.faults), do, target, shaping))
        return self.faults[-1]

    def serving(self) -> list[str]:
        """The brokers that take clients now."""
        return [] if self.cluster.mode == "none" else self.front.serving()

    def prompt(self) -> None:
        """Open Mininet's prompt, and return when the user leaves it."""
        from brokerlab.testbed.interactive.prompt import Prompt

        Prompt(self)

    def wait_for(
        self, event: str, *, after: int = 0, timeout: float = 60, **fields: object
    ) -> RawEvent:
        """The first event of a kind with these fields, later than the time `after`."""

        def first() -> RawEvent | None:
            events = (each for each in self.journal.seen(event) if each["t"] > after)
            return next((each for each in events if fields.items() <= each.items()), None)

        return self.wait_until(first, f"the event {event} {fields or ''}".strip(), timeout)

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
        return wait_until(condition, what, timeout_s, self.check)

    def check(self) -> None:
        """Raise Died, with the end of its log, if a part of the lab has ended unbidden."""
        self.network.check()

    def settle(self, timeout_s: float = 30) -> None:
        """Once the load has stopped: wait a bounded time for the listeners to go idle."""
        for part in self._parts:
            part.settle(timeout_s)

    def part(self, kind: type[P]) -> P:
        return next(part for part in self._parts if isinstance(part, kind))

    @property
    def front(self) -> Frontend:
        return self.part(_FRONTS[self.cluster.mode])

    def is_struck(self, target: str) -> bool:
        return any(target in fault.stops for fault in self.faults)

    def open_ports(self, host: str) -> list[int]:
        """The local ports of a host's established connections to the cluster's address."""
        with self.inside(host):
            rows = Path("/proc/thread-self/net/tcp").read_text().splitlines()[1:]
        cluster = f"{socket.ntohl(int.from_bytes(socket.inet_aton(self.address))):08X}:"
        return [
            int(local.partition(":")[2], 16)
            for _, local, remote, state, *_ in map(str.split, rows)
            if state == _ESTABLISHED and remote.startswith(cluster)
        ]

    def link_bytes(self) -> dict[str, int]:
        return self.network.link_bytes()

    def environment(self) -> dict[str, object]:
        """What a result says of where it was measured."""
        libraries = ("brokerlab", "mininet", "os-ken", self.cluster.kind.library)
        versions = {name: importlib.metadata.version(name) for name in libraries}
        versions |= {"python": platform.python_version(), "kernel": platform.release()}
        if self.cluster.mode != "none":
            versions[self.cluster.broker] = self.part(Brokers).version
        tools = {"openvswitch": ("ovs-vsctl", "--version")}
        tools |= {"haproxy": ("haproxy", "-v")} if self.cluster.mode == "haproxy" else {}
        for name, argv in tools.items():
            versions[name] = re.findall(r"\d+(?:\.\d+)+", run_tool(*argv))[0]
        cores = len(os.sched_getaffinity(0))
        return {"versions": versions, "datapath": self.network.ovs.datapath, "cores": cores}
