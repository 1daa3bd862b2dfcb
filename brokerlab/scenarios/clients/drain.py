"""Empties one vhost's queues on every broker that the cluster's address leads to."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pika import spec

from brokerlab.formats.events import amqp
from brokerlab.formats.events.clients import Connected
from brokerlab.formats.events.messages import Drained, QueuesNotDrained
from brokerlab.formats.operations import Recorder
from brokerlab.protocols import tcp
from brokerlab.protocols.amqp import events
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.scenarios.clients.amqp import AmqpConnection
from brokerlab.scenarios.tap import amqp_identity
from brokerlab.scenarios.tap.amqp_arguments import text

_CONNECTIONS_PER_BROKER = 16  # a hash misses one broker in this many tries once in 10 million
_PREFETCH = 1000
_MOST_PASSED_OVER = 3
"""If more queues than this do not answer, it is their broker that does not."""
_PATIENCE_S = 5.0
_PAUSE_S = 0.05
_MOVING_S = 0.3
"""How long a message may be between two queues, or a stream may take to start delivering."""
_REJOIN_S = 120.0
_LOCKED = 405


class DrainedQueue(NamedTuple):
    name: str
    label: str
    """Its name in the result."""
    is_stream: bool = False
    unseen_in: str | None = None
    """Its vhost, if the history does not show that it exists."""


class _Connection(AmqpConnection):
    """Can also tell which queue each delivery came from, and what its properties are."""

    def __init__(self, *, decodes: bool) -> None:
        super().__init__(_PATIENCE_S)
        self.on_decoded: Callable[[events.Delivered], None] = lambda delivery: None
        self.asking_for: DrainedQueue | None = None
        self._state = ConnectionState(0) if decodes else None

    def write(self, data: bytes) -> None:
        if self._state:
            self._state.receive(tcp.CLIENT, data, [])
        super().write(data)

    def data_received(self, data: bytes) -> None:
        if self._state:
            happened: list[events.Event] = []
            self._state.receive(tcp.BROKER, data, happened)
            for event in happened:
                if isinstance(event, events.Delivered):
                    self.on_decoded(event)
                elif isinstance(event, events.Unreadable):
                    self.abort(event.cause)
        super().data_received(data)


@dataclass(kw_only=True)
class Drain:
    url: str
    ca: Path | None
    host: str
    queues: Sequence[DrainedQueue]
    numbers: range
    """A client number for each of the separate brokers that the address can lead to."""
    recorder: Recorder
    records_routes: bool
    """Whether to record deliveries as the tap does, for a run whose messages have to be routed."""
    linger_s: float
    """How long a broker gets to start again, or to take back what dead consumers hold."""
    was_rejoining: Callable[[float], bool] = lambda since: False
    """Whether a rejoin ran at any moment since then. Its donor hides the messages that it reads."""
    _last_delivery: float = 0

    async def run(self) -> None:
        """Record `Drained`, with the brokers that were emptied and the last failure, if any."""
        connections: list[_Connection] = []
        emptied: list[str] = []
        failure, wanted = None, len(self.numbers)
        queues = list(self.queues)
        obstacle: DrainedQueue | None = None
        deadline = time.monotonic() + max(_PATIENCE_S, self.linger_s)
        # Every connection stays open, so that a policy that counts them moves on to the next.
        while len(emptied) < wanted and len(connections) < wanted * _CONNECTIONS_PER_BROKER:
            connection = _Connection(decodes=self.records_routes)
            try:
                await connection.open(self.url, self.ca)
                connections.append(connection)
                if connection.server not in emptied:
                    await self._empty(connection, self.numbers[len(emptied)], queues)
                    emptied.append(connection.server)
                    deadline, failure = time.monotonic() + _PATIENCE_S, None
            except OSError as error:
                failure = str(error) or "no answer"
                connection.abort(failure)
                # One queue that cannot be read must not put all the others in doubt.
                earlier, obstacle = obstacle, connection.asking_for
                is_late = time.monotonic() > deadline
                may_pass_over = len(self.queues) - len(queues) < _MOST_PASSED_OVER
                if obstacle and may_pass_over and (is_late or obstacle == earlier):
                    queues.remove(obstacle)
                    self._give_up([obstacle], failure)
                    deadline = max(deadline, time.monotonic() + _PATIENCE_S)
                elif is_late:
                    break
                await asyncio.sleep(_PAUSE_S)
        await asyncio.gather(*(connection.close() for connection in connections))
        self.recorder.flush()
        self.recorder.events.write(Drained(emptied, wanted, failure))

    async def _empty(
        self, connection: _Connection, number: int, wanted: list[DrainedQueue]
    ) -> None:
        self.recorder.introduce(number, "drain", self.host, "")
        self.recorder.events.write(Connected(number, connection.server))
        queues = [queue for queue in wanted if await self._finds(connection, queue)]
        if self.records_routes:
            connection.on_decoded = lambda delivery: self._record_routed(number, delivery)
        else:
            connection.on_delivery = lambda t, body: self._record(t, number, body)
        await connection.call(spec.Basic.Qos(prefetch_count=_PREFETCH))
        consumers = []
        for queue in queues:
            arguments = {"x-stream-offset": "first"} if queue.is_stream else {}
            consume = spec.Basic.Consume(queue=queue.name, arguments=arguments)
            connection.asking_for = queue
            consumers.append(await connection.call(consume))
        connection.asking_for = None
        await self._await_empty(connection, queues)
        # Left on, these would compete with the next broker's, and the listeners would warn.
        for consumer in consumers:
            await connection.call(spec.Basic.Cancel(consumer_tag=consumer.consumer_tag))

    async def _finds(self, connection: _Connection, queue: DrainedQueue) -> bool:
        """A queue that is not there, or is another connection's own, has nothing left for us."""
        connection.asking_for = queue
        refusal = await connection.look_for(queue.name)
        connection.asking_for = None
        if refusal and refusal.reply_code != _LOCKED and "no queue" not in str(refusal.reply_text):
            self._give_up([queue], "its broker is down, or it did not answer")
        if not refusal and queue.unseen_in is not None:
            self.recorder.events.write(amqp.QueueUsed(queue.name, 0, vhost=queue.unseen_in))
        return not refusal

    async def _await_empty(self, connection: _Connection, queues: list[DrainedQueue]) -> None:
        self._last_delivery = started = time.monotonic()
        quiet_s = _MOVING_S if self.records_routes else _PAUSE_S
        while True:
            asked = time.monotonic()
            states = await self._count(connection, queues)
            await asyncio.sleep(_PAUSE_S)
            # A second round trip: whatever the first count left out as in flight is here by now.
            states += await self._count(connection, queues)
            self.recorder.flush()
            full = {queue for queue, state in states if state.message_count}
            shared = {queue for queue, state in states if state.consumer_count > 1}
            if self._last_delivery > min(asked, time.monotonic() - quiet_s):
                continue
            if full and asked - self._last_delivery < _PATIENCE_S:
                continue
            if shared and asked - started < self.linger_s:
                continue
            if self.was_rejoining(asked):
                if asked - started < _REJOIN_S:
                    continue
                self._give_up(queues, "a rejoin does not end, and its donor may hold messages")
                return
            self._give_up(sorted(full), "it holds messages that it does not deliver")
            self._give_up(sorted(shared - full), "it has another consumer, which may hold messages")
            return

    async def _count(
        self, connection: _Connection, queues: list[DrainedQueue]
    ) -> list[tuple[DrainedQueue, Any]]:
        """The broker's counts for each queue. A stream keeps what was read, so it has none."""
        plain = [queue for queue in queues if not queue.is_stream]
        return [(queue, await connection.declare(queue.name, passive=True)) for queue in plain]

    def _give_up(self, queues: list[DrainedQueue], cause: str) -> None:
        if queues:
            self.recorder.events.write(QueuesNotDrained([queue.label for queue in queues], cause))

    def _record(self, t: int, number: int, body: bytes) -> None:
        self._last_delivery = t / 1e9
        self.recorder.received(t, number, body)

    def _record_routed(self, number: int, delivery: events.Delivered) -> None:
        t, message = time.monotonic_ns(), delivery.message
        self._last_delivery = t / 1e9
        queue = amqp.queue_number(*map(text, delivery.queue))
        flags = amqp_identity.flags(message, delivery.redelivered)
        details = *amqp_identity.identity(message), flags, int(amqp.Outcome.ACKED), 0
        self.recorder.add(amqp.Delivered, t, number, queue, *details)
