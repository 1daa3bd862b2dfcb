"""Correcting the ledger by a reading of the local broker, which is what counts."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from itertools import filterfalse
from typing import NamedTuple

from brokerlab.brokers.mosquitto_database import Delivery, StoredSession
from brokerlab.listeners.mqtt.activity import Changes
from brokerlab.listeners.mqtt.inventory import Inventory
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.ledger import Ledger
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.routes import matches
from brokerlab.listeners.mqtt.sessions import UNKNOWN_USER, Owed, Session
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Login, Subscription

_BEFORE_THE_FEED = 1 << 61
"""Keeps the serials of messages that were read apart from those of messages that were seen."""
_STORED_OPTIONS = codec.QOS_BITS | codec.NO_LOCAL | codec.RETAIN_AS_PUBLISHED


class Survey(NamedTuple):
    """A session's backlog as it was read, beside the ledger's."""

    found: Counter[int]
    """How many messages have each key."""
    doubtful: list[int]
    """Those keys for which the ledger may be wrong."""


def survey(session: Session, inventory: Inventory, with_qos_0: bool) -> Survey:
    """The part of a correction that takes seconds for a long backlog. A thread may do it."""
    deliveries = _deliveries(session, inventory, with_qos_0)
    found, doubtful = Counter(inventory.keys[each.number] for each in deliveries), []
    for key, count in found.items():
        alike = session.owed.get(key, ())
        if len(alike) <= count:
            for owed in alike:
                owed.message.accepted = True
        if len(alike) != count or session.groups:
            doubtful.append(key)
    return Survey(found, doubtful)


def _deliveries(session: Session, inventory: Inventory, with_qos_0: bool) -> list[Delivery]:
    deliveries = inventory.sessions[session.login.client].deliveries
    return deliveries if with_qos_0 else [each for each in deliveries if each.qos]


def reconcile(
    ledger: Ledger,
    inventory: Inventory,
    changes: Changes,
    with_qos_0: bool,
    surveys: Mapping[Session, Survey] | None = None,
) -> None:
    """`changes` is all that may lie between the ledger and the reading, in either direction."""
    for client, session in list(ledger.sessions.items()):
        if client in changes.clients:
            continue
        session.is_saved = client in inventory.sessions and client not in inventory.visited
        if client in inventory.gone and session.holder is None:
            ledger.remove(session)
    # Correcting only some members of a shared group would count its messages twice.
    changing = (s for client, s in ledger.sessions.items() if client in changes.clients)
    busy_groups = {group for each in changing if each.expiry_s for group in each.groups}
    messages: dict[int, Message] = {}
    for client, stored in inventory.sessions.items():
        if client in changes.clients:
            continue
        if client not in ledger.sessions:
            ledger.add(_foreign_session(client, stored, inventory.at))
        if (known := ledger.sessions.get(client)) and known.expiry_s:
            if known.is_saved:
                _correct_subscriptions(ledger, known, stored)
            if not known.groups & busy_groups:
                made = (surveys or {}).get(known) or survey(known, inventory, with_qos_0)
                _Backlog(known, inventory, messages, with_qos_0, made).correct(changes)


def ends_at(stored: StoredSession, now: float) -> float:
    """When a session ends if its client stays away, by the planner's clock."""
    if stored.ends_unix_s:
        return now + stored.ends_unix_s - time.time()
    return math.inf if stored.expiry_s == codec.NEVER else now + stored.expiry_s


def stored_form(subscriptions: list[Subscription]) -> list[Subscription]:
    return sorted(each._replace(options=each.options & _STORED_OPTIONS) for each in subscriptions)


def _foreign_session(client: bytes, stored: StoredSession, now: float) -> Session:
    login = Login(client, UNKNOWN_USER)
    return Session(login, codec.V311, stored.expiry_s, ends_at=ends_at(stored, now), is_saved=True)


def _correct_subscriptions(ledger: Ledger, session: Session, stored: StoredSession) -> None:
    known = session.filters(shared=False)
    if stored_form(known) != sorted(stored.subscriptions.values()):
        ledger.unsubscribe(session, [each.filter for each in known])
        ledger.subscribe(session, stored.subscriptions.values())


def _is_predicted(owed: Owed) -> bool:
    return owed.via.is_shared and owed.message.serial > 0


