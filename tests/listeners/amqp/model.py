"""A model of RabbitMQ's queues under the real planner, settlement and snapshot.

Nothing expires until a test says so, as on a copy that lags by any amount.
"""

from collections import defaultdict, deque
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

from pika import spec

from brokerlab.listeners.amqp.ack_replay import AckReplay
from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.connection import Fetched
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.expiry import Expiry
from brokerlab.listeners.amqp.local_broker import Count
from brokerlab.listeners.amqp.operations import Settle, Take
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Published, Queue
from brokerlab.protocols.amqp.message import Message
from brokerlab.protocols.tcp import BROKER, CLIENT
from tests.protocols.traffic import OPENING, ack, content, method, publish


def leads_to(queue, ttl_ms=None):
    """A queue's arguments."""
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    return route | ({"x-message-ttl": ttl_ms} if ttl_ms else {})


def deaths(*expired_in):
    """The headers of a dead letter."""
    return {"x-death": [{"queue": q, "reason": "expired", "routing-keys": [q]} for q in expired_in]}


def message(queue, body, headers=None):
    return Message(
        b"", queue.encode(), b"".join(spec.BasicProperties(headers=headers).encode()), body
    )


class Channel:
    failure = _consumed = None

    def __init__(self, broker):
        self.connection = self._broker = broker
        self._tags, self._held = count(1), {}

    async def get(self, name, most):
        ready, found = self._broker.ready[name.decode()], []
        while ready and len(found) < most:
            found.append(Fetched(self, next(self._tags), ready.popleft(), False))
            self._held[found[-1].tag] = name.decode(), found[-1].message
        return found

    async def subscribe(self, name, prefetch):
        self._broker.diverted[name.decode()] = self
        self._consumed, self.credit = name.decode(), prefetch

    def deliveries(self):
        ready, found = self._broker.ready[self._consumed], []
        while ready:
            found.append(Fetched(self, next(self._tags), ready.popleft(), False))
            self._held[found[-1].tag] = self._consumed, found[-1].message
        return found

    def send(self, payload):
        kind, (last, flags) = codec.decode(payload)
        for tag in [tag for tag in self._held if tag == last or (flags & 1 and tag < last)]:
            queue, held = self._held.pop(tag)
            if kind == M.NACK and flags & 2:
                self._broker.ready[queue].appendleft(held)
            elif kind == M.NACK:
                self._broker.dead_letter(queue, held)

    async def call(self, payload):
        pass

    async def close(self):
        self._broker.diverted.pop(self._consumed, None)
        while self._held:
            queue, held = self._held.popitem()[1]
            self._broker.ready[queue].appendleft(held)


class Broker:
    failure = None

    def __init__(self, catalog):
        self._catalog = catalog
        self.ready = defaultdict(deque)
        self.diverted, self.aliases = {}, {}

    def dead_letter(self, queue, dead):
        if key := self._catalog.settings(Queue(b"/", queue.encode())).dead_letter_key:
            properties = message(queue, b"", deaths()).properties
            self.ready[key.decode()].append(replace(dead, routing_key=key, properties=properties))

    def expire(self, queue):
        while self.ready[queue]:
            self.dead_letter(queue, self.ready[queue].popleft())

    def bodies(self):
        return {queue: [one.body for one in some] for queue, some in self.ready.items() if some}

    def name(self, queue):
        return queue.name

    def feed_names(self):
        return {}

    async def channel(self, queue):
        return Channel(self)

    async def count(self, queue):
        return Count(len(self.ready[queue.name.decode()]), 0)

    async def finish(self, work):
        return await work

    async def finished(self):
        pass


class Listener:
    """Of broker 0. Its clients' queues are given by their arguments."""

    def __init__(self, state=None, spool_limit=1 << 30, **queues):
        catalog = Catalog(Definitions())
        for name, arguments in queues.items():
            table = codec.table_from_json(arguments)
            catalog.definitions.apply(
                b"/", codec.encode(M.QUEUE_DECLARE, 0, name.encode(), 2, table)
            )
        self.broker = Broker(catalog)

        async def nothing(*_):
            pass

        async def settings(queue):
            return catalog.settings(queue)

        async def listing():
            return SimpleNamespace(definitions=lambda names: catalog.definitions)

        context = SimpleNamespace(
            config=SimpleNamespace(
                replay_delay=0, replication="mirror", state=state, spool_limit=spool_limit
            ),
            is_local=lambda stream: stream >> 48 == 0,
            is_stalled=lambda stream: False,
            keep=lambda stream, kept: None,
            catch_up=nothing,
            capture=lambda: None,
        )
        self.copy = SimpleNamespace(
            context=context,
            catalog=catalog,
            expiry=Expiry(),
            broker=self.broker,
            settings=settings,
            declare=nothing,
            management=SimpleNamespace(listing=listing, alarms=nothing),
            reconcile=lambda listing, position: None,
        )
        self.planner = Planner(self.copy, [])
        self.ack_replay = AckReplay(self.planner)

    async def replay(self):
        for operation in self.planner.operations(0.0, flush=True)[0]:
            if isinstance(operation, Published):
                self.broker.ready[operation.message.routing_key.decode()].append(operation.message)
            elif isinstance(operation, Take):
                await self.ack_replay.run([operation], [])
            elif isinstance(operation, Settle):
                await self.ack_replay.run([], [operation])

    async def fail_over(self):
        """What the copy would deliver."""
        await self.replay()
        await self.ack_replay.hasten_all()
        await self.ack_replay.put_prefetched_back()
        return self.broker.bodies()


class Client:
    """A connection to one broker, as a listener sees it. It consumes from `work`."""

    def __init__(self, listener, broker, confirms=False):
        self._planner, self._stream, self._tags = listener.planner, broker << 48 | 1, count(1)
        self._planner.opened(self._stream)
        self._tell(
            *OPENING[:7],
            method(CLIENT, spec.Basic.Consume(queue="work", consumer_tag="c")),
            method(BROKER, spec.Basic.ConsumeOk("c")),
        )
        if confirms:
            self._tell(
                method(CLIENT, spec.Confirm.Select()), method(BROKER, spec.Confirm.SelectOk())
            )

    def _tell(self, *talk):
        for side, data in talk:
            self._planner.received(self._stream, side, data)

    def publish(self, queue, body):
        self._tell(publish(body, queue))

    def is_confirmed(self, number):
        self._tell(ack(BROKER, number))

    def gets(self, body, headers=None):
        deliver = spec.Basic.Deliver("c", tag := next(self._tags), False, "", "work")
        self._tell(content(BROKER, deliver, body, headers=headers))
        return tag

    def ack(self, tag):
        self._tell(ack(CLIENT, tag))

    def reject(self, tag):
        self._tell(method(CLIENT, spec.Basic.Reject(tag, requeue=False)))

    def loses_its_broker(self):
        self._planner.closed(self._stream, failed=True)
