"""What a broker holds, in the short form that listeners exchange and compare."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from brokerlab.listeners.mqtt.activity import Changes
from brokerlab.listeners.mqtt.inventory import Inventory
from brokerlab.listeners.mqtt.keys import digest, key_of
from brokerlab.listeners.mqtt.ledger import Ledger
from brokerlab.listeners.mqtt.reconcile import stored_form
from brokerlab.listeners.mqtt.sessions import Session
from brokerlab.protocols.mqtt.codec import Content, Subscription

EXPIRING_S = 10
"""What has less time left may be gone from one broker and not yet from another."""
SHARED = b"\0shared"
"""Stands for all members of shared groups, since each broker picks among them by itself."""
_EXPIRING = 0
_KEY_BYTES = 8


class Backlog(msgspec.Struct, array_like=True):
    """The keys of a session's QoS 1 and 2 messages, eight bytes each."""

    held: bytes = b""
    maybe: bytes = b""
    """Those about to expire, and those that the ledger expects and no reading has shown."""


class Listing(msgspec.Struct):
    subscriptions: dict[bytes, list[Subscription]] = {}
    """By client, for every persistent session."""
    backlogs: dict[bytes, Backlog] = {}
    unsure: set[bytes] = set()
    """Sessions that were changing or about to expire."""
    retained: dict[int, int] = {}
    """The digest of each message, by that of its topic."""


class Difference(NamedTuple):
    """One thing that the local broker lacks, or has and a peer does not."""

    what: str
    """`session`, `subscriptions`, `messages` or `retained`."""
    is_lacking: bool
    client: bytes = b""
    key: int = 0


def list_sessions(ledger: Ledger, inventory: Inventory, changes: Changes) -> Listing:
    """The ledger must have been reconciled with this reading."""
    listing = Listing(unsure=set(changes.clients))
    held: dict[bytes, list[int]] = defaultdict(list)
    maybe: dict[bytes, list[int]] = defaultdict(list)
    for client, session in ledger.sessions.items():
        owner = SHARED if session.groups else client
        is_ending = session.holder is None and session.remaining_s(inventory.at) <= EXPIRING_S
        if client in changes.clients or is_ending:
            listing.unsure |= {client, owner} if session.expiry_s else {client}
        if not session.expiry_s or _is_lost(session, inventory):
            continue
        listing.subscriptions[client] = stored_form(session.filters(shared=False))
        if client in inventory.sessions:
            for number, content, qos, _, _ in inventory.sessions[client].deliveries:
                if qos:
                    keys = maybe if _is_expiring(content) else held
                    keys[owner].append(inventory.keys[number])
        else:
            delivered = session.in_flight.values()
            held[owner] += [key_of(each) for each in delivered if _is_lasting(each)]
        if client not in inventory.sessions or inventory.is_partial(client):
            maybe[owner] += [key for key, alike in session.owed.items() for _ in alike]
    for owner in held.keys() | maybe.keys():
        listing.backlogs[owner] = Backlog(_pack(held[owner]), _pack(maybe[owner]))
    return listing


def list_retained(retained: list[Content]) -> dict[int, int]:
    """Each broker has its own $SYS, so those topics are left out."""
    return {
        digest(each.topic): _EXPIRING if _is_expiring(each) else digest(each.payload)
        for each in retained
        if not each.topic.startswith(b"$SYS")
    }


def _is_lost(session: Session, inventory: Inventory) -> bool:
    """Whether the database lacks a session that a stand-in holds, and so must be in it."""
    has_stand_in = session.holder is not None and session.broker != inventory.broker
    is_missing = inventory.has_database and session.login.client not in inventory.sessions
    return has_stand_in and is_missing


def _is_expiring(content: Content) -> bool:
    return 0 < content.expiry_s <= EXPIRING_S


def _is_lasting(content: Content) -> bool:
    return not (content.expiry_s or content.topic.startswith(b"$SYS"))


def _pack(keys: list[int]) -> bytes:
    return array("Q", keys).tobytes()


def _count(*packed: bytes) -> Counter[int]:
    return Counter(array("Q", b"".join(packed)))


def _without_common_run(one: Backlog, other: Backlog) -> tuple[Backlog, Backlog]:
    """Two readings of a queue differ mostly at its ends, and counting a long one takes seconds."""
    ours, theirs = one.held, other.held
    our_start = max(ours.find(theirs[:_KEY_BYTES]), 0)
    their_start = 0 if our_start else max(theirs.find(ours[:_KEY_BYTES]), 0)
    size = min(len(ours) - our_start, len(theirs) - their_start)
    is_common = ours[our_start : our_start + size] == theirs[their_start : their_start + size]
    if not is_common or (our_start + their_start) % _KEY_BYTES:
        return one, other
    return (
        Backlog(ours[:our_start] + ours[our_start + size :], one.maybe),
        Backlog(theirs[:their_start] + theirs[their_start + size :], other.maybe),
    )


def differences(own: Listing, peer: Listing) -> dict[Difference, int]:
    """Each with the number of copies by which the two differ."""
    found = dict.fromkeys([*_of_sessions(own, peer), *_of_retained(own, peer)], 1)
    for client in (own.backlogs.keys() | peer.backlogs.keys()) - own.unsure - peer.unsure:
        here, there = own.backlogs.get(client, Backlog()), peer.backlogs.get(client, Backlog())
        is_on_both = client in own.subscriptions and client in peer.subscriptions
        if here.held == there.held or not (is_on_both or client == SHARED):
            continue
        here, there = _without_common_run(here, there)
        for is_lacking, having, other in (True, there, here), (False, here, there):
            for key, count in (_count(having.held) - _count(other.held, other.maybe)).items():
                found[Difference("messages", is_lacking, client, key)] = count
    return found


def _of_sessions(own: Listing, peer: Listing) -> Iterator[Difference]:
    for client in (own.subscriptions.keys() | peer.subscriptions.keys()) - own.unsure - peer.unsure:
        here, there = own.subscriptions.get(client), peer.subscriptions.get(client)
        if here is None or there is None:
            yield Difference("session", here is None, client)
        elif here != there:
            yield Difference("subscriptions", bool(set(there) - set(here)), client)


def _of_retained(own: Listing, peer: Listing) -> Iterator[Difference]:
    if own.retained == peer.retained:
        return
    for topic in own.retained.keys() | peer.retained.keys():
        here, there = own.retained.get(topic), peer.retained.get(topic)
        if here != there and _EXPIRING not in (here, there):
            yield Difference("retained", here is None, key=topic)
