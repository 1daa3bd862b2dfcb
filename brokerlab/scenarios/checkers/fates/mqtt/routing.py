"""Which messages each session and each shared group was owed, or may have been given."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from brokerlab.brokers.mosquitto_acl import allows, filter_tree
from brokerlab.scenarios.checkers.fates.mqtt.sessions import (
    Session,
    Subscription,
)
from brokerlab.scenarios.checkers.fates.mqtt.tables import Bools, Messages, joined
from brokerlab.scenarios.history import Ints, places


class Claim(IntEnum):
    """What a subscription has on a message. Of several claims, the least counts."""

    OWED = 0
    UNPROMISED = 1
    """The subscription held, but it or the publish has QoS 0."""
    AWAY = 2
    """A fault had ended the subscription's session."""
    MAYBE = 3
    """It raced with a change of the subscription, or was never confirmed."""
    DENIED = 4
    """An ACL keeps it from a member of a group, which the broker may choose all the same."""


class Member(NamedTuple):
    session: Session
    subscription: Subscription


@dataclass
class Queue:
    """A session's own subscriptions, or a shared group. Its columns are in the order of `rows`."""

    members: list[Member]
    is_shared: bool
    rows: Ints
    """The messages that it can have been given, in ascending order."""
    claim: Ints
    copies: Ints
    """How many subscriptions have that claim. In MQTT 5, Mosquitto sends a copy for each."""
    unpromised_copies: Ints
    """How many more surely matched, at QoS 0."""
    most_copies: Ints

    @cached_property
    def sessions(self) -> list[Session]:
        return list(dict.fromkeys(member.session for member in self.members))

    def find(self, rows: Ints) -> Ints:
        """The place of each message among `rows`, or -1."""
        if not len(self.rows):
            return np.full_like(rows, -1)
        found = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where(self.rows[found] == rows, found, -1)


