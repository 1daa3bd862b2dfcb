"""Follows the connections of all the cluster's clients, and resets those that it cannot."""

from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.operations import Diverge, Message, Settle
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.presence import SWEEP_S, Presence
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.listeners.mqtt.state import Connection
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as events
from brokerlab.protocols.tcp import CLIENT, origin_of

PASSED_OVER_S = 30.0
KEEP_ALIVE_SLACK_S = 8.0
"""Mosquitto 2.0 looks for silent clients only every five to six seconds."""
HANG_UP_S = 2.0
"""How long a broker has to close a connection whose bytes are not MQTT."""
_BRIDGE_STATE = b"$SYS/broker/connection/"


class Follower:
    def __init__(self, context: ReplicaContext, planner: Planner) -> None:
        self._context, self._planner = context, planner
        self._presence = Presence(context, planner)
        self._swept = planner.state.now

    def opened(self, stream: int) -> None:
        planner = self._planner
        connection = planner.state.connections[stream] = Connection(planner.tick())
        if origin_of(stream) == planner.address:
            planner.logging_in[stream] = connection
            planner.elision.local_streams.add(stream)
            planner.elision.keep_all()

    def received(self, stream: int, side: int, data: bytes) -> None:
        planner = self._planner
        if not (connection := planner.state.connections.get(stream)):
            return
        now, is_local = planner.tick(), origin_of(stream) == planner.address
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
                    planner.delivered(session, event, settled)
            elif type(event) is events.Settled:
                if session and (content := session.in_flight.pop(event.packet_id, None)):
                    planner.settle(session, content, settled)
            else:
                self._handle(stream, side, connection, event)
        if not is_local:
            for session, keys in settled.items():
                if not planner.is_here(session):
                    planner.pending.append(Settle(session.login, keys))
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
        if (
            connection.unreadable
            and connection.connect
            and origin_of(stream) != self._planner.address
        ):
            client = connection.connect.login
            self._planner.pending.append(Diverge(f"it could not follow client {client}: {cause}"))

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
        self._planner.publish(message, is_local)
        return message

    def _answered(self, stream: int, connection: Connection, event: events.Answered) -> None:
        assert connection.connect
        if event.refused and connection.session:
            connection.session.unreleased.pop(event.packet_id, None)
        if message := connection.unanswered.pop(event.packet_id, None):
            message.awaited = False
            if connection.connect.version == codec.V5:
                message.accepted = not event.refused
            if event.refused:
                self._planner.ledger.withdraw(message)
        elif connection.unreadable and not event.refused:
            self._give_up(stream, connection, connection.unreadable)

    def _handle(self, stream: int, side: int, connection: Connection, event: events.Event) -> None:
        planner = self._planner
        session, connect = connection.session, connection.connect
        match event:
            case events.Connected():
                planner.logging_in.pop(stream, None)
                self._presence.connected(stream, connection, *event)
            case events.Completed(packet_id) if session:
                # Only now has Mosquitto passed the message on.
                if content := session.unreleased.pop(packet_id, None):
                    planner.activity.published(content, key_of(content))
            case events.Subscribed(granted) if session:
                planner.subscribed(session, granted)
            case events.Unsubscribed(filters) if session and filters:
                planner.unsubscribed(session, filters)
            case events.Left(with_will, expiry_s) if connect:
                expiry_s = connect.expiry_s if expiry_s is None else expiry_s
                if connect.expiry_s or not expiry_s:  # or it is a protocol error
                    will = connect.will if with_will else None
                    connection.connect = connect._replace(will=will, expiry_s=expiry_s)
            case events.Unreadable(cause):
                # A broker that cannot read a client's bytes either will hang up by itself.
                connection.unreadable, connection.unreadable_at = cause, planner.state.now
                if side != CLIENT:
                    self._give_up(stream, connection, cause)

    def closed(self, stream: int, failed: bool, hung_up: bool) -> None:
        planner = self._planner
        planner.tick()
        planner.logging_in.pop(stream, None)
        planner.elision.local_streams.discard(stream)
        if connection := planner.state.connections.pop(stream, None):
            for message in connection.unanswered.values():
                message.awaited = False
            self._presence.left(connection, failed, hung_up)

    def upkeep(self) -> None:
        """Act on the passing of time. The feed must be up to date, and the local broker alive."""
        state, now = self._planner.state, self._planner.tick()
        self._presence.publish_due_wills()
        if now - self._swept < SWEEP_S:
            return
        self._swept = now
        self._presence.expire_sessions()
        for stream, connection in list(state.connections.items()):
            if connection.unreadable and now - connection.unreadable_at > HANG_UP_S:
                self._give_up(stream, connection, connection.unreadable)
            if connection.session:
                self._sweep(stream, connection, connection.session)

    def _sweep(self, stream: int, connection: Connection, session: Session) -> None:
        silent_s = self._planner.state.now - connection.heard_at
        keep_alive_s = connection.connect.keep_alive_s if connection.connect else 0
        if keep_alive_s and silent_s > 1.5 * keep_alive_s + KEEP_ALIVE_SLACK_S:
            # Its broker's FIN waits behind bytes that the client will never take.
            self.closed(stream, failed=False, hung_up=False)
        elif not session.is_saved:
            if session.in_flight or self._context.is_stalled(stream):
                session.forget_older(session.passed_at - PASSED_OVER_S)
            elif silent_s > SWEEP_S:
                session.forget_older(connection.heard_at - PASSED_OVER_S)
                session.is_cut_short = False  # its broker has nothing left to send
