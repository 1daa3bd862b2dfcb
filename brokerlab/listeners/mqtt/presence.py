"""What the coming and going of clients does to their sessions and wills."""

import math

from brokerlab.listeners.mqtt.operations import Arrive, Attach, Message
from brokerlab.listeners.mqtt.planner import Planner, detach
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.mqtt.state import Connection
from brokerlab.listeners.mqtt.wills import Cause, Will
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Login
from brokerlab.protocols.tcp import CLIENT, origin_of

SWEEP_S = 1.0
"""How often sessions are checked against the clock."""


class Presence:
    def __init__(self, context: ReplicaContext, planner: Planner) -> None:
        self._context, self._planner = context, planner

    def connected(self, stream: int, new: Connection, connect: Connect, resumed: bool) -> None:
        planner = self._planner
        state, broker = planner.state, origin_of(stream)
        # A client before MQTT 5 is never told the id that its broker makes up for it.
        login = connect.login._replace(client=connect.login.client or b"brokerlab-%x" % stream)
        new.connect = connect = connect._replace(login=login)
        before = state.sessions.get(login.client)
        had_will = login.client in state.wills.waiting
        wipe = not (resumed and connect.expiry_s)
        if will := state.wills.returned(connect, broker, wipe):
            self._publish_will(will)
        if before and before.holder is not None:
            self._take_over(before, connect.clean if before.broker == broker else wipe)
        self._warn_of_login(connect, resumed, before)
        was_here = bool(before and before.broker == planner.address)
        left_here = tuple(before.unreleased) if before and was_here else ()
        groups = list(before.groups) if before else []
        if before and not wipe and before.expiry_s:
            session = before
            self._resume(session, connect, broker)
        else:
            if before:
                planner.ledger.remove(before)
            session = Session(login, connect.version, connect.expiry_s)
        session.holder, session.broker, session.expiry_s = stream, broker, connect.expiry_s
        planner.ledger.add(session)
        planner.ledger.revision += bool(connect.will_delay_s)
        planner.activity.session_changed(login.client)
        planner.activity.connected(broker)
        new.session, state.last_broker = session, broker
        if broker == planner.address:
            planner.arrivals[login.client] += 1
            planner.pending.append(Arrive(login))
        else:
            at_once = bool(before or had_will or resumed or connect.expiry_s)
            is_new = wipe and not (before or had_will)
            attach = Attach(login, session.expiry_s, wipe, at_once, left_here, is_new)
            planner.pending.append(attach)
        planner.share_out(groups, only=None if was_here or broker == planner.address else session)

    def _resume(self, session: Session, connect: Connect, broker: int) -> None:
        session.login, session.version, session.ends_at = connect.login, connect.version, math.inf
        session.forget_qos_0()
        if session.broker != broker:
            session.in_flight.clear()
            session.unreleased.clear()
        if not self._planner.keeps_shared:
            shared = [each.filter for each in session.filters(shared=True)]
            self._planner.ledger.unsubscribe(session, shared)

    def _warn_of_login(self, connect: Connect, resumed: bool, before: Session | None) -> None:
        now = self._planner.state.now
        known = bool(before and before.expiry_s and before.ends_at > now + SWEEP_S)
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
        old = self._planner.state.connections[session.holder]
        assert old.connect
        connect, old.session, session.holder = old.connect, None, None
        old.connect = connect._replace(will=None)
        if connect.will and not connect.will_delay_s and (wiped or not connect.expiry_s):
            self._publish_for(connect.login, connect.will, session.broker, old.heard_at)

    def _publish_will(self, will: Will) -> None:
        self._publish_for(will.sender, will.content, will.broker, will.since)

    def _publish_for(self, sender: Login, will: Content, broker: int, since: float) -> None:
        self._planner.publish(Message(will, sender), broker == self._planner.address, since)

    def left(self, connection: Connection, failed: bool, hung_up: bool) -> None:
        planner = self._planner
        now = planner.state.now
        connect, session = connection.connect, connection.session
        if not (connect and session):
            return
        was_here = planner.is_here(session)
        session.holder, session.left_at = None, now
        planner.activity.session_changed(session.login.client)
        if not connect.expiry_s:
            planner.ledger.remove(session)
        elif connect.expiry_s != codec.NEVER:
            session.ends_at = now + connect.expiry_s
            planner.ledger.revision += 1
        session.expiry_s = connect.expiry_s
        if connect.will:
            self._plan_will(connection, session.broker, failed, hung_up)
        planner.pending.append(detach(session, now))
        if was_here:
            planner.share_out(session.groups)
        if failed:
            session.broker = 0  # that broker will be wiped, and forget what was half done
            session.unreleased.clear()

    def _plan_will(self, connection: Connection, broker: int, failed: bool, hung_up: bool) -> None:
        connect, state = connection.connect, self._planner.state
        assert connect
        cause, rival = Cause.UNKNOWN, None
        if failed and broker != self._planner.address:
            cause = Cause.BROKER_FAILED
        elif hung_up or connection.decoder.silent[CLIENT]:  # or it asked for its will
            cause = Cause.CLIENT_DIED
        elif rival := self._waiting_login(connect.login.client):
            rival_broker, asked = rival
            if rival_broker == broker and connect.expiry_s and not asked.clean:
                return  # it takes the session over, and keeps it
        will = state.wills.add(connect, broker, cause, connection.heard_at, state.now, hung_up)
        will.was_taken_over = rival is not None
        if due := state.wills.take_if_due(connect.login.client, state.now):
            self._publish_will(due)

    def _waiting_login(self, client: bytes) -> tuple[int, Connect] | None:
        """The newest CONNECT with this id that has no answer yet, after its broker's address."""
        for stream, other in reversed(self._planner.state.connections.items()):
            asked = other.decoder.asked
            if asked and not other.connect and asked.login.client == client:
                return origin_of(stream), asked
        return None

    def publish_due_wills(self) -> None:
        state = self._planner.state
        state.wills.broker_lives(self._planner.address, state.now)
        for will in state.wills.take_due(state.now):
            self._publish_will(will)

    def expire_sessions(self) -> None:
        planner = self._planner
        for session in list(planner.state.sessions.values()):
            if session.holder is None and session.ends_at + 2 * SWEEP_S < planner.state.now:
                planner.activity.session_changed(session.login.client)
                planner.ledger.remove(session)
