"""The shell around the logic: it talks OpenFlow to each switch and carries out what is decided.

All of it runs on one asyncio loop.
"""

import asyncio
import math
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from random import SystemRandom
from typing import Any, Literal

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from brokerlab.controller_apps.fabric.switching import ROUND_S, round_s
from brokerlab.controller_apps.master import EVERY_TABLE, Master
from brokerlab.controller_apps.membership.controller_role import TAKEOVER_S, Mastership
from brokerlab.controller_apps.openflow import codec, rules
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.controller_apps.virtual_ip.policies import Policy
from brokerlab.formats.control import View
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.events.controller import (
    ControllerActive,
    ControllerEvent,
    ControllerStandby,
    ControllerWarning,
)
from brokerlab.protocols import packets

LONGEST_STEP_S = 0.2
"""Our clock skips the rest of a longer gap: the world did not fall silent, we were not running."""
SWITCH_SILENT_S = 5.0
MAX_EARLY_PACKETS = 4096

_BEAT = struct.Struct("!QQ")
_NO_GENERATION = 2**64 - 1


@dataclass(eq=False)
class Session:
    """One connection from a switch."""

    datapath: Any
    heard: float
    stage: Literal["asking", "standby", "claiming", "reading", "running"] = "asking"
    round: int = 0
    asked_at: int = 0
    """The tick of its last round. One with brokers has a round at every tick."""
    answered: bool = False
    dump: list[rules.Found] = field(default_factory=list)
    early: list[rules.PacketIn] = field(default_factory=list)
    """What came while its rules were being read."""


