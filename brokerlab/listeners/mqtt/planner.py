"""Follows every client of the cluster, and says what the local broker must do to keep up.

Every listener keeps the same account, of its own broker's clients too: that is what a returning
broker is loaded from, since MQTT cannot read a session that is in use.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from brokerlab.listeners.mqtt.operations import (
    Arrive,
    Attach,
    Detach,
    Message,
    Operation,
    Settle,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.sessions import Routes, Session
from brokerlab.listeners.mqtt.wills import Will, Wills
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as events
from brokerlab.protocols.mqtt.codec import Connect, Content, Subscription
from brokerlab.protocols.mqtt.connection_state import ConnectionState
from brokerlab.protocols.tcp import CLIENT, origin_of

VERDICT_S = 0.1
"""How long a publish waits for its own broker's answer before the local ACL alone decides."""
PASSED_OVER_S = 30.0
KEEP_ALIVE_SLACK_S = 8.0
"""Mosquitto 2.0 looks for silent clients only every five to six seconds."""
SWEEP_S = 1.0
_OPERATION_BYTES = 200


@dataclass
class Connection:
    heard_at: float
    conversation: ConnectionState = field(default_factory=ConnectionState)
    connect: Connect | None = None
    """From its CONNACK on. The will goes once it is no longer to be published."""
    session: Session | None = None
    """Until a newer connection takes it."""
    unanswered: dict[int, Message] = field(default_factory=dict)


@dataclass
class State:
    connections: dict[int, Connection] = field(default_factory=dict)
    sessions: dict[bytes, Session] = field(default_factory=dict)
    wills: Wills = field(default_factory=Wills)
    serial: int = 0
    now: float = 0
    """The ledger's clock, which a snapshot carries from host to host."""


