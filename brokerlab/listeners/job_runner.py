"""Carrying out a listener's jobs, on its broker and with its peers."""

import asyncio
import os
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime

from brokerlab.formats.events.listener import ListenerMerged
from brokerlab.listeners.capture.feed import Checkpoint
from brokerlab.listeners.capture.stale_connections import end_stale_connections
from brokerlab.listeners.durable_files import sync_folder
from brokerlab.listeners.jobs import Adopt, FailOver, Job, Leave, Load, Merge, Save, Verify
from brokerlab.listeners.local import Local
from brokerlab.listeners.peers import messages, snapshots
from brokerlab.listeners.peers.client import PeerClient
from brokerlab.listeners.replica import Diverged
from brokerlab.listeners.replication import Replication

CAUGHT_UP_S = 0.3
SUMMARY_WITHIN_S = 10.0
UNDECIDED_PAUSE_S = 0.1
IN_FLIGHT_S = 0.02
"""A peer may have seen packets that are still on their way here. They are no gap yet."""


class JobRunner:
    def __init__(
        self, local: Local, peers: PeerClient, new_replication: Callable[[], Replication]
    ) -> None:
        self._local = local
        self._peers = peers
        self._new_replication = new_replication
        self._unreplicated: list[messages.Unreplicated] = []

    async def run(self, job: Job) -> int:
        """Returns the count that `Save` asks for. Raises Diverged or OSError."""
        match job:
            case Save():
                return await self._save()
            case Adopt(_, in_place):
                await self._adopt(in_place)
            case Merge():
                await self._merge(job)
            case Load(epoch, donor):
                await self._load(epoch, donor)
            case FailOver(ended):
                await self._fail_over(dict(ended))
            case Verify(peers):
                await self._verify(peers)
            case Leave():
                await self._leave()
        return 0

    @property
    def _replication(self) -> Replication:
        if self._local.replication is None:
            raise Diverged("it is not following the cluster")
        return self._local.replication

    def _begin(self) -> Replication:
        self._local.read_capture()
        self._local.began_epoch = self._local.life.view.epoch
        self._local.replication = self._new_replication()
        return self._local.replication

    def _end(self) -> None:
        self._local.read_capture()
        if replication := self._local.replication:
            self._local.replication = None
            self._unreplicated += replication.unreplicated()
            replication.close()

    async def _leave(self) -> None:
        self._local.read_capture()
        if (replication := self._local.replication) and replication.is_replaying:
            with suppress(Diverged):
                await replication.finish(set(self._peers.names))
        self._end()

    async def _save(self) -> int:
        config = self._local.config
        await self._leave()
        await end_stale_connections(config)
        path = config.state / f"saved-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.jsonl"
        count = 0
        try:
            with closing(self._new_replication()) as reading:
                await reading.replica.adopt()
                with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    if written := await reading.replica.save_messages(file):
                        file.flush()
                        await asyncio.to_thread(os.fsync, file.fileno())
                        await asyncio.to_thread(sync_folder, config.state)
                count = written
        finally:
            if not count:
                path.unlink(missing_ok=True)
        if count:
            self._local.events.warn(
                f"{config.broker} holds {count} messages that the cluster may not have; they are "
                f"saved in {path}, which `brokerlab republish` publishes again"
            )
        return count

    async def _adopt(self, in_place: bool) -> None:
        local = self._local
        if not in_place:
            await self._leave()
        replication = local.replication or self._begin()

        def followed() -> set[int]:
            local.read_capture()
            return replication.local_ports()

        replication.is_adopting = True
        try:
            reset = await end_stale_connections(local.config, followed)
            await replication.adopt()
        finally:
            replication.is_adopting = False
        self._unreplicated = []
        if reset and local.life.member(local.config.broker).standing == "serving":
            local.warn(
                f"{local.config.broker} has a listener again; {reset} clients that it could not "
                "follow were reset"
            )

    async def _merge(self, job: Merge) -> None:
        own, replication = self._local.config.broker, self._replication
        for name in job.peers:
            with closing(await self._peers.connect(name)) as peer:
                await peer.send(messages.SnapshotRequest(own, job.epoch, for_merge=True))
                start = await peer.expect(messages.SnapshotStart)
                async with replication.replay.stopped_here():
                    parts = snapshots.parts_from(peer)
                    added = await replication.replica.merge_snapshot(
                        start.state, parts, name in job.volatile_only
                    )
            self._local.events.write(ListenerMerged(own, name, added))
        await replication.fail_over(set())

    async def _load(self, epoch: int, donor: str) -> None:
        config = self._local.config
        self._end()
        await end_stale_connections(config)
        await self._hand_over(epoch)
        replication = self._begin()
        replication.feed.suspended = True
        try:
            await self._make_room(donor)
            with closing(await self._peers.connect(donor)) as peer:
                await peer.send(messages.SnapshotRequest(config.broker, epoch))
                start = await peer.expect(messages.SnapshotStart)
                await replication.load(start, snapshots.parts_from(peer))
            await replication.fail_over(set(self._local.life.peers("out")))
            await replication.settle(CAUGHT_UP_S)
        except BaseException:
            if self._local.replication is replication:
                self._end()
            raise

    async def _make_room(self, donor: str) -> None:
        """Raise Diverged if the broker cannot load. Its old messages go if they may be why."""
        replica = self._replication.replica
        try:
            await replica.require_room()
        except Diverged:
            if replica.obstacle() and await self.is_fuller_than(donor):
                await replica.discard()
            raise

    async def is_fuller_than(self, name: str) -> bool:
        """Whether the broker holds far more than a peer. Raises Diverged or OSError."""
        replica = self._replication.replica
        async with asyncio.timeout(SUMMARY_WITHIN_S):
            summary = await self._peers.ask(name, messages.SummaryRequest(False), messages.Summary)
            return await replica.is_overfull(summary.content)

    async def _hand_over(self, epoch: int) -> None:
        """With `forward`, give the others what our broker alone confirmed, before it is wiped."""
        if not self._unreplicated:
            return
        life, merged = self._local.life, 0
        request = messages.MergeRequest(self._local.config.broker, epoch, self._unreplicated)
        for name in life.peers("serving"):
            merged += (await self._peers.ask(name, request, messages.Count)).value
        if merged:
            for name in life.peers("joining"):
                await self._peers.ask(name, request, messages.Count)
        self._unreplicated = []

    async def _fail_over(self, ended: dict[str, int]) -> None:
        replication = self._replication
        replication.interrupt_peers()
        if self._local.config.replication == "mirror":
            await replication.await_end_markers(ended)
        await replication.fail_over(set(ended))

    async def _verify(self, peers: tuple[str, ...]) -> None:
        for name in peers:
            await self._verify_with(name)
            while self._replication.replica.is_undecided():
                await asyncio.sleep(UNDECIDED_PAUSE_S)
                await self._verify_with(name)
        async with self._replication.replay.stopped_here():
            pass

    async def _verify_with(self, name: str) -> None:
        while not await self.compare_with(name, thorough=True):
            await asyncio.sleep(IN_FLIGHT_S)
        async with self._replication.replay.stopped_here():
            pass

    async def compare_with(self, name: str, *, thorough: bool) -> bool:
        """Plan a comparison with a peer's copy. False if the two have heard of different holders.

        Raises Diverged or OSError.
        """
        local, replication = self._local, self._replication
        async with asyncio.timeout(SUMMARY_WITHIN_S):
            request = messages.SummaryRequest(thorough)
            summary = await self._peers.ask(name, request, messages.Summary)
        await asyncio.sleep(IN_FLIGHT_S)
        if summary.holders_epoch != local.holders_epoch:
            return False
        local.read_capture()
        replication.check(Checkpoint(messages.unpack_positions(summary.positions)))
        await replication.catch_up()
        if summary.holders_epoch != local.holders_epoch or local.replication is not replication:
            return False
        replication.compare(summary.content, local.life.is_origin(name))
        return True
