"""A copy as it stood at one position in the feed: made by a donor, and read by its peer."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from brokerlab.listeners.mqtt.activity import Changes
from brokerlab.listeners.mqtt.encoding import VERSION, Version, decode, encode
from brokerlab.listeners.mqtt.inventory import BrokerReader, Inventory, at_once
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.ledger import Ledger
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.reconcile import assign_shared, reconcile
from brokerlab.listeners.mqtt.retained_order import Entry
from brokerlab.listeners.mqtt.sessions import Owed
from brokerlab.listeners.mqtt.state import Connection, State
from brokerlab.listeners.replica import Diverged, Snapshot
from brokerlab.protocols.mqtt.codec import Content, Subscription

PART_BYTES = 1 << 20
PART_ENTRIES = 20_000
_MESSAGE_OVERHEAD_BYTES = 100


class _State(msgspec.Struct, tag="state"):
    """Without backlogs. Stream ids take 80 bits, which MessagePack's integers cannot hold."""

    state: State
    connections: list[tuple[str, bool, Connection]]
    """Each with its stream id, and whether it holds its client's session."""


class _Messages(msgspec.Struct, tag="messages"):
    """The next of the messages that backlogs refer to by position."""

    messages: list[Message]


class _Backlog(msgspec.Struct, tag="backlog"):
    """The next of one session's messages: each a message's position, and a subscription's."""

    client: bytes
    subscriptions: list[Subscription]
    entries: list[tuple[int, int]]


class _Retained(msgspec.Struct, tag="retained"):
    messages: list[Content]


class _End(msgspec.Struct, tag="end"):
    least_counts: dict[bytes, int]
    retained_order: list[Entry]


_Part = _State | _Messages | _Backlog | _Retained | _End


@dataclass
class Copy:
    state: State
    retained: list[Content] = field(default_factory=list)
    least_counts: dict[bytes, int] = field(default_factory=dict)
    """By client, how many messages any broker that is loaded with this must hold."""
    retained_order: list[Entry] = field(default_factory=list)


class Donation(Snapshot):
    """The broker is read after that position, and the ledger tells what came later.

    Retained messages may be newer. Replay from that position sets them right.
    """

    def __init__(self, planner: Planner, reader: BrokerReader, backlog_limit: int) -> None:
        self.state = encode(VERSION)
        self._planner, self._reader, self._backlog_limit = planner, reader, backlog_limit
        planner.tick()
        self._copy = Copy(_from_part(decode(encode(_to_part(planner.state)), _State)))
        self._copy.retained_order = planner.retained_order.entries()
        for client, session in planner.state.sessions.items():
            copied = self._copy.state.sessions[client]
            copied.owed = {
                key: [Owed(each.order, each.message, each.via) for each in alike]
                for key, alike in session.owed.items()
            }
        self._changes = planner.record_changes()
        self._is_read = asyncio.Event()

    async def read(self) -> None:
        inventory = await self._reader.read(at_once)
        self._planner.activity.stop(self._changes)
        await asyncio.to_thread(self._correct, inventory)
        self._is_read.set()

    def _correct(self, inventory: Inventory) -> None:
        copy = self._copy
        ledger = Ledger(copy.state.sessions, self._backlog_limit)
        reconcile(ledger, inventory, self._changes, with_qos_0=True)
        for session in ledger.sessions.values():
            if session.is_cut_short:
                raise Diverged(
                    f"it cannot read all that client {session.login} is owed, and no broker can "
                    "rejoin until that client has taken some; give the listener a `database`, "
                    "and a larger `backlog_limit`"
                )
        assign_shared(ledger)
        copy.state.now, copy.retained = inventory.at, inventory.retained
        copy.least_counts = _least_counts(ledger, inventory, self._changes)

    async def parts(self) -> AsyncIterator[bytes]:
        await self._is_read.wait()
        for part in _parts(self._copy):
            yield encode(part)

    def close(self) -> None:
        self._planner.activity.stop(self._changes)


async def receive(header: bytes, parts: AsyncIterator[bytes]) -> Copy:
    """Raises Diverged."""
    decode(header, Version)  # type: ignore[arg-type]
    copy, is_whole = Copy(State()), False
    messages: list[tuple[int, Message]] = []
    async for data in parts:
        part: _Part = decode(data, _Part)  # type: ignore[arg-type]
        match part:
            case _State():
                copy.state = _from_part(part)
                for session in copy.state.sessions.values():
                    session.owed_count, session.owes_qos_0, session.is_saved = 0, False, False
            case _Messages():
                messages += [(key_of(message.content), message) for message in part.messages]
            case _Backlog():
                session = copy.state.sessions[part.client]
                for position, via in part.entries:
                    key, message = messages[position]
                    owed = Owed(session.owed_count - (1 << 62), message, part.subscriptions[via])
                    session.owe(key, owed)
                    session.owes_qos_0 = session.owes_qos_0 or not owed.qos
            case _Retained():
                copy.retained += part.messages
            case _End():
                copy.least_counts, copy.retained_order = part.least_counts, part.retained_order
                is_whole = True
    if not is_whole:
        raise Diverged("the snapshot ended early")
    return copy


def _least_counts(ledger: Ledger, inventory: Inventory, changes: Changes) -> dict[bytes, int]:
    counts = {}
    for client in inventory.sessions.keys() & ledger.sessions.keys() - changes.clients:
        counts[client] = sum(
            not changes.total(inventory.keys[number])
            for number, content, qos, _, _ in inventory.sessions[client].deliveries
            if qos and not content.expiry_s
        )
    return counts


def _to_part(state: State) -> _State:
    connections = [
        (str(stream), each.session is not None, replace(each, session=None))
        for stream, each in state.connections.items()
    ]
    sessions = {
        client: replace(each, holder=None, owed={}) for client, each in state.sessions.items()
    }
    return _State(replace(state, connections={}, sessions=sessions), connections)


def _from_part(part: _State) -> State:
    state = part.state
    for stream, has_session, connection in part.connections:
        state.connections[int(stream)] = connection
        if has_session and connection.connect:
            connection.session = state.sessions[connection.connect.login.client]
            connection.session.holder = int(stream)
    return state


def _parts(copy: Copy) -> Iterator[_Part]:
    yield _to_part(copy.state)
    positions: dict[Message, int] = {}
    for client, session in copy.state.sessions.items():
        backlog = [owed for _, owed in session.backlog()]
        new = [m for m in dict.fromkeys(owed.message for owed in backlog) if m not in positions]
        positions.update((message, at) for at, message in enumerate(new, len(positions)))
        for portion in _portions([message.content for message in new]):
            yield _Messages(new[portion])
        for start in range(0, len(backlog), PART_ENTRIES):
            vias: dict[Subscription, int] = {}
            entries = [
                (positions[owed.message], vias.setdefault(owed.via, len(vias)))
                for owed in backlog[start : start + PART_ENTRIES]
            ]
            yield _Backlog(client, list(vias), entries)
    for portion in _portions(copy.retained):
        yield _Retained(copy.retained[portion])
    yield _End(copy.least_counts, copy.retained_order)


def _portions(contents: list[Content]) -> Iterator[slice]:
    start = size = 0
    for end, content in enumerate(contents, 1):
        size += len(content.payload) + len(content.properties) + _MESSAGE_OVERHEAD_BYTES
        if size >= PART_BYTES or end == len(contents):
            yield slice(start, end)
            start, size = end, 0
