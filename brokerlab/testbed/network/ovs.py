"""A private Open vSwitch, on the userspace datapath unless the environment asks otherwise."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.testbed.host import syscalls
from brokerlab.testbed.host.processes import Process, run_tool, wait_until
from brokerlab.topologies.topology import Topology

_FOLDERS = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR")
_DATAPATH_TYPES = {"userspace": "netdev", "kernel": "system"}
_PORT_BUFFER_BYTES = 4 << 20
"""The userspace datapath reads each port from a socket, and has no setting for its buffer. The
kernel's default holds 90 full frames, so a busy switch would look like a lossy link."""


def chosen_datapath() -> str:
    name = os.environ.get("BROKERLAB_DATAPATH", "").lower() or "userspace"
    if name not in _DATAPATH_TYPES:
        raise BadInput(f"BROKERLAB_DATAPATH is {name!r}; choose from {', '.join(_DATAPATH_TYPES)}")
    if name == "kernel" and not Path("/sys/module/openvswitch").exists():
        raise CannotRun("the kernel datapath needs its module; run `sudo modprobe openvswitch`")
    return name


class OpenVSwitch:
    """The bridges of one topology. While it runs, `ovs-vsctl` and `ovs-ofctl` talk to it."""

    def __init__(self, topology: Topology, folder: Path, logs: Path) -> None:
        self._topology = topology
        self._folder = folder
        self._logs = logs
        self._controllers: Sequence[str] = ()
        self._learning = False
        self._pinned: dict[tuple[str, int], Sequence[str]] = {}
        self.removed: set[str] = set()
        """The switches that a fault has taken away."""
        self.datapath = chosen_datapath()
        self.daemons: list[Process] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700)
        before = {name: os.environ.get(name) for name in _FOLDERS}
        os.environ.update(dict.fromkeys(_FOLDERS, str(self._folder)))
        try:
            database, socket = self._folder / "conf.db", self._folder / "db.sock"
            run_tool("ovsdb-tool", "create", database)
            self._daemon("ovsdb-server", str(database), f"--remote=punix:{socket}")
            wait_until(socket.exists, "Open vSwitch", 30, self.daemons[0].check)
            self.vsctl("--retry", "--no-wait", "init")
            flags = [] if self.datapath == "kernel" else ["--disable-system"]
            self._daemon("ovs-vswitchd", *flags)
            yield
        finally:
            for daemon in self.daemons:
                daemon.kill()
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value

    def vsctl(self, *arguments: str) -> str:
        return run_tool("ovs-vsctl", "--timeout=60", *arguments)

    def ofctl(self, *arguments: str, stdin: str = "") -> str:
        return run_tool("ovs-ofctl", "-O", "OpenFlow13", *arguments, stdin=stdin)

    def add_bridges(self, switches: Sequence[str]) -> None:
        """Create these switches with their ports. An OpenFlow switch starts with no rule."""
        words: list[str] = []
        for switch in switches:
            learns = self._topology.learns_alone(switch)
            words += ["--", "add-br", switch, "--", "set", "bridge", switch]
            words += [f"datapath_type={_DATAPATH_TYPES[self.datapath]}"]
            words += [f"fail_mode={'standalone' if learns else 'secure'}"]
            words += [f"other_config:datapath-id={self._topology.dpid(switch):016x}"]
            words += ["other_config:disable-in-band=true"]
            for link in self._topology.links_of(switch):
                end = link.end_at(switch)
                words += ["--", "add-port", switch, end.interface]
                words += ["--", "set", "interface", end.interface, f"ofport_request={end.port}"]
        if words:
            self.vsctl(*words)
            syscalls.size_packet_sockets(self.daemons[-1].pid, _PORT_BUFFER_BYTES)
        self.removed -= set(switches)
        openflow = [switch for switch in switches if switch in self._topology.switches]
        if self._controllers:
            self._attach(openflow)
        elif self._learning:
            self._learn(openflow)
        for (switch, cookie), rules in list(self._pinned.items()):
            if switch in switches:
                self.pin(switch, cookie, rules)

    def pin(self, switch: str, cookie: int, rules: Sequence[str]) -> None:
        """Replace the rules with this cookie, in one step. They return with a restarted switch."""
        self._pinned[switch, cookie] = rules
        if not rules:
            del self._pinned[switch, cookie]
        if switch in self.removed:
            return
        lines = [f"delete cookie={cookie}/-1", *(f"add cookie={cookie},{rule}" for rule in rules)]
        self.ofctl("--bundle", "add-flows", switch, "-", stdin="\n".join(lines))

    def purge_cache(self) -> None:
        """Make changed rules apply from the next packet on."""
        run_tool("ovs-appctl", "revalidator/purge")

    def remove_bridge(self, switch: str) -> None:
        self.removed.add(switch)
        self.vsctl("--if-exists", "del-br", switch)

    def connect(self, controllers: Sequence[str]) -> None:
        """Point every OpenFlow switch at these targets, such as `tcp:127.0.0.1:6653`."""
        self._controllers = controllers
        self._attach(self._topology.switches)

    def is_connected(self) -> bool:
        """Whether every switch has shaken hands with a controller."""
        log = self.daemons[-1].log.read_text(errors="replace")  # The database is 5 s behind.
        return set(re.findall(r"(\w+)<->\S+: connected", log)) >= set(self._topology.switches)

    def keep_cache_small(self) -> None:
        """Suit the userspace datapath to rules that come and go with each connection.

        After every change of a rule it checks all its cached flows, which with thousands of clients
        takes a whole core. A packet that finds no cached flow costs it only a little more.
        """
        if self.datapath == "userspace":
            settings = "other_config:flow-limit=256", "other_config:max-idle=1000"
            self.vsctl("set", "Open_vSwitch", ".", *settings)

    def has_spanning_tree(self) -> bool:
        """Whether every port that runs STP or RSTP has come to forward or to block."""
        states = self.vsctl("--bare", "--columns=status,rstp_status", "list", "port").lower()
        return "state=" in states and not re.search(r"state=(listening|learning)", states)

    def learn(self) -> None:
        """Do without a controller: every OpenFlow switch acts as a plain one."""
        self._controllers, self._learning = (), True
        self._learn(self._topology.switches)

    def _learn(self, switches: Sequence[str]) -> None:
        for switch in switches:
            self.ofctl("add-flow", switch, "priority=0,actions=NORMAL")

    def _attach(self, switches: Sequence[str]) -> None:
        words: list[str] = []
        for switch in switches:
            ids = [f"@{switch}c{number}" for number in range(len(self._controllers))]
            for row, target in zip(ids, self._controllers, strict=True):
                # One second is the least back-off that OVS takes; its default grows to eight.
                words += ["--", f"--id={row}", "create", "controller", f'target="{target}"']
                words += ["max_backoff=1000", "controller_queue_size=512"]
            words += ["--", "set", "bridge", switch, f"controller=[{','.join(ids)}]"]
        if words:
            self.vsctl(*words)

    def _daemon(self, program: str, *arguments: str) -> None:
        argv = [program, *arguments, "--pidfile", "-vsyslog:off", "-vconsole:info"]
        log = self._logs / f"{program}.log"
        self.daemons.append(Process(program, argv, log, os.environ, urgent=True))
