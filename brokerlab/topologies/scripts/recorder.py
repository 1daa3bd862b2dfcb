"""Notes what a script asks of Mininet, whose classes `stand_ins` has made to do nothing else."""

import ast
import copy
import functools
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from mininet import node as nodes
from mininet.nodelib import LinuxBridge

from brokerlab.formats import dry_run, user_code
from brokerlab.topologies.commands import Command
from brokerlab.topologies.scripts import shell
from brokerlab.topologies.scripts.recording import Cable, Host, Notes, Port, Recording, Switch

MAX_COMMANDS = 20_000
MAX_PAUSE_S = 30

_SLEEPS_CUT = f"the script's sleeps are cut to {MAX_PAUSE_S} s in all"
_SHAPING = ("bw", "delay", "jitter", "loss", "max_queue_size")
_HONOURED = {
    *("ip", "mac", "defaultRoute", "lo", "privateDirs", "inNamespace", "isSwitch", "ifconfig"),
    *("up", "use_htb", "subnet"),
}
_PASSES_COMMANDS_ON = ("subprocess", "os", "mininet.util")
_PASSES_ON = ("cmd", "cmdPrint", "sendCmd", "pexec", "vsctl", "dpctl")
_RUNS_OR_PRINTS = (
    *("system", "run", "call", "check_call", "check_output", "quietRun", "errRun", "errFail"),
    *("wait", "communicate", "print", "info", "output", "debug", "warn", "error", "write"),
)


class Recorder:
    def __init__(self, script: Path | None) -> None:
        self._script = script
        self.reset()

    def reset(self) -> None:
        self.nets: list[Any] = []
        self.links: list[Any] = []
        self.commands: list[Command] = []
        self.notes = Notes()
        self.unused_options: set[str] = set()
        self.cpu: dict[str, float] = {}
        self.interface_names: dict[Any, str] = {}
        self.tc_options: dict[Any, dict[str, Any]] = {}
        self.controllers_of: dict[str, list[Any]] = {}
        """Those that each switch was started with."""
        self.before_test: Recording | None = None
        self.was_misled = False
        """Whether the script got a made-up answer, which may be why it fails later."""
        self._inherited: list[Command] = []
        self._paused_s = 0.0
        self._first_pauses: dict[str, int] = {}

    @property
    def has_started(self) -> bool:
        return bool(self.controllers_of) or any(net.built for net in self.nets)

    def _is_script(self, frame: FrameType) -> bool:
        path = Path(frame.f_code.co_filename)
        return path == self._script or (path.suffix == ".py" and user_code.is_users(path))

    def script_frame(self) -> FrameType | None:
        """The innermost call of the user's, unless a library is being imported meanwhile."""
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
            if self._is_script(frame):
                return frame
            if frame.f_code is dry_run.call.__code__:
                return None
            frame = frame.f_back
        return None

    @property
    def place(self) -> str:
        frame = self.script_frame()
        return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""

    def is_called_by_script(self) -> bool:
        """Whether the user wrote the present command, and not Mininet or another library."""
        frame: FrameType | None = sys._getframe(1)
        while frame and not self._is_script(frame):
            module = frame.f_globals.get("__name__", "")
            passes_on = module == "mininet.node" and frame.f_code.co_name in _PASSES_ON
            if not (passes_on or module in _PASSES_COMMANDS_ON or module.startswith(__package__)):
                return False
            frame = frame.f_back
        return frame is not None

    def note(self, remark: str) -> None:
        self.notes.add(remark, self.place)

    def skipped(self, act: str) -> None:
        if self.script_frame():
            self.was_misled = True
            self.note(f"the lab does not {act} for the script")

    def test(self, name: str) -> None:
        """The script tries its network."""
        if self.before_test is None and self.nets:
            self.before_test = self.snapshot()
            self.before_test.notes.add(
                f"the network is taken as it is at `{name}`; the script's experiment is not run",
                self.place,
            )
        self.was_misled = True
        self.note(f"`{name}` is not run; a workload can test the network")

    def run(self, node: Any, text: str) -> Command | None:
        """A command for a node's shell. With no node, it is for the machine's."""
        text, is_scripts = text.strip(), self.is_called_by_script()
        is_host = node is not None and not isinstance(node, nodes.Switch | nodes.Controller)
        owner = node.name if is_host else None
        if not text or (node is None and not is_scripts):
            return None
        if shell.is_test(text):
            self.test(shell.program(text))
        elif reason := shell.why_not_run(text, on_host=is_host and node.inNamespace):
            self.was_misled = True
            self.note(reason)
        else:
            if is_scripts and self._is_answer_used():
                self.was_misled = True
                self.note("the script is given no output of this command, which runs only later")
            return self._add(Command(owner, text, self.place, is_mininets=not is_scripts))
        return None

    def pause(self, seconds: float) -> None:
        """A sleep is kept only where it may wait for a program on a host."""
        self._first_pauses.setdefault(self.place, len(self.commands))
        if any(command.host and not command.is_mininets for command in self.commands):
            allowed_s = min(seconds, MAX_PAUSE_S - self._paused_s)
            self._paused_s += allowed_s
            if allowed_s < seconds:
                self.note(_SLEEPS_CUT)
            if allowed_s > 0:
                host = next(command.host for command in self.commands if command.host)
                self._add(Command(host, f"sleep {allowed_s:.3f}", self.place))

    def inherit(self, host: Any) -> None:
        """A host has been made, after the script may have changed the machine's defaults."""
        for command in self._inherited:
            self._add(replace(command, host=host.name))

    def end_loop(self, place: str) -> None:
        """The script goes round for ever, with a sleep at this place. Keep none of its rounds."""
        first = self._first_pauses[place]
        if any(not command.text.startswith("sleep ") for command in self.commands[first:]):
            self.note("the script's endless loop is not run")
        del self.commands[first:]
        self.notes.places.pop(_SLEEPS_CUT, None)

    def _add(self, command: Command) -> Command:
        if len(self.commands) >= MAX_COMMANDS:
            raise ValueError(f"a script may give up to {MAX_COMMANDS:,} commands")
        command.is_after_start = bool(self.controllers_of)
        self.commands.append(command)
        if shell.is_inherited(command):
            self._inherited.append(command)
        return command

    def _is_answer_used(self) -> bool:
        frame = self.script_frame()
        return bool(frame and frame.f_lineno not in _lines_of_bare_calls(frame.f_code.co_filename))

    def rename(self, interface: Any, name: str) -> None:
        """Have an interface bear a new name from the start."""
        old = re.compile(rf"(?<![\w-]){re.escape(interface.name)}(?![\w-])")
        for command in self.commands:
            command.text = old.sub(name, command.text)
        interface.node.nameToIntf[name] = interface.node.nameToIntf.pop(interface.name)
        self.interface_names[interface] = interface.name = name

    def snapshot(self) -> Recording:
        """The network as it is now."""
        if len(self.nets) > 1:
            raise ValueError("it builds several networks at once; a lab has one")
        net = self.nets[0]
        if not net.built:
            net.build()
        links = [link for link in self.links if link.intf1 and link.intf2]
        linked = [interface.node for link in links for interface in (link.intf1, link.intf2)]
        everyone = list(dict.fromkeys([*net.hosts, *net.switches, *linked]))
        recording = Recording(
            Path.cwd(), [], [], [], [], {*self.unused_options}, copy.deepcopy(self.notes)
        )
        for node in everyone:
            self._add_node(node, net, recording)
        recording.cables = [self._cable(link, recording) for link in links]
        names = {None, *(node.name for node in everyone)}
        recording.commands = [copy.copy(each) for each in self.commands if each.host in names]
        for controller in net.controllers:
            if type(controller) not in (nodes.Controller, nodes.OVSController):
                recording.notes.add(
                    "the script's controllers are not used: the lab does the switching, unless "
                    "the scenario gives `apps` or `controller`"
                )
        return recording

    def _add_node(self, node: Any, net: Any, recording: Recording) -> None:
        if type(node).__module__.startswith("mininet."):  # A user's class reads its own options.
            recording.unused_options |= _unused(node.params)
        for interface in node.intfList():
            if not interface.link and interface.name != "lo":
                recording.notes.add(f"{interface} is left out: it is not the end of a link")
        if isinstance(node, nodes.Switch):
            controllers = self.controllers_of.get(node.name, net.controllers)
            recording.switches.append(_switch(node, bool(controllers), recording))
            return
        recording.hosts.append(Host(node.name, self.cpu.get(node.name)))
        if not node.inNamespace:
            recording.notes.add(f"{node} is a host like the others, with no way out of the lab")

    def _cable(self, link: Any, recording: Recording) -> Cable:
        ends = link.intf1, link.intf2
        near, far = (
            Port(end.node.name, end.node.ports[end], self.interface_names[end], end.mac)
            for end in ends
        )
        options = []
        for end in ends:
            given = self.tc_options.get(end, {})
            options.append({key: given[key] for key in _SHAPING if given.get(key)})
            shapes = {*_SHAPING} if end in self.tc_options else set()
            recording.unused_options |= _unused(end.params | given) - shapes
        if options[0] != options[1]:
            recording.notes.add(f"both directions of {near.node}-{far.node} are shaped alike")
        return Cable((near, far), options[1] | options[0])


