"""Reads the MQTT connections of one host, and records their sessions, publishes and deliveries."""

from collections import deque
from itertools import count
from pathlib import Path
from typing import NamedTuple

from brokerlab.brokers import mosquitto
from brokerlab.brokers.mosquitto_acl import Acl, Rules, filter_tree
from brokerlab.formats import mqtt_keys
from brokerlab.formats.events import mqtt
from brokerlab.protocols import tcp
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as packets
from brokerlab.scenarios.tap.client_identity import Job, Parting, TappedClient
from brokerlab.scenarios.tap.link import Link, TappedHost
from brokerlab.scenarios.tap.mqtt_publishes import HostPublishes, PublishReader
from brokerlab.scenarios.tap.plan import TapPlan

_FAREWELL_NS = 1_000_000_000
"""A broker that takes longer to close its side may not have been reachable meanwhile."""


class _Session:
    """What this host has seen of a session. It names the consumer that a delivery goes to."""

    def __init__(self) -> None:
        self.name = ""
        self.jobs: dict[str, Job] = {}
        """By topic filter."""
        self.reader: _Reader | None = None
        self._tree = filter_tree()

    def subscribe(self, topics: str) -> Job:
        is_shared = topics.startswith("$share/")
        job = self.jobs[topics] = Job("consumer", topics if is_shared else self.name)
        self._tree[topics.split("/", 2)[-1] if is_shared else topics] = topics
        return job

    def job_for(self, topic: bytes) -> Job:
        own = Job("consumer", self.name)
        if len(self.jobs) == 1:
            return next(iter(self.jobs.values()))
        matching = self._tree.iter_match(topic.decode(errors="replace"))
        jobs = [self.jobs[topics] for topics in matching if topics in self.jobs]
        return own if own in jobs or not jobs else jobs[0]


class MqttTap:
    """What the MQTT connections of one host share."""

    def __init__(self, host: TappedHost, plan: TapPlan) -> None:
        self.host, self.call_queues = host, set(plan.call_queues)
        self.acl = Acl(mosquitto.lab_acl(Path(plan.acl_file))) if plan.acl_file else None
        self.publishes = HostPublishes(host.recorder, plan.message_size_limit)
        self.connection_numbers = count(host.numbers.start << 32)
        self.sessions: dict[str, _Session] = {}
        self._anonymous = count(1)
        self._names: dict[str, str] = {}
        self._vacant_names: dict[str, dict[str, None]] = {}
        """By topic filter: the clean sessions that ended, and may come back under a new id."""
        self._vacant_filters: dict[str, list[str]] = {}

    def __call__(self, link: Link) -> "_Reader":
        return _Reader(self, link)

    def flush(self) -> None:
        pass

    def name(self, client_id: str, first_filter: str) -> str:
        """The name of a clean session, which it keeps from one connection to the next."""
        vacant = self._vacant_names.get(first_filter, {})
        name = self._names.get(client_id) or next(iter(vacant), client_id)
        name = name or f"(anonymous {next(self._anonymous)} on {self.host.name})"
        for topics in self._vacant_filters.pop(name, []):
            self._vacant_names[topics].pop(name, None)
        if client_id:
            self._names[client_id] = name
        return name

    def vacate(self, session: _Session) -> None:
        self._vacant_filters.setdefault(session.name, []).extend(session.jobs)
        for topics in session.jobs:
            self._vacant_names.setdefault(topics, {})[session.name] = None


class _Request(NamedTuple):
    t: int
    position: int
    packet: packets.Requested


class _Delivery(NamedTuple):
    """A row of `MqttDelivered`, but for when it was settled."""

    t: int
    consumer: int
    connection: int
    position: int
    key: int
    qos: int
    flags: int
    packet_id: int


