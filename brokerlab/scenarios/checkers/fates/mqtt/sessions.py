"""Rebuilds each MQTT session from its connections: when it lived, and what it subscribed to.

The wire shows when a request left and when its answer came, and the broker acted in between. So a
subscription has a time in which it surely held, and a longer one in which it may have.

A session ends only as its client asked: with a clean start, or when its expiry runs out. One that
a broker has forgotten for any other reason goes on, and still owes.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import chain, zip_longest
from typing import NamedTuple

from brokerlab.formats.events.clients import Disconnected
from brokerlab.formats.events.mqtt import (
    Ending,
    Filter,
    MqttConnected,
    MqttEnded,
    MqttLimits,
    MqttReleased,
    MqttRequest,
    MqttSessionMade,
    MqttSubscribed,
    MqttUnsubscribed,
)
from brokerlab.formats.mqtt_keys import Number
from brokerlab.protocols.mqtt import codec
from brokerlab.scenarios.checkers.fates.mqtt.faults import Faults
from brokerlab.scenarios.history import NEVER, Client, History

SECOND = 1_000_000_000
TRANSIT_NS = SECOND
"""The longest that a message is taken to need from one broker to another, or to a client."""


@dataclass
class Connection:
    number: int
    login: MqttConnected
    ended: int
    how: Ending
    heard: int
    expiry_s: int
    requests: list[MqttRequest] = field(default_factory=list)
    released: set[int] = field(default_factory=set)
    """The packet ids of earlier connections' deliveries that it completed."""
    goodbye: bool = False
    struck: bool = False
    """Whether a fault ended it."""
    erased: bool = False
    """Whether the broker should have had its session, and had none."""
    served_until: int = 0
    """Whatever its broker had for it by then, it has sent."""

    @property
    def opened(self) -> int:
        return self.login.t

    @property
    def forgotten_by(self) -> int:
        """When its broker has surely stopped choosing it for a shared group's messages."""
        if self.how is not Ending.HUNG_UP:
            return self.ended
        return self.ended + (2 * self.login.keep_alive_s * SECOND or NEVER // 2)


class Mark(NamedTuple):
    """A moment. Among one connection's own publishes it is an exact position."""

    t: int
    connection: int = -1
    position: int = 0


@dataclass
class Subscription:
    filter: Filter
    maybe_from: int
    sure_from: Mark
    sure_until: Mark = field(default=Mark(NEVER))
    maybe_until: int = NEVER
    away_until: int = 0
    """A fault ended its session, and its client was without it until then."""
    lapses: list[tuple[int, int]] = field(default_factory=list)
    """When the broker had forgotten it. It owed all the same, but brought no copy of its own."""

    @property
    def is_shared(self) -> bool:
        return self.filter.topics.startswith("$share/")

    @property
    def topics(self) -> str:
        """Its topic filter, without a group's name."""
        return self.filter.topics.split("/", 2)[-1] if self.is_shared else self.filter.topics


class End(Enum):
    NOT_YET = auto()
    DISCARDED = auto()
    """With its connection, or by a clean start."""
    EXPIRED = auto()


@dataclass(eq=False)
class Session:
    client_id: str
    connections: list[Connection] = field(default_factory=list)
    subscriptions: list[Subscription] = field(default_factory=list)
    end: End = End.NOT_YET
    ended: int = NEVER

    def opened_by(self, t: int) -> int:
        """How many of its connections had been opened by then."""
        return bisect_right(self.connections, t, key=lambda connection: connection.opened)

    @cached_property
    def gets_every_copy(self) -> bool:
        """Mosquitto sends a copy for each matching filter in MQTT 5, and one in all before it."""
        logins = [each.login for each in self.connections if not each.login.drain]
        return all(login.version == codec.V5 for login in logins)

    @property
    def is_struck(self) -> bool:
        """Whether it ended because a fault had cut its client off."""
        return self.end is not End.NOT_YET and self.connections[-1].struck


def built_in_connection(consumer: int, index: Number) -> Number:
    """A number for a built-in consumer's connection, which is none that a tap gives."""
    return -2 - (consumer << 32 | index)


def rebuild(history: History, faults: Faults, limits: MqttLimits) -> list[Session]:
    by_client: defaultdict[str | int, list[Connection]] = defaultdict(list)
    for connection in _recorded_connections(history):
        by_client[connection.login.client_id or connection.number].append(connection)
    made = {event.client_id: event for event in history.events(MqttSessionMade)}
    for event in made.values():
        connections = by_client[event.client_id]
        if client := history.clients.get(event.consumer):
            connections += _built_in_connections(client, event, history.last)

    sessions: list[Session] = []
    for client_id, connections in by_client.items():
        connections.sort(key=lambda connection: connection.opened)
        for connection, successor in zip_longest(connections, connections[1:]):
            _judge_ending(connection, successor, faults)
        own = _split(connections, limits)
        if isinstance(client_id, str) and client_id in made:
            event = made[client_id]
            own = own or [Session(client_id)]
            topics = Filter(event.topic, qos=min(event.qos, 1), consumer=event.consumer)
            own[0].subscriptions.append(Subscription(topics, 0, Mark(0)))
        sessions += own
    for session in sessions:
        _subscribe(session)
    _mark_absences(sessions)
    return sessions


def _recorded_connections(history: History) -> list[Connection]:
    connections = {
        login.connection: Connection(
            login.connection, login, history.last, Ending.HUNG_UP, login.t, login.expiry_s
        )
        for login in history.events(MqttConnected)
    }
    for end in history.events(MqttEnded):
        connection = connections[end.connection]
        connection.ended, connection.how = end.t, end.how
        connection.heard, connection.expiry_s = end.heard, end.expiry_s
        connection.goodbye = end.goodbye
    for release in history.events(MqttReleased):
        connections[release.connection].released.add(release.packet_id)
    requests: list[MqttRequest] = [
        *history.events(MqttSubscribed),
        *history.events(MqttUnsubscribed),
    ]
    for request in sorted(requests, key=lambda request: request.asked):
        connections[request.connection].requests.append(request)
    return list(connections.values())


def _built_in_connections(client: Client, session: MqttSessionMade, last: int) -> list[Connection]:
    connections = []
    for index, (start, end) in enumerate(zip_longest(client.connected, client.ended)):
        number = built_in_connection(client.number, index)
        login = MqttConnected(
            *(number, session.client_id, start.started or start.t),
            clean=False,
            expiry_s=codec.NEVER,
            resumed=True,
            receive_maximum=client.window,
            t=start.t,
        )
        how = Ending.BROKEN if isinstance(end, Disconnected) else Ending.HUNG_UP
        ended = end.t if end else last
        connections.append(Connection(number, login, ended, how, start.t, codec.NEVER))
    return connections


def _judge_ending(connection: Connection, successor: Connection | None, faults: Faults) -> None:
    if successor and successor.login.started < connection.ended:  # a takeover
        connection.ended = max(successor.login.started, connection.opened)
        connection.heard = min(connection.heard, connection.ended)
        connection.how = Ending.HUNG_UP
    # A client gives up after a silence, and the other side may reset it long after a fault.
    since = connection.login.started if connection.how is Ending.BROKEN else connection.heard
    if connection.how is Ending.AGREED:
        connection.served_until = NEVER if connection.login.drain else connection.ended
    elif faults.could_break(since, connection.ended):
        connection.struck = True
        connection.served_until = connection.heard - TRANSIT_NS
    else:
        connection.served_until = connection.ended - TRANSIT_NS


def _split(connections: list[Connection], limits: MqttLimits) -> list[Session]:
    """The sessions that one client id had, one after another."""
    sessions: list[Session] = []
    for connection in connections:
        if sessions and _continues(sessions[-1], connection, limits):
            sessions[-1].connections.append(connection)
        else:
            sessions.append(Session(connection.login.client_id, [connection]))
    if sessions and not connections[-1].expiry_s:
        sessions[-1].end, sessions[-1].ended = End.DISCARDED, connections[-1].ended
    return sessions


def _continues(session: Session, connection: Connection, limits: MqttLimits) -> bool:
    """Whether the connection takes the session up. If it does not, the session is given its end."""
    last, login = session.connections[-1], connection.login
    expiry_s = min(last.expiry_s, limits.session_expiry_s or codec.NEVER)
    # A broker may have lost its client at any time since it last wrote to it.
    expires = (last.heard if last.struck else last.ended) + expiry_s * SECOND
    if not expiry_s:
        session.end, session.ended = End.DISCARDED, last.ended
    elif not login.resumed and expires <= login.t:
        session.end, session.ended = End.EXPIRED, expires
    elif login.clean:
        session.end, session.ended = End.DISCARDED, login.started
    else:
        connection.erased = not login.resumed
        return True
    return False


def _subscribe(session: Session) -> None:
    """Turn the session's requests into its subscriptions."""
    held: defaultdict[str, list[Subscription]] = defaultdict(list)
    for connection in session.connections:
        if connection.erased:
            for subscription in chain(*held.values()):
                subscription.lapses.append((connection.login.started, NEVER))
        for request in connection.requests:
            for wanted in request.filters:
                if added := _apply(request, wanted, held[wanted.topics]):
                    session.subscriptions.append(added)
    if session.end is not End.NOT_YET:
        for subscription in session.subscriptions:
            subscription.sure_until = min(subscription.sure_until, Mark(session.ended))
            subscription.maybe_until = min(subscription.maybe_until, session.ended + TRANSIT_NS)


def _apply(request: MqttRequest, wanted: Filter, held: list[Subscription]) -> Subscription | None:
    """Change the subscriptions that a session may hold for one filter. Returns a new one."""
    asked = Mark(request.asked, request.connection, request.position)
    granted = asked._replace(t=request.t) if request.answered else Mark(NEVER)
    adds = isinstance(request, MqttSubscribed)
    for subscription in held:
        if adds and _stands_for(subscription, wanted):
            subscription.lapses = [
                (start, min(end, granted.t)) for start, end in subscription.lapses
            ]
            return None
        subscription.sure_until = min(subscription.sure_until, asked)
        subscription.maybe_until = granted.t
    if request.answered:
        held.clear()
    if not adds:
        return None
    held.append(Subscription(wanted, request.asked, granted))
    return held[-1]


def _stands_for(held: Subscription, wanted: Filter) -> bool:
    """Whether a subscription surely holds already, on terms that owe the same messages."""
    is_sure = held.sure_from.t < NEVER and held.sure_until.t == NEVER
    terms = bool(held.filter.qos), held.filter.no_local
    return is_sure and terms == (bool(wanted.qos), wanted.no_local)


def _mark_absences(sessions: list[Session]) -> None:
    """A subscription that a fault ended is missed until its consumer has subscribed again."""
    returns: defaultdict[int | str, list[Subscription]] = defaultdict(list)
    """By consumer, and by client id, since that may come back on another host."""
    for session in sessions:
        for subscription in (each for each in session.subscriptions if each.sure_from.t < NEVER):
            returns[subscription.filter.consumer].append(subscription)
            if session.client_id:
                returns[session.client_id].append(subscription)
    for session in (session for session in sessions if session.is_struck):
        for gone in session.subscriptions:
            if gone.sure_until.t != session.ended or gone.sure_from.t == NEVER:
                continue
            own = returns[gone.filter.consumer] + returns[session.client_id]
            later = [each for each in own if each.maybe_from >= session.ended]
            same = [each for each in later if each.filter.topics == gone.filter.topics]
            for_good = session.ended if session.connections[-1].goodbye else NEVER
            gone.away_until = min((each.sure_from.t for each in same or later), default=for_good)
