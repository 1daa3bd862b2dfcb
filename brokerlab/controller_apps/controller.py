"""A whole controller, without I/O or a clock: the role handshake with each switch, and a `Master`.

    asking -> standby                  another controller is master
    asking, standby -> claiming        none is, or its beats have stopped
    claiming -> reading -> running     the switch has granted the role, and then listed its rules
    any -> asking                      the switch knows a newer master

The caller reports what switches do, and calls `step` after that and at `next_due`. Most messages
only say that all is as it was, and after those `replies` is enough.
"""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from brokerlab.controller_apps.fabric.switching import ROUND_S, round_s
from brokerlab.controller_apps.master import EVERY_TABLE, Master
from brokerlab.controller_apps.membership.controller_role import TAKEOVER_S, Mastership
from brokerlab.controller_apps.openflow import messages, rules
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.controller_apps.virtual_ip.policies import Policy
from brokerlab.formats.control import Clients, View
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.controller import ControllerActive, ControllerStandby
from brokerlab.protocols import packets

SWITCH_SILENT_S = 5.0
MAX_EARLY_PACKETS = 4096
TICK_SLACK_S = 0.002
"""A tick that is later than this is not made up for, so no round counts for more than it took."""

_BEAT = struct.Struct("!QQ")

Stage = Literal["asking", "standby", "claiming", "reading", "running"]
_REQUESTS: dict[Stage, rules.Role | None] = {
    "asking": None,
    "standby": "slave",
    "claiming": "master",
}


@dataclass(eq=False)
class ConnectedSwitch:
    dpid: int
    carriers: dict[int, bool]
    heard: float
    stage: Stage = "asking"
    round: int = 0
    """Counts the beats or echoes that it has answered."""
    asked_at: int = 0
    """The tick of its last round. One with brokers has a round at every tick."""
    answered: bool = False
    early: list[rules.PacketIn] = field(default_factory=list)
    """What came while its rules were being read."""


@dataclass
class Decisions(rules.Outbox):
    mastered: list[int] = field(default_factory=list)
    """The switches whose master this controller has just become."""


