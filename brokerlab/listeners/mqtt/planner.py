"""Follows every client of the cluster, and plans what the local broker must do to keep up.

It follows the local broker's clients too, since a returning broker is loaded from its ledger.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable

from brokerlab.listeners.mqtt.activity import Activity, Changes
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.ledger import Ledger
from brokerlab.listeners.mqtt.operations import (
    Arrive,
    Attach,
    Detach,
    Diverge,
    Message,
    Settle,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.pending import Pending
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.listeners.mqtt.state import Connection, State
from brokerlab.listeners.mqtt.wills import Cause, Will
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as events
from brokerlab.protocols.mqtt.codec import Connect, Content, Login, Subscription
from brokerlab.protocols.tcp import CLIENT, origin_of

PASSED_OVER_S = 30.0
KEEP_ALIVE_SLACK_S = 8.0
"""Mosquitto 2.0 looks for silent clients only every five to six seconds."""
HANG_UP_S = 2.0
"""How long a broker has to close a connection whose bytes are not MQTT."""
SWEEP_S = 1.0
_BRIDGE_STATE = b"$SYS/broker/connection/"


class Planner:
    def __init__(
        self, context: ReplicaContext, state: State, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._context, self.state, self._clock = context, state, clock
        self._offset = state.now - clock()
        self._swept = state.now
        self.address = int(context.config.brokers[context.config.broker].address)
        self.ledger = Ledger(state.sessions, context.config.backlog_limit)
        self.activity = Activity()
        self.pending = Pending()
        self.keeps_shared = True
        """Whether a resumed session keeps its shared subscriptions. In 2.0.11 it does not."""
        self.arrivals = Counter[bytes]()
        """The `Arrive`s that the applier has yet to reach."""
        self.logging_in: dict[int, Connection] = {}
        """Connections to the local broker that it has not answered yet."""
        self.retained_here: dict[bytes, Message] = {}
        """By topic, a local client's retained publish that replay has not passed."""
        for will in state.wills.waiting.values():
            if will.broker == self.address:
                will.broker = 0

    def tick(self) -> float:
        self.state.now = self._clock() + self._offset
        return self.state.now

    def is_here(self, session: Session) -> bool:
        """Whether its client is connected to the local broker."""
        return session.holder is not None and session.broker == self.address

    def has_local_clients(self) -> bool:
        return any(map(self.is_here, self.state.sessions.values()))

    def record_changes(self) -> Changes:
        """Start recording, from all that is under way. The caller stops it at `activity`."""
        state, changes = self.state, self.activity.start()
        changes.brokers |= {state.last_broker} - {0}
        for connection in state.connections.values():
            for message in connection.unanswered.values():
                changes.add_message(message.content)
        for session in state.sessions.values():
            if session.holder is not None:
                changes.brokers.add(session.broker)
            for content in session.unreleased.values():
                changes.add_message(content)
        for will in state.wills.waiting.values():
            changes.add_message(will.content)
        return changes

    def opened(self, stream: int) -> None:
        connection = self.state.connections[stream] = Connection(self.tick())
        if origin_of(stream) == self.address:
            self.logging_in[stream] = connection

    def received(self, stream: int, side: int, data: bytes) -> None:
        if not (connection := self.state.connections.get(stream)):
            return
        now, is_local = self.tick(), origin_of(stream) == self.address
        if side == CLIENT:
            connection.heard_at = now
        elif connection.unreadable and not connection.connect and not codec.is_refusal(data):
            self._give_up(stream, connection, connection.unreadable)
        published: list[Message] = []
        settled: dict[Session, list[int]] = {}
        for event in connection.decoder.receive(side, data):
            session = connection.session
            if type(event) is events.Published:
                if message := self._published(connection, event, is_local):
                    published.append(message)
            elif type(event) is events.Answered:
                self._answered(stream, connection, event)
            elif type(event) is events.Delivered:
                if session and (session.expiry_s or session.groups):
                    self._delivered(session, event, settled)
            elif type(event) is events.Settled:
                if session and (content := session.in_flight.pop(event.packet_id, None)):
                    self._settle(session, content, settled)
            else:
                self._handle(stream, side, connection, event)
        if not is_local:
            for session, keys in settled.items():
                if not self.is_here(session):
                    self.pending.append(Settle(session.login, keys))
        elif published:
            self._context.keep(stream, published)
        asked = connection.decoder.asked
        if asked and asked.challenged:
            self._give_up(stream, connection, "a login by AUTH packets cannot be replicated")

    def _give_up(self, stream: int, connection: Connection, cause: str) -> None:
        """Fail closed over a connection that its broker follows and this listener cannot."""
        if connection.is_reset:
            return
        connection.is_reset = True
        self._context.reset(stream, cause)
        if connection.unreadable and connection.connect and origin_of(stream) != self.address:
            client = connection.connect.login
            self.pending.append(Diverge(f"it could not follow client {client}: {cause}"))

    def _published(
        self, connection: Connection, event: events.Published, is_local: bool
    ) -> Message | None:
        packet_id, content = event.packet_id, event.content
        connect, session = connection.connect, connection.session
        assert connect
        if content.qos == 2 and session:
            if session.unreleased.get(packet_id) == content:
                return None
            session.unreleased[packet_id] = content
        topic = content.topic
        if topic.startswith((b"$CONTROL/", b"$SYS")) and not topic.startswith(_BRIDGE_STATE):
            self._context.warn(
                f"client {connect.login} publishes under $CONTROL or $SYS, which acts on its "
                "own broker alone"
            )
            return None
        message = Message(content, connect.login)
        if packet_id:
            message.awaited = True
            connection.unanswered[packet_id] = message
        self.publish(message, is_local)
        return message

    def publish(self, message: Message, is_local: bool, since: float | None = None) -> None:
        """With `since`, sessions may have had the message from another broker since then."""
        state, content = self.state, message.content
        state.serial += 1
        message.serial, message.at = state.serial, state.now
        key = key_of(content)
        self.activity.published(content, key)
        if not is_local:
            self.pending.append(message)
        elif content.retain:
            self.retained_here[content.topic] = message
        had_it, full = self.ledger.publish(message, key, since)
        for session in had_it:
            self.pending.append(Settle(session.login, [key]))
        for session in full:
            self._context.warn(
                f"client {session.login} is owed more messages than `backlog_limit`: a broker "
                "that rejoins will lack the newer ones"
            )

    def overtaker(self, message: Message) -> Message | None:
        """A newer message that a local client has had retained on the same topic."""
        local = self.retained_here.get(message.content.topic)
        is_newer = local and local.serial > message.serial > 0 and local.accepted is not False
        return local if is_newer else None

    def _answered(self, stream: int, connection: Connection, event: events.Answered) -> None:
        assert connection.connect
        if event.refused and connection.session:
            connection.session.unreleased.pop(event.packet_id, None)
        if message := connection.unanswered.pop(event.packet_id, None):
            message.awaited = False
            if connection.connect.version == codec.V5:
                message.accepted = not event.refused
            if event.refused:
                self.ledger.withdraw(message)
        elif connection.unreadable and not event.refused:
            self._give_up(stream, connection, connection.unreadable)

    def _delivered(
        self, session: Session, event: events.Delivered, settled: dict[Session, list[int]]
    ) -> None:
        packet_id, content = event.packet_id, event.content
        if not packet_id:
            # A group's QoS 1 message comes at QoS 0 only to a member that asked for that.
            if session.groups and not any(each.qos for each in session.filters(shared=True)):
                self._settle(session, content, settled)
            return
        session.in_flight[packet_id] = content
        if content.retain and session.expiry_s and not session.expected_retained(content):
            # The answer to a SUBSCRIBE, which no publish foretold.
            self.state.serial += 1
            message = Message(content, None, self.state.serial, self.state.now, accepted=True)
            via = Subscription(content.topic, content.qos | codec.RETAIN_AS_PUBLISHED)
            session.owe(key_of(content), Owed(message.serial, message, via))

    def _settle(
        self, session: Session, content: Content, settled: dict[Session, list[int]]
    ) -> None:
        key = key_of(content)
        self.activity.settled(key)
        for relieved in self.ledger.settle(session, content, key, self.state.now):
            settled.setdefault(relieved, []).append(key)

    def _handle(self, stream: int, side: int, connection: Connection, event: events.Event) -> None:
        session, connect = connection.session, connection.connect
        match event:
            case events.Connected():
                self.logging_in.pop(stream, None)
                self._connected(stream, connection, *event)
            case events.Completed(packet_id) if session:
                # Only now has Mosquitto passed the message on.
                if content := session.unreleased.pop(packet_id, None):
                    self.activity.published(content, key_of(content))
            case events.Subscribed(granted) if session:
                self._subscribed(session, granted)
            case events.Unsubscribed(filters) if session and filters:
                self._unsubscribed(session, filters)
            case events.Left(with_will, expiry_s) if connect:
                expiry_s = connect.expiry_s if expiry_s is None else expiry_s
                if connect.expiry_s or not expiry_s:  # or it is a protocol error
                    will = connect.will if with_will else None
                    connection.connect = connect._replace(will=will, expiry_s=expiry_s)
            case events.Unreadable(cause):
                # A broker that cannot read a client's bytes either will hang up by itself.
                connection.unreadable, connection.unreadable_at = cause, self.state.now
                if side != CLIENT:
                    self._give_up(stream, connection, cause)

    def _subscribed(self, session: Session, granted: list[Subscription]) -> None:
        self.ledger.subscribe(session, granted)
        self.activity.session_changed(session.login.client)
        if self.is_here(session):
            self._share_out(each.filter for each in granted if each.is_shared)
        elif session.expiry_s:
            wanted = [each for each in granted if not self._is_served_here(each.filter)]
            self.pending.add_subscription(Subscribe(session.login, wanted, retained=True))

    def _unsubscribed(self, session: Session, filters: list[bytes]) -> None:
        self.ledger.unsubscribe(session, filters)
        self.activity.session_changed(session.login.client)
        if self.is_here(session):
            self._share_out(filters)
        elif session.expiry_s:
            self.pending.append(Unsubscribe(session.login, filters))

    def _is_served_here(self, group: bytes) -> bool:
        """Whether a member of that shared group is connected to the local broker."""
        members = self.ledger.members.get(group, ())
        return any(self.is_here(each) and group in each.subscriptions for each in members)

    def _share_out(self, groups: Iterable[bytes], only: Session | None = None) -> None:
        """Keep stand-ins in their shared groups, unless they would take from a local member."""
        for group in groups:
            is_served_here = self._is_served_here(group)
            for member in [only] if only else self.ledger.members.get(group, []):
                is_remote = member.holder is not None and not self.is_here(member)
                subscription = member.subscriptions.get(group)
                if not (is_remote and member.expiry_s and subscription):
                    continue
                if is_served_here:
                    self.pending.append(Unsubscribe(member.login, [group]))
                else:
                    self.pending.append(Subscribe(member.login, [subscription]))

    def _connected(self, stream: int, new: Connection, connect: Connect, resumed: bool) -> None:
        state, broker = self.state, origin_of(stream)
        # A client before MQTT 5 is never told the id that its broker makes up for it.
        login = connect.login._replace(client=connect.login.client or b"brokerlab-%x" % stream)
        new.connect = connect = connect._replace(login=login)
        before = state.sessions.get(login.client)
        had_will = login.client in state.wills.waiting
        if will := state.wills.returned(connect, broker):
            self._publish_will(will)
        wipe = not (resumed and connect.expiry_s)
        if before and before.holder is not None:
            self._take_over(before, connect.clean if before.broker == broker else wipe)
        self._warn_of_login(connect, resumed, before)
        was_here = bool(before and before.broker == self.address)
        left_here = tuple(before.unreleased) if before and was_here else ()
        groups = list(before.groups) if before else []
        if before and not wipe and before.expiry_s:
            session = before
            self._resume(session, connect, broker)
        else:
            if before:
                self.ledger.remove(before)
            session = Session(login, connect.version, connect.expiry_s)
        session.holder, session.broker, session.expiry_s = stream, broker, connect.expiry_s
        self.ledger.add(session)
        self.ledger.revision += bool(connect.will_delay_s)
        self.activity.session_changed(login.client)
        self.activity.connected(broker)
        new.session, state.last_broker = session, broker
        if broker == self.address:
            self.arrivals[login.client] += 1
            self.pending.append(Arrive(login))
        else:
            at_once = bool(before or had_will or resumed or connect.expiry_s)
            is_new = wipe and not (before or had_will)
            self.pending.append(Attach(login, session.expiry_s, wipe, at_once, left_here, is_new))
        self._share_out(groups, only=None if was_here or broker == self.address else session)

    def _resume(self, session: Session, connect: Connect, broker: int) -> None:
        session.login, session.version, session.ends_at = connect.login, connect.version, math.inf
        session.forget_qos_0()
        if session.broker != broker:
            session.in_flight.clear()
            session.unreleased.clear()
        if not self.keeps_shared:
            self.ledger.unsubscribe(session, [s.filter for s in session.filters(shared=True)])

    def _warn_of_login(self, connect: Connect, resumed: bool, before: Session | None) -> None:
        known = bool(before and before.expiry_s and before.ends_at > self.state.now + SWEEP_S)
        is_unknown = resumed and not before and connect.version != codec.V31
        if is_unknown and not self._context.config.database:
            self._context.warn(
                f"client {connect.login} resumed a session that no listener knows: until it "
                "subscribes again, only its own broker has its filters"
            )
        elif known and not resumed and not connect.clean:
            self._context.warn(f"client {connect.login} did not find its session on its broker")

    def _take_over(self, session: Session, wiped: bool) -> None:
        """Mosquitto publishes a will at a takeover only if that ends the session."""
        assert session.holder is not None
        old = self.state.connections[session.holder]
        assert old.connect
        connect, old.session, session.holder = old.connect, None, None
        old.connect = connect._replace(will=None)
        if connect.will and not connect.will_delay_s and (wiped or not connect.expiry_s):
            self._publish_for(connect.login, connect.will, session.broker, old.heard_at)

    def _publish_will(self, will: Will) -> None:
        self._publish_for(will.sender, will.content, will.broker, will.since)

    def _publish_for(self, sender: Login, will: Content, broker: int, since: float) -> None:
        self.publish(Message(will, sender), broker == self.address, since)

    def closed(self, stream: int, failed: bool, hung_up: bool) -> None:
        now = self.tick()
        self.logging_in.pop(stream, None)
        if not (connection := self.state.connections.pop(stream, None)):
            return
        for message in connection.unanswered.values():
            message.awaited = False
        connect, session = connection.connect, connection.session
        if not (connect and session):
            return
        was_here = self.is_here(session)
        session.holder, session.left_at = None, now
        self.activity.session_changed(session.login.client)
        if not connect.expiry_s:
            self.ledger.remove(session)
        elif connect.expiry_s != codec.NEVER:
            session.ends_at = now + connect.expiry_s
            self.ledger.revision += 1
        session.expiry_s = connect.expiry_s
        if connect.will:
            self._plan_will(connection, session.broker, failed, hung_up)
        self.pending.append(detach(session, now))
        if was_here:
            self._share_out(session.groups)
        if failed:
            session.broker = 0  # that broker will be wiped, and forget what was half done
            session.unreleased.clear()

    def _plan_will(self, connection: Connection, broker: int, failed: bool, hung_up: bool) -> None:
        connect, now, wills = connection.connect, self.state.now, self.state.wills
        assert connect
        if failed and broker != self.address:
            cause = Cause.BROKER_FAILED
        elif hung_up or connection.decoder.silent[CLIENT]:  # or it asked for its will
            cause = Cause.CLIENT_DIED
        elif self._is_being_resumed(connect, broker):
            return
        else:
            cause = Cause.UNKNOWN
        wills.add(connect, broker, cause, connection.heard_at, now, hung_up)
        if will := wills.take_if_due(connect.login.client, now):
            self._publish_will(will)

    def _is_being_resumed(self, connect: Connect, broker: int) -> bool:
        """Whether a login that waits on the same broker takes the session over and keeps it."""
        for stream, other in reversed(self.state.connections.items()):
            asked = other.decoder.asked
            is_waiting = not other.connect and origin_of(stream) == broker
            if asked and is_waiting and asked.login.client == connect.login.client:
                return bool(connect.expiry_s) and not asked.clean
        return False

    def upkeep(self) -> None:
        """Act on the passing of time. The feed must be up to date, and the local broker alive."""
        state, now = self.state, self.tick()
        state.wills.broker_lives(self.address, now)
        for will in state.wills.take_due(now):
            self._publish_will(will)
        if now - self._swept < SWEEP_S:
            return
        self._swept = now
        if not self.pending:
            self.retained_here.clear()
        for stream, connection in state.connections.items():
            if connection.unreadable and now - connection.unreadable_at > HANG_UP_S:
                self._give_up(stream, connection, connection.unreadable)
        for session in list(state.sessions.values()):
            if session.holder is not None:
                self._sweep_connected(session, session.holder)
            elif session.ends_at + 2 * SWEEP_S < now:
                self.activity.session_changed(session.login.client)
                self.ledger.remove(session)

    def _sweep_connected(self, session: Session, stream: int) -> None:
        connection, now = self.state.connections[stream], self.state.now
        keep_alive_s = connection.connect.keep_alive_s if connection.connect else 0
        if keep_alive_s and now - connection.heard_at > 1.5 * keep_alive_s + KEEP_ALIVE_SLACK_S:
            # Its broker's FIN waits behind bytes that the client will never take.
            self.closed(stream, failed=False, hung_up=False)
        elif session.owed and not session.is_saved:
            if session.in_flight or self._context.is_stalled(stream):
                session.forget_older(session.passed_at - PASSED_OVER_S)
            elif now - connection.heard_at > SWEEP_S:
                session.forget_older(connection.heard_at - PASSED_OVER_S)


def detach(session: Session, now: float) -> Detach:
    shared = tuple(session.filters(shared=True))
    # Logging in once more could cost the session its shared subscriptions.
    may_overlap = session.version != codec.V5 and len(session.subscriptions) > 1 and not shared
    version = session.version if may_overlap else None
    return Detach(session.login, session.remaining_s(now), shared, version)
