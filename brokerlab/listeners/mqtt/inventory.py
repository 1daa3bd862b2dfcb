"""Reading what the local broker holds, without taking anything from it.

MQTT cannot list sessions, read one that is in use, or read QoS 0 messages and leave them queued.
So the broker is made to save its database, and that is read. A session that the database lacks is
read by logging in to it, if its client is away.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from brokerlab.brokers import mosquitto_database
from brokerlab.brokers.mosquitto_database import Delivery, StoredSession
from brokerlab.brokers.mosquitto_process import MosquittoProcess
from brokerlab.listeners.mqtt.applier import Applier, Task
from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.planner import Planner, detach
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Subscription

AWAY_S = 1.0
"""A client that left more recently may be about to return, and is not risked a takeover."""
RETAINED_BATCH = 1000
_BRIDGE_PREFIX = b"local."
"""Of the sessions that Mosquitto keeps for its own bridges."""
_FILE_CLOCK_SLACK_NS = 50_000_000

InTurn = Callable[[Task], Awaitable[None]]
"""Runs a task while no operation is being applied."""


async def at_once(task: Task) -> None:
    """The `InTurn` of a caller that has stopped replay."""
    await task()


@dataclass
class Inventory:
    broker: int
    """Its address."""
    at: float
    """By the planner's clock. Expiries count from here."""
    has_database: bool = False
    sessions: dict[bytes, StoredSession] = field(default_factory=dict)
    retained: list[Content] = field(default_factory=list)
    keys: dict[int, int] = field(default_factory=dict)
    """By the number of a delivery."""
    visited: set[bytes] = field(default_factory=set)
    """Sessions that were read by logging in, which shows no subscriptions."""
    gone: set[bytes] = field(default_factory=set)
    """Sessions that the ledger has and the broker does not."""

    def add(self, client: bytes, session: StoredSession) -> None:
        """Each broker has its own $SYS, so those messages are left out."""
        session.deliveries = [d for d in session.deliveries if d.content.topic[:4] != b"$SYS"]
        self.sessions[client] = session
        for delivery in session.deliveries:
            if delivery.number not in self.keys:
                self.keys[delivery.number] = key_of(delivery.content)

    def is_partial(self, client: bytes) -> bool:
        """Whether the session may hold more than was read."""
        return client in self.visited and len(self.sessions[client].deliveries) >= codec.MAX_ID


