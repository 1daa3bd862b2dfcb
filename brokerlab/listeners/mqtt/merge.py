"""Adding to the local broker what a peer's copy holds and it lacks."""

from collections import Counter
from dataclasses import replace

from brokerlab.listeners.mqtt import rebuild
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.operations import Message, Operation, Settle, Subscribe, Unsubscribe
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.mqtt.routes import matches
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.listeners.mqtt.snapshot import Copy
from brokerlab.protocols.mqtt.codec import Content, Subscription


class Merge:
    """Adds the peer's part to the ledger, and plans the operations that add it to the broker.

    Each missing message is published with all subscriptions in place, and the sessions that had
    it already then settle their second copy. So a crash midway repeats messages, and loses none.
    """

    def __init__(self, planner: Planner, peer: Copy, own_retained: list[Content]) -> None:
        self._ledger, self._state = planner.ledger, planner.state
        self._clock_offset = planner.tick() - peer.state.now
        self._messages: dict[Message, Message] = {}
        """The missing ones: by the peer's, the same on the local clock."""
        self._unmatched: dict[Session, set[bytes]] = {}
        """Topics that a session is owed and no longer subscribes to."""
        self._shared = Counter(
            key
            for session in self._state.sessions.values()
            for key, owed in session.backlog()
            if owed.via.is_shared
        )
        self._state.dollar_roots |= peer.state.dollar_roots
        self._retained = _newer_retained(own_retained, planner.retained_order, peer)
        self._queued: dict[Message, None] = {}
        """The missing messages that some session is owed at QoS 1 or 2, in order."""
        self.changes_anything = bool(self._retained)
        for session in rebuild.lasting(peer.state):
            self._add_backlog(self._add_session(session), session)

    @property
    def count(self) -> int:
        return len(self._messages) + len(self._retained)

    def _add_session(self, theirs: Session) -> Session:
        if not (session := self._state.sessions.get(theirs.login.client)):
            session = replace(theirs, holder=None, broker=0, left_at=0, subscriptions={})
            session.ends_at += self._clock_offset
            session.in_flight, session.unreleased = {}, {}
            session.set_backlog([])
            self._ledger.add(session)
            self.changes_anything = True
        elif session.is_foreign:
            session.login, session.version = theirs.login, theirs.version
        own = session.subscriptions
        missing = [each for each in theirs.subscriptions.values() if each.filter not in own]
        self._ledger.subscribe(session, missing)
        self.changes_anything |= bool(missing)
        return session

    def _add_backlog(self, session: Session, theirs: Session) -> None:
        own = Counter(key for key, owed in session.backlog() if not owed.via.is_shared)
        filters = [s.filter for s in session.filters(shared=False) if s.qos]
        topics = set()
        for key, owed in theirs.backlog():
            held = self._shared if owed.via.is_shared else own
            if held[key] > 0:
                held[key] -= 1
                continue
            message = self._on_own_clock(owed.message)
            self._state.serial += 1
            session.owe(key, Owed(self._state.serial, message, owed.via))
            session.owes_qos_0 |= not owed.qos
            self.changes_anything = True
            if owed.qos:
                self._queued[message] = None
                topics.add(message.content.topic)
        self._unmatched[session] = {t for t in topics if not any(matches(f, t) for f in filters)}

    def _on_own_clock(self, theirs: Message) -> Message:
        if theirs not in self._messages:
            content = theirs.content._replace(retain=False)
            sender = None if theirs.accepted else theirs.sender
            at = theirs.at + self._clock_offset
            self._messages[theirs] = Message(content, sender, 0, at, theirs.accepted)
        return self._messages[theirs]

    def batches(self) -> rebuild.Batches:
        sessions = [each for each in rebuild.lasting(self._state) if each.holder is None]
        for session in sessions:
            exact = [Subscription(topic, 2) for topic in self._unmatched.get(session, ())]
            subscribe = Subscribe(session.login, session.filters(shared=False) + exact)
            yield [rebuild.attach(session, receives=True), subscribe]
        retained = [Message(each, None, at=self._state.now) for each in self._retained]
        published: list[Message] = [*self._queued, *retained]
        yield list(published)
        keys = [key_of(message.content) for message in published]
        for session in sessions:
            exact_topics = list(self._unmatched.get(session, ()))
            operations: list[Operation] = [Unsubscribe(session.login, exact_topics)]
            operations.append(Subscribe(session.login, session.filters(shared=False)))
            yield [*operations, Settle(session.login, keys)]
        yield from rebuild.leave(sessions, self._state)


def _newer_retained(own: list[Content], own_order: RetainedOrder, peer: Copy) -> list[Content]:
    """The peer's retained messages and deletions that come after the local broker's.

    Where neither listener knows the order, a message is added and none is replaced.
    """
    payloads = {content.topic: content.payload for content in own}
    theirs = {topic: Content(topic, b"", retain=True) for topic in payloads}
    theirs |= {content.topic: content for content in peer.retained}
    orders, newer = (own_order, RetainedOrder(peer.retained_order)), []
    for topic, content in theirs.items():
        payload = payloads.get(topic, b"")
        if payload == content.payload:
            continue
        answers = (order.newer(topic, payload, content.payload) for order in orders)
        known = [each for each in answers if each is not None]
        if (known[0] if known else payload or content.payload) != payload:
            newer.append(content)
    return newer
