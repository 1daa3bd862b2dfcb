"""The I/O around a `Controller`: it talks OpenFlow to each switch, on one asyncio loop."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from random import SystemRandom
from typing import Any

from os_ken.ofproto import ofproto_v1_3 as ofp

from brokerlab.controller_apps.controller import Controller
from brokerlab.controller_apps.master import Master
from brokerlab.controller_apps.openflow import codec, messages, rules
from brokerlab.controller_apps.virtual_ip.policies import Policy
from brokerlab.formats.control import Clients, View
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.controller import ControllerEvent, ControllerWarning

LONGEST_STEP_S = 0.2
"""Our clock skips the rest of a longer gap: the network was not silent, we were not running."""
SHORTEST_WAIT_S = 0.001


class SwitchConnections:
    def __init__(
        self, config: ControllerConfig, policy: Policy, emit: Callable[[ControllerEvent], object]
    ) -> None:
        self._config = config
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._controller = Controller(config, policy, SystemRandom(), time.time)
        self._datapaths: dict[int, Any] = {}
        self._partial_dumps: dict[int, list[rules.Found]] = {}
        self._now, self._real_now = 0.0, time.monotonic()
        self._step_pending = self._must_decide = self._is_stopped = False
        self._timer: asyncio.TimerHandle | None = None
        self.view: View | None = None
        self.clients: Clients | None = None
        self.tell_listeners: Callable[[View | Clients], None] = lambda message: None
        self.on_mastered: Callable[[Any, int], None] = lambda datapath, generation: None
        self.wake()

    @property
    def master(self) -> Master | None:
        return self._controller.master

    def now(self) -> float:
        before, self._real_now = self._real_now, time.monotonic()
        self._now += min(self._real_now - before, LONGEST_STEP_S)
        return self._now

    def connected(self, datapath: Any) -> None:
        self._close(datapath.id)
        self._datapaths[datapath.id] = datapath
        datapath.send(codec.subscription())
        carriers = {number: self._usable(port) for number, port in datapath.ports.items()}
        self._controller.connected(datapath.id, carriers, self.now())
        self.wake()

    def disconnected(self, datapath: Any) -> None:
        dpid = datapath.id
        if self._datapaths.get(dpid) is datapath:
            self._controller.disconnected(dpid)
            self._close(dpid)

    def _close(self, dpid: int) -> None:
        self._partial_dumps.pop(dpid, None)
        if datapath := self._datapaths.pop(dpid, None):
            datapath.close()

    def received(self, datapath: Any, message: messages.Message) -> None:
        dpid = datapath.id
        if self._datapaths.get(dpid) is not datapath:
            return
        if isinstance(message, messages.DumpReply):
            self._partial_dumps.setdefault(dpid, []).extend(message.rules)
            if message.has_more:
                return
            message = messages.DumpReply(message.table, self._partial_dumps.pop(dpid))
        self.wake(decide=self._controller.received(dpid, message, self.now()))

    def parsed(self, message: Any) -> None:
        """Take a message that os-ken has parsed."""
        datapath = message.datapath
        if decoded := codec.decode(message):
            self.received(datapath, decoded)
        elif message.msg_type == ofp.OFPT_PORT_STATUS:
            carrier = message.reason != ofp.OFPPR_DELETE and self._usable(message.desc)
            self.received(datapath, messages.PortChanged(message.desc.port_no, carrier))
        elif message.msg_type == ofp.OFPT_ERROR:
            kind = ofp.ofp_error_code_to_str(message.type, message.code)
            cause = f"{kind} ({bytes(message.data).hex()})"
            self._emit(ControllerWarning(f"switch {datapath.id:#x} refused a message: {cause}"))

    def _usable(self, port: Any) -> bool:
        name = port.name.decode(errors="replace")
        ignored = any(fnmatchcase(name, pattern) for pattern in self._config.ignore_ports)
        return codec.has_carrier(port) and not ignored

    def wake(self, decide: bool = True) -> None:
        """Take a step or only send replies, once whatever else is waiting has been read."""
        self._must_decide |= decide
        if not self._step_pending:
            self._step_pending = True
            self._loop.call_soon(self._step)

    def stop(self) -> None:
        """Decide nothing more. The connections that this process now closes are no failures."""
        self._is_stopped = True

    def _step(self) -> None:
        if self._is_stopped:
            return
        controller, decide = self._controller, self._must_decide
        self._step_pending = self._must_decide = False
        decided = controller.step(self.now()) if decide else controller.replies()
        self._send(decided.commands)
        if controller.view is not self.view:
            self.view = controller.view
            if self.view:
                self.tell_listeners(self.view)
        if controller.clients is not self.clients:
            self.clients = controller.clients
            if self.clients:
                self.tell_listeners(self.clients)
        for event in decided.events:
            self._emit(event)
        for dpid in decided.mastered:
            if datapath := self._datapaths.get(dpid):
                self.on_mastered(datapath, controller.generation)
        if not decide:
            return
        if self._timer:
            self._timer.cancel()
        wait_s = max(SHORTEST_WAIT_S, controller.next_due - self.now())
        self._timer = self._loop.call_later(wait_s, self.wake)

    def _send(self, commands: list[tuple[int, rules.Command]]) -> None:
        batches: defaultdict[int, list[bytes]] = defaultdict(list)
        for dpid, command in commands:
            if isinstance(command, rules.Disconnect):
                self._close(dpid)
            else:
                batches[dpid].append(codec.encode(command))
        for dpid, batch in batches.items():
            if datapath := self._datapaths.get(dpid):
                datapath.send(b"".join(batch))
