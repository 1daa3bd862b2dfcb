"""How another terminal finds the labs that are running, and enters one.

Each lab answers on an abstract Unix socket, which needs no file and ends with its process. Root
must be at both ends.
"""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.testbed.host import requirements, syscalls
from brokerlab.testbed.network.network import OUTSIDE, Network

_PREFIX = "brokerlab-lab-"


@dataclass(frozen=True)
class RunningLab:
    id: str
    pid: int
    """Its owner, as the one who asks sees it."""
    mode: str
    folder: str
    nodes: dict[str, int]
    """A process on each node, as the lab sees it."""
    links: dict[str, tuple[str, str]]
    """Each link's switch, and the interface there."""
    env: dict[str, str]
    tools: dict[str, str]
    """By node, a folder that goes first on the PATH there."""

    def run(self, node: str, argv: Sequence[str]) -> int:
        """Run a command on a node, with our files and signals. It ends when the lab does."""
        if node not in self.nodes:
            raise BadInput(f"no node is named {node!r}; {suggestion(node, self.nodes)}")
        env = {**os.environ, **self.env, "PATH": requirements.search_path(self.tools.get(node))}
        from brokerlab.testbed.host import init_process

        syscalls.join(self.pid)
        if not shutil.which(argv[0], path=env["PATH"]):
            raise BadInput(f"no program {argv[0]!r} is on the PATH; sudo has a PATH of its own")
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, init_process.SIGNALS)
        if not (child := os.fork()):
            syscalls.signal_when_parent_dies(signal.SIGKILL)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execvpe("mnexec", ["mnexec", "-a", str(self.nodes[node]), "--", *argv], env)
        return init_process.supervise(child)

    def link(self, name: str) -> tuple[str, str]:
        near, _, far = name.lower().partition("-")
        if found := self.links.get(f"{near}-{far}") or self.links.get(f"{far}-{near}"):
            return found
        raise BadInput(f"no link is named {name!r}; {suggestion(name, self.links)}")


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = struct.unpack(
        "3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return pid, uid


@contextlib.contextmanager
def announcing(
    network: Network,
    mode: str,
    folder: Path,
    variables: Mapping[str, str],
    tools: Mapping[str, str],
) -> Iterator[None]:
    """Let other terminals find this lab meanwhile."""
    name, links = secrets.token_hex(3), network.topology.links
    description = {
        "id": name,
        "mode": mode,
        "folder": str(folder),
        "nodes": {name: node.pid for name, node in network.mininet.items()},
        "links": {link.name: (link.far.node, link.far.interface) for link in links},
        "env": {**variables, "OVS_RUNDIR": os.environ["OVS_RUNDIR"]},
        "tools": tools,
    }
    answer = json.dumps(description).encode()
    with network.inside(OUTSIDE):
        server = socket.socket(socket.AF_UNIX)

    def serve() -> None:
        while True:
            try:
                connection, _ = server.accept()
            except OSError:
                return
            with connection, contextlib.suppress(OSError):
                if _peer(connection)[1] == 0:
                    connection.sendall(answer)

    with server:
        server.bind(f"\0{_PREFIX}{name}")
        server.listen()
        threading.Thread(target=serve, name="registry", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)


def running() -> list[RunningLab]:
    requirements.demand({})
    names = {word[1:] for word in Path("/proc/net/unix").read_bytes().split() if word[:1] == b"@"}
    labs = []
    for name in sorted(name for name in names if name.startswith(_PREFIX.encode())):
        with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError, ValueError):
            connection.settimeout(5)
            connection.connect(b"\0" + name)
            pid, uid = _peer(connection)
            if pid and uid == 0:
                labs.append(RunningLab(pid=pid, **json.load(connection.makefile())))
    return labs


def find(name: str | None) -> RunningLab:
    labs = {lab.id: lab for lab in running()}
    if not labs:
        raise CannotRun("no lab is running; start one with `brokerlab shell FILE`")
    if name is None and len(labs) == 1:
        return next(iter(labs.values()))
    if name not in labs:
        cause = f"no running lab has the id {name!r}" if name else "say which lab with --lab"
        raise BadInput(f"{cause}; `brokerlab ps` lists {', '.join(labs)}")
    return labs[name]
