"""Turns one host's packets into the operations that a built-in client would have recorded."""

from collections import defaultdict
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from brokerlab.formats import operations
from brokerlab.protocols import tcp
from brokerlab.protocols.amqp import codec, events
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.scenarios.tap.client_identity import Job, Parting, Seat, Seats

_BUILT_IN = b"\x07productS\x00\x00\x00\x09brokerlab"
"""In the login of a client that keeps its own record."""
_CLOSE_OK = codec.frame(codec.METHOD, 0, codec.M.CLOSE_OK.to_bytes(4))

_Id = tuple[int, int]


@dataclass
class _Unanswered:
    id: _Id
    digest: int
    returned: bool = False


@dataclass
class _Connection:
    conversation: ConnectionState
    seats: dict[Job, Seat] = field(default_factory=dict)
    consumers: defaultdict[Job, int] = field(default_factory=lambda: defaultdict(int))
    unanswered: defaultdict[events.Source, dict[int, _Unanswered]] = field(
        default_factory=lambda: defaultdict(dict)
    )


class Observer:
    """Follows the connections to the cluster's address. Those to a broker's own are left out."""

    def __init__(
        self, host: str, cluster: str, port: int, numbers: range, recorder: operations.Recorder
    ) -> None:
        self._host, self._port, self._recorder = host, port, recorder
        self._cluster = int(IPv4Address(cluster))
        self._seats = Seats(host, numbers, recorder)
        self._streams = tcp.Reassembler(port, self)
        self._connections: dict[int, _Connection] = {}
        self._to_repeat: defaultdict[int, list[_Id]] = defaultdict(list)
        """By digest: publishes that were refused or never answered, and may well be sent again."""
        self._queues: set[events.Queue] = set()
        self._warned: set[str] = set()
        self._t = self._last_opened = 0

    def packet(self, t: int, packet: bytes) -> None:
        segment = tcp.parse(packet, self._port)
        if not segment or segment.flow_key >> 16 != self._cluster:
            return
        self._t, stream = t, self._streams.live.get(segment.flow_key)
        if stream and len(segment.payload) == 1 and segment.seq != stream.next[segment.side]:
            return  # The controller draws out a stranded client with one byte, numbered at random.
        ours = bool(stream and stream.id in self._connections)
        if not segment.flags & tcp.RST and (gap := self._streams.feed(packet)):
            if ours:
                self.warn("part of a connection was missed, so its counts are too low")
            self._streams.abandon(gap)
        elif stream and not stream.ended:
            # The reassembler waits for the broker's word; here the client's view counts.
            if segment.side == tcp.CLIENT and segment.flags & (tcp.FIN | tcp.RST):
                self._end(stream.id, Parting.WALKED_OUT)
            if segment.flags & tcp.RST:
                self._streams.end(stream)

    def finish(self, t: int) -> None:
        self._t = t
        for stream in list(self._connections):
            self._end(stream, Parting.WALKED_OUT)
        self._seats.finish(self._last_opened)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._recorder.events.warn(f"on the wire of {self._host}: {text}")

    def opened(self, stream: int) -> None:
        self._connections[stream] = _Connection(ConnectionState(stream))

    def closed(self, stream: int, failed: bool) -> None:
        self._end(stream, Parting.BROKEN)

    def received(self, stream: int, side: int, data: bytes) -> None:
        if not (connection := self._connections.get(stream)):
            return
        conversation, was_open = connection.conversation, connection.conversation.is_open
        if not was_open and side == tcp.CLIENT and _BUILT_IN in data:
            del self._connections[stream]
            return
        happened: list[events.Event] = []
        conversation.receive(side, data, happened)
        if conversation.is_open and not was_open:
            self._last_opened = self._t
        for event in happened:
            self._note(connection, event)
        if conversation.over:
            agreed = side == tcp.CLIENT or data.endswith(_CLOSE_OK)
            self._end(stream, Parting.AGREED if agreed else Parting.BROKEN)

    def _end(self, stream: int, parting: Parting) -> None:
        if connection := self._connections.pop(stream, None):
            for source in list(connection.unanswered):
                self._give_up(connection, source)
            for job, seat in connection.seats.items():
                self._seats.vacate(job, seat, self._t, parting)

    def _note(self, connection: _Connection, event: events.Event) -> None:
        match event:
            case events.Published():
                self._published(connection, event)
            case events.Commit():
                for published in event.publishes:
                    self._published(connection, published)
            case events.Confirmed():
                self._answered(connection, event)
            case events.Returned():
                digest = operations.digest(event.message.body)
                for each in connection.unanswered[event.source].values():
                    if each.digest == digest and not each.returned:
                        each.returned = True
                        break
            case events.Delivered():
                if seat := self._seat(connection, _consuming(event.queue)):
                    self._recorder.received(self._t, seat.number, event.message.body)
            case events.Used():
                self._used(connection, event)
            case events.Defined():
                method, fields = codec.decode(event.payload)
                if method in (codec.M.QUEUE_DECLARE, codec.M.QUEUE_BIND):
                    self._name(events.Queue(event.login.vhost, fields[1]))
            case events.ChannelEnded():
                self._give_up(connection, event.source)
            case events.Unreadable():
                self.warn(f"a connection is left out, because {event.cause}")

    def _published(self, connection: _Connection, event: events.Published) -> None:
        message = event.message
        queue = "" if message.exchange else _text(message.routing_key)
        seat = self._seat(connection, Job("publisher", confirming=event.confirming), queue)
        if not seat or operations.identify(message.body):  # a built-in's message, passed on
            return
        digest = operations.digest(message.body)
        if earlier := self._to_repeat.get(digest):
            name = earlier.pop(0)
        else:
            name = seat.number, seat.sent
            seat.sent += 1
            self._recorder.sent(self._t, *name)
            self._recorder.digested(self._t, *name, digest)
        if event.confirming:
            connection.unanswered[event.source][event.number] = _Unanswered(name, digest)
        else:
            self.warn(
                "a program publishes without confirms, so it cannot know what a failure loses, "
                "and those messages count as indeterminate"
            )

    def _answered(self, connection: _Connection, event: events.Confirmed) -> None:
        waiting = connection.unanswered[event.source]
        for each in filter(None, (waiting.pop(p.number, None) for p in event.publishes)):
            if event.accepted and not each.returned:
                self._recorder.confirmed(self._t, *each.id)
            else:
                self._recorder.refused(self._t, *each.id)
                self._to_repeat[each.digest].append(each.id)

    def _give_up(self, connection: _Connection, source: events.Source) -> None:
        for each in connection.unanswered.pop(source, {}).values():
            self._to_repeat[each.digest].append(each.id)

    def _used(self, connection: _Connection, event: events.Used) -> None:
        self._name(event.queue)
        job = _consuming(event.queue)
        connection.consumers[job] += event.consumers
        if event.consumers > 0:
            self._seat(connection, job)
        cancelled = event.consumers < 0 and not connection.conversation.over
        if (
            cancelled
            and not connection.consumers[job]
            and (seat := connection.seats.pop(job, None))
        ):
            self._seats.vacate(job, seat, self._t, Parting.WALKED_OUT)

    def _seat(self, connection: _Connection, job: Job, queue: str = "") -> Seat | None:
        if job not in connection.seats:
            if not (seat := self._seats.take(job, self._t, queue or job.queue)):
                self.warn("there are too many publishers and consumers to follow them all")
                return None
            connection.seats[job] = seat
        return connection.seats[job]

    def _name(self, queue: events.Queue) -> None:
        """So that the final drain looks there."""
        if queue not in self._queues:
            self._queues.add(queue)
            vhost, name = map(_text, queue)
            self._recorder.events.emit("queue-seen", vhost=vhost, queue=name)


def _consuming(queue: events.Queue) -> Job:
    return Job("consumer", _text(queue.name))


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