class _Reader:
    def __init__(self, tap: MqttTap, link: Link) -> None:
        self._tap, self._link, self._recorder = tap, link, link.recorder
        self._state = packets.ConnectionState()
        self._number = next(tap.connection_numbers)
        self._session, self._client_id, self._expiry_s = _Session(), "", 0
        self._publishes: PublishReader | None = None
        self._requests: deque[_Request] = deque()
        self._unsettled: dict[int, _Delivery] = {}
        self._deliveries = count()
        self._connect_sent = self._heard = self._goodbye = 0
        self._end: mqtt.MqttEnded | None = None
        self._consumers: dict[Job, TappedClient | None] = {}
        self._has_late_data = False
        link.on_late_data, link.on_closed = self._late_data, self._closed

    def received(self, t: int, side: int, data: bytes) -> None:
        was_open = self._state.is_open
        happened = self._state.receive(side, data)
        if side == tcp.BROKER:
            self._heard = t
        elif not was_open:
            self._connect_sent = self._connect_sent or t
            if self._state.asked and self._state.asked.built_in:
                self._link.ignore()
                return
        for event in happened:
            if self._link.is_over:
                break
            # What a client sent ahead of its CONNACK is decoded only now.
            is_early = not was_open and isinstance(event, packets.Published | packets.Requested)
            self._note(self._connect_sent if is_early else t, event)

    def _note(self, t: int, event: packets.Event) -> None:
        match event:
            case packets.Delivered():
                self._delivered(t, event)
            case packets.Settled(packet_id):
                if delivery := self._unsettled.pop(packet_id, None):
                    self._record(delivery, t)
                else:
                    self._recorder.events.write(mqtt.MqttReleased(self._number, packet_id), t)
            case packets.Accepted(packet_id):
                if delivery := self._unsettled.get(packet_id):
                    flags = delivery.flags | mqtt.ACCEPTED
                    self._unsettled[packet_id] = delivery._replace(flags=flags)
            case packets.Connected():
                self._connected(t, event.connect, event.resumed)
            case packets.Requested() if self._publishes:
                self._requests.append(_Request(t, self._publishes.position, event))
                self._link.waiting_since = self._requests[0].t
            case packets.Subscribed() if self._requests:
                self._subscribed(t, self._requests.popleft(), event.granted)
            case packets.Unsubscribed() if self._requests:
                self._unsubscribed(t, self._requests.popleft(), event.filters)
            case packets.Left():
                self._left(t, event.expiry_s)
            case packets.Unreadable():
                advice = "Speak MQTT 3.1, 3.1.1 or 5 over TCP, to the address in BROKERLAB_URL"
                self._link.unreadable(t, event.cause, advice)
            case _ if self._publishes:
                self._publishes.note(t, event)

    def _connected(self, t: int, connect: codec.Connect, resumed: bool) -> None:
        tap, (client_id, user, _) = self._tap, connect.login
        self._client_id, self._expiry_s = _text(client_id), connect.expiry_s
        readable: Rules | None = None
        writable: Rules | None = None
        if tap.acl:
            account = (None if user is None else _text(user)), self._client_id
            readable, writable = tap.acl.rules(*account, "read"), tap.acl.rules(*account, "write")
        self._publishes = PublishReader(
            tap.publishes, self._link, self._number, self._client_id, writable
        )
        login = mqtt.MqttConnected(
            *(self._number, self._client_id, self._connect_sent),
            clean=connect.clean,
            expiry_s=connect.expiry_s,
            resumed=resumed,
            version=connect.version,
            keep_alive_s=connect.keep_alive_s,
            receive_maximum=connect.receive_maximum,
            max_packet_size=connect.max_packet_size,
            will=mqtt_keys.key(connect.will.topic, connect.will.payload) if connect.will else None,
            readable=None if readable is None else list(readable),
        )
        self._recorder.events.write(login, t)
        self._link.logged_in(t)
        self._take_up_session(t, connect.clean)

    def _take_up_session(self, t: int, clean: bool) -> None:
        sessions = self._tap.sessions
        if (earlier := sessions.get(self._client_id)) and (other := earlier.reader):
            other._stop_consuming(self._connect_sent, Parting.HUNG_UP)  # a takeover
        if not clean:
            self._session = sessions.get(self._client_id, self._session)
        if self._expiry_s:
            self._session.name = self._client_id
        if self._client_id:
            sessions[self._client_id], self._session.reader = self._session, self
        for job in dict.fromkeys(self._session.jobs.values()):
            self._consume(job, t)

    def _consume(self, job: Job, t: int) -> TappedClient | None:
        client = self._consumers[job] = self._link.client(job, t)
        return client

    def _stop_consuming(self, t: int, parting: Parting) -> None:
        for job in self._consumers:
            self._link.release(job, t, parting)

    def _subscribed(self, t: int, request: _Request, granted: list[codec.Subscription]) -> None:
        session, filters = self._session, []
        for subscription in granted:
            topics = _text(subscription.filter)
            session.name = session.name or self._tap.name(self._client_id, topics)
            if client := self._consume(session.subscribe(topics), t):
                filters.append(_filter(subscription, client.number))
        self._write_request(mqtt.MqttSubscribed, t, request, filters, answered=True)

    def _unsubscribed(self, t: int, request: _Request, topics: list[bytes]) -> None:
        jobs = self._session.jobs
        for job in {jobs.pop(each, None) for each in map(_text, topics)} - set(jobs.values()):
            if job:
                self._link.release(job, t, Parting.AGREED)
        filters = [mqtt.Filter(_text(each)) for each in topics]
        self._write_request(mqtt.MqttUnsubscribed, t, request, filters, answered=True)

    def _write_request(
        self,
        kind: type[mqtt.MqttRequest],
        t: int,
        request: _Request,
        filters: list[mqtt.Filter],
        answered: bool,
    ) -> None:
        event = kind(self._number, filters, request.t, request.position, answered)
        self._recorder.events.write(event, t)
        if answered:
            self._link.answered(t, request.t)
            self._link.waiting_since = self._requests[0].t if self._requests else None

    def _delivered(self, t: int, event: packets.Delivered) -> None:
        content, session = event.content, self._session
        session.name = session.name or self._tap.name(self._client_id, _text(content.topic))
        job = session.job_for(content.topic)
        # What was queued before an unsubscribe still comes, and makes nobody a consumer again.
        client = self._consumers.get(job) or self._consume(job, t)
        if not client:
            return
        topic = _text(content.topic)
        flags = mqtt.delivery_flags(topic, content.retain, event.repeated, self._tap.call_queues)
        delivery = _Delivery(
            *(t, client.number, self._number, next(self._deliveries)),
            *(mqtt_keys.key(content.topic, content.payload), content.qos, flags, event.packet_id),
        )
        if not content.qos:
            self._record(delivery, t)
            return
        if earlier := self._unsettled.get(event.packet_id):
            self._record(earlier, None)
        self._unsettled[event.packet_id] = delivery

    def _record(self, delivery: _Delivery, settled: int | None) -> None:
        waited_us = -1 if settled is None else max(settled - delivery.t, 0) // 1000
        self._recorder.add(mqtt.MqttDelivered, *delivery, waited_us)

    def _left(self, t: int, expiry_s: int | None) -> None:
        """The link stays open, since the broker may still be answering."""
        self._goodbye = t
        if self._expiry_s and expiry_s is not None:  # From 0 it cannot be raised.
            self._expiry_s = expiry_s

    def ended(self, t: int, parting: Parting) -> None:
        if not self._publishes:
            return
        self._publishes.ended()
        for delivery in self._unsettled.values():
            self._record(delivery, None)
        for request in self._requests:
            subscribes = request.packet.kind == codec.SUBSCRIBE
            kind = mqtt.MqttSubscribed if subscribes else mqtt.MqttUnsubscribed
            filters = [_filter(each, -1) for each in request.packet.subscriptions]
            self._write_request(kind, t, request, filters, answered=False)
        if self._goodbye:
            self._link.waiting_since = None
            self._stop_consuming(t, Parting.AGREED)
            self._publishes.release(t, Parting.AGREED)
        is_broken = parting is Parting.BROKEN and not self._goodbye
        how = mqtt.Ending.BROKEN if is_broken else mqtt.Ending.HUNG_UP
        ended = self._goodbye or t
        self._end = mqtt.MqttEnded(
            self._number, how, min(self._heard, ended), self._expiry_s, bool(self._goodbye)
        )
        self._recorder.events.write(self._end, ended)
        self._leave_session()

    def _leave_session(self) -> None:
        session, sessions = self._session, self._tap.sessions
        if self._client_id and (sessions.get(self._client_id), session.reader) != (session, self):
            return  # Another connection has taken the client id over.
        session.reader = None
        if not self._expiry_s:
            sessions.pop(self._client_id, None)
            if not (self._goodbye and self._client_id):
                self._tap.vacate(session)

    def _late_data(self, t: int, data: bytes) -> None:
        self._has_late_data = True

    def _closed(self, t: int, in_order: bool) -> None:
        """A broker that closes its side in turn, with nothing more, had nothing more to send."""
        end = self._end
        if not (end and in_order) or self._has_late_data:
            return
        if end.how is mqtt.Ending.HUNG_UP and t - end.t < _FAREWELL_NS:
            end.how = mqtt.Ending.AGREED
            self._recorder.events.write(end, end.t)


def _filter(subscription: codec.Subscription, consumer: int) -> mqtt.Filter:
    options = subscription.options
    return mqtt.Filter(
        _text(subscription.filter),
        qos=options & codec.QOS_BITS,
        no_local=bool(options & codec.NO_LOCAL),
        retain_as_published=bool(options & codec.RETAIN_AS_PUBLISHED),
        consumer=consumer,
    )


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