class SwitchConnections:
    def __init__(
        self, config: ControllerConfig, policy: Policy, emit: Callable[[ControllerEvent], object]
    ) -> None:
        self._config = config
        self._policy = policy
        self._emit = emit
        self._loop = asyncio.get_running_loop()
        self._tables = Tables.starting_at(config.first_table)
        interval_s = config.cluster.probes.interval if config.cluster else ROUND_S
        self._period_s = min(interval_s, ROUND_S)
        self._ticks, self._next_tick = 0, self._loop.time()
        self._mastership = Mastership(SystemRandom())
        self._sessions: dict[int, Session] = {}
        self._now, self._real_now = 0.0, time.monotonic()
        self._stepping = False
        self._timer: asyncio.TimerHandle | None = None
        self.master: Master | None = None
        self.view: View | None = None
        self.on_view: Callable[[View], None] = lambda view: None
        self.on_mastered: Callable[[Any, int], None] = lambda datapath, generation: None
        self._loop.call_soon(self._tick)

    def now(self) -> float:
        before, self._real_now = self._real_now, time.monotonic()
        self._now += min(self._real_now - before, LONGEST_STEP_S)
        return self._now

    def connected(self, datapath: Any) -> None:
        if older := self._sessions.get(datapath.id):
            self._drop(older)
        session = self._sessions[datapath.id] = Session(datapath, self.now())
        beats = 1 << codec.BEAT_REASON
        packet_ins = beats | 1 << ofp.OFPR_NO_MATCH | 1 << ofp.OFPR_ACTION
        datapath.send_msg(parser.OFPSetAsync(datapath, [packet_ins, beats], [7, 7], [15, 0]))
        self._request_role(session, "asking", ofp.OFPCR_ROLE_NOCHANGE)

    def disconnected(self, datapath: Any) -> None:
        if (session := self._sessions.get(datapath.id)) and session.datapath is datapath:
            self._drop(session)

    def _drop(self, session: Session) -> None:
        del self._sessions[session.datapath.id]
        if self.master and session.stage == "running":
            self.master.switch_down(session.datapath.id)
        session.datapath.close()

    def _request_role(
        self, session: Session, stage: Literal["asking", "standby", "claiming"], role: int
    ) -> None:
        session.stage, datapath = stage, session.datapath
        datapath.send_msg(parser.OFPRoleRequest(datapath, role, self._mastership.generation))

    def received(self, message: Any) -> None:
        session = self._sessions.get(message.datapath.id)
        if session is None or session.datapath is not message.datapath:
            return
        session.heard = now = self.now()
        running = self.master if session.stage == "running" else None
        match message.msg_type:
            case ofp.OFPT_PACKET_IN if message.reason == codec.BEAT_REASON:
                self._beat(session, message)
            case ofp.OFPT_PACKET_IN:
                registers = dict(message.match.items())
                place = rules.SwitchPort(session.datapath.id, registers["in_port"])
                packet = rules.PacketIn(place, message.table_id, bytes(message.data), registers)
                if running:
                    running.packet_in(packet, now)
                elif session.stage == "reading" and len(session.early) < MAX_EARLY_PACKETS:
                    session.early.append(packet)
            case ofp.OFPT_PORT_STATUS if running:
                carrier = message.reason != ofp.OFPPR_DELETE and self._usable(message.desc)
                place = rules.SwitchPort(session.datapath.id, message.desc.port_no)
                running.fabric.port_changed(place, carrier)
            case ofp.OFPT_BARRIER_REPLY if running and running.cluster:
                running.cluster.barrier_done(message.xid)
            case ofp.OFPT_ECHO_REPLY if session.stage == "standby":
                session.answered = True
            case ofp.OFPT_MULTIPART_REPLY:
                self._dumped(session, message)
            case ofp.OFPT_ROLE_REPLY:
                self._role_given(session, message.role, message.generation_id)
            case ofp.OFPT_ERROR:
                self._refused(session, message)
        self.wake()

    def _usable(self, port: Any) -> bool:
        name = port.name.decode(errors="replace")
        ignored = any(fnmatchcase(name, pattern) for pattern in self._config.ignore_ports)
        return codec.has_carrier(port) and not ignored

    def _role_given(self, session: Session, role: int, generation: int) -> None:
        mastership = self._mastership
        if generation != _NO_GENERATION:
            mastership.saw(generation)
        self._follow_mastership()
        if session.stage == "claiming" and role == ofp.OFPCR_ROLE_MASTER:
            self._read(session)
        elif session.stage == "asking" and mastership.active:
            self._request_role(session, "claiming", ofp.OFPCR_ROLE_MASTER)
        elif session.stage == "asking":
            session.stage, session.answered = "standby", True
            if mastership.generation:
                self._request_role(session, "standby", ofp.OFPCR_ROLE_SLAVE)

    def _read(self, session: Session) -> None:
        session.stage, session.answered = "reading", False
        session.datapath.send(codec.encode(rules.Dump(EVERY_TABLE)))

    def _refused(self, session: Session, error: Any) -> None:
        if error.type == ofp.OFPET_ROLE_REQUEST_FAILED:
            self._request_role(session, "asking", ofp.OFPCR_ROLE_NOCHANGE)
        elif (error.type, error.code) == (ofp.OFPET_BAD_REQUEST, ofp.OFPBRC_IS_SLAVE):
            if session.stage in ("reading", "running"):
                self._mastership.step_down()
                self._follow_mastership()
        else:
            kind = ofp.ofp_error_code_to_str(error.type, error.code)
            text = f"switch {session.datapath.id:#x} refused a message: {kind}"
            self._emit(ControllerWarning(f"{text} ({bytes(error.data).hex()})"))

    def _follow_mastership(self) -> None:
        mastership = self._mastership
        if self.master and not mastership.active:
            self.master = self.view = None
            self._emit(ControllerStandby())
            for session in self._sessions.values():
                self._request_role(session, "asking", ofp.OFPCR_ROLE_NOCHANGE)
        elif mastership.should_claim():
            mastership.claim(time.time())
            settings = self._config, self._policy, mastership.generation
            self.master = Master(*settings, SystemRandom(), self.now())
            for session in self._sessions.values():
                self._request_role(session, "claiming", ofp.OFPCR_ROLE_MASTER)

    def _beat(self, session: Session, message: Any) -> None:
        signal = packets.parse(bytes(message.data))
        if not isinstance(signal, packets.Signal) or len(signal.payload) != _BEAT.size:
            return
        generation, number = _BEAT.unpack(signal.payload)
        self._mastership.saw(generation)
        self._follow_mastership()
        if not self.master or session.stage != "running" or number != session.round:
            return
        if message.match.get("reg0"):
            session.answered = True
        else:
            dpid = session.datapath.id
            self._emit(ControllerWarning(f"something removed the rules of switch {dpid:#x}"))
            self.master.switch_down(dpid)
            self._read(session)

    def _dumped(self, session: Session, message: Any) -> None:
        session.dump += map(codec.found, message.body)
        if message.flags & ofp.OFPMPF_REPLY_MORE:
            return
        dump, session.dump = session.dump, []
        datapath, table, now = session.datapath, message.xid & 0xFF, self.now()
        if self.master and session.stage == "running":
            self.master.dumped(datapath.id, table, dump, now)
        elif self.master and session.stage == "reading" and table == EVERY_TABLE:
            if not any(other.stage == "running" for other in self._sessions.values()):
                self._emit(ControllerActive(self._mastership.generation))
            session.stage, session.round = "running", session.round + 1
            carriers = {n: self._usable(port) for n, port in list(datapath.ports.items())}
            self.master.switch_up(datapath.id, carriers, dump, now)
            early, session.early = session.early, []
            for packet in early:
                self.master.packet_in(packet, now)
            self._step()
            self.on_mastered(datapath, self._mastership.generation)

    def _tick(self) -> None:
        cluster = self.master.cluster if self.master else None
        stride = 1 if cluster and len(cluster.connections) else self._ticks_in(ROUND_S)
        # A late tick is not made up for, so a round never counts for more than it took.
        self._next_tick = max(self._next_tick, self._loop.time() - 0.002) + stride * self._period_s
        self._loop.call_at(self._next_tick, self._tick)
        self._ticks += stride
        now, due, homes = self.now(), [], cluster.homes() if cluster else ()
        long = self._ticks_in(round_s(len(self._sessions)))
        for dpid, session in list(self._sessions.items()):
            ticks = stride if dpid in homes else long
            if now - session.heard > SWITCH_SILENT_S:
                self._drop(session)
            elif self._ticks - session.asked_at >= ticks:
                session.asked_at = self._ticks
                due.append(session)
                self._end_round(session, ticks, now)
        self._follow_mastership()
        if self.master and self._ticks % self._ticks_in(ROUND_S) < stride:
            self.master.tick(now)
        self._step(beating=due)

    def _ticks_in(self, seconds: float) -> int:
        return math.ceil(seconds / self._period_s - 1e-6)

    def _end_round(self, session: Session, ticks: int, now: float) -> None:
        if not session.answered:
            return
        session.answered, session.round = False, session.round + 1
        datapath, period_s = session.datapath, ticks * self._period_s
        if session.stage == "standby":
            self._mastership.round_done(datapath.id, min(period_s, TAKEOVER_S / 3))
            datapath.send_msg(parser.OFPEchoRequest(datapath))
        elif self.master and session.stage == "running":
            self.master.round_done(datapath.id, period_s, now)

    def _beat_for(self, session: Session) -> bytes:
        beat = packets.Signal(_BEAT.pack(self._mastership.generation, session.round))
        actions = rules.Resubmit(self._tables.notes), rules.ToEveryController()
        return codec.encode(rules.Send(beat.frame(), actions))

    def wake(self) -> None:
        """Take a step, once whatever else is waiting has been read."""
        if not self._stepping:
            self._stepping = True
            self._loop.call_soon(self._step)

    def _step(self, beating: Sequence[Session] = ()) -> None:
        self._stepping = False
        if self._timer:
            self._timer.cancel()
        if (master := self.master) is None:
            return
        now = self.now()
        done = master.step(now)
        batches: defaultdict[int, list[bytes]] = defaultdict(list)
        for dpid, command in done.commands:
            batches[dpid].append(codec.encode(command))
        for session in beating:
            if session.stage in ("reading", "running"):
                batches[session.datapath.id].append(self._beat_for(session))
        for dpid, batch in batches.items():
            self._sessions[dpid].datapath.send(b"".join(batch))
        if master.cluster and master.cluster.view and master.cluster.view is not self.view:
            self.view = master.cluster.view
            self.on_view(self.view)
        for event in done.events:
            self._emit(event)
        if master.next_due is not None:
            self._timer = self._loop.call_later(max(0.001, master.next_due - now), self.wake)
