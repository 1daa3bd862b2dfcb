"""A listener's life in the cluster: joining, following, failing over and falling out of sync."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Literal

from brokerlab.formats.channel import tls_context
from brokerlab.formats.control import Member, Status, View
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.feed import Checkpoint
from brokerlab.listeners.capture.raw_socket import Capture
from brokerlab.listeners.capture.reader import GATHER_S, CaptureReader
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.capture.stale_connections import end_stale_connections
from brokerlab.listeners.controller_client import ControllerClient
from brokerlab.listeners.named_tasks import NamedTasks
from brokerlab.listeners.peers import messages
from brokerlab.listeners.peers.client import PeerClient
from brokerlab.listeners.replica import Diverged, Replica, ReplicaContext
from brokerlab.listeners.replication import Owner, Replication
from brokerlab.listeners.warning_limiter import WarningLimiter
from brokerlab.protocols.tcp import Gap, StreamPosition

TICK_S = 0.1
CAUGHT_UP_S = 0.3
RETRY_S = 0.25
SLOW_JOIN_S = 5.0

State = Literal["new", "in-sync", "catching-up", "stale"]
_OUT = Member(standing="out", since=0)


class Listener:
    def __init__(
        self,
        config: ListenerConfig,
        make_copy: Callable[[ReplicaContext], Replica],
        capture: Capture,
        events: EventLog,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._config = config
        self._name = config.broker
        self._make_copy = make_copy
        self._intake = CaptureReader(capture, self._take)
        self._read = self._intake.read
        self._events = events
        self._tasks = tasks
        self._tls = tls_context(config.credentials, server=False)
        self._window = RepairBuffer(config.port, config.repair_window)
        self._exchange = PeerClient(config, self._tls, self._window)
        self._control = ControllerClient(self._tls, self._status, self._viewed)
        self._member_file = config.state / "member"
        self._state: State = "stale" if self._member_file.exists() else "new"
        self._reason = "its listener was restarted" if self._state == "stale" else ""
        self._view = View(epoch=0, members={})
        self._joined = self._joining = self._applied = 0
        self._gaps = 0
        self._unapplied: set[str] = set()
        self._confirmed: list[tuple[int, int, list[Any]]] = []
        self._warn = WarningLimiter(events)
        self._leaders: dict[str, messages.PeerConnection] = {}
        self._progress: messages.Progress | None = None
        self._jobs = NamedTasks(tasks)
        self._session: Replication | None = None
        self._begin()

    def start(self) -> None:
        for controller in self._config.controllers:
            self._tasks.create_task(self._control.follow(controller, self._warn))
        for name in self._exchange.names:
            self._tasks.create_task(self._exchange.keep_informed(name))
        self._tasks.create_task(self._tick())
        self._intake.listen()

    def _take(self, packets: list[bytes]) -> None:
        size = sum(map(len, packets))
        self._window.add(packets, size, time.monotonic())
        if self._config.replication == "forward":
            self._exchange.forward(packets)
        if self._session:
            self._session.feed.put(packets, size)

    def _member(self, name: str) -> Member:
        return self._view.members.get(name, _OUT)

    def _is_out(self, name: str) -> bool:
        return self._member(name).standing == "out" and self._member(name).since > 0

    def _peers_that(self, *standings: str) -> list[str]:
        return [name for name in self._exchange.names if self._member(name).standing in standings]

    def _status(self) -> Status:
        session = self._session
        spools = (session.feed.inbox, session.replay.spool) if session else ()
        return Status(
            broker=self._name,
            copy_state=self._state,
            joined=self._joined,
            applied=self._applied,
            lag_ms=round(1000 * session.lag_s(), 1) if session else 0,
            spooled_bytes=sum(spool.disk_bytes for spool in spools),
            reason=self._reason,
        )

    def _become(self, state: State, reason: str = "") -> None:
        self._state, self._reason = state, reason
        self._events.emit("listener-state", broker=self._name, state=state, reason=reason)
        self._control.report()

    def _stale(self, reason: str) -> None:
        if self._state != "stale":
            self._become("stale", reason)

    def _begin(self) -> Replication:
        self._read()
        owner = Owner(self._read, self._fetch, self._is_out, self._stale, self._warn, self._passed)
        self._session = Replication(self._config, self._make_copy, owner)
        return self._session

    def _end(self, spare: str = "") -> None:
        self._jobs.cancel(spare=spare)
        self._unapplied = set()
        if self._session:
            self._read()
            self._confirmed += self._session.confirmed()
            self._session.close()
        self._session = self._progress = None

    def _viewed(self, view: View) -> None:
        if view.epoch <= self._view.epoch:
            return
        known = {name: member.ended for name, member in self._view.members.items()}
        failed = {name for name, m in view.members.items() if m.ended > known.get(name, m.ended)}
        self._view = view
        own = self._member(self._name)
        if self._is_out(self._name) and self._state != "new":
            self._end()
            self._stale("it was evicted")
        elif own.standing == "joining" and own.since != self._joined:
            if failed or own.since != self._joining:
                self._start_join()
        elif failed and self._session and self._jobs.is_running("replay"):
            self._unapplied |= failed
            self._jobs.cancel("donate")
            self._jobs.start("fail-over", self._fail_over(self._session))
        if not self._unapplied:
            self._applied = view.epoch
            self._control.report()

    async def _fail_over(self, session: Replication) -> None:
        if self._config.replication == "mirror":
            failed = self._unapplied - {self._name}
            await session.await_copies({name: self._member(name).ended for name in failed})
        try:
            await session.fail_over(self._unapplied)
        except Diverged as error:
            self._stale(str(error))
        self._unapplied, self._applied = set(), self._view.epoch
        self._control.report()
        self._events.emit("listener-applied", broker=self._name, epoch=self._applied)

    def _start_join(self) -> None:
        own = self._member(self._name)
        self._joining = own.since
        if own.donor or self._state != "new":
            self._end()
        self._jobs.start("join", self._join(own))

    async def _join(self, own: Member) -> None:
        started, wait_s = time.monotonic(), RETRY_S
        self._member_file.touch()
        while True:
            self._become("catching-up")
            try:
                await (self._copy_from(own.donor) if own.donor else self._adopt())
                if self._state == "catching-up":
                    break
            except (Diverged, OSError) as error:
                self._reason = str(error) or "a peer does not answer"
            self._events.emit("listener-join-failed", broker=self._name, reason=self._reason)
            if time.monotonic() - started > SLOW_JOIN_S:
                self._warn(f"{self._name} cannot catch up: {self._reason}")
            self._end(spare="join")
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, SLOW_JOIN_S)
        self._joined = own.since
        self._become("in-sync")

    async def _adopt(self) -> None:
        if self._session is None:
            await end_stale_connections(self._config)
        session = self._session or self._begin()
        await session.copy.adopt()
        self._confirmed = []
        self._jobs.start("replay", session.replay.run())

    async def _copy_from(self, donor: str) -> None:
        await end_stale_connections(self._config)
        await self._hand_over()
        session = self._begin()
        session.feed.suspended = True
        async with self._exchange.call(donor) as wire:
            await wire.send(messages.SnapshotRequest(self._name, self._joining))
            await session.load(wire)
        self._jobs.start("replay", session.replay.run())
        await session.fail_over({name for name in self._exchange.names if self._is_out(name)})
        await session.settle(CAUGHT_UP_S)

    async def _hand_over(self) -> None:
        """Give the others what our broker confirmed and they never saw, before it is wiped."""
        merged = 0
        message = messages.Return(self._name, self._joining, self._confirmed)
        for standing in ("serving", "joining") if self._confirmed else ():
            for name in self._peers_that(standing) if merged or standing == "serving" else ():
                async with self._exchange.call(name) as wire:
                    await wire.send(message)
                    merged += await wire.receive()
        self._confirmed = []

    async def _carry_on_stale(self, session: Replication) -> None:
        """The controller keeps a stale broker when it has no better one."""
        with suppress(Diverged):
            if not self._jobs.is_running("replay"):
                await session.copy.adopt()
                self._jobs.start("replay", session.replay.run())
            if self._peers_that("serving"):
                return

            def followed() -> set[int]:
                self._read()
                return session.local_ports()

            reset = await end_stale_connections(self._config, followed)
            self._warn(
                f"{self._name} is the only broker that serves, so its copy stands, although "
                f"{self._reason}; {reset} clients that it could not follow were reset"
            )
            self._become("in-sync")

    async def _fetch(
        self, gap: Gap, marks: list[StreamPosition], attempt: int, age_s: float
    ) -> list[bytes] | None:
        if self._state == "stale":
            return None
        if attempt == 0:
            self._gaps += 1
        return await self._exchange.fetch(
            (gap, marks), attempt, age_s, lambda: self._peers_that("serving")
        )

    def _passed(self, checkpoint: Checkpoint) -> None:
        if self._state != "stale" and (wire := self._leaders.get(checkpoint.broker)):
            wire.post(checkpoint.number)

    async def _tick(self) -> None:
        reported = 0.0
        while True:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            self._window.trim(now)
            session, forwards = self._session, self._config.replication == "forward"
            self._intake.pace(awaited=forwards or bool(session and session.is_mixed()))
            if session:
                self._tend(session, now)
            self._control.report()
            if (interval := self._config.status_interval) and now - reported >= interval:
                reported = now
                self._record_status()

    def _tend(self, session: Replication, now: float) -> None:
        session.review_doubts(now)
        # One tick late, so that the switch's copies are there before the word on them.
        if self._progress:
            self._exchange.tell(self._progress)
        self._progress = session.progress()
        reached = [self._exchange.reached[name] for name in self._peers_that("serving", "joining")]
        session.unshared.shared(min(reached, default=self._progress.number))
        serving = self._member(self._name).standing == "serving"
        if serving and self._state == "stale" and not self._jobs.is_running("carry on"):
            self._jobs.start("carry on", self._carry_on_stale(session))

    def _record_status(self) -> None:
        self._read()
        status, session = self._status(), self._session
        busy = session and not (session.feed.is_idle and session.replay.is_idle)
        self._events.emit(
            "listener-status",
            broker=self._name,
            idle=not (busy or self._exchange.unsent_bytes),
            lag_ms=status.lag_ms,
            spooled_bytes=status.spooled_bytes,
            gaps=self._gaps,
            dropped_packets=self._intake.dropped,
        )

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection of a peer."""
        with closing(wire := messages.PeerConnection(reader, writer)), suppress(OSError):
            while True:
                match request := await wire.receive():
                    case messages.Follow(name):
                        await self._follow(name, wire)
                    case messages.RepairRequest(gap, marks, span_s):
                        self._read()
                        await wire.send(self._window.missing(gap, marks, time.monotonic() - span_s))
                    case messages.Return() if self._state == "catching-up":
                        self._start_join()  # our snapshot may be older than the donor's merge
                        await wire.send(0)
                    case messages.Return() | messages.SnapshotRequest():
                        work = self._help(request, wire)
                        await asyncio.wait([self._jobs.start(f"donate to {request.broker}", work)])
                        return

    async def _follow(self, name: str, wire: messages.PeerConnection) -> None:
        self._leaders[name] = wire
        while True:
            message = await wire.receive()
            if self._session is None:
                continue
            if not isinstance(message, messages.Progress):
                self._session.feed.put(message, sum(map(len, message)))
            elif self._member(name).standing == "serving":
                self._read()
                self._session.feed.put(Checkpoint(name, *message), 64 * len(message.marks))

    async def _help(
        self, request: messages.Return | messages.SnapshotRequest, wire: messages.PeerConnection
    ) -> None:
        try:
            async with asyncio.timeout(SLOW_JOIN_S):
                while self._applied < request.epoch:
                    await asyncio.sleep(GATHER_S)
            if self._session is None or self._state != "in-sync":
                raise Diverged("it is not in sync itself")
            if isinstance(request, messages.SnapshotRequest):
                await self._session.donate(wire)
                return
            if merged := self._session.merge(request.confirmed):
                fields = {"broker": self._name, "origin": request.broker, "operations": merged}
                self._events.emit("listener-merged", t=None, **fields)
            await wire.send(merged)
        except (Diverged, OSError) as error:
            wire.post(messages.Failure(f"{self._name} cannot help: {str(error) or 'it timed out'}"))