def _unused(options: dict[str, Any]) -> set[str]:
    return {key for key, value in options.items() if value} - _HONOURED


def _switch(node: Any, has_controller: bool, recording: Recording) -> Switch:
    if isinstance(node, nodes.UserSwitch | nodes.IVSSwitch | LinuxBridge):
        recording.notes.add(f"Open vSwitch stands in for {type(node).__name__}")
    elif not isinstance(node, nodes.OVSSwitch):
        raise ValueError(f"{node} is a {type(node).__name__}; a lab's switches are Open vSwitch")
    protocols = getattr(node, "protocols", None)
    if protocols and "openflow13" not in str(protocols).lower():
        recording.unused_options.add("protocols")
    recording.unused_options |= {key for key in ("listenPort", "inband") if vars(node).get(key)}
    is_bridge = isinstance(node, nodes.OVSBridge | LinuxBridge)
    is_standalone = is_bridge or getattr(node, "failMode", None) == "standalone"
    return Switch(
        node.name,
        int(node.dpid, 16) or None,
        has_controller and not is_bridge,
        is_standalone,
        has_stp=is_standalone and bool(node.stp),
    )


@functools.cache
def _lines_of_bare_calls(file: str) -> set[int]:
    """The lines of the statements that keep no value: a call, or the printing of its result."""
    lines: set[int] = set()
    for statement in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
            function = ast.unparse(statement.value.func).rpartition(".")[2]
            is_bare = isinstance(statement, ast.Expr) and function in _PASSES_ON + _RUNS_OR_PRINTS
            if is_bare or function.lower() == "popen":
                lines.update(range(statement.lineno, (statement.end_lineno or 0) + 1))
    return lines
