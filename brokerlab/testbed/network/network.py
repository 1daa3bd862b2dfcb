"""A topology made real: isolated Mininet hosts on a private Open vSwitch, with no brokers yet."""

import contextlib
import os
import signal
import socket
import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Self

from brokerlab.formats import files, sudo_user
from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.testbed.host import disk, syscalls
from brokerlab.testbed.host.cpu_limits import CpuLimits
from brokerlab.testbed.host.namespaces import isolated_network
from brokerlab.testbed.host.processes import Died, Process, run_tool
from brokerlab.testbed.network.links import Links
from brokerlab.testbed.network.ovs import OpenVSwitch
from brokerlab.topologies.topology import Link, Topology, interface_name

MANAGEMENT_ADDRESS = "172.17.0.1"
"""The lab's own namespace, where controllers run, as managed hosts see it."""
OUTSIDE = "(outside)"
"""In the place of a host: the machine's own network, where the lab's first process stayed."""
_ESTABLISHED = "01"


class Network:
    """A context manager. Wherever a host is named, None means the lab's own namespace.

    That namespace holds the switches' ports, whose frames also reach its IP stack, so it has no
    address on the data network. Brokers and gateways each have a management link to it instead.
    """

    def __init__(
        self, topology: Topology, logs: Path | None = None, *, has_disk: bool = False
    ) -> None:
        self.topology = topology
        self.processes: list[Process] = []
        self._logs = logs
        self._has_disk = has_disk
        self._essential: list[Process] = []
        self._switch_stops: Counter[str] = Counter()
        self._cpu_limits = CpuLimits(topology.cpu_limits)
        self._managed = {
            host: str(IPv4Address(MANAGEMENT_ADDRESS) + number)
            for number, host in enumerate(topology.named("broker", "gateway"), 1)
        }

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            held = {host: self.topology.addresses(host) for host in self.topology.hosts}
            addresses = {host: own[0] for host, own in held.items() if own}
            stack.enter_context(self._cpu_limits.applied())
            self.scratch = stack.enter_context(isolated_network(addresses))
            self.disk = None
            if self._has_disk:  # before there are hosts, since each takes a copy of the mounts
                self.disk = stack.enter_context(disk.mounted(self.scratch / "disk"))
            self.logs = self._logs or self.scratch / "logs"
            files.make_subfolder(self.logs)
            self.ovs = OpenVSwitch(self.topology, self.scratch / "ovs", self.logs)
            stack.enter_context(self.ovs.running())
            self.processes += self.ovs.daemons
            self._essential += self.ovs.daemons
            self.mininet = _empty_mininet()
            stack.callback(self._end_processes)
            self._build()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def start(
        self,
        host: str | None,
        argv: Sequence[str | Path],
        *,
        name: str,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        as_caller: bool = False,
        essential: bool = True,
        urgent: bool = False,
        inherit_env: bool = True,
        descriptors: Sequence[int] = (),
        output: int | None = None,
    ) -> Process:
        """Start a program, with its output in `name`.log. If essential, `check` watches it."""
        prefix, names = sudo_user.as_caller() if as_caller else ([], {})
        environment = {**(os.environ if inherit_env else {}), **names, **(env or {})}
        command = [*self._entering(host), *prefix, *map(str, argv)]
        log = self.logs / f"{name}.log"
        process = Process(
            name,
            command,
            log,
            environment,
            cwd,
            urgent=urgent,
            descriptors=descriptors,
            output=output,
        )
        process.host = host
        self.processes.append(process)
        if essential:
            self._essential.append(process)
        return process

    def end(self, process: Process) -> None:
        """Kill a program that is no longer needed, and forget it."""
        process.kill()
        self.processes = [each for each in self.processes if each is not process]
        self._essential = [each for each in self._essential if each is not process]

    def run(
        self,
        host: str | None,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end, and return its exit code and output."""
        if isinstance(argv, str):
            raise BadInput(f"a command is a list of words, like {argv.split()}")
        return subprocess.run(
            [*self._entering(host), *argv],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **(env or {})},
            timeout=timeout,
        )

    def inside(self, node: str | None) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread opens meanwhile belong to the node, and stay there."""
        return syscalls.network_namespace(self._pid(node))

    def check(self) -> None:
        """Raise Died, with the end of its log, if an essential program has ended unexpectedly."""
        try:
            for process in self._essential:
                process.check()
        except Died:
            files.check_space(self.logs)
            raise

    def stop_switch(self, switch: str) -> Callable[[], None]:
        """Take a switch away with its rules. It comes back, empty, when each stop is undone."""
        self.ovs.remove_bridge(switch)
        self._switch_stops[switch] += 1

        def restore() -> None:
            self._switch_stops[switch] -= 1
            if not self._switch_stops[switch]:
                self.ovs.add_bridges([switch])
                self.links.resume(switch)

        return restore

    def management_address(self, host: str) -> str:
        return self._managed[host]

    def management_interface(self, node: str) -> str | None:
        """The lab's end of a node's management link, if it has one. Its own end is `mgmt`."""
        return interface_name(node, "mgmt") if node in self._managed else None

    def open_ports(self, host: str, address: str) -> list[int]:
        """The local ports of a host's established TCP connections to an address."""
        rows = Path(f"/proc/{self._pid(host)}/net/tcp").read_text().splitlines()[1:]
        peer = f"{socket.ntohl(int(IPv4Address(address))):08X}:"
        return [
            int(local.partition(":")[2], 16)
            for _, local, remote, state, *_ in map(str.split, rows)
            if state == _ESTABLISHED and remote.startswith(peer)
        ]

    def listens(self, host: str | None, port: int) -> bool:
        """Whether a program takes connections on this TCP port of a host's loopback."""
        with self.inside(host), socket.socket() as probe:
            probe.settimeout(10)
            return not probe.connect_ex(("127.0.0.1", port))

    def link_bytes(self) -> dict[str, int]:
        """What each link has carried so far, both directions summed."""
        totals = {}
        for host in {link.far.host for link in self.topology.links}:
            for line in Path(f"/proc/{self._pid(host)}/net/dev").read_text().splitlines()[2:]:
                interface, counters = line.split(":")
                received, *_, sent = counters.split()[:9]
                totals[host, interface.strip()] = int(received) + int(sent)
        # A script's commands may have renamed or removed an interface.
        ends = {link.name: link.far for link in self.topology.links}
        return {name: totals.get((end.host, end.interface), 0) for name, end in ends.items()}

    def _pid(self, node: str | None) -> int:
        if node is None:
            return self.ovs.daemons[0].pid
        if node == OUTSIDE:
            return 1
        if node not in self.topology.graph:
            raise BadInput(f"no node is named {node!r}; {suggestion(node, self.topology.graph)}")
        return int(self.mininet[node].pid)

    def _entering(self, host: str | None) -> list[str]:
        return [*self._cpu_limits.entering(host), "mnexec", "-a", str(self._pid(host)), "--"]

    def _build(self) -> None:
        topology, net = self.topology, self.mininet
        switches = topology.named("switch", "plain-switch")
        for switch in switches:
            net.addSwitch(switch, dpid=f"{topology.dpid(switch):x}", datapath="user")
        script = topology.script
        for host in topology.hosts:
            self._cpu_limits.add(host, net.addHost(host, ip=None).pid)
            with self.inside(host):
                syscalls.set_interface("lo", up=True)
                if not (script and script.has_ipv6):
                    syscalls.disable_ipv6()
        self_addressed = set(script.hosts if script and script.commands else ())
        for link in topology.links:
            self._add_link(link, self_addressed)
        net.built = True
        for host, address in self._managed.items():
            self._add_management_link(host, address)
        self.ovs.add_bridges(switches)
        self.links = Links(self)
        self.links.shape_as_planned()

    def _add_link(self, link: Link, self_addressed: Collection[str]) -> None:
        """The commands of a script will give the `self_addressed` hosts their addresses."""
        net, options = self.mininet, {}
        for number, end in enumerate((link.near, link.far), 1):
            options[f"intfName{number}"] = end.interface
            options[f"addr{number}"] = end.mac or net.randMac()
        made = net.addLink(link.near.node, link.far.node, link.near.port, link.far.port, **options)
        for end, interface in (link.near, made.intf1), (link.far, made.intf2):
            if end.address and end.node in self_addressed:
                interface.ip, interface.prefixLen = end.address.with_prefixlen.split("/")
            elif end.address:
                interface.setIP(str(end.address))
            if end.host:
                # The userspace datapath forwards frames as they are: ping works, and TCP hangs.
                with self.inside(end.host):
                    run_tool("ethtool", "-K", end.interface, "tx", "off")

    def _add_management_link(self, host: str, address: str) -> None:
        ours = self.management_interface(host)
        run_tool(
            *("ip", "-batch", "-"),
            stdin=f"link add {ours} up type veth peer name mgmt netns {self._pid(host)}\n"
            f"address add {MANAGEMENT_ADDRESS} peer {address} dev {ours}\n",
        )
        with self.inside(host):
            run_tool(
                *("ip", "-batch", "-"),
                stdin=f"address add {address} peer {MANAGEMENT_ADDRESS} dev mgmt\n"
                "link set mgmt up\n",
            )

    def _end_processes(self) -> None:
        # All stop before any dies, so that none reports another's end as a failure.
        for process in self.processes:
            process.signal(signal.SIGSTOP)
        for process in reversed(self.processes):
            process.kill()
        nodes = list(self.mininet.values())
        for node in nodes:
            if node.shell:
                node.shell.kill()
        for node in nodes:
            node.cleanup()


def _empty_mininet() -> Any:
    # Imported late: a machine that only validates files or runs a controller has no Mininet.
    from brokerlab.testbed.network.lab_mininet import LabMininet

    return LabMininet()
