"""Reads a program's AMQP connections, and records what its messages' fates depend on."""

import contextlib
import itertools
import re
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import lru_cache

from brokerlab.formats.events import amqp
from brokerlab.formats.events.amqp import Answer, Outcome
from brokerlab.protocols import tcp
from brokerlab.protocols.amqp import codec, events
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, EXCLUSIVE, PASSIVE, Channel
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.amqp.message import DIRECT_REPLY, Message
from brokerlab.protocols.mark import BUILT_IN_MARK
from brokerlab.scenarios.tap import amqp_changes, amqp_identity, amqp_messages, amqp_replies
from brokerlab.scenarios.tap.amqp_arguments import text
from brokerlab.scenarios.tap.amqp_messages import Publish, PublishLog
from brokerlab.scenarios.tap.client_identity import Job, Parting
from brokerlab.scenarios.tap.link import Link, TappedHost

_KEY, _VALUE = map(str.encode, BUILT_IN_MARK)
_BUILT_IN = len(_KEY).to_bytes(1) + _KEY + b"S" + len(_VALUE).to_bytes(4) + _VALUE
"""In the login of a client that keeps its own record."""
_CLUSTER_NAME = re.compile(rb"\x0ccluster_nameS\0\0\0(.)", re.DOTALL)
"""In a broker's greeting, before its name. The group is the name's length."""
_CLOSE_OK = codec.frame(codec.METHOD, 0, M.CLOSE_OK.to_bytes(4))
_STEP_NS = 2000
"""Keeps the order of what came in one packet, since the history counts microseconds."""
_REQUEUE_STEP_NS = 4 * _STEP_NS
"""The same for returned messages, whose times are rounded twice. The first is alone at the head."""
_ROUTED_WITHIN_NS = 1_000_000_000
"""The time that a busy broker is given for a publish, if it answers nothing later."""
_POLL_RECORD_NS = 50_000_000
_OUTCOMES = {"ack": Outcome.ACKED, "reject": Outcome.REJECTED, "requeue": Outcome.REQUEUED}


class AmqpTap:
    """What the AMQP connections of one host share. Call it to get a reader for one of them."""

    def __init__(self, host: TappedHost) -> None:
        # Client numbers are unique in the run, so the numbers made from them are too.
        self.publishes = PublishLog(host.recorder, host.numbers.start << 32)
        self.channel_numbers = itertools.count((host.numbers.start << 32) + 1)
        self.temporary: set[events.Queue] = set()
        self.last_polled: dict[events.Queue, tuple[int, bool]] = {}
        """When a get or passive declare was last recorded, and whether it found no message."""

    def __call__(self, link: Link) -> "AmqpReader":
        return AmqpReader(self, link)

    def flush(self) -> None:
        self.publishes.flush()


@dataclass(slots=True)
class _Channel:
    number: int
    asked_at: int = 0
    """When it began to wait for an answer. What it said since is decoded once that has come."""
    is_waiting: bool = False
    is_closing: bool = False
    last: int = 0
    """The time of its latest publish, or just after its latest change."""
    unanswered: dict[int, Publish] = field(default_factory=dict)
    unconfirmed: deque[tuple[int, Publish]] = field(default_factory=deque)
    """Publishes without confirms, by number, until the broker has surely routed them."""
    unsettled: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """By tag: the first columns of each delivery's row."""
    unverified: list[tuple[events.Defined, int]] = field(default_factory=list)
    """Changes made with `nowait`, and their times, until the broker answers something later."""
    last_requeue: int = 0
    shared_prefetch: int = 0
    denied_until: int = 0
    """When that prefetch was last used up."""
    address: int = 0
    last_reply: int = 0
    """Both of its latest direct reply."""

    def note_prefetch(self, t: int) -> None:
        if 0 < self.shared_prefetch <= len(self.unsettled):
            self.denied_until = t


@lru_cache(maxsize=4096)
def _queue_number(queue: events.Queue) -> int:
    return amqp.queue_number(text(queue.vhost), text(queue.name))


