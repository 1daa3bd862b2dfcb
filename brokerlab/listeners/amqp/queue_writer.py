"""Putting messages into one queue, and no other, of a broker that may have clients."""

import asyncio
from collections.abc import Callable

from brokerlab.listeners.amqp.connection import NOT_FOUND, BrokerChannel
from brokerlab.listeners.amqp.definitions import Binding, Exchange
from brokerlab.listeners.amqp.listing import DETOUR
from brokerlab.listeners.amqp.local_broker import LocalBroker
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED, Message, traits


def is_addressed_to(queue: Queue, message: Message) -> bool:
    """Whether the default exchange takes it to this queue and no other."""
    key = message.routing_key
    if message.exchange or not (key == queue.name or key.startswith(SERVER_NAMED)):
        return False
    return b"CC" not in message.properties or not traits(message.properties).copied


class QueueWriter:
    """A message keeps its routing key, and also its exchange if that leads nowhere else."""

    def __init__(
        self,
        broker: LocalBroker,
        leads_only_to: Callable[[Exchange, bytes, Queue], bool],
        detour: bytes = DETOUR,
    ) -> None:
        self._broker = broker
        self._leads_only_to = leads_only_to
        self._detour = detour
        self._turn = asyncio.Lock()

    async def write(self, queue: Queue, messages: list[Message]) -> set[int]:
        """Publish with confirms, and return the positions of those that the queue did not take."""
        async with self._turn:
            channel = await self._broker.confirming_channel(self._broker.admin(queue.vhost))
            try:
                routes = [self._own_route(queue, message) for message in messages]
                refused, returned = await self._publish(channel, queue, messages, routes)
                again = [messages[position] for position in returned]
                failed = await self._publish(channel, queue, again, [None] * len(again))
                return refused | {returned[position] for some in failed for position in some}
            finally:
                await channel.close()

    def _own_route(self, queue: Queue, message: Message) -> tuple[bytes, bytes] | None:
        if is_addressed_to(queue, message):
            return b"", self._broker.name(queue)
        exchange, key = Exchange(queue.vhost, message.exchange), message.routing_key
        if exchange.name and not traits(message.properties).copied:
            return (exchange.name, key) if self._leads_only_to(exchange, key, queue) else None
        return None

    async def _publish(
        self,
        channel: BrokerChannel,
        queue: Queue,
        messages: list[Message],
        routes: list[tuple[bytes, bytes] | None],
    ) -> tuple[set[int], list[int]]:
        """The positions of those that were nacked, and of those that reached no queue."""
        if None in routes and not await self._open_detour(queue):
            return set(range(len(messages))), []
        first, sent = channel.published + 1, []
        for message, route in zip(messages, routes, strict=True):
            exchange, key = route or (self._detour, message.routing_key)
            channel.publish(exchange, key, message, mandatory=True)
            sent.append(Message(exchange, key, message.properties, message.body))
        await channel.confirmed()
        if None in routes:
            await self._remove_detour(queue.vhost)
        unrouted = {(one.exchange, one.fingerprint()) for one in channel.returned}
        channel.returned.clear()
        returned = [
            position
            for position, one in enumerate(sent)
            if unrouted and (one.exchange, one.fingerprint()) in unrouted
        ]
        return {number - first for number in channel.nacked if number >= first}, returned

    async def _open_detour(self, queue: Queue) -> bool:
        await self._remove_detour(queue.vhost)  # with any binding that a crash has left
        declare = codec.encode(M.EXCHANGE_DECLARE, 0, self._detour, b"fanout", 0, b"")
        await self._broker.call(queue.vhost, declare)
        binding = Binding(queue.vhost, self._detour, queue.name, True, b"", b"")
        return await self._broker.attempt(queue.vhost, binding.method(), NOT_FOUND) is not None

    async def _remove_detour(self, vhost: bytes) -> None:
        await self._broker.call(vhost, codec.encode(M.EXCHANGE_DELETE, 0, self._detour, 0))
