"""Replaces each part of Mininet and of Python that would act, so that it tells a Recorder.

Mininet's own logic still names, numbers and addresses everything. Only for a dry run's child.
"""

import builtins
import io
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

from mininet import clean, cli, link, moduledeps, net, node, nodelib, term, util

from brokerlab.topologies.scripts.recorder import Recorder
from brokerlab.topologies.scripts.recording import MADE_UP_MAC

_IDLE_SLEEPS = 300
"""A script that sleeps so often on one line has nothing more to do."""
_NO_PID = 2**22 + 1


def install(recorder: Recorder, end: Callable[[bool], None]) -> None:
    """`end` is called when the script is done with its network: with True, if it then idles."""
    _replace_shells(recorder)
    _replace_links(recorder)
    _replace_switches(recorder)
    _replace_net(recorder, end)
    _replace_programs(recorder)
    _replace_waits(recorder, end)


def _patch(owner: object, **replacements: object) -> None:
    for name, replacement in replacements.items():
        setattr(owner, name, replacement)


def _patch_functions(module: object, **replacements: object) -> None:
    """Also in Mininet's modules, which have imported them by name."""
    users = [each for name, each in sys.modules.items() if name.startswith("mininet.")]
    for name, replacement in replacements.items():
        original = getattr(module, name)
        for each in (module, *users):
            if getattr(each, name, None) is original:
                setattr(each, name, replacement)


def _returning(value: object = None) -> Callable[..., object]:
    return lambda *arguments, **options: value


def _line(words: tuple[Any, ...]) -> str:
    """The text that Mininet makes of a command's arguments."""
    return " ".join(map(str, words[0] if len(words) == 1 and isinstance(words[0], list) else words))


class _Process:
    """Stands in for a Popen. Its command runs in the background, unless the script waits for it."""

    pid, returncode = _NO_PID, 0

    def __init__(self, recorder: Recorder, owner: Any, args: Any, options: dict[str, Any]) -> None:
        self.args = args
        is_list = isinstance(args, list | tuple)
        text = (
            shlex.join(map(str, args)) if is_list and not options.get("shell") else _line((args,))
        )
        changed = (options.get("env") or {}).items() - os.environ.items()
        steps = [f"export {shlex.quote(f'{name}={value}')}" for name, value in sorted(changed)]
        if options.get("cwd"):
            steps.append(f"cd {shlex.quote(str(options['cwd']))}")
        self._foreground = f"( {'; '.join([*steps, text])} )"
        self._recorder, self._owner = recorder, owner
        self._command = recorder.run(owner, f"{self._foreground} &")
        is_text = any(options.get(key) for key in ("text", "universal_newlines", "encoding"))
        self.stdin, self.stdout, self.stderr = (
            io.StringIO() if is_text else io.BytesIO() for _ in range(3)
        )

    def wait(self, timeout: float | None = None) -> int:
        commands = self._recorder.commands
        if commands and commands[-1] is self._command:
            commands.pop()
            self._recorder.run(self._owner, self._foreground)
        return 0

    def communicate(self, input: object = None, timeout: float | None = None) -> tuple[Any, Any]:
        self.wait()
        return self.stdout.read(), self.stderr.read()

    def poll(self) -> int:
        return 0

    def send_signal(self, number: int = signal.SIGTERM) -> None:
        self._recorder.skipped("send a signal")

    kill = terminate = send_signal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.wait()


