"""What a listener does for its peers: it follows their progress, and answers their requests."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress

from brokerlab.formats.events.listener import ListenerMerged
from brokerlab.listeners.capture.feed import Checkpoint
from brokerlab.listeners.local import Local
from brokerlab.listeners.peers import messages
from brokerlab.listeners.peers.connection import PeerConnection
from brokerlab.listeners.replica import Diverged, explain
from brokerlab.listeners.replication import Replication

READY_WITHIN_S = 5.0
"""How long a request waits for this listener to hear of, and finish, what led to it."""
POLL_S = 0.002
SUMMARY_FRESH_S = 0.5


class PeerServer:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._summarizing = asyncio.Lock()
        self._summary: tuple[object, float, bytes] = (None, 0.0, b"")
        """For which replication and holders, when, and what."""

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection of a peer."""
        peer = PeerConnection(reader, writer)
        with closing(peer), suppress(OSError, asyncio.CancelledError):
            while True:
                request = await peer.receive()
                try:
                    await peer.send(await self._answer(request, peer))
                except Exception as error:
                    cause = f"{self._local.config.broker} cannot help: {explain(error)}"
                    await peer.send(messages.Failure(cause))

    async def _answer(self, request: messages.Message, peer: PeerConnection) -> messages.Message:
        local = self._local
        match request:
            case messages.Follow(name):
                await self._follow(name, peer)
            case messages.RepairRequest(gap, positions, span_s):
                local.read_capture()
                known, since = messages.unpack_positions(positions), time.monotonic() - span_s
                return messages.Packets(local.repair_buffer.missing(gap, known, since))
            case messages.SummaryRequest(thorough):
                return await self._summarize(thorough)
            case messages.MergeRequest():
                return await self._merge(request)
            case messages.SnapshotRequest():
                return await self._donate(request, peer)
        raise ConnectionError(f"{type(request).__name__} is no request")

    async def _follow(self, name: str, peer: PeerConnection) -> None:
        local = self._local

        def answer(number: int) -> Callable[[], None]:
            def if_in_sync() -> None:
                if local.life.state != "stale":
                    peer.post(messages.Count(number))

            return if_in_sync

        while True:
            message, replication = await peer.receive(), local.replication
            if replication and isinstance(message, messages.Packets):
                replication.put(message.packets)
            is_serving = local.life.member(name).standing == "serving"
            if replication and is_serving and isinstance(message, messages.Progress):
                if message.epoch < local.began_epoch:
                    continue
                local.read_capture()
                positions = messages.unpack_positions(message.positions)
                replication.check(Checkpoint(positions), answer(message.number))

    def _in_sync(self) -> Replication:
        local = self._local
        local.observe()
        if local.replication is None or local.life.state != "in-sync":
            raise Diverged("it is not in sync itself")
        return local.replication

    async def _when(self, is_ready: Callable[[], bool]) -> Replication:
        async with asyncio.timeout(READY_WITHIN_S):
            while not is_ready():
                await asyncio.sleep(POLL_S)
        return self._in_sync()

    async def _summarize(self, thorough: bool) -> messages.Summary:
        async with self._summarizing:
            replication, epoch = self._in_sync(), self._local.holders_epoch
            made_for, made_at, content = self._summary
            is_recent = time.monotonic() - made_at < SUMMARY_FRESH_S
            if thorough or made_for != (replication, epoch) or not is_recent:
                content = await replication.within(replication.replica.summarize())
                self._summary = (replication, epoch), time.monotonic(), content
        await replication.catch_up()
        if self._in_sync() is not replication:
            raise Diverged("it has joined anew")
        positions = replication.local_positions(ended_too=thorough)
        return messages.Summary(epoch, messages.pack_positions(positions), content)

    async def _merge(self, request: messages.MergeRequest) -> messages.Count:
        local = self._local
        if local.life.state == "catching-up":
            local.broken("its snapshot may be older than its donor's merge")
            return messages.Count(0)
        replication = await self._when(lambda: local.life.applied >= request.epoch)
        if merged := replication.merge(request.unreplicated):
            local.events.write(ListenerMerged(local.config.broker, request.broker, merged))
        return messages.Count(merged)

    async def _donate(
        self, request: messages.SnapshotRequest, peer: PeerConnection
    ) -> messages.SnapshotEnd:
        life = self._local.life
        if request.for_merge:
            replication = await self._when(lambda: life.joined == request.epoch)
        else:
            replication = await self._when(lambda: life.applied >= request.epoch)
        await replication.within(replication.donate(peer))
        if self._in_sync() is not replication:
            raise Diverged("it has joined anew")
        return messages.SnapshotEnd()