class AmqpReader:
    def __init__(self, tap: AmqpTap, link: Link) -> None:
        self._tap, self._link, self._recorder = tap, link, link.recorder
        self._state = ConnectionState(0)
        self._vhost = ""
        self._channels: dict[events.Source, _Channel] = {}
        self._consumers = Counter[events.Queue]()
        self._jobs: dict[events.Queue, Job] = {}
        self._exclusive: set[str] = set()
        self._t, self._side = 0, tcp.CLIENT
        self._last_sent = [0, 0]
        """By side."""
        self._is_unanswered = False
        """Whether it ended long after a request or a publish that had no answer."""
        self._last_delivery = 0
        self._last_taken: dict[events.Queue, tuple[int, ...]] = {}
        """The row of each queue's latest delivery to a consumer without acks, not yet recorded."""
        self._last_got: tuple[int, events.Source] | None = None
        self._parting: Parting | None = None
        self._ending: set[events.Source] = set()

    def received(self, t: int, side: int, data: bytes) -> None:
        state, was_open = self._state, self._state.is_open
        if not was_open and side == tcp.CLIENT and _BUILT_IN in data:
            self._link.ignore()
            return
        happened: list[events.Event] = []
        state.receive(side, data, happened)
        self._last_sent[side] = t
        if not was_open:
            self._vhost = text(state.login.vhost)
            if side == tcp.BROKER and (name := _CLUSTER_NAME.search(data)):
                self._link.server = text(data[name.end() : name.end() + name[1][0]])
            if state.is_open:
                self._link.logged_in(t)
        if state.over:
            self._parting = Parting.AGREED if data.endswith(_CLOSE_OK) else Parting.BROKEN
        try:
            self._record(t, side, happened)
        except (codec.Malformed, RecursionError) as error:
            self._link.unreadable(t, str(error))
            return
        if self._parting:
            self._link.end(t, self._parting)
            return
        for channel in state.channels.values():
            self._follow(channel)

    def ended(self, t: int, parting: Parting) -> None:
        self._parting = parting
        if self._state.is_open:
            waiting = [each for each in self._channels.values() if each.is_waiting]
            asked = [each.asked_at for each in waiting if not each.is_closing]
            self._link.waiting_since = min(asked, default=None)
            asked += [each.t for own in self._channels.values() for each in own.unanswered.values()]
            if self._state.is_closing and not asked:
                self._release_publishers(t)
            asked += [each.asked_at for each in waiting]
            if self._state.is_closing:
                asked.append(self._last_sent[tcp.CLIENT])
            self._is_unanswered = min(asked, default=t) + _ROUTED_WITHIN_NS < t
        happened: list[events.Event] = []
        with contextlib.suppress(codec.Malformed, RecursionError):  # the broker refused it too
            for channel in self._state.channels.values():
                _assume_heard(channel, happened)
        self._state.end(happened)
        for event in happened:
            with contextlib.suppress(codec.Malformed, RecursionError):
                self._record(t, tcp.BROKER, [event])
        for taken_from in list(self._last_taken):
            self._record_taken(taken_from)
        for queue in self._exclusive:
            self._recorder.events.write(amqp.OwnerLeft(queue, vhost=self._vhost, done=t), t)

    def _release_publishers(self, t: int) -> None:
        """They had finished, whether or not the broker heard the program's goodbye."""
        for confirming in True, False:
            self._link.release(Job("publisher", confirming=confirming), t, Parting.AGREED)

    def _channel(self, source: events.Source) -> _Channel:
        if source not in self._channels:
            self._channels[source] = _Channel(next(self._tap.channel_numbers))
        return self._channels[source]

    def _follow(self, state: Channel) -> None:
        channel = self._channel(state.source)
        if state.asked and not channel.is_waiting:
            channel.asked_at = self._t
        elif channel.is_waiting and not state.asked:
            self._link.answered(self._t, channel.asked_at)
        channel.is_waiting, channel.shared_prefetch = bool(state.asked), state.shared_prefetch
        if state.asked:
            channel.is_closing = int.from_bytes(state.asked[:4]) == M.CHANNEL_CLOSE
        if channel.unverified or channel.unconfirmed:
            self._verify(channel, state.accepted)

    def _said_at(self, channel: _Channel) -> int:
        """The earliest time at which the program can have said what is being recorded."""
        return self._t if self._side == tcp.CLIENT else channel.asked_at

    def _record(self, t: int, side: int, happened: list[events.Event]) -> None:
        self._t, self._side = t, side
        self._ending = {each.source for each in happened if isinstance(each, events.ChannelEnded)}
        for event in happened:
            channel = self._channel(event.source)
            match event:
                case events.Published():
                    self._published(channel, event)
                case events.Confirmed():
                    answer = Answer.CONFIRMED if event.accepted else Answer.NACKED
                    for each in event.publishes:
                        if publish := channel.unanswered.pop(each.number, None):
                            self._tap.publishes.end(t, publish, answer)
                case events.Delivered():
                    self._last_got = t, event.source
                    amqp_replies.request_delivered(self._recorder, t, event.message)
                    if row := self._delivered(event.queue, event.message, event.redelivered):
                        channel.unsettled[event.tag] = row
                case events.Settled():
                    self._settled(channel, event)
                case events.Commit():
                    for each in event.publishes:
                        self._published(channel, each)
                case events.Returned():
                    self._returned(channel, event.message)
                case events.Replied():
                    channel.address, channel.last_reply = amqp_identity.addressee(event.message), t
                    if row := self._delivered(event.queue, event.message, False):
                        self._recorder.add(amqp.Delivered, *row, int(Outcome.ACKED), 0)
                case events.Used():
                    self._used(channel, event)
                case events.Defined():
                    self._defined(channel, event)
                case events.ChannelEnded():
                    self._channel_ended(channel, event)
                case events.Unreadable():
                    self._link.host.doubt(
                        f"the tap could not read a connection, because {event.cause}. "
                        "It reads AMQP 0-9-1, so have the program speak that"
                    )

    def _published(self, channel: _Channel, event: events.Published) -> None:
        message = event.message
        t = channel.last = max(self._said_at(channel), channel.last)
        queue = "" if message.exchange else text(message.routing_key)
        job = Job("publisher", confirming=event.confirming)
        client = self._link.client(job, t, queue, text(message.exchange))
        if not client:
            return
        publish = self._tap.publishes.begin(t, client, channel.number, self._vhost, message)
        amqp_replies.request_sent(self._recorder, t, channel.number, message)
        if event.confirming:
            channel.unanswered[event.number] = publish
        else:
            channel.unconfirmed.append((event.number, publish))
            self._link.host.warn(
                "a program publishes without confirms, so it cannot know what a failure takes. "
                "Such messages count as vanished, not as lost"
            )

    def _returned(self, channel: _Channel, message: Message) -> None:
        content = amqp_messages.content(message)
        for publish in channel.unanswered.values():
            if publish.content == content and not publish.returned:
                publish.returned = True
                return

    def _job(self, queue: events.Queue, *, polling: bool) -> Job:
        temporary = queue in self._tap.temporary
        return Job("consumer", text(queue.name), polling=polling, temporary=temporary)

    def _delivered(
        self, queue: events.Queue, message: Message, redelivered: bool
    ) -> tuple[int, ...] | None:
        job = self._jobs.get(queue) or self._job(queue, polling=True)
        if not (client := self._link.client(job, self._t)):
            return None
        checksum, label = amqp_identity.identity(message)
        flags = amqp_identity.flags(message, redelivered)
        t = self._last_delivery = max(self._t, self._last_delivery + _STEP_NS)
        return t, client.number, _queue_number(queue), checksum, label, flags

    def _settled(self, channel: _Channel, event: events.Settled) -> None:
        outcome, t = _OUTCOMES[event.outcome], self._said_at(channel)
        if outcome is Outcome.REQUEUED and self._is_ending(event.source):
            t = self._t
            if not channel.is_closing and self._parting is not Parting.AGREED:
                outcome = Outcome.INTERRUPTED
        if outcome is Outcome.REQUEUED:
            t = channel.last_requeue = max(t, channel.last_requeue + _REQUEUE_STEP_NS)
        channel.note_prefetch(self._t)
        for delivery in event.deliveries:
            if not (row := channel.unsettled.pop(delivery.tag, None)):
                continue
            if delivery.auto_ack and delivery.queue in self._jobs:
                self._record_taken(delivery.queue)
                self._last_taken[delivery.queue] = row
            else:
                self._recorder.add(amqp.Delivered, *row, int(outcome), max(t - row[0], 0) // 1000)

    def _record_taken(self, queue: events.Queue) -> bool:
        """A consumer without acks is busy for as long as it leaves its buffer full."""
        if row := self._last_taken.pop(queue, None):
            busy_us = max(self._link.last_full(self._t) - row[0], 0) // 1000
            self._recorder.add(amqp.Delivered, *row, int(Outcome.ACKED), busy_us)
        return bool(row)

    def _is_ending(self, source: events.Source) -> bool:
        return source in self._ending or self._parting is not None

    def _used(self, channel: _Channel, event: events.Used) -> None:
        queue, t = event.queue, self._t
        used = amqp.QueueUsed(text(queue.name), event.consumers, vhost=self._vhost)
        self._consumers[queue] += event.consumers
        if event.consumers > 0:
            job = self._jobs.setdefault(queue, self._job(queue, polling=False))
            self._link.client(job, t)
        elif event.consumers < 0:
            used.without_acks = self._record_taken(queue)
            agreed = channel.is_closing or self._parting is Parting.AGREED
            used.broken = event.revoked or (self._is_ending(event.source) and not agreed)
            used.end = self._consumer_end(channel, event)
            if not self._consumers[queue] and not self._parting:
                parting = Parting.BROKEN if used.broken else Parting.AGREED
                self._link.release(self._jobs.pop(queue), t, parting)
        else:
            if event.polled and queue not in self._jobs:
                self._link.client(self._job(queue, polling=True), t)
            used.found_empty = event.polled and self._last_got != (t, event.source)
            recorded, was_empty = self._tap.last_polled.get(queue, (0, False))
            if t - recorded < _POLL_RECORD_NS and used.found_empty == was_empty:
                return
            self._tap.last_polled[queue] = t, used.found_empty
        used.channel, used.done = channel.number, t
        self._recorder.events.write(used, t if event.consumers < 0 else self._said_at(channel))

    def _consumer_end(self, channel: _Channel, event: events.Used) -> amqp.ConsumerEnd:
        channel.note_prefetch(self._t)
        end = amqp.ConsumerEnd(
            wanted_until=self._t,
            heard=self._last_sent[tcp.BROKER],
            denied_until=max(channel.denied_until, self._link.last_full(self._t)),
            was_cut=event.revoked or self._parting is Parting.BROKEN or self._is_unanswered,
            host=self._link.host.name,
        )
        if channel.is_waiting and (channel.is_closing or not self._parting):
            end.wanted_until = channel.asked_at
        elif self._state.is_closing:
            end.wanted_until = self._last_sent[tcp.CLIENT]
        if event.queue.name == DIRECT_REPLY:
            end.address, end.last_reply = channel.address, channel.last_reply
            channel.address = channel.last_reply = 0
        return end

    def _defined(self, channel: _Channel, event: events.Defined) -> None:
        t = max(self._said_at(channel), channel.last + _STEP_NS)
        channel.last = t + _STEP_NS
        method, fields = codec.decode(event.payload)
        if method == M.QUEUE_DECLARE:
            if fields[2] & (EXCLUSIVE | AUTO_DELETE):
                self._tap.temporary.add(events.Queue(event.login.vhost, fields[1]))
            if fields[2] & EXCLUSIVE:
                self._exclusive.add(text(fields[1]))
        if event.answered:
            self._changed(channel, event, t, max(self._t, t))
        else:
            channel.unverified.append((event, t))

    def _verify(self, channel: _Channel, accepted: int) -> None:
        """Record what has no answer of its own, up to the number that a later answer covers."""
        while channel.unconfirmed:
            number, publish = channel.unconfirmed[0]
            if number > accepted and self._t < publish.t + _ROUTED_WITHIN_NS:
                break
            routed = min(self._t, publish.t + _ROUTED_WITHIN_NS)
            self._tap.publishes.end(routed, publish, Answer.NOT_ASKED)
            channel.unconfirmed.popleft()
        while channel.unverified and channel.unverified[0][0].number <= accepted:
            event, t = channel.unverified.pop(0)
            self._changed(channel, event, t, max(self._t, t))

    def _changed(self, channel: _Channel, event: events.Defined, t: int, done: int | None) -> None:
        change = amqp_changes.change(self._vhost, event.payload, event.count)
        if done is not None and _is_conditional(event.payload):
            done = None
        change.channel, change.done = channel.number, done
        self._recorder.events.write(change, t)

    def _channel_ended(self, channel: _Channel, event: events.ChannelEnded) -> None:
        for publish in channel.unanswered.values():
            self._tap.publishes.end(self._t, publish, Answer.UNANSWERED)
        del self._channels[event.source]
        self._verify(channel, event.accepted)
        for _, publish in channel.unconfirmed:
            self._tap.publishes.end(publish.t + _ROUTED_WITHIN_NS, publish, Answer.NOT_ASKED)
        for defined, t in channel.unverified:
            self._changed(channel, defined, t, None)


def _is_conditional(payload: bytes) -> bool:
    """Whether it deletes a queue only if that is unused or empty, with no answer to say so."""
    method, fields = codec.decode(payload)
    return method == M.QUEUE_DELETE and bool(fields[2])


def _assume_heard(channel: Channel, out: list[events.Event]) -> None:
    """Decode what a channel said since its last answer: the broker may have acted on all of it."""
    while channel.asked:
        asked, behind = channel.asked, channel.behind
        channel.asked, channel.behind = b"", []
        method, fields = codec.decode(asked)
        if method == M.COMMIT:
            out += channel.uncommitted_settlements
            channel.uncommitted, channel.uncommitted_settlements = [], []
        elif method in amqp_changes.METHODS and fields[1] and not _is_passive(method, fields):
            number = channel.unanswerable + 1
            out.append(events.Defined(channel.source, channel.login, asked, False, number))
        for said in behind:
            channel.client_said(said, out)


def _is_passive(method: int, fields: list[int]) -> bool:
    if method == M.QUEUE_DECLARE:
        return bool(fields[2] & PASSIVE)
    return method == M.EXCHANGE_DECLARE and bool(fields[3] & PASSIVE)