def _replace_shells(recorder: Recorder) -> None:
    def start_shell(self: Any, mnopts: object = None) -> None:
        self.pid = _NO_PID
        if self.inNamespace and not isinstance(self, node.Switch | node.Controller):
            recorder.inherit(self)

    def cmd(self: Any, *words: Any, **_: Any) -> str:
        recorder.run(self, _line(words))
        return ""

    def send(self: Any, *words: Any, **_: Any) -> None:
        recorder.run(self, f"{_line(words).rstrip('& ')} &")
        recorder.was_misled = True  # It will find no output to wait for.

    def popen(self: Any, *words: Any, **options: Any) -> _Process:
        args: Any = words[0] if len(words) == 1 else list(words)
        is_split = isinstance(args, str) and not options.get("shell")
        return _Process(recorder, self, args.split() if is_split else args, options)

    def limit_cpu(self: Any, f: float, sched: str | None = None) -> None:
        recorder.cpu[self.name] = f
        if (sched or self.sched) != "cfs":
            recorder.unused_options.add("sched")

    def config(self: Any, cpu: float | None = None, **options: Any) -> object:
        self.params.pop("cpu", None)
        self.setParam({}, "setCPUFrac", cpu=cpu)
        return node.Node.config(self, **options)

    _patch(node.Node, cmd=cmd, sendCmd=send, popen=popen, checkSetup=_returning())
    _patch(node.Node, startShell=start_shell)
    _patch(node.Node, waitOutput=_returning(""), monitor=_returning(""), terminate=_returning())
    _patch(node.Node, sendInt=lambda *_, **__: recorder.skipped("send a signal"))
    _patch(node.CPULimitedHost, inited=True, _rtGroupSched=True, popen=popen, config=config)
    _patch(node.CPULimitedHost, setCPUFrac=limit_cpu)
    _patch(node.CPULimitedHost, setCPUs=lambda *_, **__: recorder.unused_options.add("cores"))
    _patch(nodelib.NAT, __init__=node.Node.__init__, config=node.Node.config)
    _patch_functions(moduledeps, pathCheck=_returning(), moduleDeps=_returning())


def _replace_links(recorder: Recorder) -> None:
    make_link, numbers = link.Link.__init__, itertools.count(1)

    def init(self: Any, *arguments: Any, **options: Any) -> None:
        make_link(self, *arguments, **options)
        recorder.links.append(self)
        recorder.interface_names |= {end: end.name for end in (self.intf1, self.intf2)}

    def shape(self: Any, bw: float | None = None, **options: Any) -> object:
        recorder.tc_options[self] = {"bw": bw, **options}
        return link.Intf.config(self, **options)

    def set_mac(self: Any, macstr: str) -> object:
        if re.match(r"[0-9a-f]?[13579bdf]:", macstr, re.IGNORECASE):
            recorder.notes.add(f"{self} keeps its own MAC address: {macstr} is a multicast one")
            return ""
        self.mac = macstr
        return self.ifconfig("down hw ether", macstr, "up")

    def made_up_mac() -> str:
        return f"{MADE_UP_MAC}:{next(numbers).to_bytes(3).hex(':')}"

    _patch(link.Link, __init__=init)
    _patch(link.TCIntf, config=shape)
    _patch(link.Intf, setMAC=set_mac, rename=lambda self, newname: recorder.rename(self, newname))
    _patch(link.Intf, delete=lambda self: self.node.delIntf(self))
    _patch(link.Intf, updateIP=link.Intf.IP, updateMAC=link.Intf.MAC)
    _patch(net.Mininet, randMac=staticmethod(made_up_mac))
    _patch_functions(util, makeIntfPair=_returning())