class Router:
    def __init__(self, sessions: list[Session], messages: Messages) -> None:
        self._sessions, self._messages = sessions, messages
        tree = filter_tree()
        topics_of: dict[str, list[Ints]] = {}
        for subscription in (each for session in sessions for each in session.subscriptions):
            tree[subscription.topics] = topics_of.setdefault(subscription.topics, [])
        routable = np.flatnonzero(messages.is_routable)
        for topic, own in places(messages.topic[routable]).items():
            for parts in tree.iter_match(messages.names[topic]):
                parts.append(routable[own])
        self._matching: dict[str, tuple[Ints, Ints, Ints]] = {}
        """By filter: its messages as they were sent, those times, and the latest routing so far."""
        for topics, parts in topics_of.items():
            rows = joined(parts)
            rows = rows[np.argsort(messages.sent[rows], kind="stable")]
            routed_by = np.maximum.accumulate(messages.routed_by[rows])
            self._matching[topics] = rows, messages.sent[rows], routed_by

    def queues(self) -> Iterator[Queue]:
        """Sessions come before groups."""
        own: defaultdict[Session, list[Member]] = defaultdict(list)
        groups: defaultdict[str, list[Member]] = defaultdict(list)
        for session in self._sessions:
            for each in session.subscriptions:
                members = groups[each.filter.topics] if each.is_shared else own[session]
                members.append(Member(session, each))
        return chain(map(self._session_queue, own.values()), map(self._group, groups.values()))

    def _session_queue(self, members: list[Member]) -> Queue:
        matches, claimed = zip(*map(self.claims, members), strict=True)
        claims, in_force = (
            joined(claimed),
            np.concatenate(list(map(self._in_force, members, matches))),
        )
        rows, place = np.unique(joined(matches), return_inverse=True)
        best = np.full_like(rows, Claim.DENIED)
        np.minimum.at(best, place, claims)
        is_best = claims == best[place]
        counted = is_best & in_force, ~is_best & in_force & (claims == Claim.UNPROMISED)
        copies, unpromised = (np.bincount(place[each], minlength=len(rows)) for each in counted)
        columns = rows, best, copies.clip(min=1), unpromised, np.bincount(place)
        return Queue(members, False, *(column[best != Claim.DENIED] for column in columns))

    def _in_force(self, member: Member, rows: Ints) -> Bools:
        """For each message, whether the broker still had the subscription."""
        in_force = np.ones(len(rows), np.bool_)
        for start, end in member.subscription.lapses:
            in_force &= (self._messages.routed_by[rows] < start) | (self._messages.sent[rows] > end)
        return in_force

    def _group(self, members: list[Member]) -> Queue:
        """A group is promised a message only if each member that it could go to is."""
        rows = np.sort(self._matching[members[0].subscription.topics][0])
        best, is_weak = np.full_like(rows, Claim.DENIED), np.zeros(len(rows), np.bool_)
        for member in members:
            matched, claims = self.claims(member)
            place = np.searchsorted(rows, matched)
            best[place] = np.minimum(best[place], claims)
            is_weak[place] |= (claims == Claim.DENIED) | (not member.subscription.filter.qos)
        best[is_weak & (best == Claim.OWED)] = Claim.UNPROMISED
        rows, best = rows[best != Claim.DENIED], best[best != Claim.DENIED]
        once = np.ones_like(rows)
        return Queue(members, True, rows, best, once, np.zeros_like(rows), once)

    def claims(self, member: Member) -> tuple[Ints, Ints]:
        """The messages that a subscription can have matched, and its claim on each."""
        messages, (session, subscription) = self._messages, member
        rows = self._in_time(session, subscription)
        if subscription.filter.no_local and not subscription.is_shared:
            own = [connection.number for connection in session.connections]
            rows = rows[~np.isin(messages.connection[rows], own)]

        start, end = subscription.sure_from, subscription.sure_until
        connection, position = messages.connection[rows], messages.position[rows]
        after_start = messages.resent[rows] >= start.t
        after_start |= (connection == start.connection) & (position >= start.position)
        before_end = messages.routed_by[rows] <= end.t
        in_order = (connection == end.connection) & (position < end.position)
        before_end |= in_order & (messages.qos[rows] < 2)
        is_confirmed, at_qos_0 = messages.is_confirmed[rows], messages.qos[rows] == 0

        claim = np.full_like(rows, Claim.MAYBE)
        counts = after_start & (is_confirmed | at_qos_0)
        claim[counts & (messages.resent[rows] < subscription.away_until)] = Claim.AWAY
        claim[counts & before_end] = Claim.UNPROMISED
        if subscription.filter.qos:
            claim[after_start & before_end & is_confirmed] = Claim.OWED
        claim[~self._readable(session, rows)] = Claim.DENIED
        return rows, claim

    def _in_time(self, session: Session, subscription: Subscription) -> Ints:
        """The matching messages that can have met the subscription, in ascending order."""
        rows, sent, routed_by = self._matching[subscription.topics]
        start = subscription.maybe_from - self._messages.lag_ns
        end = max(subscription.maybe_until, subscription.away_until)
        if subscription.is_shared and subscription.away_until:
            end = max(end, session.connections[-1].forgotten_by)
        rows = rows[np.searchsorted(routed_by, start) : np.searchsorted(sent, end)]
        return np.sort(rows[self._messages.routed_by[rows] >= start])

    def _readable(self, session: Session, rows: Ints) -> Bools:
        """A session loses what any of the users who resume it may not read."""
        logins = (connection.login for connection in session.connections)
        acls = {tuple(login.readable) for login in logins if login.readable is not None}
        if not acls:
            return np.ones(len(rows), np.bool_)
        topics, place = np.unique(self._messages.topic[rows], return_inverse=True)
        allowed = [
            all(allows(acl, name) for acl in acls)
            for name in map(self._messages.names.__getitem__, topics.tolist())
        ]
        return np.array(allowed, np.bool_)[place]
