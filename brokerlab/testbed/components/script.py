"""Gives a Mininet script's commands to the lab's nodes, in their order and in Mininet's shells."""

import os
import shlex
import time
from typing import Any

from brokerlab.formats import files
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.component import Component
from brokerlab.testbed.context import Context
from brokerlab.testbed.network import cluster_routes
from brokerlab.topologies.commands import Command, Script
from brokerlab.topologies.scripts import shell

COMMAND_LIMIT_S = 60
_INTERRUPT_LIMIT_S = 10
# The real sudo would drop the variables that point Open vSwitch's tools at the lab's own.
_SUDO = 'sudo() { while [[ $1 == -* ]]; do shift; done; env "$@"; }'


class ScriptCommands(Component):
    """The first component, so that hosts have their addresses before any other starts."""

    def __init__(self, context: Context, script: Script) -> None:
        super().__init__(context)
        self._script = script
        self._prepared: set[str] = set()
        self._warned: set[str] = set()

    def start(self) -> None:
        for command in self._script.commands:
            if command.host and not command.is_after_start:
                self._run(command)

    def wait(self) -> None:
        """The switches' commands come only now, as attaching a controller clears their rules."""
        context, script = self.context, self._script
        for command in script.commands:
            if command.is_after_start or not command.host:
                self._run(command)
        if script.neighbour:
            for warning in cluster_routes.add(context.network, script, script.neighbour):
                context.events.warn(warning)
        if any("stp_enable=true" in command.text for command in script.commands):
            context.progress("waiting for the spanning tree")
            context.wait_until(context.network.ovs.has_spanning_tree, "the spanning tree")

    def _run(self, command: Command) -> None:
        self.context.progress("running the script's commands")
        log, program = self.context.network.logs / "script.log", shell.program(command.text)
        where = f"{command.place}: `{program}` on {command.host or 'the switches'}".lstrip(": ")
        with os.fdopen(files.open_log(log), "a") as stream:
            if not command.is_mininets:
                stream.write(f"--- {where}\n")
        node = self._shell_of(command)
        text = f"eval {shlex.quote(command.text)} </dev/null >>{shlex.quote(str(log))} 2>&1"
        node.sendCmd(f'{text}; echo "exit $?."')
        printed = _output(node, COMMAND_LIMIT_S)
        if node.waiting:
            node.sendInt()
            _output(node, _INTERRUPT_LIMIT_S)
            if node.waiting:
                raise CannotRun(f"{where} does not end; put `&` after it")
            self._warn(f"{where} was interrupted after {COMMAND_LIMIT_S} s")
        elif "exit 0." not in printed and not shell.clears_address(command.text):
            how = "is not installed" if "exit 127." in printed else "failed; see logs/script.log"
            self._warn(f"{where} {how}")

    def _shell_of(self, command: Command) -> Any:
        topology = self.context.topology
        name = command.host or topology.named("switch", "plain-switch")[0]
        node = self.context.network.mininet[name]
        if name not in self._prepared:
            self._prepared.add(name)
            node.cmd(f"{_SUDO}; cd {shlex.quote(str(self._script.folder))}")
        return node

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self.context.events.warn(warning)


def _output(node: Any, limit_s: float) -> str:
    """What a node's shell prints until its next prompt, or until the time is up."""
    printed, deadline = "", time.monotonic() + limit_s
    while node.waiting and time.monotonic() < deadline:
        printed += node.monitor(timeoutms=1000)
    return printed
