"""The exchanges, queues and bindings that exist, each with the method that makes it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import (
    AUTO_DELETE,
    DURABLE,
    EXCHANGE_AUTO_DELETE,
    EXCLUSIVE,
    PASSIVE,
)
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue

Exchange = Queue
"""A vhost and a name."""

ADDING = (M.QUEUE_DECLARE, M.EXCHANGE_DECLARE, M.QUEUE_BIND, M.EXCHANGE_BIND)


def passive_declare(queue: bytes) -> bytes:
    return codec.encode(M.QUEUE_DECLARE, 0, queue, PASSIVE, b"")


class Binding(NamedTuple):
    vhost: bytes
    source: bytes
    destination: bytes
    to_queue: bool
    key: bytes
    arguments: bytes

    def method(self, *, undo: bool = False) -> bytes:
        fields = 0, self.destination, self.source, self.key
        if self.to_queue and undo:
            return codec.encode(M.QUEUE_UNBIND, *fields, self.arguments)
        if self.to_queue:
            return codec.encode(M.QUEUE_BIND, *fields, 0, self.arguments)
        method = M.EXCHANGE_UNBIND if undo else M.EXCHANGE_BIND
        return codec.encode(method, *fields, 0, self.arguments)

    def identity(self) -> Hashable:
        """Equal for bindings whose arguments differ only in how they are encoded."""
        return *self[:5], codec.comparable_table(self.arguments)

    def ends(self) -> tuple[Exchange, Queue]:
        return Exchange(self.vhost, self.source), Queue(self.vhost, self.destination)


@dataclass(slots=True)
class QueueDefinition:
    """A queue. One that has only been seen in use has no `method` until the broker lists it."""

    method: bytes = b""
    flags: int = 0
    arguments: dict[bytes, bytes] = field(default_factory=dict)
    owner: int = 0
    """The stream to which it is exclusive."""

    @property
    def auto_delete(self) -> bool:
        return bool(self.flags & AUTO_DELETE)


Step = tuple[bytes, bytes, int]
"""A vhost, a method, and the stream that sent it."""


@dataclass(slots=True)
class Definitions:
    exchanges: dict[Exchange, bytes] = field(default_factory=dict)
    """Each one's declaration."""
    queues: dict[Queue, QueueDefinition] = field(default_factory=dict)
    bindings: dict[tuple[Queue, bool], set[Binding]] = field(default_factory=dict)
    """By destination, and whether that is a queue."""
    _in_order: dict[Binding, None] = field(default_factory=dict)
    """As they were made, on which the ring of a consistent-hash exchange depends."""
    changes: list[tuple[bytes, bytes]] = field(default_factory=list)
    """The vhost and method of each change that has yet to be stored."""
    changed: set[Queue] = field(default_factory=set)
    """The queues and exchanges that changed since this was last cleared."""
    version: int = 0

    def _record(self, name: Queue, method: bytes) -> None:
        self.changes.append((name.vhost, method))
        self.changed.add(name)
        self.version += 1

    @classmethod
    def from_steps(cls, steps: Iterable[Step]) -> "Definitions":
        definitions = cls()
        for step in steps:
            definitions.apply(*step)
        definitions.changed.clear()
        return definitions

    def all_bindings(self) -> Iterator[Binding]:
        return iter(self._in_order)

    def know(self, queue: Queue) -> QueueDefinition:
        if queue not in self.queues:
            self.queues[queue] = QueueDefinition()
            self._record(queue, passive_declare(queue.name))
        return self.queues[queue]

    def apply(self, vhost: bytes, payload: bytes, stream: int = 0) -> list[Step]:
        """Do what a method does, and return the steps that would undo it."""
        method, fields = codec.decode(payload)
        name = Queue(vhost, fields[1])
        undo: list[Step] = []
        if method == M.QUEUE_DECLARE and fields[2] & PASSIVE:
            self.know(name)
        elif method == M.QUEUE_DECLARE and not self.queues.get(name, QueueDefinition()).method:
            if name not in self.queues:
                undo = [(vhost, codec.encode(M.QUEUE_DELETE, 0, name.name, 0), 0)]
            owner = stream if fields[2] & EXCLUSIVE else 0
            self.queues[name] = QueueDefinition(payload, fields[2], codec.table(fields[3]), owner)
            self._record(name, payload)
        elif method == M.EXCHANGE_DECLARE and name not in self.exchanges:
            if not name.name.startswith(b"amq."):
                self.exchanges[name] = payload
                self._record(name, payload)
                undo = [(vhost, codec.encode(M.EXCHANGE_DELETE, 0, name.name, 0), 0)]
        elif method == M.QUEUE_DELETE:
            undo = self.drop_queue(name)
        elif method == M.EXCHANGE_DELETE:
            undo = self.drop_exchange(name)
        elif method in (M.QUEUE_BIND, M.QUEUE_UNBIND, M.EXCHANGE_BIND, M.EXCHANGE_UNBIND):
            arguments = codec.pack_table(dict(sorted(codec.table(fields[-1]).items())))
            binding = Binding(vhost, fields[2], name.name, method >> 16 == 50, fields[3], arguments)
            adding = method in (M.QUEUE_BIND, M.EXCHANGE_BIND)
            undo = self.bind(binding) if adding else self._unbind([binding])
        return undo

    def bind(self, binding: Binding) -> list[Step]:
        destination = Queue(binding.vhost, binding.destination)
        if binding.to_queue:
            self.know(destination)
        group = self.bindings.setdefault((destination, binding.to_queue), set())
        if binding in group:
            return []
        group.add(binding)
        self._in_order[binding] = None
        self._record(destination, binding.method())
        return [(binding.vhost, binding.method(undo=True), 0)]

    def _unbind(self, bindings: list[Binding]) -> list[Step]:
        undo: list[Step] = []
        for binding in bindings:
            key = Queue(binding.vhost, binding.destination), binding.to_queue
            if binding not in self.bindings.get(key, ()):
                continue
            self.bindings[key].remove(binding)
            del self._in_order[binding]
            self._record(key[0], binding.method(undo=True))
            if not self.bindings[key]:
                del self.bindings[key]
            undo.append((binding.vhost, binding.method(), 0))
            source = Exchange(binding.vhost, binding.source)
            declared = self.exchanges.get(source)
            transient = declared and codec.decode(declared)[1][3] & EXCHANGE_AUTO_DELETE
            if transient and not any(other[:2] == source for other in self.all_bindings()):
                undo = self.drop_exchange(source) + undo
        return undo

    def drop_queue(self, queue: Queue) -> list[Step]:
        declared = self.queues.pop(queue, None)
        self._record(queue, codec.encode(M.QUEUE_DELETE, 0, queue.name, 0))
        undo = [(queue.vhost, declared.method, declared.owner)] if declared else []
        unbound = self._unbind(list(self.bindings.get((queue, True), ())))
        return [step for step in undo if step[1]] + unbound

    def drop_exchange(self, exchange: Exchange) -> list[Step]:
        declared = self.exchanges.pop(exchange, None)
        self._record(exchange, codec.encode(M.EXCHANGE_DELETE, 0, exchange.name, 0))
        bindings = [binding for binding in self.all_bindings() if binding[:2] == exchange]
        unbound = self._unbind([*bindings, *self.bindings.get((exchange, False), ())])
        return ([(exchange.vhost, declared, 0)] if declared else []) + unbound

    def steps(self) -> Iterator[Step]:
        """The steps that create all of it."""
        yield from ((name.vhost, method, 0) for name, method in self.exchanges.items())
        for name, queue in self.queues.items():
            yield name.vhost, queue.method or passive_declare(name.name), queue.owner
        yield from ((binding.vhost, binding.method(), 0) for binding in self.all_bindings())


