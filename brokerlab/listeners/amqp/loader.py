"""Making the local broker hold what a snapshot says, and nothing else.

A message keeps its exchange and routing key only if it is published through them. So everything
is deleted first, and each exchange is stood in for by a fanout that leads to one queue at a time.
The real exchanges and bindings are made next, and last come the messages that would be
dead-lettered through them if they expired.
"""

import asyncio
import time
from functools import partial

from brokerlab.listeners.amqp.catalog import BUILT_IN_EXCHANGES
from brokerlab.listeners.amqp.connection import NOT_FOUND, BrokerChannel, Refused
from brokerlab.listeners.amqp.definitions import Binding, Exchange
from brokerlab.listeners.amqp.listing import DETOUR, Policy
from brokerlab.listeners.amqp.local_broker import for_each
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.queue_settings import CLASSIC, QUORUM
from brokerlab.listeners.amqp.queue_writer import is_addressed_to
from brokerlab.listeners.replica import Diverged
from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message

UNCONFIRMED = 2048
UNCONFIRMED_BYTES = 8 << 20
_MATCH_ALL = {b"fanout": b"", b"headers": b"", b"topic": b"#"}


class Loader:
    def __init__(self, copy: LocalCopy) -> None:
        """The copy's catalog holds the definitions that are wanted."""
        self._copy = copy
        self._broker = copy.broker
        self._wanted = copy.catalog.definitions
        self._queue: Queue | None = None
        self._bindings: set[Binding] = set()
        """All lead to `_queue`."""
        self._stand_ins: set[Exchange] = set()
        self._channels: dict[bytes, BrokerChannel] = {}
        config = copy.context.config
        self._postponed: Spool[tuple[Queue, list[Message], dict[int, float]]]
        self._postponed = Spool(config.state, config.spool_limit)
        self._postponed_queues: set[Queue] = set()

    async def _delete(self, method: int, name: Queue) -> None:
        await self._broker.attempt(name.vhost, codec.encode(method, 0, name.name, 0), NOT_FOUND)

    async def delete_replicated_queues(self) -> None:
        listed = (await self._copy.management.listing()).shared_queues(self._broker.feed_names())
        doomed = [queue for queue, one in listed.items() if one.type in (CLASSIC, QUORUM)]
        await for_each(partial(self._delete, M.QUEUE_DELETE), doomed)

    async def wipe(self, policies: list[Policy]) -> None:
        """Leave the broker with the wanted queues, empty, and these policies."""
        copy, management = self._copy, self._copy.management
        listing = await management.listing()
        # What cannot be copied is not destroyed either.
        doomed = [
            queue
            for queue, listed in listing.shared_queues(self._broker.feed_names()).items()
            if listed.type in (CLASSIC, QUORUM) or queue not in self._wanted.queues
        ]
        await for_each(partial(self._delete, M.QUEUE_DELETE), doomed)
        self._broker.aliases.clear()
        exchanges = [listed.exchange for listed in listing.export.exchanges]
        await for_each(partial(self._delete, M.EXCHANGE_DELETE), exchanges)
        export = await management.export()
        for binding in export.bindings:
            await management.unbind(binding.binding())
        await management.replace_policies(export.all_policies(), policies)
        await for_each(self._declare_queue, self._wanted.queues)
        copy.catalog.learn_settings(await management.listing(), self._broker.feed_names())

    async def _declare_queue(self, queue: Queue) -> None:
        plain = codec.encode(M.QUEUE_DECLARE, 0, queue.name, DURABLE, b"")
        try:
            await self._broker.call(queue.vhost, self._wanted.queues[queue].method or plain)
        except Refused:
            if self._copy.catalog.settings(queue).is_replicated:
                raise

    async def _declare_exchange(self, exchange: Exchange) -> None:
        await self._broker.call(exchange.vhost, self._wanted.exchanges[exchange])

    async def _restore(self, binding: Binding) -> None:
        is_bound = await self._broker.attempt(binding.vhost, binding.method(), NOT_FOUND)
        if is_bound is None and self._copy.catalog.settings(binding.ends()[1]).is_replicated:
            source, destination = codec.text(binding.source), codec.text(binding.destination)
            raise Diverged(f"its broker cannot bind {destination} to the exchange {source}")

    async def keep_queues_alive(self) -> None:
        """Renew the queues that expire when idle, until this is cancelled."""
        leases = {q: self._copy.catalog.settings(q).expires_s for q in self._wanted.queues}
        expiring = {queue: lease_s for queue, lease_s in leases.items() if lease_s}
        while expiring:
            await asyncio.sleep(min(expiring.values()) / 3)
            for queue in expiring:
                await self._broker.count(queue)

    def _binding(self, queue: Queue, message: Message) -> Binding | None:
        """The binding to publish a message through, if it needs one."""
        if is_addressed_to(queue, message):
            return None
        exchange, key = message.exchange, b""
        if kind := BUILT_IN_EXCHANGES.get(exchange):
            key = _MATCH_ALL.get(kind, message.routing_key)
        elif not exchange or exchange.startswith(b"amq."):
            exchange = DETOUR
        return Binding(queue.vhost, exchange, queue.name, True, key, b"")

    async def _bind(self, binding: Binding) -> None:
        if self._queue != binding.ends()[1]:
            await self._unbind()
        exchange, self._queue = binding.ends()
        if exchange.name not in BUILT_IN_EXCHANGES and exchange not in self._stand_ins:
            self._stand_ins.add(exchange)
            fanout = codec.encode(M.EXCHANGE_DECLARE, 0, exchange.name, b"fanout", 0, b"")
            await self._broker.call(exchange.vhost, fanout)
        await self._broker.call(binding.vhost, binding.method())
        self._bindings.add(binding)

    async def _unbind(self) -> None:
        await self.confirmed()
        while self._bindings:
            binding = self._bindings.pop()
            await self._broker.attempt(binding.vhost, binding.method(undo=True), NOT_FOUND)

    async def publish(self, queue: Queue, messages: list[Message]) -> None:
        """Send messages without waiting for the last of their confirms."""
        if queue not in self._wanted.queues or not messages:
            return
        if queue.vhost not in self._channels:
            login = self._broker.admin(queue.vhost)
            self._channels[queue.vhost] = await self._broker.confirming_channel(login)
        channel, name, size = self._channels[queue.vhost], self._broker.name(queue), 1
        for message in messages:
            size += len(message.body)
            if (binding := self._binding(queue, message)) is None:
                channel.publish(b"", name, message)
                continue
            if binding not in self._bindings:
                await self._bind(binding)
            channel.publish(binding.source, message.routing_key, message)
        await channel.confirmed(but=min(UNCONFIRMED, UNCONFIRMED_BYTES * len(messages) // size))

    async def confirmed(self) -> None:
        for channel in self._channels.values():
            await channel.confirmed()

    async def add(self, queue: Queue, messages: list[Message], ages_s: dict[int, float]) -> None:
        """Load waiting messages, with the ages of those that expire by their position."""
        settings, now = self._copy.catalog.settings(queue), time.monotonic()
        born = {position: now - age_s for position, age_s in ages_s.items()}
        may_expire = settings.ttl_s is not None or any(message.expires for message in messages)
        if queue in self._postponed_queues or (may_expire and settings.dead_letter_exchange):
            self._postponed_queues.add(queue)
            size = sum(len(message.body) + len(message.properties) for message in messages)
            try:
                self._postponed.put((queue, messages, born), size)
            except Full as error:
                raise Diverged(str(error)) from None
            return
        if may_expire:
            self._note_expiry(queue, messages, born)
        await self.publish(queue, messages)

    def _note_expiry(self, queue: Queue, messages: list[Message], born: dict[int, float]) -> None:
        ttl_s, now = self._copy.catalog.settings(queue).ttl_s, time.monotonic()
        for position, message in enumerate(messages):
            age_s = now - born[position] if position in born else None
            self._copy.expiry.republished(queue, ttl_s, message, age_s, now)

    def close(self) -> None:
        self._postponed.clear()

    async def finish(self) -> None:
        await self._unbind()
        for channel in self._channels.values():
            if channel.nacked:
                self._copy.context.warn(
                    "a copy of a queue turned messages away, as a full one does"
                )
            await channel.close()
        await for_each(partial(self._delete, M.EXCHANGE_DELETE), self._stand_ins)
        await for_each(self._declare_exchange, self._wanted.exchanges)
        of_plugins = {
            exchange
            for exchange, declaration in self._wanted.exchanges.items()
            if codec.decode(declaration)[1][2] not in BUILT_IN_EXCHANGES.values()
        }
        bindings = list(self._wanted.all_bindings())
        await for_each(self._restore, [b for b in bindings if b.ends()[0] not in of_plugins])
        for binding in bindings:
            if binding.ends()[0] in of_plugins:  # their order may decide the routing
                await self._restore(binding)
        while self._postponed:
            queue, messages, born = self._postponed.take()
            self._note_expiry(queue, messages, born)
            await self._copy.writer.write(queue, messages)
