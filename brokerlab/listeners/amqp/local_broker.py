"""The local broker: connections to it by login, and what it calls other brokers' queues."""

from typing import Any

from brokerlab.listeners.amqp.connection import BrokerConnection, Line, Refused
from brokerlab.listeners.amqp.definitions import passive_declare
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import EXCLUSIVE, PASSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Login, Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED

NOT_FOUND, LOCKED, PRECONDITION_FAILED = 404, 405, 406
IDLE_S = 10.0


class Broker:
    def __init__(self, around: ReplicaContext, aliases: dict[Queue, bytes]) -> None:
        self._around = around
        self.aliases = aliases
        """A server-named queue has another name on each broker."""
        self._links: dict[Login, list[BrokerConnection]] = {}
        self._holders: dict[Queue, BrokerConnection] = {}
        """The connection that owns each copy of an exclusive queue."""
        self._desks: dict[BrokerConnection, Line] = {}
        self._used: set[Login] = set()
        self._swept = 0.0

    def admin(self, vhost: bytes) -> Login:
        login = self._around.config.login
        return Login(vhost, b"PLAIN", f"\0{login.user}\0{login.password}".encode())

    def name(self, queue: Queue) -> bytes:
        return self.aliases.get(queue, queue.name)

    def is_held(self, queue: Queue) -> bool:
        return queue in self._holders

    def _blocked(self, reason: str) -> None:
        broker = self._around.config.broker
        self._around.warn(f"{broker} blocks publishers ({reason}); its listener spools meanwhile")

    async def link(self, login: Login, queue: Queue | None = None) -> BrokerConnection:
        """A connection with channels to spare, or the one that owns `queue`."""
        self._used.add(login)
        if queue and (holder := self._holders.get(queue)) and not holder.failure:
            return holder
        links = self._links.setdefault(login, [])
        for link in links:
            if not link.failure and 2 * len(link.lines) < link.most_lines:
                return link
        config = self._around.config
        host = str(config.brokers[config.broker].address)
        links.append(await BrokerConnection.open(host, config.port, login, self._blocked))
        return links[-1]

    async def line(self, queue: Queue) -> Line:
        return await (await self.link(self.admin(queue.vhost), queue)).line()

    async def call(self, vhost: bytes, payload: bytes, login: Login | None = None) -> list[Any]:
        """Send a method that names a queue or an exchange first, and return the answer."""
        method, fields = codec.decode(payload)
        queue = Queue(vhost, fields[1]) if method >> 16 == 50 else None
        declaring = method == M.QUEUE_DECLARE and not fields[2] & PASSIVE
        if queue and queue.name.startswith(SERVER_NAMED):
            fields[1] = self.name(queue)
            if declaring and await self.count(queue) is not None:
                return []
            payload = codec.encode(method, 0, b"" if declaring else fields[1], *fields[2:])
        link = await self.link(login or self.admin(vhost), None if login else queue)
        desk = self._desks.pop(link, None)
        desk = desk if desk and not desk.failure else await link.line()
        answer = await desk.call(payload)
        self._desks[link] = desk
        if queue and declaring:
            if answer[0] != queue.name:
                self.aliases[queue] = answer[0]
            if fields[2] & EXCLUSIVE:
                self._holders[queue] = link
        elif queue and method == M.QUEUE_DELETE:
            self.forget(queue)
        return answer

    def forget(self, queue: Queue) -> None:
        self.aliases.pop(queue, None)
        self._holders.pop(queue, None)

    async def attempt(self, vhost: bytes, payload: bytes, *excused: int) -> list[Any] | None:
        """Like `call`, but None if it is refused with one of these codes."""
        try:
            return await self.call(vhost, payload)
        except Refused as refusal:
            if refusal.code not in excused:
                raise
        return None

    async def count(self, queue: Queue) -> int | None:
        """How many messages are ready. None if it is gone, -1 if a real client has locked it."""
        try:
            return int((await self.call(queue.vhost, passive_declare(queue.name)))[1])
        except Refused as refusal:
            if refusal.code not in (NOT_FOUND, LOCKED):
                raise
            return None if refusal.code == NOT_FOUND else -1

    def upkeep(self, now: float) -> None:
        if any(link.failure for links in self._links.values() for link in links):
            self._check_holders()
        if now - self._swept < IDLE_S:
            return
        holders = set(self._holders.values())
        for login in self._links.keys() - self._used:
            if login != self.admin(login.vhost) and holders.isdisjoint(self._links[login]):
                for link in self._links.pop(login):
                    link.close()
        self._desks = {link: desk for link, desk in self._desks.items() if not link.failure}
        self._used, self._swept = set(), now

    def _check_holders(self) -> None:
        """Raise Diverged if copies of exclusive queues have gone with their connection."""
        for links in self._links.values():
            links[:] = [link for link in links if not link.failure]
        lost = [queue for queue, link in self._holders.items() if link.failure]
        for queue in lost:
            self.forget(queue)
        if lost:
            raise Diverged("it lost a connection to its broker, and exclusive queues with it")

    def close(self) -> None:
        for links in self._links.values():
            for link in links:
                link.close()
