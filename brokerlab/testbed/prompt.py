"""Mininet's prompt on a running lab, with commands for faults and for what the cluster does."""

import shlex
from typing import TYPE_CHECKING

from mininet.cli import CLI
from mininet.log import setLogLevel

from brokerlab.formats.errors import BadInput, BrokerlabError

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab


class Prompt(CLI):  # type: ignore[misc]
    """Runs until the user leaves it."""

    readlineInited = True  # Mininet would keep a history file in root's home.

    def __init__(self, lab: "Lab") -> None:
        self._lab = lab
        exports = [f"{name}={shlex.quote(value)}" for name, value in lab.variables.items()]
        for client in lab.topology.clients:
            lab.mininet[client].cmd("export", *exports)
        setLogLevel("output")
        super().__init__(lab.mininet)

    def getLocals(self) -> dict[str, object]:
        return {**super().getLocals(), "lab": self._lab}

    def onecmd(self, line: str) -> object:
        try:
            return super().onecmd(line)
        except BrokerlabError as error:
            print(error)
            return None

    def do_inject(self, line: str) -> None:
        """Apply a fault: inject link-down b1, or inject degrade h1-s1 delay=50ms loss=1%"""
        words = line.split()
        if len(words) < 2 or not all("=" in word for word in words[2:]):
            raise BadInput("write it like: inject link-down b1, or inject degrade h1 delay=50ms")
        settings = dict(word.split("=", 1) for word in words[2:])
        print(self._lab.inject(words[0], words[1], **settings))

    def do_heal(self, line: str) -> None:
        """Undo every fault, or those of one target: heal b1"""
        wanted = line.strip().lower()
        faults = [f for f in self._lab.faults if not f.healed and wanted in ("", f.target)]
        if not faults:
            raise BadInput("no such fault is in force")
        for fault in faults:
            fault.heal()
            print(fault)

    def do_brokers(self, line: str) -> None:
        """Show each broker's address, and whether it takes clients."""
        serving = self._lab.serving()
        for name in self._lab.topology.brokers:
            print(name, self._lab.topology.address(name), "serving" if name in serving else "out")

    def do_connections(self, line: str) -> None:
        """Show how many connections each client has, and the broker of its oldest."""
        for name in self._lab.topology.clients:
            print(name, len(self._lab.open_ports(name)), self._lab.front.broker_of(name) or "-")

    def do_flows(self, line: str) -> None:
        """Show the rules of every OpenFlow switch, or of one: flows s1"""
        for switch in line.split() or self._lab.topology.switches:
            print(f"{switch}:\n{self._lab.network.ovs.ofctl('--no-stats', 'dump-flows', switch)}")
