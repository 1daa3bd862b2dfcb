"""A Mosquitto broker's copy: the ledger, the replica and rejoin, as the pipeline sees them."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.mqtt import rejoin, session_store
from brokerlab.listeners.mqtt.applier import Applier
from brokerlab.listeners.mqtt.encoding import decode, decode_state, encode, encode_state
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner, State
from brokerlab.listeners.replica import Replica, ReplicaContext, Snapshot
from brokerlab.protocols.mqtt.codec import Content

FILE = "sessions.json"
SAVE_S = 0.2
PART = 1000
_MAX_FILES = 1 << 20


def mqtt_replicas(config: ListenerConfig) -> Callable[[ReplicaContext], Replica]:
    """Check the file that a copy starts from, and return what makes one."""
    try:
        session_store.load(config.state / FILE)
    except (ValueError, OSError):  # the cause could quote a password
        raise BadInput(f"{config.state / FILE}: damaged or unreadable; remove it") from None
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # a connection for each client
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_FILES), hard))
    return MqttReplica


class _Donation(Snapshot):
    """Retained messages are read after the cut. What is replayed over them sets them right."""

    def __init__(self, state: State, replica: Applier) -> None:
        self.state, self._replica = encode_state(state), replica
        self._is_read = asyncio.Event()
        self._retained: list[Content] = []

    async def read(self) -> None:
        self._retained = await rejoin.read_retained(self._replica)
        self._is_read.set()

    async def parts(self) -> AsyncIterator[bytes]:
        await self._is_read.wait()
        for at in range(0, len(self._retained), PART):
            yield encode(self._retained[at : at + PART])

    def close(self) -> None:
        self._retained = []


class MqttReplica(Replica):
    def __init__(self, around: ReplicaContext) -> None:
        self._around = around
        self._path = around.config.state / FILE
        self._saved_changes: int | None = None
        """None until the ledger knows all that the file does."""
        self._save_due = 0.0
        self._begin(State())

    def _begin(self, state: State) -> None:
        self._planner = Planner(self._around, state)
        self._replica = Applier(self._around, self._planner)

    def opened(self, stream: int) -> None:
        self._planner.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._planner.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._planner.closed(stream, failed, self._around.hung_up(stream))

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        return self._planner.operations(flush)

    async def apply(self, operations: list[Any]) -> None:
        await self._replica.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        await self._replica.upkeep(now)
        if up_to_date:
            await self._around.catch_up()
            self._planner.tend()
        if now >= self._save_due:
            self._save_changes()
            self._save_due = now + max(SAVE_S, 20 * (time.monotonic() - now))

    def _save_changes(self) -> None:
        if self._saved_changes not in (None, self._planner.changes):
            self._save()

    def _save(self) -> None:
        self._saved_changes = self._planner.changes
        self._planner.tick()
        try:
            session_store.save(self._path, self._planner.state)
        except OSError as error:
            self._around.warn(f"{self._path}: {error.strerror}; a rejoin may leave old sessions")

    async def release_prefetched(self) -> None:
        self._planner.state.wills.broker_failed(self._planner.tick())

    def is_idle(self) -> bool:
        return self._planner.is_idle and self._replica.is_idle

    async def adopt(self) -> None:
        planner, gone = self._planner, 0
        await self._replica.begin()
        for session in session_store.load(self._path).restored(planner.tick()):
            await self._around.catch_up()
            now, client = planner.tick(), session.login.client
            if client in planner.state.sessions or not session.remaining_s(now):
                continue
            backlog = await rejoin.read_backlog(self._replica, session, now)
            if backlog is None:
                gone += 1
            elif client not in planner.state.sessions:
                planner.restore(session, backlog)
        if gone:
            self._around.warn(
                f"{self._around.config.broker} came back without {gone} of its sessions, and no "
                "other broker has them: their messages are lost"
            )
        self._save()

    def snapshot(self) -> Snapshot:
        self._planner.tick()
        return _Donation(self._planner.state, self._replica)

    async def load(self, state: bytes, parts: AsyncIterator[bytes]) -> None:
        loaded = decode_state(state)
        self._begin(loaded)
        planner, replica = self._planner, self._replica
        replica.is_loading = True
        await replica.begin()
        clients = session_store.load(self._path).clients | {*loaded.sessions, *loaded.wills.waiting}
        for client in clients:
            await (await replica.as_listener(client)).leave()
        self._save()
        old = await rejoin.read_retained(replica)
        deletions = [Content(each.topic, b"", retain=True) for each in old]
        await replica.apply(rejoin.retaining(deletions, planner.tick()))
        async for part in parts:
            await replica.apply(rejoin.retaining(decode(part, list[Content]), planner.tick()))
        for operations in rejoin.rebuilding(loaded):
            await replica.apply(operations)
        replica.is_loading = False

    def confirmed(self, kept: list[Message]) -> list[bytes]:
        return [encode(each) for each in kept if each.content.qos and each.accepted is not False]

    def merge(self, confirmed: list[bytes]) -> None:
        self._planner.tick()
        for data in confirmed:
            message = decode(data, Message)
            # A newer message may be retained by now.
            content = message.content._replace(retain=False)
            self._planner.publish(replace(message, content=content, awaited=False), is_local=False)

    def close(self) -> None:
        self._save_changes()
        self._replica.close()
