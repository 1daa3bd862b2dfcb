"""What the management API says that a broker holds, and the definitions that amounts to."""

import re
from typing import Any, NamedTuple

import msgspec

from brokerlab.listeners.amqp.definitions import Binding, Definitions, Exchange
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import (
    AUTO_DELETE,
    DURABLE,
    EXCHANGE_AUTO_DELETE,
    INTERNAL,
)
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue

DETOUR = b"brokerlab.rejoin"
"""The listener's own exchange, which leads to one queue while messages are put there."""

_Flag = bool | str | None
"""RabbitMQ 3 writes "undefined" for one that a definitions file left out."""


def _bits(*flags: tuple[_Flag, int]) -> int:
    return sum(bit for flag, bit in flags if flag is True)


def _entries(table: Any) -> dict[str, Any]:
    """Some releases write an empty table as an empty list."""
    return table if isinstance(table, dict) else {}


class Policy(msgspec.Struct):
    vhost: str
    name: str
    pattern: str
    definition: dict[str, Any]
    priority: int | float = 0
    apply_to: str = msgspec.field(default="all", name="apply-to")
    is_operators: bool = False

    def matches(self, name: Queue, kinds: tuple[str, ...]) -> bool:
        if self.vhost.encode() != name.vhost or self.apply_to not in ("all", *kinds):
            return False
        try:
            return bool(re.search(self.pattern.encode(), name.name))
        except re.error:
            return True  # PCRE that Python does not read; the listing then names the true policy

    def as_request(self) -> dict[str, Any]:
        fields = {"pattern": self.pattern, "definition": self.definition}
        return fields | {"priority": self.priority, "apply-to": self.apply_to}


class ListedQueue(msgspec.Struct):
    vhost: str
    name: str
    type: str = "classic"
    durable: _Flag = False
    auto_delete: _Flag = False
    exclusive: _Flag = False
    arguments: Any = None
    policy: str | None = None
    state: Any = "running"
    messages_ready: Any = None
    """Of a quorum queue, this and the next are several seconds old."""
    messages_unacknowledged: Any = None

    @property
    def queue(self) -> Queue:
        return Queue(self.vhost.encode(), self.name.encode())

    @property
    def is_down(self) -> bool:
        return self.state in ("down", "crashed", "stopped", "minority")

    def table(self) -> bytes:
        implied = {} if self.type == "classic" else {"x-queue-type": self.type}
        return codec.table_from_json(implied | _entries(self.arguments))

    def declaration(self, name: bytes) -> bytes:
        flags = _bits((self.durable, DURABLE), (self.auto_delete, AUTO_DELETE))
        return codec.encode(M.QUEUE_DECLARE, 0, name, flags, self.table())


class ListedExchange(msgspec.Struct):
    vhost: str
    name: str
    type: str
    durable: _Flag = False
    auto_delete: _Flag = False
    internal: _Flag = False
    arguments: Any = None

    @property
    def exchange(self) -> Exchange:
        return Exchange(self.vhost.encode(), self.name.encode())

    def declaration(self) -> bytes:
        flags = _bits((self.durable, DURABLE), (self.auto_delete, EXCHANGE_AUTO_DELETE))
        flags |= _bits((self.internal, INTERNAL))
        fields = self.name.encode(), self.type.encode(), flags
        table = codec.table_from_json(_entries(self.arguments))
        return codec.encode(M.EXCHANGE_DECLARE, 0, *fields, table)


class ListedBinding(msgspec.Struct):
    vhost: str
    source: str
    destination: str
    destination_type: str
    routing_key: str | None = ""
    arguments: Any = None
    properties_key: str = ""

    def binding(self) -> Binding:
        return Binding(
            self.vhost.encode(),
            self.source.encode(),
            self.destination.encode(),
            self.destination_type == "queue",
            (self.routing_key or "").encode(),
            codec.table_from_json(_entries(self.arguments)),
        )


class _Parameter(msgspec.Struct):
    component: str
    name: str
    vhost: str = ""
    value: Any = None


class _TopicPermission(msgspec.Struct):
    vhost: str
    exchange: str


class Export(msgspec.Struct):
    """The parts of `/api/definitions` that replication needs."""

    rabbit_version: str = ""
    queues: list[msgspec.Raw] = []
    """Only whether there are any is of use."""
    exchanges: list[ListedExchange] = []
    bindings: list[ListedBinding] = []
    policies: list[Policy] = []
    parameters: list[_Parameter] = []
    topic_permissions: list[_TopicPermission] = []

    def all_policies(self) -> list[Policy]:
        """Operator policies too, in an order that is the same on every broker."""
        operators = [
            msgspec.convert(
                one.value | {"vhost": one.vhost, "name": one.name, "is_operators": True}, Policy
            )
            for one in self.parameters
            if one.component == "operator_policy"
        ]
        return sorted(self.policies + operators, key=lambda p: (p.vhost, p.name, p.is_operators))


class Listing(NamedTuple):
    export: Export
    queues: list[ListedQueue]

    def shared_queues(self, names: dict[Queue, Queue]) -> dict[Queue, ListedQueue]:
        """All but exclusive queues, under what `names` calls them if it does."""
        listed = ((one.queue, one) for one in self.queues if one.exclusive is not True)
        return {names.get(queue, queue): one for queue, one in listed}

    def definitions(self, names: dict[Queue, Queue]) -> Definitions:
        found = Definitions()
        for listed in self.export.exchanges:
            if listed.exchange.name != DETOUR:
                found.apply(listed.exchange.vhost, listed.declaration())
        for queue, one in self.shared_queues(names).items():
            found.apply(queue.vhost, one.declaration(queue.name))
        for binding in (listed.binding() for listed in self.export.bindings):
            destination = binding.ends()[1]
            if binding.to_queue:
                destination = names.get(destination, destination)
            is_known = destination in found.queues or not binding.to_queue
            if is_known and binding.source not in (b"", DETOUR):
                found.bind(binding._replace(destination=destination.name))
        return found