class _Backlog:
    def __init__(
        self,
        session: Session,
        inventory: Inventory,
        messages: dict[int, Message],
        with_qos_0: bool,
        surveyed: Survey,
    ) -> None:
        self._session, self._inventory, self._messages = session, inventory, messages
        self._with_qos_0 = with_qos_0
        self._found, self._doubtful = surveyed

    def correct(self, changes: Changes) -> None:
        session, found = self._session, self._found
        copies = max(len(session.subscriptions), 1)  # one publish may match every filter
        is_partial = self._inventory.is_partial(session.login.client)
        wanted: dict[int, int] = {}
        must_rebuild = False
        for key in {*self._doubtful, *filterfalse(found.__contains__, session.owed)}:
            alike, count = session.owed.get(key, ()), found.get(key, 0)
            # What every member of a group was owed must become this member's alone.
            if count and session.groups and any(map(_is_predicted, alike)):
                must_rebuild = True
            if len(alike) == count:
                continue
            least = count - changes.total(key) * copies
            most = count + changes.keys.get(key, 0) * copies
            if len(alike) < least:
                wanted[key], must_rebuild = least, True
            elif len(alike) > most and not is_partial:
                wanted[key] = most
        session.is_cut_short = is_partial and (session.is_cut_short or must_rebuild)
        for key, count in wanted.items():
            session.keep_newest(key, count)
        if must_rebuild:
            self._rebuild({key: len(alike) for key, alike in session.owed.items()} | wanted)

    def _rebuild(self, wanted: dict[int, int]) -> None:
        """Put the backlog in the broker's order, with what was not read before and after."""
        read: list[tuple[int, Owed]] = []
        previous = None
        for delivery in _deliveries(self._session, self._inventory, self._with_qos_0):
            key = self._inventory.keys[delivery.number]
            if wanted.get(key):
                wanted[key] -= 1
                read.append((key, self._owed(delivery, is_repeat=delivery.number == previous)))
            previous = delivery.number
        known = self._session.backlog()
        first_read = next((owed.order for key, owed in known if key in self._found), -math.inf)
        older: list[tuple[int, Owed]] = []
        newer: list[tuple[int, Owed]] = []
        for key, owed in reversed(known):
            if wanted.get(key):
                wanted[key] -= 1
                (older if owed.order < first_read else newer).append((key, owed))
        backlog = [*reversed(older), *read, *reversed(newer)]
        for order, (_, owed) in enumerate(backlog, -len(backlog)):
            owed.order = order
        self._session.set_backlog(backlog)

    def _owed(self, delivery: Delivery, is_repeat: bool) -> Owed:
        number, content, qos, retain, identifier = delivery
        group = self._group_of(content.topic, is_repeat)
        if group or not (message := self._messages.get(number)):
            message = Message(content, None, number - _BEFORE_THE_FEED, self._inventory.at, True)
        if not group:
            self._messages[number] = message
        options = qos | (codec.RETAIN_AS_PUBLISHED if retain else 0)
        return Owed(0, message, Subscription(group, options, identifier))

    def _group_of(self, topic: bytes, is_repeat: bool) -> bytes:
        """The shared filter through which a message came, if any."""
        group = next((each for each in self._session.groups if matches(each, topic)), b"")
        if group and not is_repeat:
            own_filters = self._session.filters(shared=False)
            if any(matches(each.filter, topic) for each in own_filters):
                return b""
        return group


def assign_shared(ledger: Ledger) -> None:
    """Leave each shared group's message with one member, where no reading showed which has it."""
    for group, members in ledger.members.items():
        read = Counter[int]()
        candidates: dict[Message, tuple[int, list[Session]]] = {}
        for member in members:
            for key, owed in member.backlog():
                if owed.via.filter == group:
                    candidates.setdefault(owed.message, (key, []))[1].append(member)
        in_flight = {m: {key_of(content) for content in m.in_flight.values()} for m in members}
        for key, holders in candidates.values():
            if len(holders) == 1 and holders[0].is_saved:
                read[key] += 1
        for message, (key, holders) in candidates.items():
            keeper: Session | None
            keeper = min(holders, key=lambda m: (not m.is_saved, key not in in_flight[m]))
            if not keeper.is_saved and read[key] > 0:
                read[key] -= 1
                keeper = None
            for holder in holders:
                if holder is not keeper:
                    holder.take(key, Owed(0, message, Subscription(group, 0)).is_same_delivery)
