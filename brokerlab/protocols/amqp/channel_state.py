"""One AMQP channel as a passive observer follows it.

A broker handles a channel's methods in order, and drops all that follow one that it refuses. So
whatever a client says behind an unanswered request waits here for the answer.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final, Literal

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import (
    ChannelEnded,
    Commit,
    Confirmed,
    Defined,
    Delivered,
    Event,
    Login,
    Published,
    Queue,
    Replied,
    Returned,
    Settled,
    Source,
    Used,
)
from brokerlab.protocols.amqp.message import DIRECT_REPLY, Message

PASSIVE, DURABLE, EXCLUSIVE, AUTO_DELETE = 1, 2, 4, 8
"""The bits of queue.declare."""
EXCHANGE_AUTO_DELETE, INTERNAL = 4, 8

# For each method that may carry `nowait`: the field with its bits, the bit, and the bits to keep.
_NOWAIT: dict[int, tuple[int, int, int]] = {
    M.EXCHANGE_DECLARE: (3, 16, 15),
    M.EXCHANGE_DELETE: (2, 2, 0),
    M.EXCHANGE_BIND: (4, 1, 0),
    M.EXCHANGE_UNBIND: (4, 1, 0),
    M.QUEUE_DECLARE: (2, 16, 15),
    M.QUEUE_BIND: (4, 1, 0),
    M.QUEUE_PURGE: (2, 1, 0),
    M.QUEUE_DELETE: (2, 4, 0),
    M.CONSUME: (3, 8, 7),
    M.CANCEL: (1, 1, 0),
    M.CONFIRM: (0, 1, 0),
}
_ANSWERED = {*_NOWAIT, M.QUEUE_UNBIND, M.QOS, M.GET, M.RECOVER, M.CHANNEL_CLOSE}
_ANSWERED |= {M.TX, M.COMMIT, M.ROLLBACK}
_ANSWERS = {*(method + 1 for method in _ANSWERED), M.EXCHANGE_UNBIND_OK, M.GET_EMPTY}
_ANSWERS.add(M.CHANNEL_OPEN_OK)
_ON_A_QUEUE = {M.QUEUE_BIND, M.QUEUE_UNBIND, M.QUEUE_PURGE, M.QUEUE_DELETE, M.CONSUME, M.GET}
_BINDINGS = {M.QUEUE_BIND, M.QUEUE_UNBIND, M.EXCHANGE_BIND, M.EXCHANGE_UNBIND}
_ACK, _NACK, _REJECT = int(M.ACK), int(M.NACK), int(M.REJECT)
_DELIVER: Final = M.DELIVER & 0xFF


@dataclass(slots=True)
class Consumer:
    queue: Queue
    auto_ack: bool
    active: bool = True
    prefetch: int = 0


@dataclass(slots=True)
class Channel:
    source: Source
    login: Login
    asked: bytes = b""
    """The request that awaits its answer."""
    behind: list[Message | bytes] = field(default_factory=list)
    doomed: bool = False
    """The broker is bound to close it, and will heed nothing more."""
    last_queue: bytes = b""
    prefetch: int = 0
    shared_prefetch: int = 0
    """The limit for all its consumers together."""
    consumers: dict[bytes, Consumer] = field(default_factory=dict)
    unsettled: dict[int, Delivered] = field(default_factory=dict)
    unanswerable: int = 0
    """How many publishes and `nowait` methods it has carried."""
    accepted: int = 0
    next_confirm: int = 0
    unconfirmed: dict[int, Published] = field(default_factory=dict)
    in_transaction: bool = False
    uncommitted: list[Published] = field(default_factory=list)
    uncommitted_settlements: list[Settled] = field(default_factory=list)

    def client_said(self, said: Message | bytes, out: list[Event]) -> None:
        if self.doomed:
            return
        if self.asked:
            self.behind.append(said)
        elif isinstance(said, bytes):
            self._request(said, out)
        else:
            self.unanswerable += 1
            told = self.in_transaction or self.next_confirm > 0
            published = Published(self.source, self.login, said, self.unanswerable, told)
            if self.in_transaction:
                self.uncommitted.append(published)
                return
            if self.next_confirm:
                self.unconfirmed[self.next_confirm] = published
                self.next_confirm += 1
            out.append(published)

    def _request(self, payload: bytes, out: list[Event]) -> None:
        method, fields = codec.decode(payload)
        if method == _ACK:
            self._settle(fields[0], fields[1] & 1, "ack", out)
        elif method == _NACK:
            self._settle(fields[0], fields[1] & 1, "requeue" if fields[1] & 2 else "reject", out)
        elif method == _REJECT:
            self._settle(fields[0], 0, "requeue" if fields[1] & 1 else "reject", out)
        elif method in _NOWAIT and fields[_NOWAIT[method][0]] & _NOWAIT[method][1]:
            self.unanswerable += 1
            self._done(method, fields, None, out)
        elif method in _ANSWERED:
            self.asked = payload
        # These act before they are answered: another connection may show the effect first.
        if method in (M.RECOVER, M.RECOVER_ASYNC, M.CHANNEL_CLOSE):
            self.requeue(out)
        elif method == M.COMMIT and self.uncommitted:
            out.append(Commit(self.source, self.uncommitted))

    def _settle(
        self, tag: int, multiple: int, how: Literal["ack", "reject", "requeue"], out: list[Event]
    ) -> None:
        unsettled = self.unsettled
        if tag not in unsettled and not (multiple and tag == 0):
            self.doomed = True
            return
        tags = _up_to(unsettled, tag) if multiple else [tag]
        settled = Settled(self.source, [unsettled.pop(tag) for tag in tags], how)
        if self.in_transaction:
            self.uncommitted_settlements.append(settled)
        else:
            out.append(settled)

    def requeue(self, out: list[Event]) -> None:
        if self.unsettled:
            out.append(Settled(self.source, list(self.unsettled.values()), "requeue"))
            self.unsettled = {}

    def _roll_back(self) -> None:
        for settled in self.uncommitted_settlements:
            self.unsettled.update((delivery.tag, delivery) for delivery in settled.deliveries)
        self.unsettled = dict(sorted(self.unsettled.items()))
        self.uncommitted, self.uncommitted_settlements = [], []

    def broker_sent(self, payload: bytes, properties: bytes, body: bytes, out: list[Event]) -> None:
        """A method with a message."""
        if payload[3] == _DELIVER:
            at = 5 + payload[4] if len(payload) > 4 else 4
            name, again, exchange, key = _delivery_fields(payload[4:at] + payload[at + 8 :])
            tag = int.from_bytes(payload[at : at + 8])
            consumer = self.consumers.get(name) or self._unnamed_consumer(name)
        else:
            method, fields = codec.decode(payload)
            if method == M.RETURN:
                out.append(Returned(self.source, Message(fields[2], fields[3], properties, body)))
                return
            tag, again, exchange, key, _ = fields
            asked, request = codec.decode(self.asked) if self.asked else (0, [])
            if asked != M.GET:
                raise codec.Malformed("a message answers no basic.get")
            consumer = Consumer(self._queue(request[1]), bool(request[2] & 1))
        if consumer.queue.name != DIRECT_REPLY:
            message = Message(exchange, key, properties, body)
            delivery = Delivered(
                self.source, tag, consumer.queue, message, bool(again & 1), consumer.auto_ack
            )
            out.append(delivery)
            if consumer.auto_ack:
                out.append(Settled(self.source, [delivery], "ack"))
            else:
                self.unsettled[tag] = delivery
        elif consumer:
            message = Message(exchange, key, properties, body)
            out.append(Replied(self.source, consumer.queue, message))
        if payload[3] != _DELIVER:
            self._answered([], out)

    def _unnamed_consumer(self, name: bytes) -> Consumer:
        """The consumer that began with `nowait` and no tag, which the broker then chose."""
        if b"" not in self.consumers:
            raise codec.Malformed("a message is delivered to an unknown consumer")
        self.consumers[name] = self.consumers.pop(b"")
        return self.consumers[name]

    def broker_said(self, payload: bytes, out: list[Event]) -> bool:
        """A method without a message. Returns whether it ends the channel."""
        method, fields = codec.decode(payload)
        if method in (_ACK, _NACK):
            tag, waiting = fields[0], self.unconfirmed
            if tag >= self.next_confirm:
                raise codec.Malformed("the broker confirms a publish that was not followed")
            tags = _up_to(waiting, tag) if fields[1] & 1 else [tag]
            if publishes := [waiting.pop(tag) for tag in tags if tag in waiting]:
                self.accepted = max(self.accepted, publishes[-1].number)
                out.append(Confirmed(self.source, publishes, method == _ACK))
        elif method in (M.CHANNEL_CLOSE, M.CHANNEL_CLOSE_OK):
            if method == M.CHANNEL_CLOSE_OK:
                self.accepted = self.unanswerable
            self.end(out, fields[2] << 16 | fields[3] if fields else 0)
            return True
        elif method == M.CANCEL:
            self._cancel(fields[0], out, revoked=True)
        elif method in _ANSWERS and self.asked:
            self._answered(fields, out)
        elif method in _ANSWERS and self.doomed:
            raise codec.Malformed("the broker answers a request that was not followed")
        return False

    def _answered(self, answer: list[Any], out: list[Event]) -> None:
        method, fields = codec.decode(self.asked)
        self.asked, self.accepted = b"", self.unanswerable
        self._done(method, fields, answer, out)
        waiting, self.behind = self.behind, []
        for said in waiting:
            self.client_said(said, out)

    def _queue(self, name: bytes) -> Queue:
        return Queue(self.login.vhost, _clean(name) or self.last_queue)

    def _done(
        self, method: int, fields: list[Any], answer: list[Any] | None, out: list[Event]
    ) -> None:
        if method in _NOWAIT:
            place, _, kept = _NOWAIT[method]
            # An unanswered deletion keeps its conditions: nothing shows that they held.
            fields[place] &= 3 if answer is None and method == M.QUEUE_DELETE else kept
        if method in _ON_A_QUEUE:
            if method in (M.QUEUE_BIND, M.QUEUE_UNBIND) and not fields[1] and not fields[3]:
                fields[3] = self.last_queue
            fields[1] = self._queue(fields[1]).name
        if method == M.QUEUE_DECLARE:
            fields[1] = self.last_queue = answer[0] if answer else _clean(fields[1])
        if method == M.GET or (method == M.QUEUE_DECLARE and fields[2] & PASSIVE):
            if answer is not None:
                out.append(Used(self.source, self._queue(fields[1]), 0, polled=method == M.GET))
        elif method == M.QUEUE_DECLARE and fields[1].startswith(DIRECT_REPLY):
            return  # RabbitMQ only looks whether the caller is still there
        elif method == M.CONSUME:
            queue, name = self._queue(fields[1]), answer[0] if answer else fields[2]
            if not name and name in self.consumers:
                raise codec.Malformed("two consumers have neither a tag nor an answer")
            self.consumers[name] = Consumer(queue, bool(fields[3] & 2), prefetch=self.prefetch)
            out.append(Used(self.source, queue, 1))
        elif method == M.QOS:
            self.prefetch = fields[1]
            if fields[2] & 1:
                self.shared_prefetch = fields[1]
        elif method == M.RECOVER:
            self.requeue(out)  # those that were delivered while the request was on its way
        elif method == M.CANCEL:
            self._cancel(fields[0], out)
            if answer is not None:  # without an answer, deliveries may still be on their way
                self.consumers.pop(fields[0], None)
        elif method == M.CONFIRM:
            self.next_confirm = self.next_confirm or 1
        elif method == M.TX:
            self.in_transaction = True
        elif method == M.ROLLBACK:
            self._roll_back()
        elif method == M.COMMIT:
            out.append(Confirmed(self.source, self.uncommitted, True))
            out.extend(self.uncommitted_settlements)
            self.uncommitted, self.uncommitted_settlements = [], []
        elif method >> 16 in (40, 50) and not (
            method == M.EXCHANGE_DECLARE and fields[3] & PASSIVE
        ):
            if method in _BINDINGS:
                fields[2] = _clean(fields[2])
            payload = codec.encode(method, 0, _clean(fields[1]), *fields[2:])
            defined = Defined(
                self.source, self.login, payload, answer is not None, self.unanswerable
            )
            if answer and method in (M.QUEUE_PURGE, M.QUEUE_DELETE):
                defined.count = answer[0]
            out.append(defined)

    def _cancel(self, name: bytes, out: list[Event], *, revoked: bool = False) -> None:
        consumer = self.consumers.get(name)
        if consumer and consumer.active:
            consumer.active = False
            out.append(Used(self.source, consumer.queue, -1, revoked=revoked))

    def end(self, out: list[Event], refused: int = 0) -> None:
        self._roll_back()
        self.requeue(out)
        for name in self.consumers:
            self._cancel(name, out)
        out.append(ChannelEnded(self.source, self.accepted, refused))


@lru_cache(maxsize=1024)
def _delivery_fields(encoded: bytes) -> list[Any]:
    """All but the tag, since only that differs from one delivery to the next."""
    return codec.unpack("sBss", encoded, 0)[0]


def _clean(name: bytes) -> bytes:
    """RabbitMQ drops line breaks from the names of queues and exchanges."""
    return name.translate(None, b"\r\n")


def _up_to(numbered: dict[int, Any], last: int) -> list[int]:
    """The keys up to `last`, or all for 0, of a dict that holds them in order."""
    keys = []
    for key in numbered:
        if last and key > last:
            break
        keys.append(key)
    return keys
