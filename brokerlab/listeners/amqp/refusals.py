"""What a client may not do, since no other copy could follow it. Its connection is reset."""

from brokerlab.listeners.amqp.catalog import BUILT_IN_EXCHANGES, Catalog
from brokerlab.listeners.amqp.definitions import Exchange, QueueDefinition
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE
from brokerlab.protocols.amqp.events import Published, Queue
from brokerlab.protocols.amqp.message import SERVER_NAMED

RANDOM = (b"x-random", b"x-local-random")
DELAYED = b"x-delayed-message"
_DELAY_HEADER = b"\x07x-delay"
"""As its name stands in encoded properties."""


def why_not_declared(queue: Queue, declared: QueueDefinition) -> str | None:
    is_lasting = declared.flags & DURABLE and not (declared.owner or declared.auto_delete)
    if not (is_lasting and queue.name.startswith(SERVER_NAMED)):
        return None
    return (
        "it uses a durable server-named queue, which would have another name after a failover; "
        "name the queue, or make it exclusive or auto-delete"
    )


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
        if not message.exchange:
            if not message.routing_key.startswith(SERVER_NAMED):
                return None
            queue = Queue(publish.login.vhost, message.routing_key)
            return why_not_declared(queue, catalog.definitions.queues.get(queue, QueueDefinition()))
        if not (plugins := self._plugins()):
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
