"""The local broker and what is known of it, as every part of an AMQP replica shares them."""

from collections.abc import Iterable

from brokerlab.listeners.amqp.catalog import BUILT_IN_EXCHANGES, Catalog
from brokerlab.listeners.amqp.connection import LOCKED, NOT_FOUND, PRECONDITION_FAILED, Address
from brokerlab.listeners.amqp.definitions import Definitions, Exchange, Step
from brokerlab.listeners.amqp.expiry import Expiry
from brokerlab.listeners.amqp.listing import Listing
from brokerlab.listeners.amqp.local_broker import LocalBroker
from brokerlab.listeners.amqp.management import Management
from brokerlab.listeners.amqp.queue_settings import QueueSettings
from brokerlab.listeners.amqp.queue_writer import QueueWriter
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import INTERNAL
from brokerlab.protocols.amqp.events import Queue


class LocalCopy:
    def __init__(self, context: ReplicaContext, definitions: Definitions) -> None:
        config = context.config
        self.context = context
        self.catalog = Catalog(definitions)
        self.expiry = Expiry()
        self.management = Management(config.management, config.login)
        self.broker = LocalBroker(
            Address(str(config.brokers[config.broker].address), config.port),
            (config.login.user, config.login.password),
            self._blocked,
            self.management.open_vhost,
        )
        self.writer = QueueWriter(self.broker, self._leads_only_to)

    def start_from(self, definitions: Definitions) -> None:
        self.catalog = Catalog(definitions)

    def _blocked(self, reason: str) -> None:
        broker = self.context.config.broker
        self.context.warn(f"{broker} blocks publishers ({reason}); its listener spools meanwhile")

    def _leads_only_to(self, exchange: Exchange, key: bytes, queue: Queue) -> bool:
        if declaration := self.catalog.definitions.exchanges.get(exchange):
            _, _, kind, flags, _ = codec.decode(declaration)[1]
            is_open = kind in BUILT_IN_EXCHANGES.values() and not flags & INTERNAL
        else:
            is_open = exchange.name in BUILT_IN_EXCHANGES
        return is_open and self.catalog.reach(exchange, key) == {queue}

    def reconcile(self, listing: Listing, position: float) -> None:
        self.catalog.reconcile(listing, self.broker.feed_names(), position)

    async def declare(self, steps: Iterable[Step]) -> None:
        """Make what a peer has, except where a definition of the same name is in the way."""
        for vhost, method, _ in steps:
            excused = NOT_FOUND, LOCKED, PRECONDITION_FAILED
            if await self.broker.attempt(vhost, method, *excused) is not None:
                self.catalog.definitions.apply(vhost, method)

    async def settings(self, queue: Queue) -> QueueSettings:
        """A queue's settings, with the broker asked for its type if nothing else shows it."""
        if self.catalog.queue_type(queue) is None:
            local_name = Queue(queue.vhost, self.broker.name(queue))
            if queue_type := await self.management.queue_type(local_name):
                self.catalog.set_queue_type(queue, queue_type)
        return self.catalog.settings(queue)