class BrokerReader:
    def __init__(self, context: ReplicaContext, planner: Planner, applier: Applier) -> None:
        self._context, self._planner, self._applier = context, planner, applier
        self._logins = applier.logins
        self._numbers = count(-1 << 62)
        self.obstacle = ""
        """Why the broker's last save failed."""

    async def read(self, in_turn: InTurn, *, visits_all: bool = False) -> Inventory:
        """With `visits_all`, a session may lose its QoS 0 messages and shared subscriptions."""
        await in_turn(self._applier.flush)
        inventory = await self.read_saved()

        def unread() -> list[Session]:
            sessions = self._planner.state.sessions.items()
            missing = [s for client, s in sessions if client not in inventory.sessions]
            return [each for each in missing if self._may_visit(each, visits_all)]

        async def visit() -> None:
            for session in unread():
                await self._visit(session, inventory)

        if unread():
            await in_turn(visit)
        await self._logins.check_broker()
        await self._logins.catch_up()
        return inventory

    async def read_saved(self, with_backlogs: bool = True) -> Inventory:
        """The retained messages, and those sessions that the database has."""
        inventory = Inventory(self._planner.address, self._planner.tick())
        if path := await self.save():
            await self._read_database(path, inventory, with_backlogs)
        if not inventory.has_database:
            inventory.retained = await self._read_retained()
        return inventory

    async def save(self) -> Path | None:
        """Have the broker save its database, and return the file. None if it did not."""
        config = self._context.config
        if not (config.database and config.pid_file):
            return None
        await self._logins.check_broker()  # one that is still starting would die of the signal
        asked_ns = time.time_ns() - _FILE_CLOCK_SLACK_NS
        try:
            MosquittoProcess(config.pid_file).ask_to_save()
        except (OSError, ValueError) as error:
            self._warn_of_database(f"it cannot signal the process in {config.pid_file}: {error}")
            return None
        for _ in range(2):  # it saves after answering the first, and before the second
            await self._logins.check_broker()
        try:
            is_saved = config.database.stat().st_mtime_ns >= asked_ns
        except FileNotFoundError:
            is_saved = False
        except OSError as error:
            self._warn_of_database(str(error))
            return None
        self.obstacle = "" if is_saved else f"its broker cannot save {config.database}"
        return config.database if is_saved else None

    async def _read_database(self, path: Path, inventory: Inventory, with_backlogs: bool) -> None:
        def read() -> None:
            database = mosquitto_database.parse(path.read_bytes(), time.time(), with_backlogs)
            for client, session in database.sessions.items():
                if client in known or not client.startswith(_BRIDGE_PREFIX):
                    inventory.add(client, session)
            inventory.retained, inventory.has_database = database.retained, True

        inventory.at, known = self._planner.tick(), self._planner.state.sessions
        try:
            await asyncio.to_thread(read)
        except (OSError, ValueError) as error:
            self._warn_of_database(f"{path}: {error}")

    def _warn_of_database(self, cause: str) -> None:
        self._context.warn(
            f"the listener of {self._context.config.broker} cannot read its broker's database, so "
            f"it knows only the sessions whose clients it has seen: {cause}"
        )

    def _may_visit(self, session: Session, visits_all: bool) -> bool:
        now = self._planner.state.now
        is_away = session.holder is None and session.login.client not in self._applier.stand_ins
        if not (is_away and session.remaining_s(now)):
            return False
        is_fragile = session.owes_qos_0 or session.filters(shared=True)
        return visits_all or not (is_fragile or now - session.left_at < AWAY_S)

    async def _visit(self, session: Session, inventory: Inventory) -> None:
        """Mosquitto saves the session from then on, since this login is no clean start."""
        client, leaving = session.login.client, detach(session, self._planner.tick())
        connect = Connect(session.login, clean=False, expiry_s=leaving.expiry_s)
        if session.holder is not None:
            return
        if not (connection := await self._logins.as_client(connect, wants_qos_0=True)):
            return
        try:
            await connection.sync()
            if not connection.is_open:  # its client has come
                return
            await connection.leave(None if connection.resumed else 0)
        finally:
            connection.abort()
        if not connection.resumed:
            inventory.gone.add(client)
            return
        deliveries = [
            Delivery(next(self._numbers), content, content.qos, content.retain)
            for _, content in connection.arrived
        ]
        inventory.add(client, StoredSession(None, leaving.expiry_s, deliveries=deliveries))
        inventory.visited.add(client)
        if leaving.as_version:
            connect = Connect(session.login, leaving.as_version, clean=False)
            if again := await self._logins.as_client(connect):
                await again.leave()

    async def _read_retained(self) -> list[Content]:
        """Mosquitto sends any number at QoS 0. Each is then asked for again, to learn its QoS."""
        connection = await self._logins.as_listener()
        connection.wants_qos_0 = True
        try:
            filters = [b"#", *(root + b"/#" for root in self._planner.state.dollar_roots)]
            topics = [content.topic for content in await _retained_under(connection, filters, 0)]
            found = []
            for start in range(0, len(topics), RETAINED_BATCH):
                batch = topics[start : start + RETAINED_BATCH]
                found += await _retained_under(connection, batch, 2)
        finally:
            connection.abort()
        return found


async def _retained_under(
    connection: BrokerConnection, filters: list[bytes], qos: int
) -> list[Content]:
    for topics in filters:
        connection.subscribe([Subscription(topics, qos)], retained=True)
        connection.unsubscribe([topics])
    await connection.sync()
    if not connection.is_open:
        raise Diverged("its broker ended the connection that was reading it")
    arrived, connection.arrived = connection.arrived, []
    for packet_id, content in arrived:
        if content.qos:
            connection.acknowledge(packet_id, content.qos)
    await connection.sync()
    return [content for _, content in arrived if content.retain]
