"""Mininet's prompt on a running lab, with commands for faults and for what the cluster does."""

import functools
import shlex
from collections.abc import Mapping, Sequence

from mininet.cli import CLI
from mininet.log import setLogLevel

from brokerlab.formats.documents import Model, from_arguments, suggestion
from brokerlab.formats.errors import BadInput, BrokerlabError
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension
from brokerlab.testbed.faults import targets
from brokerlab.testbed.faults.injector import Injector


class _Hold(Model):
    hold: bool


class Prompt(CLI):  # type: ignore[misc]
    """Runs until the user leaves it."""

    readlineInited = True  # Mininet would keep a history file in root's home.

    def __init__(
        self,
        context: Context,
        injector: Injector,
        extensions: Sequence[Extension],
        variables: Mapping[str, str],
        python_names: Mapping[str, object],
    ) -> None:
        """Hosts' shells get the `variables`, and the command `py` gets the `python_names`."""
        self._context = context
        self._injector = injector
        self._frontend = context.component(Frontend)
        self._python_names = python_names
        for extension in extensions:
            for name, command in extension.prompt_commands.items():
                bound = functools.partial(command, context)
                setattr(self, f"do_{name}", functools.update_wrapper(bound, command))
        exports = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        for host in context.topology.named("client", "broker"):
            context.network.mininet[host].cmd("export", *exports)
        for host, folder in context.tools.items():
            context.network.mininet[host].cmd("export", f'PATH={shlex.quote(folder)}:"$PATH"')
        setLogLevel("output")
        print("Try `inject link-down b1`, `brokers` and `heal`; `help` lists the rest.")
        super().__init__(context.network.mininet)

    def get_names(self) -> list[str]:
        """Where `help` and completion look for commands. By default that is only the class."""
        return dir(self)

    def getLocals(self) -> dict[str, object]:
        return {**super().getLocals(), **self._python_names}

    def onecmd(self, line: str) -> object:
        try:
            return super().onecmd(line)
        except BrokerlabError as error:
            print(error)
        except Exception as error:  # A slip at the prompt must not end the lab.
            print(f"{type(error).__name__}: {error}")
        return None

    def do_inject(self, line: str) -> None:
        """Apply a fault: inject link-down b1, or inject degrade h1-s1 delay=50ms loss=1%"""
        words = line.split()
        if len(words) < 2 or not all("=" in word for word in words[2:]):
            raise BadInput("write it like: inject link-down b1, or inject degrade h1 delay=50ms")
        settings = dict(word.split("=", 1) for word in words[2:])
        hold = from_arguments(_Hold, "inject", hold=settings.pop("hold", False)).hold
        print(self._injector.inject(words[0], words[1], hold=hold, **settings))

    def do_heal(self, line: str) -> None:
        """Undo every fault, or those of one target: heal b1"""
        self._heal(line)

    def do_link(self, line: str) -> None:
        """Cut a link or mend it, as a fault: link h1 s1 down, link h1 s1 up"""
        match line.split():
            case [near, far, "down"]:
                self.do_inject(f"link-down {near}-{far}")
            case [near, far, "up"]:
                self._heal(f"{near}-{far}", "link-down")
            case _:
                raise BadInput("write it like: link h1 s1 down, or link h1 s1 up")

    def do_switch(self, line: str) -> None:
        """Stop a switch or start it again, as a fault: switch s1 stop, switch s1 start"""
        match line.split():
            case [switch, "stop"]:
                self.do_inject(f"kill {self._switch(switch)}")
            case [switch, "start"]:
                self._heal(self._switch(switch), "kill")
            case _:
                raise BadInput("write it like: switch s1 stop, or switch s1 start")

    def _heal(self, target: str, do: str | None = None) -> None:
        target = targets.tidy(target)
        if link := self._context.topology.link(target):
            target = link.name
        faults = [
            fault
            for fault in self._injector.faults
            if not fault.healed and target in ("", fault.target) and do in (None, fault.do)
        ]
        if not faults:
            raise BadInput("no such fault is in force")
        for fault in faults:
            fault.heal()
            print(fault)

    def do_brokers(self, line: str) -> None:
        """Show each broker's address, and whether it takes clients."""
        serving = self._frontend.serving()
        for name in self._context.topology.brokers:
            print(
                name, self._context.topology.address(name), "serving" if name in serving else "out"
            )

    def do_connections(self, line: str) -> None:
        """Show how many connections each client has, and the broker of its oldest."""
        for name in self._context.topology.named("client", "gateway"):
            print(name, len(self._frontend.open_ports(name)), self._frontend.broker_of(name) or "-")

    def do_flows(self, line: str) -> None:
        """Show the rules of every OpenFlow switch, or of one: flows s1"""
        for switch in map(self._switch, line.split() or self._context.topology.switches):
            flows = self._context.network.ovs.ofctl("--no-stats", "dump-flows", switch)
            print(f"{switch}:\n{flows}")

    def _switch(self, name: str) -> str:
        if name not in (switches := self._context.topology.switches):
            raise BadInput(f"no OpenFlow switch is named {name!r}; {suggestion(name, switches)}")
        return name
