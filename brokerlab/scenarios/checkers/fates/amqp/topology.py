"""The queues, exchanges and bindings of a run over time, built from what the programs declared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from brokerlab.formats.events import amqp
from brokerlab.formats.events.amqp import Binding, Settings
from brokerlab.scenarios.checkers.fates.amqp.policies import Policies
from brokerlab.scenarios.checkers.fates.amqp.timeline import ALWAYS, Life, Moment, Timeline
from brokerlab.scenarios.history import NEVER

MS = 1_000_000
SLACK_NS = 1000 * MS
"""How late a busy broker may act on a timer, or on a publish that it does not confirm."""

_PREDECLARED = {
    **{f"amq.{kind}": kind for kind in ("direct", "fanout", "topic", "headers")},
    **{f"amq.rabbitmq.{name}": "topic" for name in ("log", "trace", "event")},
    "amq.match": "headers",
}


class Removal(NamedTuple):
    """A purge, a deletion or a declared end: it takes the messages that a queue holds."""

    moment: Moment
    taken: int | None
    """How many ready messages it took, if the broker said."""
    ends_queue: bool
    excuses_faults_from: int = NEVER
    """A fault from then on may be why the queue ended, and is then not why its messages did."""


class Attendance(NamedTuple):
    """A span of time in which a queue had a consumer."""

    came: int
    left: int = NEVER
    denied_until: int = 0
    """Until then a consumer may have been kept waiting by other queues' messages."""
    heard: int = 0
    """When the broker last sent the last one anything."""
    last_came: int = 0


@dataclass(eq=False)
class Queue:
    vhost: str
    name: str
    index: int
    timeline: Timeline[Settings] = field(default_factory=Timeline)
    removals: list[Removal] = field(default_factory=list)
    bindings: dict[Binding, Timeline[None]] = field(default_factory=dict)
    found_empty: list[Moment] = field(default_factory=list)
    first_break: int = NEVER
    """When one of its consumers first vanished, perhaps with messages on their way to it."""
    attended: list[Attendance] = field(default_factory=list)
    subscriptions: int = 0
    """How many consumers it has had in all."""
    last_taker_left: int = 0
    """When a consumer without acks last ended."""
    has_changed: bool = False
    """Whether it has ever ended or lost a binding, which a broker may have missed."""
    is_declared: bool = False
    """False if it was made out of sight, so that its arguments are not known."""
    auto_delete: bool = False
    consumers: int = 0
    last_used: Moment = ALWAYS
    last_consumer_came: int = 0
    ended_by_itself: list[Life[Settings] | Life[None]] = field(default_factory=list)
    """The lives that its latest declared end took, in case it turns out to be still there."""

    @property
    def settings(self) -> Settings:
        """Those of its latest life."""
        return self.timeline.lives[-1].value if self.timeline.lives else Settings()


class ExchangeKind(NamedTuple):
    type: str
    alternate: str | None


@dataclass(eq=False)
class Exchange:
    timeline: Timeline[ExchangeKind] = field(default_factory=Timeline)
    bindings: dict[Binding, Timeline[None]] = field(default_factory=dict)
    """Those from it."""
    inbound: list[Timeline[None]] = field(default_factory=list)
    auto_delete: bool = False


