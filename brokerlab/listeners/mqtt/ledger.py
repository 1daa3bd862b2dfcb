"""All sessions of the cluster, and what publishing and acknowledging do to their backlogs.

It predicts what the brokers hold. It cannot know their ACLs and limits, nor which member of a
shared group they pick, so readings of the local broker correct it (see `reconcile`).
"""

from collections import defaultdict
from collections.abc import Iterable

from brokerlab.listeners.mqtt.elision import Elision
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.operations import Message, Settle
from brokerlab.listeners.mqtt.routes import Route, Routes, matches
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Content, Subscription


class Ledger:
    def __init__(
        self, sessions: dict[bytes, Session], backlog_limit: int, elision: Elision | None = None
    ) -> None:
        self.sessions = sessions
        self._elision = elision or Elision(0)
        self.routes = Routes()
        self.members: dict[bytes, set[Session]] = defaultdict(set)
        """By shared filter, the sessions that have or had it."""
        self.revision = 0
        """Grows whenever what is kept on disk changes."""
        self._backlog_limit = backlog_limit
        for session in list(sessions.values()):
            self.add(session)

    def add(self, session: Session) -> None:
        self.sessions[session.login.client] = session
        for group in session.groups:
            self.members[group].add(session)
        self.subscribe(session, list(session.subscriptions.values()))

    def remove(self, session: Session) -> None:
        del self.sessions[session.login.client]
        self.unsubscribe(session, list(session.subscriptions))
        for group in session.groups:
            self.members[group].discard(session)
            if not self.members[group]:
                del self.members[group]

    def subscribe(self, session: Session, subscriptions: Iterable[Subscription]) -> None:
        self.revision += bool(session.expiry_s)
        for subscription in subscriptions:
            session.subscriptions.pop(subscription.filter, None)  # so that the newest is last
            session.subscriptions[subscription.filter] = subscription
            if session.expiry_s:
                self.routes.add(session, subscription)
                self._elision.keep_all()
            if subscription.is_shared:
                session.groups.add(subscription.filter)
                self.members[subscription.filter].add(session)

    def unsubscribe(self, session: Session, filters: Iterable[bytes]) -> None:
        self.revision += bool(session.expiry_s)
        for topics in filters:
            session.subscriptions.pop(topics, None)
            self.routes.remove(session, topics)

    def publish(self, message: Message, key: int, since: float | None = None) -> list[Settle]:
        """Owe a message to its subscribers, and return what the local broker will hold too many.

        A session may have acknowledged it since `since` already. And where filters overlap,
        Mosquitto sends a stand-in a copy for each, but a client before MQTT 5 one in all.
        """
        content, sender = message.content, message.sender
        surplus: list[Settle] = []
        have_one: set[Session] = set()
        routes = self.routes.of(content.topic)
        served = self._groups_that_had(routes, key, since) if since is not None else ()
        for session, via in routes:
            if via.options & codec.NO_LOCAL and sender and sender.client == session.login.client:
                continue
            is_qos_0 = not (content.qos and via.qos)
            if session in have_one:
                if session.holder is not None and not is_qos_0:
                    surplus.append(Settle(session.login, [key], are_twins=True))
                continue
            is_dropped = content.qos and not via.qos and session.holder is None
            if session.version != codec.V5 and not is_dropped:
                have_one.add(session)
            # A broker may queue QoS 0 for an absent client. Its database shows that, if it can.
            if is_qos_0 and (session.holder is not None or session.is_saved or via.is_shared):
                continue
            if since is not None and (
                via.filter in served if via.is_shared else session.take_stray(key, since)
            ):
                surplus.append(Settle(session.login, [key]))
            elif session.owed_count < self._backlog_limit:
                session.owe(key, Owed(message.serial, message, via))
                session.owes_qos_0 |= is_qos_0
            elif not is_qos_0:
                session.is_cut_short = True
        return surplus

    def _groups_that_had(self, routes: list[Route], key: int, since: float) -> set[bytes]:
        groups = {via.filter for _, via in routes if via.is_shared}
        return {g for g in groups if any(m.take_stray(key, since) for m in self.members[g])}

    def withdraw(self, message: Message) -> None:
        """Take back a message that its broker refused."""
        key = key_of(message.content)
        for session, _ in self.routes.of(message.content.topic):
            session.take(key, lambda owed: owed.message.serial == message.serial)

    def settle(self, session: Session, content: Content, key: int, now: float) -> list[Session]:
        """Note that a client is done with a delivery. Returns the sessions that are owed less."""
        if session.groups or len(session.owed.get(key, ())) > 1:
            owed = _take_own(session, content, key)
        else:
            owed = session.take(key)
        if not owed and session.groups:
            return self._settle_for_group(session, content, key, now)
        if owed:
            session.passed_at = owed.message.at
            self._elision.settled(owed.message)
        else:
            session.add_stray(key, now)
        if not session.groups:
            return [session]
        # Which copy is one too many shows only beside those that its groups' members hold.
        groups = {o.via.filter for o in session.owed.get(key, ()) if o.via.is_shared}
        others = {member for group in groups for member in self.members[group] if member.expiry_s}
        return [session, *others - {session}]

    def _settle_for_group(
        self, session: Session, content: Content, key: int, now: float
    ) -> list[Session]:
        is_tracked = session.expiry_s and content.qos
        own_filters = session.filters(shared=False)
        if not is_tracked and any(matches(each.filter, content.topic) for each in own_filters):
            return []  # it may be the member's own copy, and not the group's
        for group in session.groups:
            members = [session, *(self.members[group] - {session})]
            shared = [o for m in members for o in m.owed.get(key, ()) if o.via.filter == group]
            exact = (o for o in shared if o.message.content.properties == content.properties)
            if shared:
                first = next(exact, shared[0])
                for member in members:
                    member.take(key, first.is_same_delivery)
                return [member for member in members if member.expiry_s]
        session.add_stray(key, now)
        return [session] if session.expiry_s else []


def _take_own(session: Session, content: Content, key: int) -> Owed | None:
    """Of several equal messages the likeliest, leaving those of shared groups."""

    def is_own(owed: Owed) -> bool:
        return not owed.via.is_shared

    def is_exact(owed: Owed) -> bool:
        properties = owed.message.content.properties if session.version == codec.V5 else b""
        terms = content.qos, content.retain, content.properties
        return (owed.qos, owed.retain, properties) == terms and is_own(owed)

    return session.take(key, is_exact) or session.take(key, is_own)
