"""All connections of the cluster, as one listener follows them: bytes in, operations out."""

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from brokerlab.listeners.amqp.activity import Activity
from brokerlab.listeners.amqp.concurrent_activity import ConcurrentActivity, Recent
from brokerlab.listeners.amqp.confirm_gate import ConfirmGate
from brokerlab.listeners.amqp.contested_queues import ContestedQueues
from brokerlab.listeners.amqp.definitions import ADDING, Step
from brokerlab.listeners.amqp.elision import Elision
from brokerlab.listeners.amqp.encoding import Summary
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.operations import (
    Changed,
    Compare,
    Drop,
    Marker,
    Operation,
    Renew,
    Restore,
    Settle,
    Take,
)
from brokerlab.listeners.amqp.refusals import UNREAD, Refusals, UnreadQueues
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.events import (
    ChannelEnded,
    Commit,
    Confirmed,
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
from brokerlab.protocols.amqp.message import DEAD_LETTERED, DIRECT_REPLY, SERVER_NAMED
from brokerlab.protocols.tcp import origin_of

MARGIN_S = 0.1
"""Traffic this long before a peer's summary counts as in flight too."""
FIRST_MARGIN_S = 2.0
"""The same for the first after a rejoin, on which alone a lack is judged."""
AGE_S = 5.0
STAMPS_S = 60.0
"""How long the time of a change to the definitions is kept, once it is applied."""
UNDO_STEPS = 256
"""How many `nowait` methods of a channel can be taken back when its broker refuses one."""

_SPLIT = (
    "consumers of one queue are on different brokers, so each gets nearly every message; "
    "`policy: primary` keeps them together"
)


class Planner:
    def __init__(self, copy: LocalCopy, connections: list[ConnectionState]) -> None:
        """`connections` are those that a donor was following."""
        self.copy = copy
        self.context = copy.context
        self._catalog = copy.catalog
        self.definitions = copy.catalog.definitions
        self.connections = {connection.stream: connection for connection in connections}
        self.activity = Activity(copy.catalog)
        self.concurrent = ConcurrentActivity()
        self.contested = ContestedQueues()
        self.touched_here: Recent[bool] = Recent()
        """Names that local clients have lately declared or deleted."""
        self.consumers: Counter[Queue] = Counter()
        self.consumers_here: Counter[Queue] = Counter()
        self.watchers: list[Callable[[list[Event]], None]] = []
        """Each is shown what local clients do."""
        self.elision = Elision(self.context.config.replay_delay)
        self.refusals = Refusals(copy.catalog)
        self._unread = UnreadQueues(copy.catalog)
        self._gate = ConfirmGate(copy.catalog)
        self._out: list[Operation] = []
        self._size = self._position = 0
        self._now = 0.0
        self._here: set[int] = set()
        self._last_client_was_here = self._has_compared = False
        self._owners = {declared.owner for declared in self.definitions.queues.values()}
        self._accepted: Recent[int] = Recent(10_000)
        self._delivered_here_at: Recent[float] = Recent()
        self._emptied_at: Recent[float] = Recent()
        self._split: set[Queue] = set()
        self._unproven: dict[Source, list[tuple[int, int, list[Step]]]] = {}
        self._renewed: dict[Queue, float] = {}
        self._aged = 0.0
        for connection in connections:
            for channel in connection.channels.values():
                self.consumers.update(c.queue for c in channel.consumers.values() if c.active)

    @property
    def only_follows(self) -> bool:
        """Whether the local broker has no clients, and did not have the last one."""
        return not (self._here or self._last_client_was_here)

    def is_contested(self, queue: Queue, since: float) -> bool:
        """Whether a queue is consumed here, or at more than one other broker."""
        is_read_here = self._delivered_here_at.get(queue, -math.inf) >= since
        return is_read_here or queue in self.consumers_here or queue in self.contested

    def was_emptied(self, queue: Queue, since: float) -> bool:
        return self._emptied_at.get(queue, -math.inf) >= since

    def opened(self, stream: int) -> None:
        self.connections[stream] = ConnectionState(stream)
        if self.context.is_local(stream):
            self._here.add(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        events: list[Event] = []
        connection = self.connections[stream]
        connection.receive(side, data, events)
        self.activity.advanced(stream, connection.received)
        if stream not in self._here:
            self._size += len(data)
        if events or connection.over:
            self._handle(stream, events)

    def closed(self, stream: int, failed: bool = False) -> None:
        events: list[Event] = []
        if failed:
            self.contested.failed(origin_of(stream), self._position)
        try:
            self.connections[stream].end(events)
            self._handle(stream, events)
        finally:
            del self.connections[stream]
            self._here.discard(stream)
            self._unread.closed(stream)

    def _handle(self, stream: int, events: list[Event]) -> None:
        self._now, here = time.monotonic(), stream in self._here
        if events:
            self._last_client_was_here = here
        if here:
            self._handle_here(stream, events)
        else:
            self._handle_elsewhere(events)
        # At connection.close-ok already: the client may be on its way to another broker.
        if stream in self._owners and self.connections[stream].over:
            self._owners.remove(stream)
            for queue, declared in list(self.definitions.queues.items()):
                if declared.owner == stream:
                    self._drop(queue, here)
        if self.definitions.changed:
            self._catalog.stamp_changes(self._now)

    def _handle_elsewhere(self, events: list[Event]) -> None:
        out, elision, gate = self._out, self.elision, self._gate
        for event in events:
            if type(event) is Published:
                self._note_publish(event, here=False, confirmable=event.confirming)
                if not (self._catalog.has_rejecting_queues and gate.holds_back(event)):
                    out.append(event)
                    elision.published(event)
            elif type(event) is Delivered:
                self._note_delivery(event)
                if gate.waiting:
                    out += gate.delivered(event)
                if take := self.take_for(event):
                    out.append(take)
                    elision.delivered(event, take)
            elif type(event) is Settled:
                self._settled(event)
            elif type(event) is Confirmed:
                if gate.waiting:
                    out += gate.confirmed(event)
            elif type(event) is Commit:
                out.append(event)
                for publish in event.publishes:
                    self._note_publish(publish, here=False, confirmable=False)
            else:
                if gate.waiting and type(event) in (Defined, ChannelEnded):
                    out += gate.release(event.source)
                self._handle_rare(event, here=False)

    def _settled(self, event: Settled) -> None:
        if event.outcome == "requeue":
            for delivery in event.deliveries:
                self.activity.requeued(delivery.queue)
        delivery_ids = [(event.source, delivery.tag) for delivery in event.deliveries]
        if delivery_ids := self.elision.settled(delivery_ids, event.outcome == "ack"):
            self._out.append(Settle(delivery_ids, event.outcome))

    def _handle_here(self, stream: int, events: list[Event]) -> None:
        kept: list[Event] = []
        for event in events:
            if type(event) is Published:
                kept.append(event)
                self._note_publish(event, here=True, confirmable=event.confirming)
                if self.copy.broker.aliases and self._is_for_alias(event):
                    self._out.append(event)
            elif type(event) is Delivered:
                self._note_delivery(event)
                self._delivered_here_at.put(event.queue, self._now)
                if len(self.connections) > len(self._here):
                    self._position += 1
                    key = event.queue, event.message.fingerprint()
                    self.concurrent.delivered_here.put(key, self._position)
            elif type(event) is Commit:
                kept.append(event)
                for publish in event.publishes:
                    self._note_publish(publish, here=True, confirmable=False)
            elif type(event) not in (Settled, Confirmed):
                if type(event) is Defined:
                    kept.append(event)
                self._handle_rare(event, here=True)
        if kept:
            self.context.keep(stream, kept)
        for watcher in self.watchers:
            watcher(events)

    def _is_for_alias(self, publish: Published) -> bool:
        """Whether it names another broker's server-named queue, which ours does not know by it."""
        queue = Queue(publish.login.vhost, publish.message.routing_key)
        if publish.message.exchange or queue not in self.copy.broker.aliases:
            return False
        return queue in self.definitions.queues and not self.definitions.queues[queue].owner

    def _note_publish(self, publish: Published, *, here: bool, confirmable: bool) -> None:
        message = publish.message
        if reason := self.refusals.why_not_published(publish):
            self._refuse(publish.source, reason)
        for source in self._unread.to_reset(publish, self._now):
            self._refuse(source, UNREAD)
        self.activity.published(publish, confirmable=confirmable)
        if self._catalog.has_ttls or message.expires:
            self.copy.expiry.arrived(message, self._now)
        if 0 < len(self._here) < len(self.connections):
            self._position += 1
            fingerprint = message.fingerprint()
            self.concurrent.published.put(fingerprint, self._position)
            if here:
                self.concurrent.published_here.put(fingerprint, self._position)

    def _refuse(self, source: Source, reason: str) -> None:
        """What its broker accepts until the reset is replayed all the same."""
        self.context.warn(f"a client is reset: {reason}")
        self.context.reset(source.stream, reason)

    def _note_delivery(self, delivery: Delivered) -> None:
        self.activity.delivered(delivery.queue)
        if self.copy.expiry.queues:
            self.copy.expiry.left(delivery.queue, delivery.message)

    def take_for(self, delivery: Delivered) -> Take | None:
        queue, message = delivery.queue, delivery.message
        settings = self._catalog.settings(queue)
        if not settings.is_replicated:
            return None
        expires = settings.ttl_s is not None or message.expires
        origin = origin_of(delivery.source.stream)
        self.contested.served(queue, origin)
        contested, fingerprint = queue in self.contested, message.fingerprint()
        self._position += 1
        is_dead_letter = DEAD_LETTERED in message.properties
        if is_dead_letter or expires:
            # A failover makes a queue contested too. These copies move, and must still be followed.
            self.contested.delivered(queue, fingerprint, origin, self._position)
            contested = self.contested.is_delivered_twice(queue, fingerprint)
        # A broker may redeliver a dead consumer's messages before it closes the connection.
        may_be_held = delivery.redelivered and not (expires or settings.is_limited)
        return Take(
            (delivery.source, delivery.tag),
            queue,
            message,
            fingerprint,
            self._position,
            settings.is_limited,
            expires,
            contested,
            (may_be_held or is_dead_letter) and not contested,
            delivery.redelivered,
        )

    def _handle_rare(self, event: Event, *, here: bool) -> None:
        match event:
            case Defined():
                self.defined(event, here=here)
            case Used(queue=queue) if queue.name.startswith(DIRECT_REPLY):
                if self.context.has_several_origins():
                    self.context.warn(
                        "direct reply-to works only while caller and server are on one broker; "
                        "use a reply queue, or `policy: primary`"
                    )
            case Used():
                self._used(event, here)
            case ChannelEnded():
                self._channel_ended(event)
            case Returned(message=message) if here and self._is_foreign(event):
                self.context.warn(
                    "a `mandatory` message for a server-named queue of another broker came back, "
                    f"though that broker delivers it (exchange {codec.text(message.exchange)})"
                )
            case Unreadable(cause=cause):
                if here:
                    self.context.warn(f"a client's connection is not replicated: {cause}")
                self.context.reset(event.source.stream, cause)
                if event.by_broker and not here:
                    self.context.diverged(f"it could not follow a client's connection: {cause}")

    def _is_foreign(self, returned: Returned) -> bool:
        vhost = self.connections[returned.source.stream].login.vhost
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
        except codec.Malformed as error:
            self._handle_rare(Unreadable(event.source, str(error), event.answered), here=here)
            return
        if not event.answered:
            unproven = self._unproven.setdefault(event.source, [])
            unproven[:] = [*unproven[-UNDO_STEPS:], (event.number, method, undo)]
        if method == M.QUEUE_DECLARE:
            self._declared(name, event.source, here=here)
        elif method == M.QUEUE_DELETE:
            self._unread.forget(name)
        emptied = name if method in (M.QUEUE_DELETE, M.QUEUE_PURGE) else None
        if emptied:
            self._emptied(emptied)
        if not here:
            self._out.append(event)
            return
        if undo or method not in ADDING:
            self.touched_here.put(name, True)
        if method not in ADDING:
            self._out.append(Changed(emptied))

    def _declared(self, queue: Queue, source: Source, *, here: bool) -> None:
        declared = self.definitions.queues[queue]
        self._owners.add(declared.owner)
        self._catalog.settings(queue)  # so that its TTL and limit are heeded from now on
        is_lasting = not (declared.owner or declared.auto_delete)
        if queue.name.startswith(SERVER_NAMED) and is_lasting:
            if here and declared.flags & DURABLE:
                self._unread.declared(queue, source, self._now)
            self.context.warn(
                "a server-named queue that is neither exclusive nor auto-delete has another name "
                "on each broker, so its clients will not find it after a failover; give it a name"
            )

    def _emptied(self, queue: Queue) -> None:
        self.contested.emptied(queue)
        self._emptied_at.put(queue, self._now)
        self.elision.forget(queue)
        self.copy.expiry.forget(queue)

    def _is_split(self, queue: Queue) -> bool:
        return 0 < self.consumers_here[queue] < self.consumers[queue]

    def _used(self, event: Used, here: bool) -> None:
        queue = event.queue
        for counts in [self.consumers, self.consumers_here] if here else [self.consumers]:
            counts[queue] += event.consumers
            if counts[queue] <= 0:
                del counts[queue]
        if event.consumers > 0 or event.polled:
            self._unread.forget(queue)
        if event.consumers >= 0:
            self.definitions.know(queue)
        if not here and self._catalog.settings(queue).expires_s:
            self._out.append(Renew(queue))
        if event.consumers >= 0:
            if here and event.consumers and self._is_split(queue):
                self.context.warn(_SPLIT)
            return
        declared = self.definitions.queues.get(queue)
        if not (declared and declared.auto_delete):
            return
        if not self.consumers[queue]:
            self._drop(queue, here)
        elif here and not self.consumers_here[queue]:
            self.touched_here.put(queue, True)
            self._emptied_at.put(queue, self._now)
            steps = self.definitions.drop_queue(queue)
            for step in steps:
                self.definitions.apply(*step)
            self._out.append(Restore(queue, [method for _, method, _ in steps]))

    def _drop(self, queue: Queue, here: bool) -> None:
        self.definitions.drop_queue(queue)
        self._emptied(queue)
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
        connection = self.connections.get(source.stream)
        for channel in connection.channels.values() if connection else ():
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

    def mark(self) -> float:
        """Plan a marker, and return its time."""
        self._out.append(marker := Marker(time.monotonic()))
        return marker.time

    def compare(self, summary: Summary, now: float) -> None:
        window_s = max(summary.took_s, self.activity.age_s(summary.positions, now))
        window_s += MARGIN_S if self._has_compared else FIRST_MARGIN_S
        self._has_compared = True
        channels = (
            (channel, self.context.is_stalled(stream))
            for stream, connection in self.connections.items()
            for channel in connection.channels.values()
        )
        in_flight = self.activity.in_flight(now, window_s, channels)
        skipped = self.elision.count_here()
        self._out.append(Compare(summary, in_flight, now, now - window_s, skipped))
        self._size += 100 * len(summary.steps)

    def operations(self, now: float, flush: bool) -> tuple[list[Operation], int]:
        self.activity.rotate(now)
        if flush:
            self._out += self._gate.release()
        fresh, size, self._out, self._size = self._out, self._size, [], 0
        return self.elision.release(fresh, size, now, hurry=flush or bool(self._here))

    def upkeep(self, now: float, up_to_date: bool) -> None:
        if now - self._aged > (AGE_S if up_to_date else 12 * AGE_S):
            self._aged = now
            self.concurrent.age()
            self.contested.age()
            self.touched_here.age()
            self._delivered_here_at.age()
            self._emptied_at.age()
            if up_to_date:
                self._catalog.forget_changes(now - STAMPS_S)
            # A broker that was cut off counts its old consumers until it hears of its eviction.
            split = set(filter(self._is_split, self.consumers_here))
            if split & self._split:
                self.context.warn(_SPLIT)
            self._split = split
        renewed, self._renewed = self._renewed, {}
        for queue in self.consumers.keys() - self.consumers_here.keys():
            if expires_s := self._catalog.settings(queue).expires_s:
                self._renewed[queue] = renewed.get(queue, now)
                if now - self._renewed[queue] > expires_s / 3:
                    self._renewed[queue] = now
                    self._out.append(Renew(queue))