class Planner:
    def __init__(
        self, around: ReplicaContext, state: State, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._around, self.state, self._clock = around, state, clock
        self._offset = state.now - clock()
        self._own = int(around.config.brokers[around.config.broker].address)
        self._routes = Routes()
        self._due: deque[Operation] = deque()
        self._swept = state.now
        self.changes = 0
        """Grows whenever what is kept on disk changes."""
        self.arrivals = Counter[bytes]()
        """The `Arrive`s that the replica has yet to reach."""
        self.knocking: dict[int, Connection] = {}
        """Connections to the local broker that it has not answered yet."""
        self.retained_here: dict[bytes, Message] = {}
        """By topic, a local client's retained publish that replay has not passed."""
        for session in list(state.sessions.values()):
            session.rekey()
            self.restore(session)
        for will in state.wills.waiting.values():
            will.broker = 0 if will.broker == self._own else will.broker

    def tick(self) -> float:
        self.state.now = self._clock() + self._offset
        return self.state.now

    def restore(self, session: Session, backlog: Iterable[Content] = ()) -> None:
        self.state.sessions[session.login.client] = session
        for content in backlog:
            self.state.serial += 1
            session.owe(Message(content, None, self.state.serial, self.state.now))
        for subscription in session.subscriptions.values():
            self._routes.add(session, subscription)
        self.changes += 1

    def opened(self, stream: int) -> None:
        connection = self.state.connections[stream] = Connection(self.tick())
        if origin_of(stream) == self._own:
            self.knocking[stream] = connection

    def received(self, stream: int, side: int, data: bytes) -> None:
        if not (connection := self.state.connections.get(stream)):
            return
        now, is_local = self.tick(), origin_of(stream) == self._own
        if side == CLIENT:
            connection.heard_at = now
        published: list[Message] = []
        settled: list[int] = []
        for event in connection.conversation.receive(side, data):
            session = connection.session
            if type(event) is events.Published:
                if message := self._published(connection, event, is_local):
                    published.append(message)
            elif type(event) is events.Answered:
                if message := connection.unanswered.pop(event.packet_id, None):
                    message.awaited, message.accepted = False, not event.refused
                if event.refused:
                    self._refused(session, event.packet_id, message)
            elif type(event) is events.Delivered:
                if session and session.expiry_s and event.packet_id:
                    session.in_flight[event.packet_id] = event.content
            elif type(event) is events.Settled:
                if session and (content := session.in_flight.pop(event.packet_id, None)):
                    settled.append(session.settle(content, now))
            else:
                self._note(stream, connection, event)
        if is_local and published:
            self._around.keep(stream, published)
        if settled and not is_local and connection.connect:
            self._due.append(Settle(connection.connect.login, settled))

    def _published(
        self, connection: Connection, event: events.Published, is_local: bool
    ) -> Message | None:
        (packet_id, content), connect, session = event, connection.connect, connection.session
        assert connect
        if content.qos == 2 and session:
            if session.unreleased.get(packet_id) == content:
                return None
            session.unreleased[packet_id] = content
        if content.topic.startswith(b"$"):
            if content.topic.startswith((b"$CONTROL/", b"$SYS")):
                self._around.warn(
                    f"client {connect.login} publishes under $CONTROL or $SYS, which acts on its "
                    "own broker alone"
                )
                return None
            if content.retain:
                self._around.warn(
                    f"client {connect.login} has a message retained under a topic that begins "
                    "with `$`, which a rejoin neither copies nor clears"
                )
        message = Message(content, connect.login)
        if packet_id and connect.version == codec.V5:
            message.awaited = True
            connection.unanswered[packet_id] = message
        self.publish(message, is_local)
        return message

    def publish(self, message: Message, is_local: bool, since: float | None = None) -> None:
        """With `since`, sessions may have had it from another broker since then."""
        state, content = self.state, message.content
        state.serial += 1
        message.serial, message.at = state.serial, state.now
        if not is_local:
            self._due.append(message)
        elif content.retain:
            self.retained_here[content.topic] = message
        if not content.qos:
            return
        for session, no_local in self._routes.of(content.topic):
            if no_local and message.sender and message.sender.client == session.login.client:
                continue
            if since is not None and session.had(content, since):
                self._due.append(Settle(session.login, [session.key(content)]))
            elif session.owed_count < self._around.config.backlog_limit:
                session.owe(message)
            else:
                self._around.warn(
                    f"client {session.login} is owed more messages than `backlog_limit`: a broker "
                    "that rejoins will lack the newer ones"
                )

    def overtaker(self, message: Message) -> Message | None:
        """A newer message that a local client has had retained on the same topic."""
        local = self.retained_here.get(message.content.topic)
        is_newer = local and local.serial > message.serial > 0 and local.accepted is not False
        return local if is_newer else None

    def _refused(self, session: Session | None, packet_id: int, message: Message | None) -> None:
        if session:
            session.unreleased.pop(packet_id, None)
        for subscriber, _ in self._routes.of(message.content.topic) if message else ():
            assert message
            subscriber.forgive(message)

    def _note(self, stream: int, connection: Connection, event: events.Event) -> None:
        session, connect = connection.session, connection.connect
        match event:
            case events.Connected():
                self.knocking.pop(stream, None)
                self._connected(stream, connection, *event)
            case events.Released(packet_id) if session:
                session.unreleased.pop(packet_id, None)
            case events.Subscribed(granted) if session:
                self._subscribed(session, granted)
            case events.Unsubscribed(filters) if session and session.expiry_s and filters:
                for topics in filters:
                    session.subscriptions.pop(topics, None)
                    self._routes.remove(session, topics)
                self._changed(session, Unsubscribe(session.login, filters))
            case events.Left(with_will, expiry_s) if connect:
                expiry_s = connect.expiry_s if expiry_s is None else expiry_s
                if connect.expiry_s or not expiry_s:  # or it is a protocol error
                    will = connect.will if with_will else None
                    connection.connect = connect._replace(will=will, expiry_s=expiry_s)
            case events.Unreadable(cause) if connect:
                self._around.warn(f"the rest of client {connect.login} is not replicated: {cause}")
            case events.Unreadable():
                self._around.warn(
                    "a client does not begin with a plain MQTT login: TLS and WebSockets are not "
                    "replicated"
                )

    def _changed(self, session: Session, operation: Subscribe | Unsubscribe) -> None:
        self.changes += 1
        if session.broker != self._own:
            self._due.append(operation)

    def _subscribed(self, session: Session, granted: list[Subscription]) -> None:
        if any(each.is_shared for each in granted):
            self._around.warn(
                "a client uses a shared subscription: each broker serves a group by itself, and a "
                "failover may lose or repeat the group's unacknowledged messages"
            )
        if session.expiry_s:
            for subscription in granted:
                session.subscriptions[subscription.filter] = subscription
                self._routes.add(session, subscription)
            self._changed(
                session, Subscribe(session.login, [s for s in granted if not s.is_shared])
            )

    def _connected(self, stream: int, new: Connection, connect: Connect, resumed: bool) -> None:
        state, broker = self.state, origin_of(stream)
        # A client before MQTT 5 is never told the id that its broker makes up for it.
        login = connect.login._replace(client=connect.login.client or b"brokerlab-%x" % stream)
        new.connect = connect = connect._replace(login=login)
        before = state.sessions.get(login.client)
        had_will = login.client in state.wills.waiting
        if will := state.wills.returned(login.client, broker):
            self._publish_will(will)
        wipe = not (resumed and connect.expiry_s)
        if before and before.holder is not None:
            self._supersede(before, connect.clean if before.broker == broker else wipe)
        self._warn_of_login(connect, resumed, before)
        left_here = tuple(before.unreleased) if before and before.broker == self._own else ()
        if before and not wipe and before.expiry_s:
            session = before
            self._resume(session, connect, broker)
        else:
            if before:
                self._forget(before)
            session = state.sessions[login.client] = Session(login, connect.version, 0)
        session.holder, session.broker, session.expiry_s = stream, broker, connect.expiry_s
        new.session = session
        self.changes += bool(connect.expiry_s or connect.will_delay_s)
        if broker == self._own:
            self.arrivals[login.client] += 1
            self._due.append(Arrive(login))
        else:
            at_once = bool(before or had_will or resumed or connect.expiry_s)
            self._due.append(attach(session, wipe, at_once)._replace(unreleased=left_here))

    def _resume(self, session: Session, connect: Connect, broker: int) -> None:
        session.login, session.ends_at = connect.login, math.inf
        if session.broker != broker:
            session.in_flight.clear()
            session.unreleased.clear()
        if session.version != connect.version:
            session.version = connect.version
            session.rekey()
            self.restore(session)

    def _warn_of_login(self, connect: Connect, resumed: bool, before: Session | None) -> None:
        known = bool(before and before.expiry_s and before.ends_at > self.state.now + SWEEP_S)
        if connect.challenged:
            text = "logs in by AUTH packets, which the other brokers cannot be given again"
        elif resumed and not before and connect.version != codec.V31:
            text = "resumed a session that is older than the cluster: until it subscribes again, "
            text += "only its own broker knows its filters"
        elif known and not resumed and not connect.clean:
            text = "did not find its session: it changed brokers faster than the copy was made"
        else:
            return
        self._around.warn(f"client {connect.login} {text}")

    def _supersede(self, session: Session, wiped: bool) -> None:
        """Mosquitto publishes a will at a takeover only if that ends the session."""
        assert session.holder is not None
        old = self.state.connections[session.holder]
        assert old.connect
        connect, old.session, session.holder = old.connect, None, None
        old.connect = connect._replace(will=None)
        if connect.will and not connect.will_delay_s and (wiped or not connect.expiry_s):
            self._publish_content(connect.will, connect.login, session.broker, old.heard_at)

    def _publish_will(self, will: Will) -> None:
        self._publish_content(will.content, will.sender, will.broker, will.since)

    def _publish_content(self, will: Content, by: codec.Login, broker: int, since: float) -> None:
        self.publish(Message(will, by), broker == self._own, since)

    def _forget(self, session: Session) -> None:
        del self.state.sessions[session.login.client]
        for topics in session.subscriptions:
            self._routes.remove(session, topics)
        self.changes += bool(session.expiry_s)

    def closed(self, stream: int, failed: bool, hung_up: bool) -> None:
        now, wills = self.tick(), self.state.wills
        self.knocking.pop(stream, None)
        if not (connection := self.state.connections.pop(stream, None)):
            return
        for message in connection.unanswered.values():
            message.awaited = False
        connect, session = connection.connect, connection.session
        if not (connect and session):
            return
        if failed:
            self._warn_of_half_deliveries(session)
            session.broker = 0  # it will be wiped, and forget what was half done
        elif connect.will and (hung_up or self._takeover_ends(session, connect) is not False):
            sure = hung_up or connection.conversation.silent[CLIENT]
            wills.add(connect, session.broker, connection.heard_at, now, sure)
            if will := wills.take_if_due(connect.login.client, now):
                self._publish_will(will)
        session.holder = None
        if not connect.expiry_s:
            self._forget(session)
        elif connect.expiry_s != codec.NEVER:
            session.ends_at = now + connect.expiry_s
            self.changes += 1
        session.expiry_s = connect.expiry_s
        self._due.append(detach(session, now))

    def _warn_of_half_deliveries(self, session: Session) -> None:
        if any(content.qos == 2 for content in session.in_flight.values()):
            self._around.warn(
                "a failover cut QoS 2 deliveries short: they come again with other packet ids, so "
                "a client may get them twice, and must not hold on to the old ids"
            )

    def _takeover_ends(self, session: Session, connect: Connect) -> bool | None:
        """Whether a login that waits on the same broker ends the session. None if none waits."""
        for stream, other in reversed(self.state.connections.items()):
            asked = other.conversation.asked
            rival = asked and not other.connect and asked.login.client == connect.login.client
            if asked and rival and origin_of(stream) == session.broker:
                return asked.clean or not connect.expiry_s
        return None

    def tend(self) -> None:
        """Act on the passing of time. The feed must be up to date."""
        state, now = self.state, self.tick()
        for will in state.wills.due(now):
            self._publish_will(will)
        if now - self._swept < SWEEP_S:
            return
        self._swept = now
        if not self._due:
            self.retained_here.clear()
        for session in list(state.sessions.values()):
            if session.holder is None:
                if session.ends_at + 2 * SWEEP_S < now:
                    self._forget(session)
                continue
            connection = state.connections[session.holder]
            keep_alive_s = connection.connect.keep_alive_s if connection.connect else 0
            if keep_alive_s and now - connection.heard_at > 1.5 * keep_alive_s + KEEP_ALIVE_SLACK_S:
                # Its broker's FIN waits behind bytes that the client will never take.
                self.closed(session.holder, failed=False, hung_up=False)
            elif session.owed:
                busy = session.in_flight or self._around.is_stalled(session.holder)
                reached = session.passed_at if busy else min(now, connection.heard_at)
                if busy or now - connection.heard_at > SWEEP_S:
                    session.forgive_older(reached - PASSED_OVER_S)

    def operations(self, flush: bool) -> tuple[list[Operation], int]:
        due, ready, size = self._due, [], 0
        patience = math.inf if flush else self.tick() - VERDICT_S
        while due:
            if type(first := due[0]) is Message:
                if first.awaited and first.at > patience:
                    break
                size += len(first.content.payload) + len(first.content.properties)
            ready.append(due.popleft())
        return ready, size + _OPERATION_BYTES * len(ready)

    @property
    def is_idle(self) -> bool:
        return not self._due


def attach(session: Session, wipe: bool, at_once: bool = True) -> Attach:
    shared = tuple(each.filter for each in session.filters(shared=True))
    exact = session.version == codec.V5
    return Attach(session.login, session.expiry_s, wipe, at_once, exact, shared)


def detach(session: Session, now: float) -> Detach:
    overlaps = session.version != codec.V5 and len(session.subscriptions) > 1
    shared = tuple(session.filters(shared=True))
    version = session.version if overlaps else None
    return Detach(session.login, session.remaining_s(now), shared, version)
