"""One unbroken stretch of following the feed: from a join until the broker is next out."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import closing, suppress
from ipaddress import IPv4Address
from itertools import islice
from typing import NamedTuple, TypeVar

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.feed import Checkpoint, Feed, Hooks
from brokerlab.listeners.peers import messages, snapshots
from brokerlab.listeners.peers.connection import PeerConnection
from brokerlab.listeners.replay import Replay
from brokerlab.listeners.replica import Diverged, Replica, ReplicaContext, explain
from brokerlab.listeners.spool import Spool
from brokerlab.listeners.unreplicated_log import UnreplicatedLog
from brokerlab.listeners.warning_limiter import MAY_BE_LOST
from brokerlab.protocols.tcp import (
    CLIENT,
    REMEMBERED_STREAMS,
    Gap,
    Reassembler,
    StreamPosition,
    ahead,
    flow_key_of,
    origin_of,
)

T = TypeVar("T")


class Owner(NamedTuple):
    """What a replication needs of its listener."""

    read_capture: Callable[[], None]
    fetch: Callable[[Gap, list[StreamPosition], int, float], Awaitable[list[bytes] | None]]
    is_out: Callable[[str], bool]
    broken: Callable[[str], None]
    reset: Callable[[int, str], None]
    warn: Callable[[str], None]
    has_several_origins: Callable[[], bool]


class Replication:
    def __init__(
        self, config: ListenerConfig, new_replica: Callable[[ReplicaContext], Replica], owner: Owner
    ) -> None:
        self._config = config
        self._owner = owner
        self._address = int(config.brokers[config.broker].address)
        self._names = {int(peer.address): name for name, peer in config.brokers.items()}
        self._context = ReplicaContext(
            config=config,
            warn=owner.warn,
            capture=owner.read_capture,
            catch_up=self.catch_up,
            is_stalled=self._is_stalled,
            keep=self._keep,
            hung_up=lambda stream: stream == self.streams.hung_up,
            reset=owner.reset,
            diverged=self._broken,
            has_several_origins=owner.has_several_origins,
        )
        self.replica = new_replica(self._context)
        self.replay = Replay(self.replica, Spool(config.state, config.spool_limit), self._broken)
        hooks = Hooks(self._fetch, self._lost, self._broken, self._passed, self.replay.collect)
        # With `forward`, what a peer lacks is handed over in the pieces in which it was read.
        self.streams = Reassembler(config.port, self, joins=config.replication != "forward")
        self.feed = Feed(self.streams, Spool(config.state, config.spool_limit), hooks)
        # Its numbers must grow from one replication to the next.
        self.unreplicated_log = UnreplicatedLog(config.repair_window, time.monotonic_ns() // 10**6)
        self.began = time.monotonic()
        self.is_adopting = False
        """The local broker may have connections that began unseen, and are being reset."""
        self._takes_packets, self._is_broken = True, False
        self._replaying: asyncio.Task[None] | None = None
        self._for_peers: set[asyncio.Task[object]] = set()
        self._donating = asyncio.Lock()
        self._received_bytes = 0
        self._ended: list[StreamPosition] = []
        self._unfollowed: set[int] = set()
        self._on_passed: deque[tuple[int, Callable[[], None]]] = deque()

    def _broken(self, reason: str) -> None:
        """Report the first fault. Its echoes must not be taken for faults of the next join."""
        if self._takes_packets and not self._is_broken:
            self._is_broken = True
            self._owner.broken(reason)

    def put(self, packets: list[bytes]) -> None:
        if self._takes_packets:
            self.feed.put(packets, sum(map(len, packets)))

    def check(self, checkpoint: Checkpoint, passed: Callable[[], None] | None = None) -> None:
        """Queue a peer's account of its streams, and call `passed` once we have come as far."""
        if not self._takes_packets:
            return
        if passed:
            self._on_passed.append((self.feed.inbox.put_count + 1, passed))
        self.feed.put(checkpoint, 64 * len(checkpoint.positions))

    def _passed(self) -> None:
        while self._on_passed and self._on_passed[0][0] <= self.feed.inbox.taken_count:
            self._on_passed.popleft()[1]()

    def opened(self, stream: int) -> None:
        try:
            self.replica.opened(stream)
        except Exception as error:
            self._lose_track(stream, error)

    def received(self, stream: int, side: int, data: bytes) -> None:
        if stream in self._unfollowed:
            return
        self._received_bytes = len(data)
        try:
            self.replica.received(stream, side, data)
        except Exception as error:
            self._lose_track(stream, error)

    def closed(self, stream: int, failed: bool) -> None:
        if self._context.is_local(stream):
            self._ended.append(self.streams.past[stream])
        if stream not in self._unfollowed:
            try:
                self.replica.closed(stream, failed)
            except Exception as error:
                self._lose_track(stream, error)
        self._unfollowed.discard(stream)

    def _lose_track(self, stream: int, error: Exception) -> None:
        """The stream's own broker has what it did. Every other copy may lack some of that."""
        reason = explain(error)
        self._unfollowed.add(stream)
        self._owner.reset(stream, reason)
        with suppress(Exception):
            self.replica.closed(stream, True)
        if not self._context.is_local(stream):
            self._broken(f"it could not follow a client of {self._broker_of(stream)}: {reason}")

    def _is_stalled(self, stream: int) -> bool:
        live = self.streams.live.get(flow_key_of(stream))
        return bool(live and live.stalled)

    def _keep(self, stream: int, kept: object) -> None:
        if self._config.replication != "forward":
            return
        if live := self.streams.live.get(flow_key_of(stream)):
            self.unreplicated_log.add(stream, live.next[CLIENT], self._received_bytes, kept)

    async def catch_up(self) -> None:
        """Returns when every packet captured so far has been decoded."""
        self._owner.read_capture()
        await self.feed.catch_up()

    def _broker_of(self, stream: int) -> str:
        return self._names.get(origin_of(stream)) or str(IPv4Address(origin_of(stream)))

    async def _fetch(self, gap: Gap, attempt: int, age_s: float) -> list[bytes] | None:
        if self._is_being_reset(gap):
            return None
        return await self._owner.fetch(gap, self.streams.positions(), attempt, age_s)

    def _is_being_reset(self, gap: Gap) -> bool:
        return self.is_adopting and self._context.is_local(gap.flow_key << 32)

    def _lost(self, gap: Gap) -> None:
        if gap.in_flight and self._config.replication == "mirror":
            return  # they reach the client only by way of this host, if they ever do
        broker, was_live = self._broker_of(gap.flow_key << 32), gap.flow_key in self.streams.live
        told = len(self._ended)
        self.streams.abandon(gap)
        del self._ended[told:]  # the connection goes on, and the peers must keep following it
        if self._is_being_reset(gap):
            return
        is_out = self._owner.is_out(broker)
        if not is_out or (was_live and self._config.replication == "mirror"):
            self._broken(f"it missed packets of a client of {broker} that no peer could supply")
        elif was_live:
            self._owner.warn(
                f"{self._config.broker} missed packets of a client of {broker}, which failed "
                f"before it could supply them: {MAY_BE_LOST}"
            )

    def local_ports(self) -> set[int]:
        """The ports of the virtual IP whose connections to the local broker are followed."""
        return {flow_key_of(each.stream) & 0xFFFF for each in self.local_positions()}

    def local_positions(self, *, ended_too: bool = False) -> list[StreamPosition]:
        positions = self.streams.positions_at(self._address)
        if ended_too:  # only as many as any peer is sure to remember
            ended = islice(reversed(self.streams.past.values()), REMEMBERED_STREAMS // 2)
            positions += (each for each in ended if self._context.is_local(each.stream))
        return positions

    def is_mixed(self) -> bool:
        """Whether both the local broker and another have clients."""
        return self.streams.origins() > {self._address}

    def progress(self) -> tuple[int, list[StreamPosition]]:
        """The next report to the peers: its number, and the local streams' positions."""
        number, positions = self.unreplicated_log.number, self._ended + self.local_positions()
        self.unreplicated_log.number += 1
        self._ended = []
        return number, positions

    def compare(self, summary: bytes, is_primary: bool) -> None:
        try:
            self.replica.compare(summary, is_primary)
        except Exception as error:
            self._broken(explain(error))
        self.replay.collect()

    async def await_end_markers(self, ended: Mapping[str, int]) -> None:
        """Wait until our own switch shows that these brokers' connections are cut."""
        expected = {a: ended[name] % 2**32 for a, name in self._names.items() if name in ended}
        await self.catch_up()
        while not expected.items() <= self.streams.end_markers.items():
            await asyncio.sleep(0.001)
            await self.catch_up()

    async def fail_over(self, brokers: set[str]) -> None:
        """Apply all that these brokers' clients did, and end their connections."""
        await self.catch_up()
        for stream in list(self.streams.live.values()):
            if self._broker_of(stream.id) in brokers:
                self.streams.end(stream, failed=True)
        async with self.replay.stopped_here():
            await self.replica.release_prefetched()

    async def finish(self, peers: set[str]) -> None:
        """Take no more packets, and apply those that were taken."""
        self._takes_packets = False
        self.interrupt_peers()
        await self.fail_over(peers)

    def unreplicated(self) -> list[messages.Unreplicated]:
        """What the local broker confirmed and a peer may lack."""
        found = []
        for entry in self.unreplicated_log.entries:
            if contents := self.replica.confirmed(entry.kept):
                position = StreamPosition(entry.stream, entry.until, 0, True)
                found.append(messages.Unreplicated(messages.pack_positions([position]), contents))
        return found

    def merge(self, unreplicated: list[messages.Unreplicated]) -> int:
        """Take in whatever of it lies beyond what we saw, and return how much that was."""
        merged = 0
        for entry in unreplicated:
            [until] = messages.unpack_positions(entry.position)
            seen = self.streams.past.get(until.stream)
            if seen is None or ahead(until.client, seen.client) > 0:
                self.replica.merge(entry.contents)
                merged += len(entry.contents)
                self.streams.remember(until._replace(broker=seen.broker if seen else 0))
        self.replay.collect(flush=True)
        return merged

    async def within(self, work: Coroutine[None, None, T]) -> T:
        """Do something for a peer, which fails if it is interrupted."""
        task = asyncio.create_task(work)
        self._for_peers.add(task)
        try:
            await asyncio.wait([task])
        finally:
            self._for_peers.remove(task)
            task.cancel()
        if task.cancelled():
            raise Diverged("a failover came first")
        return task.result()

    def interrupt_peers(self) -> None:
        """End snapshots and summaries, which would keep replay and so the clients waiting."""
        for task in self._for_peers:
            task.cancel()

    @property
    def is_replaying(self) -> bool:
        return self._replaying is not None

    async def adopt(self) -> None:
        self._is_broken = False
        await self.replica.adopt()
        self._start_replay()

    def _start_replay(self) -> None:
        self._replaying = self._replaying or asyncio.create_task(self.replay.run())

    async def donate(self, peer: PeerConnection) -> None:
        """Read a snapshot at the present position in the feed, and send it as it is read.

        Peers take turns, since a reading may publish messages anew, which the feed does not show.
        """
        async with self._donating:
            await self._donate(peer)

    async def _donate(self, peer: PeerConnection) -> None:
        await self.catch_up()
        positions = [*self.streams.past.values(), *self.streams.positions()]
        with closing(self.replica.snapshot()) as snapshot:
            start = messages.SnapshotStart(messages.pack_positions(positions), snapshot.state)
            try:
                async with asyncio.TaskGroup() as both:
                    both.create_task(snapshots.send(peer, start, snapshot.parts()))
                    async with self.replay.stopped_here():
                        await snapshot.read()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    async def load(self, start: messages.SnapshotStart, parts: AsyncIterator[bytes]) -> None:
        """Become a donor's copy, then carry on from where the donor stood."""
        await self.replica.load(start.state, parts)
        self.streams.resume(messages.unpack_positions(start.positions))
        self.feed.suspended = False
        self.feed.advance()
        self._start_replay()

    async def settle(self, within_s: float) -> None:
        """Wait until what is captured is also applied this soon."""
        while True:
            started = time.monotonic()
            await self.catch_up()
            async with self.replay.stopped_here():
                if time.monotonic() - started <= within_s:
                    return
            await asyncio.sleep(0)

    def lag_s(self) -> float:
        now = time.monotonic()
        return self.feed.lag_s(now) + self.replay.lag_s(now)

    def close(self) -> None:
        self._takes_packets = False
        self.interrupt_peers()
        if self._replaying:
            self._replaying.cancel()
        self.feed.close()
        self.replay.spool.clear()
        self.replica.close()
