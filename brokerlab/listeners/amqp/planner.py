"""All connections of the cluster, as one listener follows them: bytes in, operations out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from brokerlab.listeners.amqp.concurrent_activity import ConcurrentActivity, Recent
from brokerlab.listeners.amqp.definitions import ADDING, Definitions, Step
from brokerlab.listeners.amqp.elision import Elision
from brokerlab.listeners.amqp.operations import (
    Changed,
    Drop,
    Operation,
    Renew,
    Restore,
    Settle,
    Take,
)
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import (
    ChannelEnded,
    Commit,
    Defined,
    Delivered,
    Event,
    Published,
    Queue,
    Returned,
    Settled,
    Source,
    Unreadable,
    Used,
)
from brokerlab.protocols.amqp.message import DEAD_LETTERED, DIRECT_REPLY, SERVER_NAMED, traits
from brokerlab.protocols.tcp import origin_of

AGE_S = 5.0
UNDO_STEPS = 256
"""How many `nowait` methods of a channel can be taken back when its broker refuses one."""

_SPLIT = (
    "consumers of one queue are on different brokers, so each gets nearly every message; "
    "`policy: primary` keeps them together"
)


@dataclass(slots=True)
class State:
    """What a joining listener is given."""

    definitions: Definitions
    conversations: dict[int, ConnectionState] = field(default_factory=dict)


class Planner:
    def __init__(self, around: ReplicaContext, state: State) -> None:
        self._around = around
        self.state = state
        self.definitions = state.definitions
        self.rivals = ConcurrentActivity()
        self.touched_here: Recent[bool] = Recent()
        """Names that local clients have lately declared or deleted."""
        self.consumers: Counter[Queue] = Counter()
        self.consumers_here: Counter[Queue] = Counter()
        self.watchers: list[Callable[[list[Event]], None]] = []
        """Each is shown what local clients do."""
        self.elision = Elision(around.config.replay_delay)
        self._out: list[Operation] = []
        self._size = self._place = 0
        self._here: set[int] = set()
        self._owners = {declared.owner for declared in self.definitions.queues.values()}
        self._accepted: Recent[int] = Recent(10_000)
        self._served_by: dict[Queue, int] = {}
        self._contested: Recent[bool] = Recent()
        self._split: set[Queue] = set()
        self._unproven: dict[Source, list[tuple[int, int, list[Step]]]] = {}
        self._renewed: dict[Queue, float] = {}
        self._aged = 0.0
        for conversation in state.conversations.values():
            for channel in conversation.channels.values():
                self.consumers.update(c.queue for c in channel.consumers.values() if c.active)

    def opened(self, stream: int) -> None:
        self.state.conversations[stream] = ConnectionState(stream)
        if self._around.is_local(stream):
            self._here.add(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        events: list[Event] = []
        self.state.conversations[stream].receive(side, data, events)
        if stream not in self._here:
            self._size += len(data)
        self._handle(stream, events)

    def closed(self, stream: int) -> None:
        events: list[Event] = []
        self.state.conversations[stream].end(events)
        self._handle(stream, events)
        del self.state.conversations[stream]
        self._here.discard(stream)

    def _handle(self, stream: int, events: list[Event]) -> None:
        if stream in self._here:
            self._handle_here(stream, events)
        else:
            self._handle_elsewhere(events)
        # At connection.close-ok already: the client may be on its way to another broker.
        if stream in self._owners and self.state.conversations[stream].over:
            self._owners.remove(stream)
            for queue, declared in list(self.definitions.queues.items()):
                if declared.owner == stream:
                    self._drop(queue, stream in self._here)

    def _handle_elsewhere(self, events: list[Event]) -> None:
        out, elision = self._out, self.elision
        for event in events:
            if type(event) is Published:
                out.append(event)
                elision.published(event)
                if self._here:
                    self._note_publish(event, here=False)
            elif type(event) is Delivered:
                if take := self.take_for(event):
                    out.append(take)
                    elision.delivered(event, take)
            elif type(event) is Settled:
                claims = [(event.source, delivery.tag) for delivery in event.deliveries]
                if claims := elision.settled(claims, event.outcome == "ack"):
                    out.append(Settle(claims, event.outcome))
            elif type(event) is Commit:
                out.append(event)
            else:
                self._handle_rare(event, here=False)

    def _handle_here(self, stream: int, events: list[Event]) -> None:
        has_rivals = len(self.state.conversations) > len(self._here)
        kept: list[Event] = []
        for event in events:
            if type(event) is Published:
                kept.append(event)
                if has_rivals:
                    self._note_publish(event, here=True)
            elif type(event) is Delivered:
                if has_rivals:
                    self._place += 1
                    key = event.queue, event.message.fingerprint()
                    self.rivals.delivered_here.put(key, self._place)
            elif type(event) is Commit:
                kept.append(event)
                for publish in event.publishes if has_rivals else ():
                    self._note_publish(publish, here=True)
            elif type(event) is not Settled:
                if type(event) is Defined:
                    kept.append(event)
                self._handle_rare(event, here=True)
        if kept:
            self._around.keep(stream, kept)
        for watcher in self.watchers:
            watcher(events)

    def _note_publish(self, publish: Published, *, here: bool) -> None:
        self._place += 1
        fingerprint = publish.message.fingerprint()
        self.rivals.published.put(fingerprint, self._place)
        if here:
            self.rivals.published_here.put(fingerprint, self._place)

    def take_for(self, delivery: Delivered) -> Take | None:
        queue, message = delivery.queue, delivery.message
        declared = self.definitions.queues.get(queue)
        limited, expires = False, traits(message.properties).expires
        if declared and declared.arguments:
            if declared.is_stream:
                return None
            limited, expires = declared.is_limited, expires or declared.drops
        origin = origin_of(delivery.source.stream)
        if self._served_by.setdefault(queue, origin) != origin:
            self._served_by[queue] = origin
            self._contested.put(queue, True)
        contested = self._contested.get(queue, False)
        self._place += 1
        claim, fingerprint = (delivery.source, delivery.tag), message.fingerprint()
        # A broker may redeliver a dead consumer's messages before it closes the connection.
        delayed = DEAD_LETTERED in message.properties or (delivery.redelivered and not expires)
        return Take(
            claim,
            queue,
            fingerprint,
            self._place,
            limited,
            expires,
            contested,
            delayed and not contested,
            delivery.redelivered,
        )

    def _handle_rare(self, event: Event, *, here: bool) -> None:
        match event:
            case Defined():
                self.defined(event, here=here)
            case Used(queue=queue) if queue.name == DIRECT_REPLY:
                self._around.warn(
                    "direct reply-to works only while caller and server are on one broker; use a "
                    "reply queue, or `policy: primary`"
                )
            case Used():
                self._used(event, here)
            case ChannelEnded():
                self._channel_ended(event)
            case Returned(message=message) if here and self._is_foreign(event):
                self._around.warn(
                    "a `mandatory` message for a server-named queue of another broker came back, "
                    f"though that broker delivers it (exchange {codec.text(message.exchange)})"
                )
            case Unreadable(cause=cause) if here:
                self._around.warn(f"a client's connection is not replicated: {cause}")

    def _is_foreign(self, returned: Returned) -> bool:
        vhost = self.state.conversations[returned.source.stream].login.vhost
        name = returned.message.routing_key
        return name.startswith(SERVER_NAMED) and Queue(vhost, name) in self.definitions.queues

    def defined(self, event: Defined, *, here: bool) -> None:
        method, fields = codec.decode(event.payload)
        name = Queue(event.login.vhost, fields[1])
        if method == M.QUEUE_DELETE and fields[2] & 1 and self.consumers[name]:
            return
        if method == M.QUEUE_DECLARE and not name.name:
            return  # server-named, and with `nowait` its client never learns the name
        try:
            undo = self.definitions.apply(name.vhost, event.payload, event.source.stream)
        except codec.Malformed:
            return
        if not event.answered:
            unproven = self._unproven.setdefault(event.source, [])
            unproven[:] = [*unproven[-UNDO_STEPS:], (event.number, method, undo)]
        if method == M.QUEUE_DECLARE:
            self._declared(name)
        emptied = name if method in (M.QUEUE_DELETE, M.QUEUE_PURGE) else None
        if emptied:
            self._served_by.pop(emptied, None)
            self.elision.forget(emptied)
        if not here:
            self._out.append(event)
            return
        if undo or method not in ADDING:
            self.touched_here.put(name, True)
        if method not in ADDING:
            self._out.append(Changed(emptied))

    def _declared(self, queue: Queue) -> None:
        declared = self.definitions.queues[queue]
        self._owners.add(declared.owner)
        if declared.is_stream:
            self._around.warn(
                f"queue {codec.text(queue.name)} is a stream: its offsets differ between brokers, "
                "and one that rejoins starts it empty"
            )
        elif declared.drops:
            self._around.warn(
                "expiry and length limits act on each copy of a queue separately: near one, a "
                "message may be both delivered and dead-lettered, or dropped from one copy only"
            )

    def _is_split(self, queue: Queue) -> bool:
        return 0 < self.consumers_here[queue] < self.consumers[queue]

    def _used(self, event: Used, here: bool) -> None:
        queue = event.queue
        for counts in (self.consumers, self.consumers_here)[: 1 + here]:
            counts[queue] += event.consumers
            if counts[queue] <= 0:
                del counts[queue]
        if event.consumers >= 0:
            if self.definitions.know(queue).expires_s and not here:
                self._out.append(Renew(queue))
            if here and event.consumers and self._is_split(queue):
                self._around.warn(_SPLIT)
            return
        declared = self.definitions.queues.get(queue)
        if not (declared and declared.auto_delete):
            return
        if not self.consumers[queue]:
            self._drop(queue, here)
        elif here and not self.consumers_here[queue]:
            self.touched_here.put(queue, True)
            steps = self.definitions.drop_queue(queue)
            for step in steps:
                self.definitions.apply(*step)
            self._out.append(Restore(queue, [method for _, method, _ in steps]))

    def _drop(self, queue: Queue, here: bool) -> None:
        self.definitions.drop_queue(queue)
        self._served_by.pop(queue, None)
        self.elision.forget(queue)
        if here:
            self.touched_here.put(queue, True)
        self._out.append(Changed(queue) if here else Drop(queue))

    def _channel_ended(self, event: ChannelEnded) -> None:
        self._accepted.put(event.source, event.accepted)
        unproven = [one for one in self._unproven.pop(event.source, []) if one[0] > event.accepted]
        methods = [method for _, method, _ in unproven]
        if event.refused in methods:
            # Which of them it was is unknown. Undoing a deletion is safe; undoing more is not.
            first = len(methods) - 1 - methods[::-1].index(event.refused)
            for _, _, undo in reversed(unproven[first:]):
                for step in undo:
                    self.definitions.apply(*step)

    def accepted(self, source: Source) -> tuple[int, bool]:
        """How much of a channel its broker is known to have accepted, and whether it is open."""
        conversation = self.state.conversations.get(source.stream)
        for channel in conversation.channels.values() if conversation else ():
            if channel.source == source:
                return channel.accepted, True
        return self._accepted.get(source, 0), False

    def merge(self, events: list[Any]) -> None:
        for event in events:
            if not isinstance(event, Defined):
                self._out.append(event)
                continue
            method, fields = codec.decode(event.payload)
            known = Queue(event.login.vhost, fields[1]) in self.definitions.queues
            if known or method != M.QUEUE_BIND:
                self.defined(event, here=False)

    def operations(self, now: float, flush: bool) -> tuple[list[Operation], int]:
        fresh, size, self._out, self._size = self._out, self._size, [], 0
        return self.elision.release(fresh, size, now, hurry=flush or bool(self._here))

    def tend(self, now: float, up_to_date: bool) -> None:
        if now - self._aged > (AGE_S if up_to_date else 12 * AGE_S):
            self._aged = now
            self.rivals.age()
            self._contested.age()
            self.touched_here.age()
            # A broker that was cut off counts its old consumers until it hears of its eviction.
            split = set(filter(self._is_split, self.consumers_here))
            if split & self._split:
                self._around.warn(_SPLIT)
            self._split = split
        renewed, self._renewed = self._renewed, {}
        for queue in self.consumers.keys() - self.consumers_here.keys():
            declared = self.definitions.queues.get(queue)
            if declared and declared.arguments and declared.expires_s:
                self._renewed[queue] = renewed.get(queue, now)
                if now - self._renewed[queue] > declared.expires_s / 3:
                    self._renewed[queue] = now
                    self._out.append(Renew(queue))