class Controller:
    def __init__(
        self,
        config: ControllerConfig,
        policy: Policy,
        rng: Random,
        wall_clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._policy = policy
        self._rng = rng
        self._wall_clock = wall_clock
        self._tables = Tables.starting_at(config.first_table)
        interval_s = config.cluster.probes.interval if config.cluster else ROUND_S
        self._period_s = min(interval_s, ROUND_S)
        self._ticks, self._next_tick = 0, 0.0
        self._mastership = Mastership(rng)
        self._switches: dict[int, ConnectedSwitch] = {}
        self._out = Decisions()
        self.master: Master | None = None

    @property
    def generation(self) -> int:
        return self._mastership.generation

    @property
    def view(self) -> View | None:
        """What listeners are to be told. None until a switch has shown that we are master."""
        return self.master.cluster.view if self.master and self.master.cluster else None

    @property
    def clients(self) -> Clients | None:
        """What listeners are to keep for the next master."""
        cluster = self.master.cluster if self.master else None
        return cluster.client_list.latest if cluster else None

    @property
    def next_due(self) -> float:
        """When `step` has work, if nothing happens before."""
        due = self.master.next_due if self.master else None
        return self._next_tick if due is None else min(due, self._next_tick)

    def connected(self, dpid: int, carriers: Mapping[int, bool], now: float) -> None:
        """A switch has connected, in place of any older connection of its own."""
        self.disconnected(dpid)
        switch = self._switches[dpid] = ConnectedSwitch(dpid, dict(carriers), now)
        self._request_role(switch, "asking")

    def disconnected(self, dpid: int) -> None:
        switch = self._switches.pop(dpid, None)
        self._out.commands = [pair for pair in self._out.commands if pair[0] != dpid]
        if self.master and switch and switch.stage == "running":
            self.master.switch_down(dpid)

    def received(self, dpid: int, message: messages.Message, now: float) -> bool:
        """Take a switch's message in. Returns whether it calls for a `step`."""
        if (switch := self._switches.get(dpid)) is None:
            return False
        switch.heard = now
        master = self.master if switch.stage == "running" else None
        match message:
            case rules.PacketIn() if master:
                return master.packet_in(message, now)
            case rules.PacketIn() if switch.stage == "reading":
                if len(switch.early) < MAX_EARLY_PACKETS:
                    switch.early.append(message)
            case messages.Beat():
                self._beat_heard(switch, message, now)
                return bool(self._out.commands)
            case messages.PortChanged(port, carrier):
                switch.carriers[port] = carrier
                if master:
                    master.fabric.port_changed(rules.SwitchPort(dpid, port), carrier)
            case messages.BarrierReply(number) if master and master.cluster:
                master.cluster.barrier_done(dpid, number, now)
            case messages.PacketCount(port, received) if master and master.cluster:
                master.cluster.health.packets_counted(rules.SwitchPort(dpid, port), received)
            case messages.EchoReply() if switch.stage == "standby":
                switch.answered = True
                return False
            case messages.DumpReply(table, dump) if master:
                master.dumped(dpid, table, dump, now)
            case messages.DumpReply(table, dump) if switch.stage == "reading":
                if table == EVERY_TABLE:
                    self._start_running(switch, dump, now)
            case messages.RoleReply():
                self._role_given(switch, message, now)
            case messages.RoleRefused():
                self._request_role(switch, "asking")
            case messages.NotMaster() if switch.stage in ("reading", "running"):
                self._mastership.step_down()
                self._follow_mastership(now)
        return True

    def replies(self) -> Decisions:
        """Hand over what the messages since the last step have led to, and decide nothing."""
        done = self.master.replies() if self.master else rules.Outbox()
        return Decisions(done.commands, done.events)

    def step(self, now: float) -> Decisions:
        """Decide, and hand over all that is to be done, in order."""
        due = self._tick(now) if now >= self._next_tick - 1e-9 else []
        if self.master:
            done = self.master.step(now)
            self._out.commands += done.commands
            self._out.events += done.events
        for switch in due:
            if switch.stage in ("reading", "running"):
                self._send_beat(switch)
        decided, self._out = self._out, Decisions()
        return decided

    def _request_role(self, switch: ConnectedSwitch, stage: Stage) -> None:
        switch.stage = stage
        self._out.tell(switch.dpid, rules.RequestRole(_REQUESTS[stage], self.generation))

    def _role_given(self, switch: ConnectedSwitch, reply: messages.RoleReply, now: float) -> None:
        if reply.generation is not None:
            self._mastership.saw(reply.generation)
        self._follow_mastership(now)
        if switch.stage == "claiming" and reply.role == "master":
            self._read_rules(switch)
        elif switch.stage == "asking" and self._mastership.active:
            self._request_role(switch, "claiming")
        elif switch.stage == "asking":
            switch.stage, switch.answered = "standby", True
            if self.generation:
                self._request_role(switch, "standby")

    def _read_rules(self, switch: ConnectedSwitch) -> None:
        switch.stage, switch.answered = "reading", False
        self._out.tell(switch.dpid, rules.Dump(EVERY_TABLE))

    def _start_running(self, switch: ConnectedSwitch, dump: list[rules.Found], now: float) -> None:
        assert self.master
        if not any(other.stage == "running" for other in self._switches.values()):
            self._out.emit(ControllerActive(self.generation))
        switch.stage, switch.round = "running", switch.round + 1
        self.master.switch_up(switch.dpid, switch.carriers, dump, now)
        early, switch.early = switch.early, []
        for packet in early:
            self.master.packet_in(packet, now)
        self._out.mastered.append(switch.dpid)

    def _follow_mastership(self, now: float) -> None:
        if self.master and not self._mastership.active:
            self.master = None
            self._out.emit(ControllerStandby())
            self._out.mastered.clear()
            for switch in self._switches.values():
                self._request_role(switch, "asking")
        elif self._mastership.should_claim():
            self._mastership.claim(self._wall_clock())
            self.master = Master(self._config, self._policy, self.generation, self._rng, now)
            for switch in self._switches.values():
                self._request_role(switch, "claiming")

    def _send_beat(self, switch: ConnectedSwitch) -> None:
        beat = packets.Signal(_BEAT.pack(self.generation, switch.round))
        actions = rules.Resubmit(self._tables.notes), rules.ToEveryController()
        self._out.tell(switch.dpid, rules.Send(beat.frame(), actions))

    def _beat_heard(self, switch: ConnectedSwitch, beat: messages.Beat, now: float) -> None:
        signal = packets.parse(beat.frame)
        if not isinstance(signal, packets.Signal) or len(signal.payload) != _BEAT.size:
            return
        generation, number = _BEAT.unpack(signal.payload)
        self._mastership.saw(generation)
        self._follow_mastership(now)
        if not self.master or switch.stage != "running" or number != switch.round:
            return
        if beat.rules_present:
            switch.answered = True
        else:
            self._out.warn(f"something removed the rules of switch {switch.dpid:#x}")
            self.master.switch_down(switch.dpid)
            self._read_rules(switch)

    def _tick(self, now: float) -> list[ConnectedSwitch]:
        """End the rounds that are due, and return their switches."""
        cluster = self.master.cluster if self.master else None
        stride = 1 if cluster and len(cluster.connections) else self._ticks_in(ROUND_S)
        self._next_tick = max(self._next_tick, now - TICK_SLACK_S) + stride * self._period_s
        self._ticks += stride
        with_brokers = cluster.homes() if cluster else ()
        long_round = self._ticks_in(round_s(len(self._switches)))
        due = []
        for dpid, switch in list(self._switches.items()):
            ticks = stride if dpid in with_brokers else long_round
            if now - switch.heard > SWITCH_SILENT_S:
                self.disconnected(dpid)
                self._out.tell(dpid, rules.Disconnect())
            elif self._ticks - switch.asked_at >= ticks:
                switch.asked_at = self._ticks
                due.append(switch)
                self._end_round(switch, ticks * self._period_s, now)
        self._follow_mastership(now)
        if self.master and self._ticks % self._ticks_in(ROUND_S) < stride:
            self.master.tick(now)
        return due

    def _ticks_in(self, seconds: float) -> int:
        return math.ceil(seconds / self._period_s - 1e-6)

    def _end_round(self, switch: ConnectedSwitch, period_s: float, now: float) -> None:
        if not switch.answered:
            return
        switch.answered, switch.round = False, switch.round + 1
        if switch.stage == "standby":
            self._mastership.round_done(switch.dpid, min(period_s, TAKEOVER_S / 3))
            self._out.tell(switch.dpid, rules.Echo())
        elif self.master and switch.stage == "running":
            self.master.round_done(switch.dpid, period_s, now)
