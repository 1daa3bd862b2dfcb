"""The connections that take the place of other brokers' clients on the local broker.

A stand-in has its client's id and login, so the broker's own ACL judges it, and the broker closes
it when the real client arrives. All speak MQTT 5, whose window holds 65,535 deliveries. A visit
is a short-lived stand-in for a client that is connected nowhere.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.held_messages import HeldMessages
from brokerlab.listeners.mqtt.logins import Logins, made_up_id
from brokerlab.listeners.mqtt.operations import Attach, Detach
from brokerlab.listeners.mqtt.planner import Planner, detach
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Login

LINGER_S = 1.0
"""How long a visit stays after it settled messages, since the next would be sent the backlog."""


@dataclass
class _StandIn:
    login: Login
    connection: BrokerConnection
    held: HeldMessages | None = None


class StandIns:
    def __init__(self, logins: Logins, planner: Planner) -> None:
        self._logins, self._planner = logins, planner
        self._attached: dict[bytes, Attach] = {}
        self._open: dict[bytes, _StandIn] = {}
        self._visits: dict[bytes, float] = {}
        """By client, when each may end."""
        self._aliases: dict[Login, BrokerConnection] = {}

    def __contains__(self, client: bytes) -> bool:
        return client in self._attached or client in self._open

    @property
    def visit_count(self) -> int:
        return len(self._visits) + len(self._aliases)

    @property
    def has_work(self) -> bool:
        return any(each.held and each.held.has_work for each in self._open.values())

    def connections(self) -> list[BrokerConnection]:
        return [*(each.connection for each in self._open.values()), *self._aliases.values()]

    def open_for(self, login: Login) -> BrokerConnection | None:
        stand_in = self._open.get(login.client)
        is_open = stand_in and stand_in.login == login and stand_in.connection.is_open
        return stand_in.connection if stand_in and is_open else None

    def give_way(self, client: bytes) -> None:
        """The real client is on the local broker."""
        self._logins.taken.add(client)
        self._attached.pop(client, None)
        self._drop(client)

    async def attach(self, attach: Attach) -> None:
        login, client = attach.login, attach.login.client
        await self.trim([client])
        await self._leave(client)
        self._logins.taken.discard(client)
        self._attached[client] = attach
        if not attach.at_once:
            return
        if attach.is_new and attach.expiry_s:
            connection = await self._log_in(login, attach.expiry_s, attach.receives)
            if not (connection and connection.resumed):
                return
            self._drop(client)
        # Mosquitto never saves a session while its latest login was a clean start.
        if attach.wipe and (wiper := await self._logins.as_client(Connect(login))):
            await wiper.leave()
        if attach.expiry_s or not attach.wipe:
            connection = await self._log_in(login, attach.expiry_s, attach.receives)
            if connection and attach.unreleased and not attach.wipe:
                connection.release(attach.unreleased)
                await connection.sync()

    async def detach(self, leaving: Detach) -> None:
        login, client = leaving.login, leaving.login.client
        connection = None
        if leaving.expiry_s and client in self._attached:
            connection = await self.connection_for(login)
        await self._hand_back(leaving, connection)
        self._attached.pop(client, None)
        self._logins.taken.discard(client)

    async def _hand_back(self, leaving: Detach, connection: BrokerConnection | None) -> None:
        client = leaving.login.client
        if connection:
            connection.subscribe(leaving.shared)
            await self._flush([client])
        await self._leave(client, leaving.expiry_s)
        if connection and leaving.as_version:
            connect = Connect(leaving.login, leaving.as_version, clean=False)
            if again := await self._logins.as_client(connect):
                await again.leave()

    async def connection_for(self, login: Login, receives: bool = False) -> BrokerConnection | None:
        """One with the client's id. None if a real client, or another login, has that id."""
        client = login.client
        if stand_in := self._open.get(client):
            if stand_in.connection.is_open:
                return stand_in.connection if stand_in.login == login else None
            await self._logins.check_broker()
            if not stand_in.connection.objection:
                self._logins.taken.add(client)
            self._drop(client)
        attach, session = self._attached.get(client), self._planner.state.sessions.get(client)
        owner = attach or session
        if self._logins.is_here(client) or (owner and owner.login != login):
            return None
        if attach:
            connection = await self._log_in(login, attach.expiry_s, attach.receives)
        else:
            expiry_s = session.remaining_s(self._planner.tick()) if session else 0
            if connection := await self._log_in(login, expiry_s, receives):
                self._visits[client] = 0
        if connection and session and session.expiry_s:
            connection.subscribe(session.filters(shared=True))  # the login may have ended them
        return connection

    async def alias_for(self, login: Login) -> BrokerConnection:
        """One with the client's account and a made-up id."""
        connection = self._aliases.get(login)
        while not (connection and connection.is_open):
            connection = await self._logins.as_client(Connect(login._replace(client=made_up_id())))
        connection.is_alias = True
        self._aliases[login] = connection
        return connection

    async def _log_in(self, login: Login, expiry_s: int, receives: bool) -> BrokerConnection | None:
        connect = Connect(login, clean=False, expiry_s=expiry_s)
        if connection := await self._logins.as_client(connect, codec.MAX_ID if receives else 1):
            held = HeldMessages(connection) if receives and expiry_s else None
            self._open[login.client] = _StandIn(login, connection, held)
        return connection

    async def settle(self, login: Login, keys: list[int], are_twins: bool) -> None:
        client = login.client
        if client not in self._attached and not await self._visit_to_settle(login):
            return
        if (stand_in := self._open.get(client)) and stand_in.held:
            stand_in.held.settle(keys, are_twins)

    async def _visit_to_settle(self, login: Login) -> bool:
        client, planner = login.client, self._planner
        session = planner.state.sessions.get(client)
        if not (session and session.expiry_s):
            return False
        if not ((stand_in := self._open.get(client)) and stand_in.held):
            # While its shared subscriptions are renewed, a local client's message could miss it.
            if session.groups and planner.has_local_clients():
                return False
            await self._end_visit(client)
            if not (connection := await self.connection_for(login, receives=True)):
                return False
            await connection.sync()
        self._visits[client] = planner.tick() + LINGER_S
        return True

    async def end_visits(self, *, lingering: bool = False) -> None:
        """All that was published through them must have been answered."""
        now = self._planner.tick()
        over = [client for client, until in self._visits.items() if lingering or until <= now]
        aliases, self._aliases = self._aliases.values(), {}
        await asyncio.gather(*map(self._end_visit, over), *(each.leave() for each in aliases))

    async def _end_visit(self, client: bytes) -> None:
        if not (stand_in := self._open.get(client)):
            return
        session = self._planner.state.sessions.get(client)
        if session and session.expiry_s and stand_in.connection.is_open:
            leaving = detach(session, self._planner.tick())._replace(login=stand_in.login)
            await self._hand_back(leaving, stand_in.connection)
        else:
            await self._leave(client)

    async def _leave(self, client: bytes, expiry_s: int | None = None) -> None:
        if stand_in := self._open.get(client):
            await stand_in.connection.leave(expiry_s)
        self._drop(client)

    def _drop(self, client: bytes) -> None:
        self._visits.pop(client, None)
        if stand_in := self._open.pop(client, None):
            stand_in.connection.abort()

    def _holding(self, clients: Iterable[bytes] | None) -> dict[bytes, HeldMessages]:
        found = ((c, self._open.get(c)) for c in (self._open if clients is None else clients))
        return {client: stand_in.held for client, stand_in in found if stand_in and stand_in.held}

    def _with_groups(self, clients: Iterable[bytes]) -> set[bytes]:
        """These and their shared groups' other members, whose copies are counted together."""
        ledger, found = self._planner.ledger, set(clients)
        sessions = (ledger.sessions[client] for client in found & ledger.sessions.keys())
        groups = {group for session in sessions for group in session.groups}
        return found | {each.login.client for group in groups for each in ledger.members[group]}

    async def trim(self, clients: Iterable[bytes] | None = None) -> None:
        """Acknowledge what the real clients have settled."""
        work = []
        for client, held in self._holding(clients and self._with_groups(clients)).items():
            if held.has_work:
                work.append((client, held, held.connection.arrived))
                held.connection.arrived = []
        if work:
            await self._logins.catch_up()  # some may be a local client's, and not yet in the ledger
        group_keys: dict[bytes, set[int]] = {}
        for client, held, arrived in work:
            session = self._planner.state.sessions.get(client)
            keys = held.trim(arrived, partial(self._planner.owed_so_far, session))
            if session:
                for group in session.groups:
                    group_keys.setdefault(group, set()).update(keys)
        for group, keys in group_keys.items():
            sessions = self._planner.ledger.members[group]
            holding = self._holding(each.login.client for each in sessions)
            members = {each: holding.get(each.login.client) for each in sessions}
            for key in keys:
                if any(key in each.owed for each in sessions):
                    owed = {each: self._planner.owed_so_far(each, key) for each in sessions}
                    HeldMessages.trim_group(members, owed, key)

    async def _flush(self, clients: Iterable[bytes] | None) -> None:
        holding = {c: held for c, held in self._holding(clients).items() if not held.is_flushed}
        for _ in range(3):  # for the deliveries, then the PUBRELs, then the last acknowledgements
            for answered in [held.connection.sync() for held in holding.values()]:
                await answered
            await self.trim(holding)
        for held in holding.values():
            held.is_flushed = True

    async def flush(self) -> None:
        """Have the broker hold just what the operations so far leave there."""
        for attach in list(self._attached.values()):
            if attach.expiry_s and not self.open_for(attach.login):
                await self._reattach(attach)
        await self._flush(None)

    async def _reattach(self, attach: Attach) -> None:
        """Something that came to the broker's own address has taken the stand-in's id."""
        self._drop(attach.login.client)
        self._logins.taken.discard(attach.login.client)
        await self.connection_for(attach.login)

    def close(self) -> None:
        for connection in self.connections():
            connection.abort()
        for each in (self._attached, self._open, self._visits, self._aliases):
            each.clear()
