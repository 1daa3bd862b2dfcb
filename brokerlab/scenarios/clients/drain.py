"""Empties the workloads' queues on every broker that the cluster's address leads to."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass

from pika import spec

from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.amqp import AmqpConnection

_CONNECTIONS_PER_BROKER = 16  # a hash misses one broker in this many tries once in 10 million
_PREFETCH = 1000
_PATIENCE_S = 5.0
_QUIET_S = 0.05


@dataclass
class Drain:
    url: str
    host: str
    queues: Collection[str]
    brokers: int
    """How many separate copies the address can lead to."""
    numbers: range
    """A client number for each of them."""
    recorder: Recorder
    others: Collection[str] = ()
    """Queues that are not ours to declare, and may be gone."""
    linger_s: float = 0
    """How long a broker gets to notice dead consumers, and to take back what they hold."""

    async def run(self) -> None:
        """Record `drained`, with the brokers that were emptied and the last failure, if any."""
        sessions: list[AmqpConnection] = []
        emptied: list[str] = []
        failure = None
        deadline = time.monotonic() + _PATIENCE_S
        # Every connection stays open, so that a policy that counts them moves on to the next.
        while (
            len(emptied) < self.brokers and len(sessions) < self.brokers * _CONNECTIONS_PER_BROKER
        ):
            session = AmqpConnection(_PATIENCE_S)
            try:
                await session.open(self.url)
                sessions.append(session)
                if session.server not in emptied:
                    await self._empty(session, self.numbers[len(emptied)])
                    emptied.append(session.server)
                    deadline, failure = time.monotonic() + _PATIENCE_S, None
            except OSError as error:
                failure = str(error) or "no answer"
                session.abort(failure)
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(_QUIET_S)
        await asyncio.gather(*(session.close() for session in sessions))
        self.recorder.flush()
        self.recorder.events.emit("drained", emptied=emptied, wanted=self.brokers, failure=failure)

    async def _empty(self, session: AmqpConnection, number: int) -> None:
        last_delivery = time.monotonic_ns()

        def delivered(t: int, body: bytes) -> None:
            nonlocal last_delivery
            last_delivery = t
            self.recorder.received(t, number, body)

        self.recorder.introduce(number, "drain", self.host, "")
        session.on_delivery = delivered
        for queue in self.queues:
            await session.declare(queue)
        queues = [*self.queues, *[queue for queue in self.others if await session.finds(queue)]]
        await session.call(spec.Basic.Qos(prefetch_count=_PREFETCH))
        consumers = [await session.call(spec.Basic.Consume(queue=queue)) for queue in queues]
        patient_until = time.monotonic() + self.linger_s
        while True:
            asked = time.monotonic_ns()
            states = [await session.declare(queue, passive=True) for queue in queues]
            await asyncio.sleep(_QUIET_S)
            # A second round trip: whatever the first count left out as in flight is here by now.
            states += [await session.declare(queue, passive=True) for queue in queues]
            self.recorder.flush()
            shared = {str(state.queue) for state in states if state.consumer_count > 1}
            if any(state.message_count for state in states):
                if time.monotonic_ns() - last_delivery > _PATIENCE_S * 1e9:
                    raise TimeoutError("a queue holds messages that it does not deliver")
            elif last_delivery < asked and not shared:
                break
            elif last_delivery < asked and time.monotonic() > patient_until:
                self.recorder.events.emit("drain-shared", queues=sorted(shared))
                break
        # Left on, these would be rivals of the next broker's, and the listeners would warn.
        for consumer in consumers:
            await session.call(spec.Basic.Cancel(consumer_tag=consumer.consumer_tag))
