"""Enters messages and subscriptions in the ledger, and plans what the local broker must do.

Those of the local broker's clients are entered too, since a returning broker is loaded from it.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from brokerlab.listeners.mqtt.activity import Activity, Changes
from brokerlab.listeners.mqtt.elision import Elision
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.ledger import Ledger
from brokerlab.listeners.mqtt.operations import (
    Detach,
    Message,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.pending import Pending
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.routes import matches
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.listeners.mqtt.state import Connection, State
from brokerlab.listeners.replica import ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt import connection_state as events
from brokerlab.protocols.mqtt.codec import Content, Subscription


class Planner:
    def __init__(
        self,
        context: ReplicaContext,
        state: State,
        retained_order: RetainedOrder,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._context, self.state, self._clock = context, state, clock
        self._offset = state.now - clock()
        self.address = int(context.config.brokers[context.config.broker].address)
        self.elision = Elision(context.config.replay_delay)
        self.ledger = Ledger(state.sessions, context.config.backlog_limit, self.elision)
        self.retained_order = retained_order
        self.activity = Activity()
        self.pending = Pending()
        self.replayed_serial = state.serial
        """That of the newest message that the applier has reached."""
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

    def owed_so_far(self, session: Session | None, key: int) -> list[Owed]:
        """A session's messages with this key, without those that replay has yet to reach."""
        alike, reached = session.owed.get(key, ()) if session else (), self.replayed_serial
        return [o for o in alike if not (o.message.is_replayed and o.message.serial > reached)]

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

    def publish(self, message: Message, is_local: bool, since: float | None = None) -> None:
        """With `since`, sessions may have had the message from another broker since then."""
        state, content = self.state, message.content
        state.serial += 1
        message.serial, message.at = state.serial, state.now
        key = key_of(content)
        self.activity.published(content, key)
        if content.retain:
            self._note_retained(content)
        if not is_local:
            message.is_replayed = True
            self.pending.append(message)
            self.elision.published(message, self.ledger.routes.of(content.topic))
        elif content.retain:
            self.retained_here[content.topic] = message
        for settle in self.ledger.publish(message, key, since):
            if not self.is_here(state.sessions[settle.login.client]):
                self.pending.append(settle)

    def _note_retained(self, content: Content) -> None:
        self.retained_order.add(content.topic, content.payload)
        root, roots = content.topic.partition(b"/")[0], self.state.dollar_roots
        if root.startswith(b"$") and root != b"$SYS" and root not in roots:
            roots.add(root)
            self.ledger.revision += 1

    def overtaker(self, message: Message) -> Message | None:
        """A newer message that a local client has had retained on the same topic."""
        local = self.retained_here.get(message.content.topic)
        is_newer = local and local.serial > message.serial > 0 and local.accepted is not False
        return local if is_newer else None

    def delivered(
        self, session: Session, event: events.Delivered, settled: dict[Session, list[int]]
    ) -> None:
        packet_id, content = event.packet_id, event.content
        if not packet_id:
            # A group's QoS 1 message comes at QoS 0 only to a member that asked for that.
            if session.groups and not any(each.qos for each in session.filters(shared=True)):
                self.settle(session, content, settled)
            return
        session.in_flight[packet_id] = content
        if content.retain and session.expiry_s and not session.expected_retained(content):
            # The answer to a SUBSCRIBE, which no publish foretold.
            self.state.serial += 1
            message = Message(content, None, self.state.serial, self.state.now, accepted=True)
            newest_first = reversed(session.filters(shared=False))
            identifiers = (s.identifier for s in newest_first if matches(s.filter, content.topic))
            via = Subscription(
                content.topic, content.qos | codec.RETAIN_AS_PUBLISHED, next(identifiers, 0)
            )
            session.owe(key_of(content), Owed(message.serial, message, via))

    def settle(self, session: Session, content: Content, settled: dict[Session, list[int]]) -> None:
        key = key_of(content)
        self.activity.settled(key)
        for relieved in self.ledger.settle(session, content, key, self.state.now):
            settled.setdefault(relieved, []).append(key)

    def subscribed(self, session: Session, granted: list[Subscription]) -> None:
        self.ledger.subscribe(session, [session.as_renewed(each) for each in granted])
        self.activity.session_changed(session.login.client)
        if self.is_here(session):
            self.share_out(each.filter for each in granted if each.is_shared)
        elif session.expiry_s:
            wanted = [each for each in granted if not self._is_served_here(each.filter)]
            self.pending.add_subscription(Subscribe(session.login, wanted, retained=True))

    def unsubscribed(self, session: Session, filters: list[bytes]) -> None:
        self.ledger.unsubscribe(session, filters)
        self.activity.session_changed(session.login.client)
        if self.is_here(session):
            self.share_out(filters)
        elif session.expiry_s:
            self.pending.append(Unsubscribe(session.login, filters))

    def _is_served_here(self, group: bytes) -> bool:
        """Whether a member of that shared group is connected to the local broker."""
        members = self.ledger.members.get(group, ())
        return any(self.is_here(each) and group in each.subscriptions for each in members)

    def share_out(self, groups: Iterable[bytes], only: Session | None = None) -> None:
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


def detach(session: Session, now: float) -> Detach:
    shared = tuple(session.filters(shared=True))
    # Logging in once more could cost the session its shared subscriptions.
    may_overlap = session.version != codec.V5 and len(session.subscriptions) > 1 and not shared
    version = session.version if may_overlap else None
    return Detach(session.login, session.remaining_s(now), shared, version)
