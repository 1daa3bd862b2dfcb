"""A Mosquitto broker's copy, as the listener sees it."""

import asyncio
import errno
import resource
import time
from collections.abc import AsyncIterator, Callable
from typing import IO, Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.mqtt import saved_messages, session_store, snapshot
from brokerlab.listeners.mqtt.applier import Applier
from brokerlab.listeners.mqtt.audit import Auditor
from brokerlab.listeners.mqtt.encoding import decode, encode
from brokerlab.listeners.mqtt.follower import Follower
from brokerlab.listeners.mqtt.inventory import BrokerReader
from brokerlab.listeners.mqtt.joiner import Joiner
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.state import State
from brokerlab.listeners.replica import Replica, ReplicaContext, Snapshot

FILE = "sessions.json"
SAVE_S = 0.2
_MAX_FILES = 1 << 20


def mqtt_replicas(config: ListenerConfig) -> Callable[[ReplicaContext], Replica]:
    """Check the file that a copy starts from, and return what makes one."""
    try:
        session_store.load(config.state / FILE)
    except (ValueError, OSError):  # the cause could quote a password
        raise BadInput(f"{config.state / FILE}: damaged or unreadable; remove it") from None
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # a connection for each client
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_FILES), hard))
    retained_order = RetainedOrder()  # a merge begins with a new replica on each side
    return lambda context: MqttReplica(context, retained_order)


class MqttReplica(Replica):
    def __init__(
        self,
        context: ReplicaContext,
        retained_order: RetainedOrder,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._context, self._retained_order, self._clock = context, retained_order, clock
        self._path = context.config.state / FILE
        self._saved_revision: int | None = None
        """None until the ledger knows all that the file does."""
        self._save_due = 0.0
        self._disk_obstacle = ""
        self._applying = asyncio.Lock()
        self._start_from(State())

    def _start_from(self, state: State) -> None:
        self._planner = Planner(self._context, state, self._retained_order, self._clock)
        self._follower = Follower(self._context, self._planner)
        self._applier = Applier(self._context, self._planner)
        self._reader = BrokerReader(self._context, self._planner, self._applier)
        self._auditor = Auditor(self._planner, self._applier, self._reader)
        self._joiner = Joiner(self._context, self._planner, self._applier, self._reader)

    def opened(self, stream: int) -> None:
        self._follower.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._follower.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._follower.closed(stream, failed, self._context.hung_up(stream))

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        planner = self._planner
        return planner.pending.take_due(planner.tick(), flush, planner.elision)

    async def apply(self, operations: list[Any]) -> None:
        async with self._applying:
            await self._applier.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        if up_to_date and not self._planner.pending:  # after any wait, that may no longer hold
            self._planner.retained_here.clear()
        async with self._applying:
            await self._applier.upkeep(now)
        self._planner.activity.age(now)
        self._auditor.upkeep(now)
        if up_to_date:
            await self._context.catch_up()
            self._follower.upkeep()
        if now >= self._save_due:
            self._save_if_changed()
            self._save_due = now + max(SAVE_S, 20 * (time.monotonic() - now))

    def _save_if_changed(self) -> None:
        if self._saved_revision not in (None, self._planner.ledger.revision):
            self._save_sessions()

    def _save_sessions(self) -> None:
        self._planner.tick()
        try:
            session_store.save(self._path, self._planner.state)
        except OSError as error:
            self._context.warn(f"{self._path}: {error.strerror}")
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            self._disk_obstacle = f"the disk of {self._path.parent} is full" if is_full else ""
            self._saved_revision = -1
        else:
            self._saved_revision, self._disk_obstacle = self._planner.ledger.revision, ""

    async def release_prefetched(self) -> None:
        self._planner.state.wills.peer_failed(self._planner.address, self._planner.tick())
        self._auditor.forget_peers()
        async with self._applying:
            await self._applier.prepare_for_clients()

    def is_idle(self) -> bool:
        return not (self._planner.pending or self._applier.stand_ins.has_work)

    def obstacle(self) -> str:
        return self._reader.obstacle or self._disk_obstacle

    async def summarize(self) -> bytes:
        return await self._auditor.summarize()

    def compare(self, summary: bytes, is_primary: bool) -> None:
        self._auditor.compare(summary, is_primary)

    async def adopt(self) -> None:
        async with self._applying:
            self._auditor.reset()
            if self._saved_revision is None:
                await self._joiner.adopt(session_store.load(self._path))
            else:  # it has been following, and its clients carry on
                await self._applier.logins.begin()
                await self._joiner.read_into_ledger()
        self._save_sessions()

    def snapshot(self) -> Snapshot:
        return snapshot.Donation(self._planner, self._reader, self._context.config.backlog_limit)

    async def require_room(self) -> None:
        self._joiner.check_settings()

    async def load(self, state: bytes, parts: AsyncIterator[bytes]) -> None:
        copy = await snapshot.receive(state, parts)
        self._retained_order.clear()
        self._start_from(copy.state)
        await self._joiner.load(copy, session_store.load(self._path), self._save_sessions)

    async def merge_snapshot(
        self, state: bytes, parts: AsyncIterator[bytes], volatile_only: bool = False
    ) -> int:
        peer = await snapshot.receive(state, parts)
        async with self._applying:
            self._auditor.reset()
            count = await self._joiner.merge(peer)
            self._auditor.reset()
        self._save_sessions()
        return count

    async def save_messages(self, file: IO[bytes]) -> int:
        async with self._applying:
            inventory = await self._joiner.read_into_ledger()
        return saved_messages.save(file, self._planner.state, inventory.retained)

    def confirmed(self, kept: list[Message]) -> list[bytes]:
        return [encode(each) for each in kept if each.content.qos and each.accepted is not False]

    def merge(self, confirmed: list[bytes]) -> None:
        self._planner.tick()
        for data in confirmed:
            message = decode(data, Message)
            # A newer message may be retained by now.
            message.content, message.awaited = message.content._replace(retain=False), False
            self._planner.publish(message, is_local=False)

    def close(self) -> None:
        self._save_if_changed()
        self._auditor.reset()
        self._applier.close()