class Topology:
    def __init__(
        self,
        changes: Iterable[amqp.Change],
        policies: Policies,
        default_types: Mapping[str | None, str],
        end: int,
    ) -> None:
        """`changes` are in the order of time, and `end` is when the run's queues were last seen."""
        self._policies, self._default_types = policies, default_types
        self.queues: dict[tuple[str, str], Queue] = {}
        self._exchanges: dict[tuple[str, str], Exchange] = {}
        self._times = defaultdict[str, set[int]](set)
        for change in changes:
            self._apply(change)
        for queue in self.queues.values():
            self._expire(queue, end)
            queue.removals.sort(key=lambda removal: removal.moment.earliest)
        self.times = {vhost: sorted(times) for vhost, times in self._times.items()}
        """For each vhost, the times between which routing stays the same."""
        self.has_headers_exchange = any(
            life.value.type == "headers"
            for exchange in self._exchanges.values()
            for life in exchange.timeline.lives
        )

    def queue(self, vhost: str, name: str) -> Queue:
        if (vhost, name) not in self.queues:
            self.queues[vhost, name] = Queue(vhost, name, len(self.queues))
        return self.queues[vhost, name]

    def exchange(self, vhost: str, name: str) -> Exchange:
        if (vhost, name) not in self._exchanges:
            exchange = self._exchanges[vhost, name] = Exchange()
            if name in _PREDECLARED:
                kind = self._kind(vhost, name, _PREDECLARED[name], Settings())
                exchange.timeline.begin(ALWAYS, kind)
        return self._exchanges[vhost, name]

    def names(self) -> list[str]:
        """Each queue's name, by index. One that another vhost has too is given its vhost."""
        uses = Counter(name for _, name in self.queues)
        return [
            name if uses[name] == 1 or vhost == "/" else f"{name} (vhost {vhost})"
            for vhost, name in self.queues
        ]

    def _kind(self, vhost: str, name: str, kind: str, own: Settings) -> ExchangeKind:
        return ExchangeKind(kind, self._policies.of_exchange(vhost, name, own).alternate_exchange)

    def _apply(self, change: amqp.Change) -> None:
        vhost = change.vhost
        moment = Moment(change.t, NEVER if change.done is None else change.done, change.channel)
        self._times[vhost].update(moment[:2])
        match change:
            case amqp.QueueChange():
                queue = self.queue(vhost, change.queue)
                self._expire(queue, change.t)
                self._change_queue(queue, change, moment)
            case amqp.ExchangeDeclared():
                exchange = self.exchange(vhost, change.exchange)
                kind = self._kind(vhost, change.exchange, change.type, change.settings)
                exchange.timeline.begin(moment, kind)
                exchange.auto_delete = change.auto_delete
            case amqp.ExchangeDeleted():
                self._delete_exchange(vhost, self.exchange(vhost, change.exchange), moment)
            case amqp.Bound():
                self._bind(vhost, change.binding, moment)
            case amqp.Unbound():
                self._unbind(vhost, change.binding, moment)

    def _change_queue(self, queue: Queue, change: amqp.QueueChange, moment: Moment) -> None:
        match change:
            case amqp.QueueDeclared():
                queue.timeline.begin(moment, self._settings(queue, change.settings))
                queue.auto_delete, queue.last_used = change.auto_delete, moment
                queue.is_declared, queue.ended_by_itself = True, []
            case amqp.QueueUsed():
                self._use(queue, change, moment)
            case amqp.QueuePurged():
                queue.removals.append(Removal(moment, change.count, ends_queue=False))
            case amqp.QueueDeleted():
                count = None if queue.settings.queue_type == "stream" else change.count
                self._end_queue(queue, Removal(moment, count, ends_queue=True))
            case amqp.OwnerLeft() if queue.timeline.current:
                queue.ended_by_itself = self._end_queue(queue, Removal(moment, None, True, 0))

    def _settings(self, queue: Queue, own: Settings) -> Settings:
        kind = (
            own.queue_type or self._default_types.get(None) or self._default_types.get(queue.vhost)
        )
        own = structs.replace(own, queue_type=None if kind == "classic" else kind)
        return self._policies.of_queue(queue.vhost, queue.name, own)

    def _use(self, queue: Queue, change: amqp.QueueUsed, moment: Moment) -> None:
        if change.consumers >= 0 and not queue.timeline.current:
            self._found(queue, moment)
        before = queue.consumers
        queue.consumers, queue.last_used = max(before + change.consumers, 0), moment
        if queue.consumers and not before:
            queue.attended.append(Attendance(moment.latest))
        if change.consumers > 0:
            queue.last_consumer_came = change.t
            queue.subscriptions += 1
        elif change.consumers < 0 and before:
            end, span = change.end or amqp.ConsumerEnd(change.t), queue.attended[-1]
            left = NEVER if queue.consumers else end.wanted_until
            denied_until = max(span.denied_until, end.denied_until)
            last = end.heard, queue.last_consumer_came
            queue.attended[-1] = Attendance(span.came, left, denied_until, *last)
        if change.without_acks:
            queue.last_taker_left = change.t
        if change.found_empty:
            queue.found_empty.append(moment)
        if change.broken:
            queue.first_break = min(queue.first_break, change.t)
        is_abandoned = change.consumers < 0 and not queue.consumers and queue.timeline.current
        if is_abandoned and (queue.auto_delete or queue.name == amqp.DIRECT_REPLY):
            removal = Removal(moment._replace(channel=0), None, True, queue.last_consumer_came)
            queue.ended_by_itself = self._end_queue(queue, removal)

    def _found(self, queue: Queue, moment: Moment) -> None:
        """A queue is there that the wire did not show being declared."""
        if not queue.timeline.lives:
            queue.timeline.begin(ALWAYS, self._settings(queue, Settings()))
        elif queue.ended_by_itself and queue.name != amqp.DIRECT_REPLY:
            for life in queue.ended_by_itself:
                life.end = None
            queue.ended_by_itself = []
            last = max(n for n, removal in enumerate(queue.removals) if removal.ends_queue)
            del queue.removals[last]
        elif (end := queue.timeline.lives[-1].end) and not end.races(moment):
            queue.timeline.begin(moment, queue.settings)

    def _expire(self, queue: Queue, now: int) -> None:
        """End a queue that had been unused for as long as its `x-expires` allows."""
        life, used = queue.timeline.current, queue.last_used
        if not life or not life.value.expires or queue.consumers:
            return
        earliest = used.earliest + life.value.expires * MS
        latest = used.latest + life.value.expires * MS + SLACK_NS
        if earliest < now:
            moment = Moment(earliest, latest if latest < now else NEVER)
            self._times[queue.vhost].update(moment[:2])
            queue.ended_by_itself = self._end_queue(queue, Removal(moment, None, True))
            if latest >= now:  # whatever is sent from now on goes to the queue's next life
                queue.removals[-1] = Removal(Moment(earliest, now), None, True)

    def _end_queue(self, queue: Queue, removal: Removal) -> list[Life[Settings] | Life[None]]:
        queue.removals.append(removal)
        queue.has_changed, queue.ended_by_itself = True, []
        lives = [queue.timeline.end(removal.moment)]
        unbound = [self._unbind(queue.vhost, each, removal.moment) for each in queue.bindings]
        return [life for life in [*lives, *unbound] if life]

    def _bind(self, vhost: str, binding: Binding, moment: Moment) -> None:
        bindings = self.exchange(vhost, binding.source).bindings
        if binding not in bindings:
            bindings[binding] = Timeline()
            if not binding.to_queue:
                self.exchange(vhost, binding.destination).inbound.append(bindings[binding])
        if binding.to_queue:
            queue = self.queue(vhost, binding.destination)
            self._expire(queue, moment.earliest)
            if not queue.timeline.current and moment.latest < NEVER:
                self._found(queue, moment)
            queue.bindings[binding] = bindings[binding]
        bindings[binding].begin(moment, None)

    def _unbind(self, vhost: str, binding: Binding, moment: Moment) -> Life[None] | None:
        source = self.exchange(vhost, binding.source)
        if binding not in source.bindings:
            return None
        life = source.bindings[binding].end(moment)
        self._mark_changed(vhost, binding)
        if life and source.auto_delete and not any(t.current for t in source.bindings.values()):
            # Uncertain, since a binding that was on its way may have kept it.
            for timeline in source.inbound:
                timeline.end(Moment(moment.earliest, NEVER))
        return life

    def _delete_exchange(self, vhost: str, exchange: Exchange, moment: Moment) -> None:
        exchange.timeline.end(moment)
        for timeline in exchange.inbound:
            timeline.end(moment)
        for binding, timeline in exchange.bindings.items():
            timeline.end(moment)
            self._mark_changed(vhost, binding)

    def _mark_changed(self, vhost: str, binding: Binding) -> None:
        if binding.to_queue:
            self.queue(vhost, binding.destination).has_changed = True