class Difference(NamedTuple):
    """What one set of definitions has and another lacks."""

    exchanges: set[Exchange]
    queues: set[Queue]
    bindings: set[Binding]

    @classmethod
    def between(cls, one: Definitions, other: Definitions, changing: set[Queue]) -> "Difference":
        """Leaves out exclusive queues, and whatever involves a name in `changing`."""
        ignored = changing | {queue for queue, known in one.queues.items() if known.owner}
        bindings = set(one.all_bindings()).difference(other.all_bindings())
        others = {binding.identity() for binding in other.all_bindings()} if bindings else set()
        return cls(
            one.exchanges.keys() - other.exchanges.keys() - ignored,
            one.queues.keys() - other.queues.keys() - ignored,
            {b for b in bindings if ignored.isdisjoint(b.ends()) and b.identity() not in others},
        )

    def transient(self, source: Definitions) -> "Difference":
        """The part that a broker does not keep through a restart."""
        exchanges = {
            name
            for name, declaration in source.exchanges.items()
            if not codec.decode(declaration)[1][3] & DURABLE
        }
        queues = {name for name, q in source.queues.items() if q.method and not q.flags & DURABLE}
        bindings = {
            binding
            for binding in self.bindings
            if binding.ends()[0] in exchanges
            or binding.ends()[1] in (queues if binding.to_queue else exchanges)
        }
        return self.common(Difference(exchanges, queues, bindings))

    def common(self, other: "Difference") -> "Difference":
        return Difference(
            self.exchanges & other.exchanges,
            self.queues & other.queues,
            self.bindings & other.bindings,
        )

    def additions(self, source: Definitions) -> Iterator[Step]:
        yield from ((name.vhost, source.exchanges[name], 0) for name in self.exchanges)
        for name in self.queues:
            yield name.vhost, source.queues[name].method or passive_declare(name.name), 0
        bindings = filter(self.bindings.__contains__, list(source.all_bindings()))
        yield from ((binding.vhost, binding.method(), 0) for binding in bindings)

    def removals(self) -> Iterator[Step]:
        yield from ((binding.vhost, binding.method(undo=True), 0) for binding in self.bindings)
        for method, names in ((M.QUEUE_DELETE, self.queues), (M.EXCHANGE_DELETE, self.exchanges)):
            yield from ((name.vhost, codec.encode(method, 0, name.name, 0), 0) for name in names)
