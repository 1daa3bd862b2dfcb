"""The `power-off` fault: a host or a switch loses all that it runs, and its links, at once."""

import contextlib
import os
import signal
from pathlib import Path

import psutil

from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Undo
from brokerlab.testbed.host import sockets
from brokerlab.testbed.host.processes import Process


def power_off(context: Context, node: str) -> Undo:
    """Returns what brings back the links, and then the programs that were running."""
    links, programs = context.network.links, programs_of(context, node)
    cables = links.cables(node)
    with contextlib.ExitStack() as undo:
        # The programs stand still until their links are dead, so that no FIN or reset gets out.
        undo.callback(context.supervisor.hold(programs, signal.SIGSTOP))
        links.cut(cables, 1)
        undo.callback(links.cut, cables, -1)
        links.silence(cables, 1)  # A queue or a delay would keep a packet until the power is back.
        undo.callback(links.silence, cables, -1)
        if node in context.topology.hosts:
            with context.inside(node):
                sockets.abort(each for each in sockets.listed() if not each.is_listening)
        undo.callback(context.supervisor.hold(programs, signal.SIGKILL))
        if node in context.topology.hosts:
            _kill_the_rest(context, node)
            for forget in context.on_power_off:
                forget(node)
        else:
            undo.callback(context.network.stop_switch(node))
        return undo.pop_all().close


def programs_of(context: Context, node: str) -> list[Process]:
    """Those that the lab started on a host, or the controllers of a switch."""
    if node in context.topology.switches:
        names = [name for each in context.components_of(Controllers) for name in each.names]
        return [process for name in names for process in context.processes[name]]
    on_host = (process for process in context.network.processes if process.host == node)
    return [process for process in on_host if process not in context.instruments]


def _kill_the_rest(context: Context, host: str) -> None:
    """Kill what programs left outside their process groups, and what a user started by hand."""
    shell = context.network.mininet[host].pid  # It holds the host's namespace open.
    namespace = Path(f"/proc/{shell}/ns/net").readlink()
    instruments = {process.pid for process in context.instruments}
    for pid in set(psutil.pids()) - {shell, os.getpid()}:
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            is_here = Path(f"/proc/{pid}/ns/net").readlink() == namespace
            if is_here and os.getpgid(pid) not in instruments:
                os.kill(pid, signal.SIGKILL)
