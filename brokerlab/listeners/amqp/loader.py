"""Making the local broker hold what a snapshot says, and nothing else.

A message keeps its exchange and routing key only if it is published through them. So all
bindings are taken down first, and each message goes through a binding to its own queue alone.
"""

from collections import Counter
from collections.abc import Callable
from itertools import groupby

from brokerlab.listeners.amqp.connection import Line
from brokerlab.listeners.amqp.definitions import Binding, Definitions, PeerClient
from brokerlab.listeners.amqp.local_broker import LOCKED, NOT_FOUND, PRECONDITION_FAILED, Broker
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE, EXCHANGE_AUTO_DELETE, INTERNAL
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED, Message, traits

DETOUR = b"brokerlab.rejoin"
"""Stands in for an exchange whose type we do not know."""

_BUILT_IN = {
    b"amq.direct": b"direct",
    b"amq.fanout": b"fanout",
    b"amq.topic": b"topic",
    b"amq.headers": b"headers",
    b"amq.match": b"headers",
}
_MATCH_ALL = {b"fanout": b"", b"headers": b"", b"topic": b"#"}


class Loader:
    def __init__(
        self,
        broker: Broker,
        present: Definitions,
        wanted: Definitions,
        save: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        """`present` is kept true of the local broker, and saved, in case we stop half way."""
        self._broker = broker
        self._present = present
        self._wanted = wanted
        self._save = save
        self._warn = warn
        self._binding: Binding | None = None
        self._stand_ins: set[PeerClient] = set()
        self._lines: dict[bytes, Line] = {}
        self._loaded: Counter[Queue] = Counter()

    async def _do(self, vhost: bytes, method: bytes, *excused: int) -> bool:
        return await self._broker.attempt(vhost, method, NOT_FOUND, *excused) is not None

    async def _delete(self, method: int, name: Queue) -> None:
        await self._do(name.vhost, codec.encode(method, 0, name.name, 0))

    async def _declare(self, name: Queue, declaration: bytes, delete: int) -> None:
        if not await self._do(name.vhost, declaration, PRECONDITION_FAILED, LOCKED):
            await self._delete(delete, name)
            await self._broker.call(name.vhost, declaration)

    async def wipe(self) -> None:
        present, wanted = self._present, self._wanted
        for queue in present.queues.keys() - wanted.queues.keys():
            await self._delete(M.QUEUE_DELETE, queue)
        for exchange in present.exchanges.keys() - wanted.exchanges.keys():
            await self._delete(M.EXCHANGE_DELETE, exchange)
        present.add(wanted)
        self._save()
        for binding in list(present.all_bindings()):
            await self._do(binding.vhost, binding.method(undo=True))
        for queue, declared in wanted.queues.items():
            if declared.is_stream or declared.owner:
                await self._delete(M.QUEUE_DELETE, queue)
            if declared.method:
                await self._declare(queue, declared.method, M.QUEUE_DELETE)
            elif await self._broker.count(queue) is None:
                self._warn(f"queue {codec.text(queue.name)} was made on some brokers only")
                await self._do(
                    queue.vhost, codec.encode(M.QUEUE_DECLARE, 0, queue.name, DURABLE, b"")
                )
            if not declared.is_stream:
                await self._do(queue.vhost, codec.encode(M.QUEUE_PURGE, 0, queue.name, 0))
        for exchange, declaration in wanted.exchanges.items():
            await self._declare(exchange, declaration, M.EXCHANGE_DELETE)
        self._save()

    def _route(self, entry: tuple[Queue, Message]) -> tuple[Binding, bool]:
        """The binding to publish it through, and whether its exchange is a stand-in."""
        queue, message = entry
        name, key = message.exchange, message.routing_key
        declaration = self._wanted.exchanges.get(PeerClient(queue.vhost, name))
        kind, flags = codec.decode(declaration)[1][2:4] if declaration else (_BUILT_IN.get(name), 0)
        stand_in = bool(flags & (EXCHANGE_AUTO_DELETE | INTERNAL))
        if not name:
            own_name = key == queue.name or key.startswith(SERVER_NAMED)
            stand_in = not own_name or traits(message.properties).copied
            name = DETOUR if stand_in else b""
        elif kind not in (b"direct", *_MATCH_ALL):
            name, stand_in = DETOUR, True
        key = b"" if stand_in or not name else _MATCH_ALL.get(kind or b"", key)
        return Binding(queue.vhost, name, queue.name, True, key, b""), stand_in

    async def _bind(self, binding: Binding | None, stand_in: bool = False) -> None:
        if binding == self._binding:
            return
        if self._binding and self._binding.source:
            await self._do(self._binding.vhost, self._binding.method(undo=True))
        self._binding = binding
        if not (binding and binding.source):
            return
        exchange = PeerClient(binding.vhost, binding.source)
        if stand_in and exchange not in self._stand_ins:
            self._stand_ins.add(exchange)
            await self._delete(M.EXCHANGE_DELETE, exchange)
            fanout = codec.encode(M.EXCHANGE_DECLARE, 0, exchange.name, b"fanout", DURABLE, b"")
            await self._broker.call(exchange.vhost, fanout)
        if self._present.bind(binding):
            self._save()
        await self._broker.call(binding.vhost, binding.method())

    async def _line(self, vhost: bytes) -> Line:
        if vhost not in self._lines:
            line = self._lines[vhost] = await (
                await self._broker.link(self._broker.admin(vhost))
            ).line()
            await line.call(codec.encode(M.CONFIRM, 0))
        return self._lines[vhost]

    async def publish(self, entries: list[tuple[Queue, Message]]) -> None:
        entries = [entry for entry in entries if entry[0] in self._wanted.queues]
        entries.sort(key=lambda entry: entry[0])
        for (binding, stand_in), run in groupby(entries, self._route):
            await self._bind(binding, stand_in)
            line = await self._line(binding.vhost)
            for queue, message in run:
                key = message.routing_key if binding.source else self._broker.name(queue)
                line.publish(binding.source, key, message)
                self._loaded[queue] += 1
            await line.confirmed()
            if line.nacked:
                line.nacked = 0
                self._warn("a copy of a queue turned messages away, as a full one does")

    async def finish(self) -> None:
        await self._bind(None)
        for exchange in self._stand_ins:
            await self._delete(M.EXCHANGE_DELETE, exchange)
            if declaration := self._wanted.exchanges.get(exchange):
                await self._broker.call(exchange.vhost, declaration)
        for binding in list(self._wanted.all_bindings()):
            if not await self._do(binding.vhost, binding.method()):
                raise Diverged(f"its broker lacks the exchange {codec.text(binding.source)}")
        for line in self._lines.values():
            await line.close()
        for queue, declared in self._wanted.queues.items():
            ready = 0 if declared.arguments else await self._broker.count(queue) or 0
            if ready > self._loaded[queue]:
                self._warn(
                    f"a rejoin left extra messages in {codec.text(queue.name)}, through a binding "
                    "that neither a client nor the `definitions` file made"
                )
