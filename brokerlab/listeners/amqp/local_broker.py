"""A broker as its listener uses it: connections by login, and its names for others' queues."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NamedTuple, TypeVar

from brokerlab.listeners.amqp.connection import (
    ACCESS_REFUSED,
    LOCKED,
    NOT_ALLOWED,
    NOT_FOUND,
    Address,
    BrokerChannel,
    BrokerConnection,
    Refused,
)
from brokerlab.listeners.amqp.definitions import passive_declare
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import EXCLUSIVE, PASSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Login, Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED

IDLE_S = 10.0
SLOW_COUNT_S = 0.24
"""RabbitMQ gives a quorum queue 250 ms to count its messages, and then reports none."""
COUNT_ATTEMPTS = 3
AT_ONCE = 16

A = TypeVar("A")
T = TypeVar("T")


async def for_each(call: Callable[[A], Awaitable[T]], items: Iterable[A]) -> list[T]:
    """Make calls several at a time, so that they share the broker's waits for its disk."""
    results: list[T] = []
    waiting = list(items)
    for start in range(0, len(waiting), AT_ONCE):
        results += await asyncio.gather(*map(call, waiting[start : start + AT_ONCE]))
    return results


class Count(NamedTuple):
    ready: int | None
    """None if the broker does not say."""
    consumers: int


class _Pool(NamedTuple):
    """Publishing has connections of its own, since an alarm blocks whichever publishes."""

    login: Login
    publishes: bool


