"""The I/O around a listener's `LifeCycle`: the capture, the controllers, the disk and the clock."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from brokerlab.formats.channel import tls_context
from brokerlab.formats.control import Evidence, Status, View
from brokerlab.formats.events.listener import ListenerStatus
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners import life_cycle
from brokerlab.listeners.broker_process import BrokerProcess
from brokerlab.listeners.capture.placed_clients import PlacedClients
from brokerlab.listeners.capture.reader import CaptureReader
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.capture.ring import Ring
from brokerlab.listeners.capture.vouching import Vouching
from brokerlab.listeners.controller_client import ControllerClient
from brokerlab.listeners.evidence_file import EvidenceFile
from brokerlab.listeners.job_runner import JobRunner
from brokerlab.listeners.jobs import Job
from brokerlab.listeners.kept_clients import KeptClients
from brokerlab.listeners.local import Local
from brokerlab.listeners.peer_server import PeerServer
from brokerlab.listeners.peers.client import PeerClient
from brokerlab.listeners.replica import Diverged, Replica, ReplicaContext, explain
from brokerlab.listeners.replication import Owner, Replication
from brokerlab.listeners.warning_limiter import WarningLimiter
from brokerlab.protocols.tcp import Gap, StreamPosition

TICK_S = 0.1
COMPARE_S = 1.0
BLOCKED_S = 20.0
"""How long a standby's obstacle gets to pass by itself."""
RESET_ASKED_S = 2.0
"""How long a stream that must be reset stays in the status."""
MAX_LISTED = 100
"""Streams, and queues, in one status."""


