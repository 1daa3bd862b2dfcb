"""The operations that give a wiped broker a ledger's sessions, and the retained messages.

A message can be put in a session only by publishing it. So while one backlog is published, no
other session has its subscriptions yet.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from brokerlab.listeners.mqtt.operations import (
    Attach,
    Detach,
    Message,
    Operation,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.planner import detach
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.listeners.mqtt.state import State
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Content, Subscription

Batches = Iterator[list[Operation]]

_AS_PUBLISHED = 2 | codec.RETAIN_AS_PUBLISHED


def lasting(state: State) -> list[Session]:
    return [each for each in state.sessions.values() if each.remaining_s(state.now)]


def attach(session: Session, receives: bool = False) -> Attach:
    return Attach(session.login, session.expiry_s, wipe=False, receives=receives)


def rebuild(
    state: State, retained: list[Message], old_retained: list[Content], receives: bool
) -> Batches:
    """With `receives` it is slower, but a session can take more than `max_queued_messages`."""
    sessions = lasting(state)
    stale_topics = {content.topic for content in old_retained}
    for alike, backlog in _equal_backlogs(sessions):
        stale_topics |= {owed.message.content.topic for owed in backlog if owed.retain}
        yield from _fill(alike, backlog, receives)
    stale_topics -= {message.content.topic for message in retained}
    yield [Message(Content(topic, b"", retain=True), None) for topic in stale_topics]
    yield list(retained)
    away = [each for each in sessions if each.holder is None]
    yield from leave(away, state, resubscribe=True)
    for session in sessions:
        if session.holder is not None:
            subscriptions = list(session.subscriptions.values())
            yield [attach(session, receives=True), Subscribe(session.login, subscriptions)]
    passing = [each for each in state.sessions.values() if not each.expiry_s]
    yield [Attach(each.login, 0, wipe=False, at_once=False) for each in passing]


def _equal_backlogs(sessions: list[Session]) -> Iterable[tuple[list[Session], list[Owed]]]:
    """The QoS 1 and 2 backlogs, each with all the sessions that are owed just that."""
    groups: dict[object, tuple[list[Session], list[Owed]]] = {}
    for session in sessions:
        if backlog := [owed for _, owed in session.backlog() if owed.qos]:
            messages = tuple(owed.message for owed in backlog)
            terms = tuple(owed.via[1:] for owed in backlog)
            groups.setdefault((messages, terms), ([], backlog))[0].append(session)
    return groups.values()


def _fill(sessions: list[Session], backlog: list[Owed], receives: bool) -> Batches:
    yield [attach(session, receives) for session in sessions]
    for run, identifiers in _runs(backlog):
        catching = _catching(identifiers)
        filters = [each.filter for each in catching]
        yield [
            *(Subscribe(session.login, catching) for session in sessions),
            *(as_delivered(owed, owed.retain) for owed in run),
            *(Unsubscribe(session.login, filters) for session in sessions),
        ]
    yield [Detach(session.login, codec.NEVER) for session in sessions]


def _runs(backlog: list[Owed]) -> Iterator[tuple[list[Owed], dict[bytes, int]]]:
    """Stretches of a backlog within which each topic has one subscription identifier."""
    start, identifiers = 0, dict[bytes, int]()
    for index, owed in enumerate(backlog):
        topic, identifier = owed.message.content.topic, owed.via.identifier
        if identifiers.setdefault(topic, identifier) != identifier:
            yield backlog[start:index], identifiers
            start, identifiers = index, {topic: identifier}
    yield backlog[start:], identifiers


def _catching(identifiers: dict[bytes, int]) -> list[Subscription]:
    """Subscriptions that take each message once, unchanged, with its topic's identifier."""
    exact = [Subscription(topic, _AS_PUBLISHED, each) for topic, each in identifiers.items()]
    if len(set(identifiers.values())) > 1:
        return exact
    everything = exact[0]._replace(filter=b"#")
    return [everything, *(each for each in exact if each.filter.startswith(b"$"))]


def as_delivered(owed: Owed, retain: bool = False) -> Message:
    """Unless its broker is known to have taken it, its sender's ACL must judge it again."""
    message, content = owed.message, owed.message.content
    if (content.qos, content.retain) != (owed.qos, retain):
        content = content._replace(qos=owed.qos, retain=retain)
    is_checked = message.accepted and not content.topic.startswith(b"$")
    return Message(content, None if is_checked else message.sender, 0, message.at)


def leave(sessions: list[Session], state: State, resubscribe: bool = False) -> Batches:
    """Log in to absent clients' sessions, and leave them as they were left, with their QoS 0.

    Mosquitto queues QoS 0 only while a client is away, so those backlogs are tails of one stream.
    The stream is published once, and each session is left just before its first message.
    """
    stream: dict[tuple[int, int], Owed] = {}
    leaving_before: dict[tuple[int, int], list[Session]] = defaultdict(list)
    tails = {session: _qos_0_tail(session) for session in sessions if session.owes_qos_0}
    for session, tail in sorted(tails.items(), key=lambda item: -len(item[1])):
        for name, owed in tail.items():
            stream.setdefault(name, owed)
        if tail:
            leaving_before[next(iter(tail))].append(session)
    for session in sessions:
        subscriptions = session.filters(shared=False) if resubscribe else []
        # Only a stand-in that takes the whole backlog is sure to take all of its QoS 0.
        yield [attach(session, session in tails), Subscribe(session.login, subscriptions)]
        if not stream:
            yield [detach(session, state.now)]
    if stream:
        operations: list[Operation] = []
        for name, owed in sorted(stream.items(), key=lambda item: _age(item[1].message)):
            operations += [detach(session, state.now) for session in leaving_before.get(name, [])]
            operations.append(as_delivered(owed))
        yield operations
        yield [detach(each, state.now) for each in sessions if not tails.get(each)]


def _age(message: Message) -> tuple[float, int]:
    return message.at, message.serial


def _qos_0_tail(session: Session) -> dict[tuple[int, int], Owed]:
    """By each message's key and the number of equal ones after it, the same in every session."""
    backlog = [(key, owed) for key, owed in session.backlog() if not owed.qos]
    following, tail = Counter(key for key, _ in backlog), {}
    for key, owed in backlog:
        following[key] -= 1
        tail[key, following[key]] = owed
    return tail
