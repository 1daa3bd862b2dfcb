"""A Mosquitto broker's copy: the ledger, the replica and rejoin, as the pipeline sees them."""

import resource
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from brokerlab.formats.errors import BadInput
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.copy import Copy, Snapshot, Surroundings
from brokerlab.listeners.mqtt import rejoin, stored
from brokerlab.listeners.mqtt.ledger import Ledger, State
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.replica import Replica
from brokerlab.listeners.mqtt.wire import Content

FILE = "sessions.json"
SAVE_S = 0.2
PART = 1000
_MAX_FILES = 1 << 20


def mqtt_copies(config: ListenerConfig) -> Callable[[Surroundings], Copy]:
    """Check the file that a copy starts from, and return what makes one."""
    try:
        stored.load(config.state / FILE)
    except (ValueError, OSError):  # the cause could quote a password
        raise BadInput(f"{config.state / FILE}: damaged or unreadable; remove it") from None
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # a connection for each client
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _MAX_FILES), hard))
    return MqttCopy


class _Donation(Snapshot):
    """Retained messages are read after the cut. What is replayed over them sets them right."""

    def __init__(self, state: State, replica: Replica) -> None:
        self.state, self._replica = state, replica
        self._retained: list[Content] = []

    async def read(self) -> None:
        self._retained = await rejoin.read_retained(self._replica)

    def parts(self) -> Iterator[object]:
        return (self._retained[at : at + PART] for at in range(0, len(self._retained), PART))

    def close(self) -> None:
        self._retained = []


class MqttCopy(Copy):
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._path = around.config.state / FILE
        self._saved_changes: int | None = None
        """None until the ledger knows all that the file does."""
        self._save_due = 0.0
        self._begin(State())

    def _begin(self, state: State) -> None:
        self._ledger = Ledger(self._around, state)
        self._replica = Replica(self._around, self._ledger)

    def opened(self, stream: int) -> None:
        self._ledger.opened(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        self._ledger.received(stream, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._ledger.closed(stream, failed, self._around.hung_up(stream))

    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        return self._ledger.operations(flush)

    async def apply(self, operations: list[Any]) -> None:
        await self._replica.apply(operations)

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        await self._replica.upkeep(now)
        if up_to_date:
            await self._around.catch_up()
            self._ledger.tend()
        if now >= self._save_due:
            self._save_changes()
            self._save_due = now + max(SAVE_S, 20 * (time.monotonic() - now))

    def _save_changes(self) -> None:
        if self._saved_changes not in (None, self._ledger.changes):
            self._save()

    def _save(self) -> None:
        self._saved_changes = self._ledger.changes
        self._ledger.tick()
        try:
            stored.save(self._path, self._ledger.state)
        except OSError as error:
            self._around.warn(f"{self._path}: {error.strerror}; a rejoin may leave old sessions")

    async def make_way(self) -> None:
        self._ledger.state.wills.broker_failed(self._ledger.tick())

    def is_idle(self) -> bool:
        return self._ledger.is_idle and self._replica.is_idle

    async def adopt(self) -> None:
        ledger, gone = self._ledger, 0
        await self._replica.begin()
        for session in stored.load(self._path).restored(ledger.tick()):
            await self._around.catch_up()
            now, client = ledger.tick(), session.login.client
            if client in ledger.state.sessions or not session.remaining_s(now):
                continue
            backlog = await rejoin.read_backlog(self._replica, session, now)
            if backlog is None:
                gone += 1
            elif client not in ledger.state.sessions:
                ledger.restore(session, backlog)
        if gone:
            self._around.warn(
                f"{self._around.config.broker} came back without {gone} of its sessions, and no "
                "other broker has them: their messages are lost"
            )
        self._save()

    def cut(self) -> Snapshot:
        self._ledger.tick()
        return _Donation(self._ledger.state, self._replica)

    async def load(self, state: State, parts: AsyncIterator[Any]) -> None:
        self._begin(state)
        ledger, replica = self._ledger, self._replica
        replica.is_loading = True
        await replica.begin()
        clients = stored.load(self._path).clients | {*state.sessions, *state.wills.waiting}
        for client in clients:
            await (await replica.as_listener(client)).leave()
        self._save()
        old = await rejoin.read_retained(replica)
        deletions = [Content(each.topic, b"", retain=True) for each in old]
        await replica.apply(rejoin.retaining(deletions, ledger.tick()))
        async for part in parts:
            await replica.apply(rejoin.retaining(part, ledger.tick()))
        for operations in rejoin.rebuilding(state):
            await replica.apply(operations)
        replica.is_loading = False

    def confirmed(self, kept: list[Message]) -> list[Any]:
        return [each for each in kept if each.content.qos and each.accepted is not False]

    def merge(self, confirmed: list[Message]) -> None:
        self._ledger.tick()
        for message in confirmed:  # a newer message may be retained by now
            content = message.content._replace(retain=False)
            self._ledger.publish(replace(message, content=content, awaited=False), is_local=False)

    def close(self) -> None:
        self._save_changes()
        self._replica.close()
