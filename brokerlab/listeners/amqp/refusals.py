"""What a client may not do, since no other copy could follow it. Its connection is reset."""

from brokerlab.listeners.amqp.catalog import BUILT_IN_EXCHANGES, Catalog
from brokerlab.listeners.amqp.definitions import Exchange
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Published, Queue, Source

RANDOM = (b"x-random", b"x-local-random")
DELAYED = b"x-delayed-message"
_DELAY_HEADER = b"\x07x-delay"
"""As its name stands in encoded properties."""
UNREAD_S = 5.0
"""How long a client may take to begin reading a queue that it has declared."""
UNREAD = (
    "it keeps confirmed messages in a durable server-named queue that nobody reads, which would "
    "have another name after a failover; name the queue"
)


class UnreadQueues:
    """Durable server-named queues that were declared here, and that no client has read yet.

    kombu and amqplib make a queue durable by default, so that alone does not show that anyone will
    come back for it by name. One that is read at once is a subscriber's, who declares another
    whenever it connects. One that collects confirmed messages for later is refused.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._declared_at: dict[Queue, float] = {}
        self._declarers: dict[Queue, Source] = {}
        """Of those whose declarer is still connected."""

    def declared(self, queue: Queue, source: Source, now: float) -> None:
        self._declared_at[queue], self._declarers[queue] = now, source

    def forget(self, queue: Queue) -> None:
        """It is read, or deleted."""
        self._declared_at.pop(queue, None)
        self._declarers.pop(queue, None)

    def closed(self, stream: int) -> None:
        self._declarers = {q: one for q, one in self._declarers.items() if one.stream != stream}

    def to_reset(self, publish: Published, now: float) -> list[Source]:
        """A publisher that names such a queue, or the declarers of those that it is routed to."""
        if not (self._declared_at and publish.confirming):
            return []
        vhost, message = publish.login.vhost, publish.message
        if message.exchange:
            late = {q for q in self._declarers if now - self._declared_at[q] > UNREAD_S}
            if late:
                late &= self._catalog.sure_reach(
                    Exchange(vhost, message.exchange), message.routing_key
                )
            return [self._declarers[queue] for queue in late]
        if (queue := Queue(vhost, message.routing_key)) not in self._declared_at:
            return []
        declarer = self._declarers.get(queue)
        # A reply may come before its caller has begun to read.
        is_awaited = declarer and declarer.stream != publish.source.stream
        return [] if is_awaited and now - self._declared_at[queue] <= UNREAD_S else [publish.source]


class Refusals:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._version = -1
        self._of_plugins: dict[Exchange, bytes] = {}
        """The type of each exchange that a plugin provides."""
        self._routing_apart: set[Exchange] = set()

    def _plugins(self) -> dict[Exchange, bytes]:
        definitions = self._catalog.definitions
        if self._version != definitions.version:
            self._version = definitions.version
            self._of_plugins = {
                exchange: _type(declaration)
                for exchange, declaration in definitions.exchanges.items()
                if b"x-" in declaration and _type(declaration) not in BUILT_IN_EXCHANGES.values()
            }
            self._routing_apart &= self._of_plugins.keys()
        return self._of_plugins

    def keeps_differing(self, queue: Queue) -> bool:
        """A rejoin has not mended this queue. Returns whether a plugin's routing is blamed."""
        blamed = {one for one in self._plugins() if queue in self._catalog.reach(one, None)}
        self._routing_apart |= blamed
        return bool(blamed)

    def why_not_published(self, publish: Published) -> str | None:
        message, catalog = publish.message, self._catalog
        if not (message.exchange and (plugins := self._plugins())):
            return None
        first = Exchange(publish.login.vhost, message.exchange)
        for exchange in catalog.passes(first, message.routing_key) & plugins.keys():
            if plugins[exchange] == DELAYED and _DELAY_HEADER in message.properties:
                problem = "holds delayed messages where no rejoin can copy them"
            elif plugins[exchange] in RANDOM and self._has_choice(exchange):
                problem = "would pick another queue on each broker"
            elif exchange in self._routing_apart:
                problem = "routes differently on each broker; delete and declare it anew"
            else:
                continue
            return f"it publishes through the exchange {codec.text(exchange.name)}, which {problem}"
        return None

    def _has_choice(self, exchange: Exchange) -> bool:
        """Exclusive queues end with their connections, so their copies may differ."""
        queues, known = self._catalog.reach(exchange, None), self._catalog.definitions.queues
        return len(queues) > 1 and not all(known[queue].owner for queue in queues & known.keys())


def _type(declaration: bytes) -> bytes:
    kind: bytes = codec.decode(declaration)[1][2]
    return kind
