"""Reading a broker's retained messages and backlogs, and rebuilding them on another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from brokerlab.listeners.mqtt.applier import Applier
from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.operations import Detach, Message, Operation, Subscribe, Unsubscribe
from brokerlab.listeners.mqtt.planner import State, attach, detach
from brokerlab.listeners.mqtt.sessions import Routes, Session
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Subscription

_EVERYTHING = Subscription(b"#", 2)


async def read_retained(replica: Applier) -> list[Content]:
    link, found = await replica.as_listener(), []
    try:
        link.wants_qos_0 = True
        link.subscribe([_EVERYTHING], retained=True)
        link.unsubscribe([_EVERYTHING.filter])
        while arrived := await _next_arrivals(link):
            found += [content for _, content in arrived if content.retain]
            for packet_id, content in arrived:
                if content.qos:
                    link.acknowledge(packet_id, content.qos)
            await link.sync()
    finally:
        link.abort()
    return found


async def read_backlog(replica: Applier, session: Session, now: float) -> list[Content] | None:
    """What the broker holds for an absent client, which stays there. None if it has no session."""
    link = await replica.dial()
    try:
        asked = Connect(session.login, clean=False, expiry_s=session.remaining_s(now))
        if not await link.log_in(asked):
            return None
        arrived = await _next_arrivals(link)
        await link.leave(None if link.resumed else 0)
    finally:
        link.abort()
    return [content for _, content in arrived] if link.resumed else None


async def _next_arrivals(link: BrokerConnection) -> list[tuple[int, Content]]:
    await link.sync()
    if not link.is_open:
        raise Diverged("its broker ended the connection that was reading it")
    arrived, link.arrived = link.arrived, []
    return arrived


def lasting(state: State) -> list[Session]:
    return [each for each in state.sessions.values() if each.remaining_s(state.now)]


def rebuilding(state: State) -> Iterator[list[Operation]]:
    """What gives a wiped broker the sessions of `state`, in batches.

    A message can be put in a session only by publishing it, so while one backlog is published no
    other session has its filters yet. Sessions that are owed the same share that work.
    """
    groups = defaultdict(list)
    for session in lasting(state):
        if session.owed:
            groups[tuple(dict.fromkeys(m.serial for m in session.backlog()))].append(session)
    for sessions in groups.values():
        backlog = list({message.serial: message for message in sessions[0].backlog()}.values())
        topics = {message.content.topic for message in backlog}
        filters = {session: _catching(session, topics) for session in sessions}
        for session, catching in filters.items():
            yield [attach(session, wipe=False), Subscribe(session.login, catching)]
            yield [Detach(session.login, codec.NEVER)]
        yield [replace(m, content=m.content._replace(retain=False)) for m in backlog]
        for session, catching in filters.items():
            dropped = Unsubscribe(session.login, [each.filter for each in catching])
            yield [attach(session, wipe=False), dropped, Detach(session.login, codec.NEVER)]
    for session in lasting(state):
        subscribe = Subscribe(session.login, session.filters(shared=False))
        parting = [detach(session, state.now)] if session.holder is None else []
        yield [attach(session, wipe=False), subscribe, *parting]
    passing = [each for each in state.sessions.values() if not each.expiry_s]
    yield [attach(session, wipe=False, at_once=False) for session in passing]


def _catching(session: Session, topics: set[bytes]) -> list[Subscription]:
    """Its own filters, and one for each topic that it has given up since it was owed one."""
    own, routes = [each for each in session.filters(shared=False) if each.options & 3], Routes()
    for subscription in own:
        routes.add(session, subscription)
    return own + [Subscription(topic, 1) for topic in topics if not routes.of(topic)]


def retaining(contents: list[Content], now: float) -> list[Message]:
    return [Message(content, None, at=now) for content in contents]
