"""`Lab`: the facade over a running network, its components and its faults."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from brokerlab.brokers import certificates
from brokerlab.formats.documents import Misplaced, from_arguments
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.log import RawEvent
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.components.component import Component, Frontend
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.components.own_controller import OwnController
from brokerlab.testbed.components.script import ScriptCommands
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension
from brokerlab.testbed.extras import ControllerSettings, Extras
from brokerlab.testbed.faults.cluster_health import State
from brokerlab.testbed.faults.injector import Fault, Injector
from brokerlab.testbed.host import disk, requirements
from brokerlab.testbed.host.processes import Process, tool_version
from brokerlab.testbed.interactive import registry
from brokerlab.testbed.network import port_forwarding
from brokerlab.testbed.network.captures import capturing
from brokerlab.testbed.network.ovs import chosen_datapath
from brokerlab.topologies.topology import Topology

T = TypeVar("T")


class Lab:
    """A context manager that is ready for clients once entered, and leaves nothing behind.

    `settings` are the keys of a scenario's `cluster:` section; `apps`, `controller`, `reach` and
    `capture` are its keys of those names. With a `folder`, the history and the logs are kept there.
    Entering a process's first lab forks it into new namespaces, where only the calling thread
    goes on.

    A scenario's runner has begun the history in `folder`, and says so with `history_exists`.
    """

    def __init__(
        self,
        topology: Topology,
        *,
        folder: str | Path | None = None,
        progress: Callable[[str], None] = lambda step: None,
        cluster: Cluster | None = None,
        apps: Sequence[str | Path] = (),
        controller: ControllerSettings | Mapping[str, object] | None = None,
        reach: Sequence[int] = (),
        capture: Sequence[str] = (),
        extensions: Sequence[Extension] | None = None,
        history_exists: bool = False,
        **settings: object,
    ) -> None:
        self.cluster = cluster or from_arguments(Cluster, "Lab", **settings)
        self._extras = from_arguments(
            Extras, "Lab", apps=apps, controller=controller, reach=reach, capture=capture
        )
        try:
            self.cluster.check(topology)
            self.topology = self.cluster.fit(topology)
            self._captured = self._extras.captured(self.topology)
            has_virtual_ip = self.cluster.behaviour.has_virtual_ip
            self._extras.check_controllers(self.topology, has_virtual_ip=has_virtual_ip)
        except Misplaced as error:
            raise _bad_argument(error) from None
        if extensions is None:
            extensions = self.default_extensions(self.topology)
        self._extensions = extensions
        folder = Path(folder).absolute() if folder else None
        self.context = Context(self.topology, folder, progress, has_disk=self.cluster.has_disk)
        self.progress, self.login = progress, self.context.login
        self.network = self.context.network
        self._injector = Injector(self.context, self.cluster, extensions)
        self.faults = self._injector.faults
        self._history_exists = history_exists
        self._entered = False

    def default_extensions(self, topology: Topology) -> Sequence[Extension]:
        """What a lab on this topology gets when it is given no `extensions`."""
        return []

    @cached_property
    def _components(self) -> list[Component]:
        controller: dict[str, object] = {}
        if self._extras.apps:
            controller["apps"] = [app.absolute() for app in self._extras.apps]
        for extension in self._extensions:
            controller |= extension.controller_settings(self.topology)
        components = self.cluster.behaviour.components(self.context, controller)
        if self.topology.script:
            components.insert(0, ScriptCommands(self.context, self.topology.script))
        if self._extras.controller:
            components = [each for each in components if not isinstance(each, Controllers)]
            components.append(OwnController(self.context, self._extras.controller))
        for extension in self._extensions:
            components += extension.components(self.context)
        return components

    def demand_machine(self) -> None:
        """Raise, with the remedy, if the machine lacks anything that this lab needs."""
        requirements.demand(requirements.NETWORK)
        requirements.demand(requirements.CAPTURE if self._captured else {})
        chosen_datapath()
        if self.cluster.has_disk:
            disk.chosen_folder()
        self.context.components = [*self._components]
        try:
            self.cluster.check_installed()
        except Misplaced as error:
            raise _bad_argument(error) from None

    def __enter__(self) -> Self:
        if self._entered:
            raise BadInput("a Lab runs once; make a new one")
        self.demand_machine()
        self._entered = True
        self.progress("building the network")
        context = self.context
        with contextlib.ExitStack() as stack:
            stack.enter_context(context.running(history_exists=self._history_exists))
            self.folder, self.history = context.folder, context.history
            self.private, self.credentials = context.private, context.credentials
            self.events, self.journal = context.events, context.journal
            for warning in (*self.cluster.warnings(), *self.topology.warnings):
                self.events.warn(warning)
            if self.cluster.tls:
                context.tls = self._issue_certificate()
            captures = self.folder / "captures"
            stack.enter_context(capturing(self.network, self._captured, captures, self.events))
            if self._extras.reach:
                port_forwarding.reach_out(self.network, self._extras.reach)
            for component in self._components:
                stack.callback(component.stop)
            stack.callback(self._injector.close)
            self._start_components()
            stack.enter_context(
                registry.announcing(
                    self.network, self.cluster.mode, self.folder, self.variables, context.tools
                )
            )
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def _issue_certificate(self) -> certificates.TlsFiles:
        brokers = self.topology.brokers
        return certificates.issue(
            names=["localhost", *brokers, *self.topology.named("proxy")],
            addresses=["127.0.0.1", self.address, *map(self.topology.address, brokers)],
            public=self.network.scratch,
            private=self.private,
        )

    def _start_components(self) -> None:
        for component in self._components:
            component.start()
        if not any(isinstance(component, Controllers) for component in self._components):
            self.network.ovs.learn()
        for component in self._components:
            component.attach()
        for component in self._components:
            component.wait()

    @cached_property
    def frontend(self) -> Frontend:
        return next(each for each in self._components if isinstance(each, Frontend))

    @property
    def address(self) -> str:
        return self.frontend.address

    @property
    def port(self) -> int:
        return self.cluster.kind.client_port(self.cluster.tls)

    @property
    def tls(self) -> certificates.TlsFiles | None:
        return self.context.tls

    @property
    def url(self) -> str:
        """The cluster's one address, with a login."""
        return self._url(self.address)

    @property
    def broker_urls(self) -> dict[str, str]:
        """Each broker's own address, by name. What is done there is never replicated."""
        return {name: self._url(self.topology.address(name)) for name in self.topology.brokers}

    def _url(self, address: str) -> str:
        return self.cluster.kind.url(self.login, address, tls=self.cluster.tls)

    @property
    def variables(self) -> dict[str, str]:
        """What a command finds in its environment."""
        has_brokers = self.cluster.has_brokers
        variables = {
            "BROKERLAB_URL": self.url if has_brokers else "",
            "BROKERLAB_BROKER_URLS": ",".join(self.broker_urls.values()) if has_brokers else "",
            "BROKERLAB_RUN_DIR": str(self.folder),
        }
        if self.tls:
            variables["BROKERLAB_CA"] = str(self.tls.ca)
        return variables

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
        path = requirements.search_path(self.context.tools.get(host or ""))
        env = {**self.variables, "PATH": path, **(env or {})}
        return self.network.run(host, argv, env=env, timeout=timeout)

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
        instrument: bool = False,
    ) -> Process:
        """Start a program on a host and leave it running, with its output in logs/`name`.log.

        An `instrument` keeps the lab's record, so a `power-off` takes only its connections.
        """
        process = self.network.start(
            host,
            argv,
            name=name or f"{host}-{len(self.network.processes)}",
            env={**self.variables, **(env or {})},
            cwd=cwd,
            as_caller=as_caller,
            essential=essential,
        )
        if instrument:
            self.context.instruments.add(process)
        return process

    def inside(self, host: str | None) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread opens meanwhile belong to the host, and stay there."""
        return self.network.inside(host)

    def inject(self, do: str, target: str, *, hold: bool = False, **settings: object) -> Fault:
        """Apply a fault now. It stays until its `heal` is called. Write `from` as `from_`.

        A `reset` is over when this returns, and so is a `restart` unless `hold` keeps it stopped.
        """
        return self._injector.inject(do, target, hold=hold, **settings)

    @property
    def is_healing(self) -> bool:
        """Whether a restart that was healed still waits for its program to stop."""
        return self._injector.is_healing

    def steer_to(self, state: State, target: str) -> bool:
        """Whether the state that a fault's `when:` asks for holds. Ask again until it does."""
        return self._injector.steer_to(state, target)

    def serving(self) -> list[str]:
        """The brokers that take clients now."""
        return self.frontend.serving()

    def prompt(self) -> None:
        """Open Mininet's prompt, and return when the user leaves it."""
        from brokerlab.testbed.interactive.prompt import Prompt

        Prompt(self.context, self._injector, self._extensions, self.variables, {"lab": self})

    def wait_for(
        self, event: str, *, after: int = 0, timeout: float = 60, **fields: object
    ) -> RawEvent:
        """The first event of a kind with these fields, later than the time `after`."""

        def first() -> RawEvent | None:
            events = (each for each in self.journal.seen(event) if each["t"] > after)
            return next((each for each in events if fields.items() <= each.items()), None)

        return self.wait_until(first, f"the event {event} {fields or ''}".strip(), timeout)

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
        return self.context.wait_until(condition, what, timeout_s)

    def check(self) -> None:
        """Raise Died, with the end of its log, if a program of the lab has ended unexpectedly."""
        self.network.check()

    def settle(self, timeout_s: float = 30) -> None:
        """Once the load has stopped: wait a bounded time for the listeners to go idle."""
        for component in self._components:
            component.settle(timeout_s)

    def component(self, kind: type[T]) -> T:
        return self.context.component(kind)

    def open_ports(self, host: str) -> list[int]:
        """The local ports of a host's established connections to the cluster's address."""
        return self.frontend.open_ports(host)

    def link_bytes(self) -> dict[str, int]:
        return self.network.link_bytes()

    def environment(self) -> dict[str, object]:
        """What a result says of where it was measured."""
        libraries = ("brokerlab", "mininet", "os-ken", self.cluster.kind.library)
        versions = {name: importlib.metadata.version(name) for name in libraries}
        versions |= {"python": platform.python_version(), "kernel": platform.release()}
        versions["openvswitch"] = tool_version("ovs-vsctl", "--version")
        for component in self._components:
            versions |= component.versions()
        cores = len(os.sched_getaffinity(0))
        return {"versions": versions, "datapath": self.network.ovs.datapath, "cores": cores}


def _bad_argument(error: Misplaced) -> BadInput:
    return BadInput(f"Lab(): {'.'.join(map(str, error.place))}: {error}")