class LocalBroker:
    def __init__(
        self,
        address: Address,
        account: tuple[str, str],
        blocked: Callable[[str], None],
        open_vhost: Callable[[bytes], Awaitable[None]] | None = None,
    ) -> None:
        """`account` is a user and a password. `open_vhost` gives it the rights that it lacks."""
        self._address = address
        self._response = "\0{}\0{}".format(*account).encode()
        self._blocked = blocked
        self._open_vhost = open_vhost
        self.aliases: dict[Queue, bytes] = {}
        """A server-named queue has another name on each broker."""
        self._pools: dict[_Pool, list[BrokerConnection]] = {}
        self._owners: dict[Queue, BrokerConnection] = {}
        """The connection that owns each copy of an exclusive queue."""
        self._idle_channels: dict[BrokerConnection, list[BrokerChannel]] = {}
        self._used: set[_Pool] = set()
        self._swept = 0.0
        self._connecting = asyncio.Lock()
        self._unfinished: set[asyncio.Task[Any]] = set()

    def admin(self, vhost: bytes) -> Login:
        return Login(vhost, b"PLAIN", self._response)

    def name(self, queue: Queue) -> bytes:
        return self.aliases.get(queue, queue.name)

    def feed_names(self) -> dict[Queue, Queue]:
        """The aliases in reverse."""
        return {Queue(queue.vhost, alias): queue for queue, alias in self.aliases.items()}

    def owns(self, queue: Queue) -> bool:
        return queue in self._owners

    async def connection(self, login: Login, *, publishes: bool = False) -> BrokerConnection:
        """A connection with channels to spare."""
        pool = _Pool(login, publishes)
        self._used.add(pool)
        async with self._connecting:
            for known in self._pools.get(pool, ()):
                if not known.failure and 2 * len(known.channels) < known.max_channels:
                    return known
            connection = await self._connect(login)
            self._pools.setdefault(pool, []).append(connection)
            return connection

    async def _connect(self, login: Login) -> BrokerConnection:
        try:
            return await BrokerConnection.open(self._address, login, self._blocked)
        except Refused as refusal:
            is_admin = login == self.admin(login.vhost)
            if not (is_admin and self._open_vhost) or refusal.code not in (
                NOT_ALLOWED,
                ACCESS_REFUSED,
            ):
                raise
            await self._open_vhost(login.vhost)
            return await BrokerConnection.open(self._address, login, self._blocked)

    async def _connection_for(self, queue: Queue) -> BrokerConnection:
        owner = self._owners.get(queue)
        if owner and not owner.failure:
            return owner
        return await self.connection(self.admin(queue.vhost))

    async def channel(self, queue: Queue) -> BrokerChannel:
        """A new channel that may read this queue."""
        return await (await self._connection_for(queue)).open_channel()

    async def confirming_channel(self, login: Login) -> BrokerChannel:
        channel = await (await self.connection(login, publishes=True)).open_channel()
        await channel.call(codec.encode(M.CONFIRM, 0))
        return channel

    async def call(self, vhost: bytes, payload: bytes, login: Login | None = None) -> list[Any]:
        """Send a method that names a queue or an exchange first, and return the answer."""
        method, fields = codec.decode(payload)
        queue = Queue(vhost, fields[1]) if method >> 16 == M.QUEUE_DECLARE >> 16 else None
        declaring = method == M.QUEUE_DECLARE and not fields[2] & PASSIVE
        if queue and queue.name.startswith(SERVER_NAMED):
            fields[1] = self.name(queue)
            if declaring and await self.count(queue) is not None:
                return []
            payload = codec.encode(method, 0, b"" if declaring else fields[1], *fields[2:])
        if queue and not login:
            connection = await self._connection_for(queue)
        else:
            connection = await self.connection(login or self.admin(vhost))
        idle = self._idle_channels.setdefault(connection, [])
        channel = idle.pop() if idle else await connection.open_channel()
        answer = await channel.call(payload)
        idle.append(channel)
        if queue and declaring:
            if answer[0] != queue.name:
                self.aliases[queue] = answer[0]
            if fields[2] & EXCLUSIVE:
                self._owners[queue] = connection
        elif queue and method == M.QUEUE_DELETE:
            self.forget(queue)
        return answer

    def forget(self, queue: Queue) -> None:
        self.aliases.pop(queue, None)
        self._owners.pop(queue, None)

    async def attempt(self, vhost: bytes, payload: bytes, *excused: int) -> list[Any] | None:
        """Like `call`, but None if it is refused with one of these codes."""
        try:
            return await self.call(vhost, payload)
        except Refused as refusal:
            if refusal.code not in excused:
                raise
        return None

    async def count(self, queue: Queue) -> Count | None:
        """A queue's ready messages and its consumers. None if there is no such queue."""
        for _ in range(COUNT_ATTEMPTS):
            started = time.monotonic()
            try:
                _, ready, consumers = await self.call(queue.vhost, passive_declare(queue.name))
            except Refused as refusal:
                if refusal.code not in (NOT_FOUND, LOCKED):
                    raise
                return None if refusal.code == NOT_FOUND else Count(None, 0)
            if ready or consumers or time.monotonic() - started < SLOW_COUNT_S:
                return Count(ready, consumers)
        return Count(None, 0)

    def upkeep(self, now: float) -> None:
        """Close idle connections. Raises Diverged if exclusive queues have gone with theirs."""
        if any(one.failure for pool in self._pools.values() for one in pool):
            self._forget_failed()
        if now - self._swept < IDLE_S:
            return
        owners = set(self._owners.values())
        for pool in self._pools.keys() - self._used:
            if pool.login != self.admin(pool.login.vhost) and owners.isdisjoint(self._pools[pool]):
                for connection in self._pools.pop(pool):
                    self._idle_channels.pop(connection, None)
                    connection.close()
        self._used, self._swept = set(), now

    def _forget_failed(self) -> None:
        for pool in self._pools.values():
            pool[:] = [connection for connection in pool if not connection.failure]
        self._idle_channels = {c: idle for c, idle in self._idle_channels.items() if not c.failure}
        lost = [queue for queue, connection in self._owners.items() if connection.failure]
        for queue in lost:
            self.forget(queue)
        if lost:
            raise Diverged("it lost a connection to its broker, and exclusive queues with it")

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Do work that neither the caller's cancellation nor `close` may cut short."""
        task = asyncio.create_task(work)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return await asyncio.shield(task)

    async def finished(self) -> None:
        """Wait for what was given to `finish`."""
        if self._unfinished:
            await asyncio.wait(self._unfinished)

    def close(self) -> None:
        """Close every connection, once what was given to `finish` is done."""
        asyncio.get_running_loop().call_soon(self._close)  # a cancelled reader asks first

    async def closed(self) -> None:
        """Close every connection, and return once the broker has been told."""
        await asyncio.gather(*self._unfinished, return_exceptions=True)
        self._close()
        await asyncio.sleep(0)

    def _close(self) -> None:
        if self._unfinished:
            next(iter(self._unfinished)).add_done_callback(lambda _: self.close())
            return
        for pool in self._pools.values():
            for connection in pool:
                connection.close()