class Listener:
    def __init__(
        self,
        config: ListenerConfig,
        new_replica: Callable[[ReplicaContext], Replica],
        capture: Ring,
        placed: PlacedClients,
        evidence_file: EvidenceFile,
        events: EventLog,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._config = config
        self._evidence_file = evidence_file
        self._tasks = tasks
        self._capture = CaptureReader(capture, self._take)
        self._broker = BrokerProcess(config.brokers[config.broker].address, config.port)
        self._vouching = Vouching(config)
        self._life = life_cycle.LifeCycle(
            config.broker, random.getrandbits(48), evidence_file.evidence
        )
        self._local = local = Local(
            config=config,
            events=events,
            life=self._life,
            repair_buffer=RepairBuffer(config.port, config.repair_window),
            read_capture=self._capture.read,
            observe=self._observe,
            broken=lambda reason: self._step(life_cycle.Broken(reason)),
            warn=WarningLimiter(events),
        )
        tls = tls_context(config.credentials, server=False)
        self._peers = PeerClient(config, tls, local.repair_buffer)
        self.peer_server = PeerServer(local)
        self._clients = KeptClients(config.state, placed.read)
        self._controllers = ControllerClient(tls, self._status, self._viewed, self._clients)
        owner = Owner(
            local.read_capture,
            self._fetch,
            self._is_out,
            local.broken,
            self._reset,
            local.warn,
            lambda: sum(map(self._life.is_origin, config.brokers)) > 1,
        )
        self._runner = JobRunner(
            local, self._peers, lambda: Replication(config, new_replica, owner)
        )
        self._job: asyncio.Task[None] | None = None
        self._unfollowed: dict[int, tuple[str, float]] = {}
        self._progress: tuple[int, list[StreamPosition]] | None = None
        self._gaps = 0

    def start(self) -> None:
        self._observe()
        for controller in self._config.controllers:
            self._tasks.create_task(self._controllers.follow(controller, self._local.warn))
        for name in self._peers.names:
            self._tasks.create_task(self._peers.keep_informed(name))
            self._tasks.create_task(self._keep_comparing(name))
        self._tasks.create_task(self._tick())
        self._tasks.create_task(self._clients.keep_saving())
        self._capture.listen()

    def _take(self, packets: list[bytes]) -> None:
        self._local.repair_buffer.add(packets, time.monotonic())
        if self._config.replication == "forward":
            self._peers.forward(packets)
        if self._local.replication:
            self._local.replication.put(packets)

    def _observe(self) -> None:
        self._step(life_cycle.Observed(self._broker.identity(), self._capture.count_drops()))

    def _viewed(self, view: View) -> None:
        """An answer to a view must not say that the broker runs if it had stopped before."""
        self._observe()
        self._step(view)

    def _step(self, event: life_cycle.Input) -> None:
        before = self._life.status()
        for action in self._life.step(event, time.monotonic()):
            if isinstance(action, life_cycle.Store):
                self._tasks.create_task(self._store(action.evidence))
            elif isinstance(action, life_cycle.Run):
                self._job = self._tasks.create_task(self._run(action.job, self._job))
            else:
                self._local.events.write(action)
        if self._life.status() != before:
            self._controllers.report()
        self._vouching.vouch_for(self._life.trusted_process)

    async def _store(self, evidence: Evidence) -> None:
        try:
            await asyncio.to_thread(self._evidence_file.store, evidence)
        except OSError as error:
            self._step(life_cycle.StoreFailed(f"{self._config.state}: {error.strerror}"))
        else:
            self._step(life_cycle.Stored(evidence))

    async def _run(self, job: Job | None, earlier: asyncio.Task[None] | None) -> None:
        """Carry out a job, once the one before it has let go of the broker."""
        if earlier:
            earlier.cancel()
            await asyncio.wait([earlier])
        if job is None:
            return
        outcome: life_cycle.Input
        try:
            outcome = life_cycle.Done(job, await self._runner.run(job))
        except Exception as error:
            outcome = life_cycle.Failed(job, explain(error))
        self._observe()
        if self._job is asyncio.current_task():
            self._job = None
            self._step(outcome)

    def _status(self) -> Status:
        status, replication = self._life.status(), self._local.replication
        unfollowed = {stream: reason for stream, (reason, _) in self._unfollowed.items()}
        status = replace(status, unfollowed=unfollowed, syncs_confirms=self._config.syncs_confirms)
        if replication is None:
            return status
        return replace(
            status,
            obstacle=status.obstacle or replication.replica.obstacle(),
            unreplicated=tuple(replication.replica.unreplicated()[:MAX_LISTED]),
            lag_ms=round(1000 * replication.lag_s(), 1),
            spooled_bytes=replication.feed.inbox.disk_bytes + replication.replay.spool.disk_bytes,
        )

    def _is_out(self, name: str) -> bool:
        member = self._life.member(name)
        return member.standing == "out" and member.ended > 0

    def _reset(self, stream: int, reason: str) -> None:
        if len(self._unfollowed) < MAX_LISTED:
            self._unfollowed[stream] = reason[:200], time.monotonic() + RESET_ASKED_S
            self._controllers.report()

    async def _fetch(
        self, gap: Gap, positions: list[StreamPosition], attempt: int, age_s: float
    ) -> list[bytes] | None:
        replication = self._local.replication
        if replication is None or self._life.state == "stale":
            return None
        if attempt == 0:
            self._gaps += 1
        return await self._peers.fetch(
            gap, positions, attempt, age_s, replication.began, lambda: self._life.peers("serving")
        )

    async def _keep_comparing(self, name: str) -> None:
        life, unblocked_at = self._life, time.monotonic()
        while True:
            await asyncio.sleep(COMPARE_S)
            standings = life.member(name).standing, life.member(self._config.broker).standing
            is_blocked, now = bool(self._status().obstacle), time.monotonic()
            unblocked_at = unblocked_at if is_blocked else now
            is_current = life.state == "in-sync" and life.applied == life.view.epoch
            if not (is_current and standings == ("serving", "serving")):
                continue
            with suppress(Diverged, OSError):
                if not is_blocked:
                    await self._runner.compare_with(name, thorough=False)
                elif now - unblocked_at > BLOCKED_S and await self._is_stuck_behind(name):
                    self._local.broken(f"it is blocked, and full of messages that {name} is rid of")

    async def _is_stuck_behind(self, name: str) -> bool:
        """Whether what would end the obstacle waits behind a publish that the obstacle stops."""
        life, epoch = self._life, self._life.view.epoch
        if life.is_origin(self._config.broker) or not life.is_origin(name):
            return False
        return await self._runner.is_fuller_than(name) and life.view.epoch == epoch

    async def _tick(self) -> None:
        recorded_at = 0.0
        while True:
            await asyncio.sleep(TICK_S)
            now, replication = time.monotonic(), self._local.replication
            self._observe()
            self._local.repair_buffer.trim(now)
            self._unfollowed = {s: asked for s, asked in self._unfollowed.items() if asked[1] > now}
            is_mixed = replication is not None and replication.is_mixed()
            self._capture.pace(awaited=is_mixed or self._config.replication == "forward")
            self._tell_progress(replication)
            self._controllers.report()
            if (interval := self._config.status_interval) and now - recorded_at >= interval:
                recorded_at = now
                self._record_status()

    def _tell_progress(self, replication: Replication | None) -> None:
        """One tick late, so that the packets are at the peers before the word on them."""
        if self._progress and replication:
            self._peers.tell(*self._progress, self._life.view.epoch)
        self._progress = replication.progress() if replication else None
        if self._progress and replication:
            followers = self._life.peers("serving", "joining")
            reached = [self._peers.reached.get(name, 0) for name in followers]
            replication.unreplicated_log.shared(min(reached, default=self._progress[0]))

    def _record_status(self) -> None:
        before_reading = time.monotonic_ns()
        self._capture.read()
        status, replication = self._status(), self._local.replication
        is_busy = replication and not (replication.feed.is_idle and replication.replay.is_idle)
        event = ListenerStatus(
            broker=self._config.broker,
            idle=not (is_busy or self._peers.unsent_bytes),
            lag_ms=status.lag_ms,
            spooled_bytes=status.spooled_bytes,
            gaps=self._gaps,
            dropped_packets=self._capture.count_drops(),
        )
        self._local.events.write(event, before_reading)