def _replace_switches(recorder: Recorder) -> None:
    default_dpid = node.Switch.defaultDpid

    def start(self: Any, controllers: list[Any]) -> None:
        recorder.controllers_of[self.name] = controllers

    def dpid(self: Any, dpid: object = None) -> object:
        """Zero lets the lab choose, where Mininet wants a number in the name."""
        return default_dpid(self, str(dpid or "")) if dpid or _has_digit(self.name) else "0"

    for kind in (node.OVSSwitch, node.UserSwitch, node.IVSSwitch, nodelib.LinuxBridge):
        _patch(kind, start=start, setup=_returning(), connected=_returning(True))
        _patch(kind, stop=lambda *_, **__: recorder.skipped("stop a switch"))
    _patch(node.Switch, defaultDpid=dpid, stp=False)
    _patch(node.OVSBridge, connected=_returning(True))
    _patch(node.OVSSwitch, batchStartup=_returning([]), attach=_returning(), OVSVersion="3.0")
    _patch(node.OVSSwitch, vsctl=lambda self, *words, **_: self.cmd("ovs-vsctl", *words))
    for kind in (node.Controller, node.RemoteController, node.OVSController):
        _patch(kind, checkListening=_returning(), isAvailable=_returning("controller"))
        _patch(kind, start=_returning(), stop=_returning(), isListening=_returning(True))


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _replace_net(recorder: Recorder, end: Callable[[bool], None]) -> None:
    make_net = net.Mininet.__init__

    def init(self: Any, *arguments: Any, **options: Any) -> None:
        recorder.nets[:] = [*(each for each in recorder.nets if len(each)), self]
        make_net(self, *arguments, **options)

    def prompt(self: Any, mininet: Any, stdin: object = None, script: object = None) -> None:
        if script:
            recorder.note("the prompt's commands in a file are not run")
        end(True)

    def testing(name: str, answer: object) -> Callable[..., object]:
        def test(*arguments: object, **options: object) -> object:
            recorder.test(name)
            return answer

        return test

    def terminal(*arguments: object, **options: object) -> list[object]:
        recorder.note("no terminal is opened, and its command is not run")
        return []

    answers = {"ping": 0.0, "pingAll": 0.0, "pingFull": [], "iperf": ["", ""]}
    for name, answer in (answers | {"runCpuLimitTest": [], "monitor": []}).items():
        setattr(net.Mininet, name, testing(name, answer))
    _patch(net.Mininet, __init__=init, inited=True, stop=lambda self: end(False))
    _patch(net.Mininet, waitConnected=_returning(True), startTerms=terminal)
    _patch(cli.CLI, __init__=prompt)
    _patch(clean.Cleanup, cleanup=_returning())  # A new lab has nothing to clean.
    _patch(util.numCores, ncores=os.cpu_count())
    _patch_functions(clean, cleanup=_returning())
    _patch_functions(term, makeTerm=terminal, makeTerms=terminal, runX11=terminal)
    _patch_functions(
        term, tunnelX11=lambda *_, **__: (None, terminal()), cleanUpScreens=_returning()
    )
    _patch_functions(util, waitListening=_returning(True), fixLimits=_returning())
    _patch_functions(util, pmonitor=testing("pmonitor", []))


def _replace_programs(recorder: Recorder) -> None:
    class Popen(_Process):
        def __init__(self, args: Any, *more: Any, **options: Any) -> None:
            if not recorder.is_called_by_script():
                raise FileNotFoundError("no program runs while a script is read")
            super().__init__(recorder, None, args, options)

        def __class_getitem__(cls, item: object) -> type:
            return cls

    def run(*words: Any, **options: Any) -> tuple[str, str, int]:
        """Only a search for a program can be answered now."""
        if sought := re.fullmatch(r"(?:which|command -v) ([\w.-]+)( *[12&]?>.*)?", _line(words)):
            found = shutil.which(sought[1], path=f"{os.environ.get('PATH')}:/usr/sbin:/sbin")
            return (f"{found}\n", "", 0) if found else ("", "", 1)
        recorder.run(None, _line(words))
        return "", "", 0

    def system(command: str) -> int:
        return run(command)[2]

    _patch_functions(subprocess, Popen=Popen)
    _patch_functions(util, errRun=run)
    # Scripts check for root, which a lab has and a validation need not.
    _patch(os, system=system, getuid=_returning(0), geteuid=_returning(0))


def _replace_waits(recorder: Recorder, end: Callable[[bool], None]) -> None:
    sleeps: Counter[str] = Counter()

    def sleep(seconds: float) -> None:
        place = recorder.place
        sleeps[place] += 1
        if sleeps[place] > _IDLE_SLEEPS:
            recorder.end_loop(place)
            end(True)
        recorder.pause(seconds)

    def ask(prompt: object = "") -> None:
        if not recorder.has_started:
            raise EOFError("a lab has no keyboard; give the script what it needs by `args`")
        recorder.note("the network is taken as it is when the script first waits for a key")
        end(True)

    _patch_functions(time, sleep=sleep)
    _patch(builtins, input=ask)
    _patch(signal, pause=lambda: end(True))
