"""The exchanges, queues and bindings that exist, since AMQP cannot list them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import (
    AUTO_DELETE,
    EXCHANGE_AUTO_DELETE,
    EXCLUSIVE,
    PASSIVE,
)
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue

PeerClient = Queue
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
        method = M.QUEUE_BIND if self.to_queue else M.EXCHANGE_UNBIND if undo else M.EXCHANGE_BIND
        return codec.encode(method, *fields, 0, self.arguments)


@dataclass(slots=True)
class Declared:
    """A queue. One that was made by other means than a client has no `method`."""

    method: bytes = b""
    flags: int = 0
    arguments: dict[bytes, bytes] = field(default_factory=dict)
    owner: int = 0
    """The stream to which it is exclusive."""

    @property
    def auto_delete(self) -> bool:
        return bool(self.flags & AUTO_DELETE)

    @property
    def drops(self) -> bool:
        """Whether it loses messages by itself."""
        return self.is_limited or b"x-message-ttl" in self.arguments

    @property
    def is_limited(self) -> bool:
        return b"x-max-length" in self.arguments or b"x-max-length-bytes" in self.arguments

    @property
    def is_stream(self) -> bool:
        return self.arguments.get(b"x-queue-type", b"").endswith(b"stream")

    @property
    def expires_s(self) -> float:
        return int.from_bytes(self.arguments.get(b"x-expires", b"")[1:]) / 1000


Step = tuple[bytes, bytes, int]
"""A vhost, a method, and the stream that sent it."""


@dataclass(slots=True)
class Definitions:
    exchanges: dict[PeerClient, bytes] = field(default_factory=dict)
    """Each one's declaration."""
    queues: dict[Queue, Declared] = field(default_factory=dict)
    bindings: dict[tuple[Queue, bool], set[Binding]] = field(default_factory=dict)
    """By destination, and whether that is a queue."""
    changes: list[tuple[bytes, bytes]] = field(default_factory=list)
    """The vhost and method of each change that has yet to be stored."""

    def all_bindings(self) -> Iterator[Binding]:
        return (binding for group in self.bindings.values() for binding in group)

    def know(self, queue: Queue) -> Declared:
        if queue not in self.queues:
            self.queues[queue] = Declared()
            self.changes.append((queue.vhost, passive_declare(queue.name)))
        return self.queues[queue]

    def apply(self, vhost: bytes, payload: bytes, stream: int = 0) -> list[Step]:
        """Do what a method does, and return the steps that would undo it."""
        method, fields = codec.decode(payload)
        name = Queue(vhost, fields[1])
        undo: list[Step] = []
        if method == M.QUEUE_DECLARE and fields[2] & PASSIVE:
            self.know(name)
        elif method == M.QUEUE_DECLARE and not self.queues.get(name, Declared()).method:
            if name not in self.queues:
                undo = [(vhost, codec.encode(M.QUEUE_DELETE, 0, name.name, 0), 0)]
            owner = stream if fields[2] & EXCLUSIVE else 0
            self.queues[name] = Declared(payload, fields[2], codec.table(fields[3]), owner)
            self.changes.append((vhost, payload))
        elif method == M.EXCHANGE_DECLARE and name not in self.exchanges:
            if not name.name.startswith(b"amq."):
                self.exchanges[name] = payload
                self.changes.append((vhost, payload))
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
        self.changes.append((binding.vhost, binding.method()))
        return [(binding.vhost, binding.method(undo=True), 0)]

    def _unbind(self, bindings: list[Binding]) -> list[Step]:
        undo: list[Step] = []
        for binding in bindings:
            key = Queue(binding.vhost, binding.destination), binding.to_queue
            if binding not in self.bindings.get(key, ()):
                continue
            self.bindings[key].remove(binding)
            self.changes.append((binding.vhost, binding.method(undo=True)))
            if not self.bindings[key]:
                del self.bindings[key]
            undo.append((binding.vhost, binding.method(), 0))
            source = PeerClient(binding.vhost, binding.source)
            declared = self.exchanges.get(source)
            transient = declared and codec.decode(declared)[1][3] & EXCHANGE_AUTO_DELETE
            if transient and not any(other[:2] == source for other in self.all_bindings()):
                undo = self.drop_exchange(source) + undo
        return undo

    def drop_queue(self, queue: Queue) -> list[Step]:
        declared = self.queues.pop(queue, None)
        self.changes.append((queue.vhost, codec.encode(M.QUEUE_DELETE, 0, queue.name, 0)))
        undo = [(queue.vhost, declared.method, declared.owner)] if declared else []
        unbound = self._unbind(list(self.bindings.get((queue, True), ())))
        return [step for step in undo if step[1]] + unbound

    def drop_exchange(self, exchange: PeerClient) -> list[Step]:
        declared = self.exchanges.pop(exchange, None)
        self.changes.append((exchange.vhost, codec.encode(M.EXCHANGE_DELETE, 0, exchange.name, 0)))
        bindings = [binding for binding in self.all_bindings() if binding[:2] == exchange]
        unbound = self._unbind([*bindings, *self.bindings.get((exchange, False), ())])
        return ([(exchange.vhost, declared, 0)] if declared else []) + unbound

    def steps(self) -> Iterator[Step]:
        """What makes all of it anew."""
        yield from ((name.vhost, method, 0) for name, method in self.exchanges.items())
        for name, queue in self.queues.items():
            yield name.vhost, queue.method or passive_declare(name.name), queue.owner
        yield from ((binding.vhost, binding.method(), 0) for binding in self.all_bindings())

    def add(self, other: "Definitions") -> None:
        for step in other.steps():
            self.apply(*step)
