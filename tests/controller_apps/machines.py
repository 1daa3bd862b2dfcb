"""Plain network namespaces that stand in for machines, each with an /etc of its own."""

import configparser
import os
import shlex
import subprocess
import sys
from pathlib import Path

from brokerlab.testbed.host import syscalls
from brokerlab.testbed.host.processes import Process, wait_until

_OVS_FOLDERS = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR")
_TOOLS = {
    "brokerlab": f'exec {shlex.quote(sys.executable)} -Pm brokerlab "$@"',
    "scp": 'cp -p "$2" "../${3%%:*}/${3#*:}"',
    "systemctl": 'echo "$3" >> units',
}


class Machine:
    def __init__(self, name, scratch):
        self.name, self.home = name, scratch / name
        self.processes = []
        tools = self.home / "bin"
        tools.mkdir(parents=True)
        (self.home / "state").mkdir()
        self.env = os.environ | dict.fromkeys(_OVS_FOLDERS, str(self.home))
        self.env["PATH"] = f"{tools}:{os.environ['PATH']}"
        for tool, body in _TOOLS.items():
            self.add_tool(tool, body)
        boot = (
            f"cp -a /etc etc; mount --bind etc /etc; mount --bind state /var/lib; hostname {name}; "
            "mount -t sysfs sysfs /sys; ip link set lo up; touch booted; exec sleep infinity"
        )
        argv = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", boot]
        init = Process(name, argv, self.home / "boot.log", self.env, self.home)
        wait_until((self.home / "booted").exists, name, 60, init.check)
        self.pid = init.pid
        self._enter = ["nsenter", "--net", "--mount", "--uts", "--wd", f"--target={self.pid}"]

    def add_tool(self, name, body):
        (self.home / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.home / "bin" / name).chmod(0o755)

    def inside(self):
        return syscalls.network_namespace(self.pid)

    def shell(self, script):
        argv = [*self._enter, "bash", "-euc", script]
        done = subprocess.run(
            argv, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"on {self.name}:\n{script}\n{done.stdout}{done.stderr}"
        if (units := self.home / "units").exists():
            names = units.read_text().split()
            units.unlink()
            for name in names:
                self._start_unit(name)
        return done.stdout

    def start(self, name, argv, env=(), urgent=False):
        log, env = self.home / f"{name}.log", self.env | dict(env)
        self.processes.append(Process(name, [*self._enter, *argv], log, env, urgent=urgent))

    def _start_unit(self, name):
        unit = configparser.ConfigParser()
        unit.read(self.home / "etc/systemd/system" / f"{name}.service")
        service = unit["Service"]
        if folder := service.get("StateDirectory"):
            self.shell(f"install -d -m 700 -o {service['User']} /var/lib/{folder}")
        rights = [word[4:].lower() for word in service.get("AmbientCapabilities", "").split()]
        # An installed copy is open to everyone, but a checkout may be in someone's closed home.
        files = Path(__file__), Path(sys.executable).resolve()
        if any(not up.stat().st_mode & 0o001 for file in files for up in file.parents):
            rights.append("dac_read_search")
        kept = ",".join(["-all", *(f"+{right}" for right in rights)])
        drop = ["setpriv", f"--reuid={service['User']}", f"--regid={service['User']}"]
        drop += ["--init-groups", "--no-new-privs", f"--inh-caps={kept}", f"--ambient-caps={kept}"]
        self.start(name, [*drop, *service["ExecStart"].split()], urgent="Nice" in service)

    def check(self):
        for process in self.processes:
            process.check()
