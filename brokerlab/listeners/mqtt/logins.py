"""Logging in to the local broker, as the listener or with a client's id."""

import asyncio
import secrets

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.mqtt.sessions import UNKNOWN_USER
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Login, Subscription

UNNAMED_WAIT_S = 0.02
"""How long a new local connection may hold a login back, before its CONNECT says who it is."""
NAMED_WAIT_S = 2.0
_BAD_CREDENTIALS = (0x04, 0x05, 0x86, 0x87)


def made_up_id() -> bytes:
    return b"brokerlab-" + secrets.token_hex(6).encode()


class Logins:
    def __init__(self, context: ReplicaContext, planner: Planner) -> None:
        self._context, self._planner = context, planner
        account = context.config.login
        self._account = Login(b"", account.user.encode(), account.password.encode())
        self._own: BrokerConnection | None = None
        self.taken: set[bytes] = set()
        """Ids that a real client holds on the local broker."""
        self.is_loading = False
        """Then the feed stands still, and the broker has no clients."""

    @property
    def own(self) -> BrokerConnection:
        """The listener's own connection. Its end shows that the broker has restarted."""
        if not (self._own and self._own.is_open):
            raise Diverged("its broker ended the listener's connection")
        return self._own

    async def begin(self) -> None:
        self.close()
        self._own = await self.as_listener()
        self._planner.keeps_shared = await self._keeps_shared()
        await self._own.sync()
        if not self._own.is_open:
            raise Diverged(
                "its broker stopped, or ended one login of the listener at the next, as with "
                "`use_username_as_clientid`, which cannot be replicated"
            )

    async def _keeps_shared(self) -> bool:
        """Try whether a resumed session still has a shared subscription."""
        client = made_up_id()
        group = b"$share/brokerlab/" + client
        first = await self.as_listener(client, expiry_s=5)
        first.subscribe([Subscription(group, 0)])
        await first.leave()
        second = await self.as_listener(client, expiry_s=5)
        second.unsubscribe([group])
        await second.leave(0)
        return second.had_subscription

    async def check_broker(self) -> None:
        """Raises Diverged unless the broker has run without a break since `begin`."""
        await self.own.sync()
        _ = self.own

    async def catch_up(self) -> None:
        if not self.is_loading:
            await self._context.catch_up()

    async def _dial(self) -> BrokerConnection:
        config = self._context.config
        return await BrokerConnection.dial(str(config.brokers[config.broker].address), config.port)

    async def as_listener(self, client: bytes = b"", expiry_s: int = 0) -> BrokerConnection:
        """Without `expiry_s`, it ends any session that has this id."""
        login = self._account._replace(client=client or made_up_id())
        connection = await self._dial()
        if not await connection.log_in(Connect(login, clean=not expiry_s, expiry_s=expiry_s)):
            connection.abort()
            code = connection.objection
            raise Diverged(f"its broker refuses the listener's `login` (code {code:#x})")
        return connection

    async def as_client(
        self, connect: Connect, window: int = codec.MAX_ID, wants_qos_0: bool = False
    ) -> BrokerConnection | None:
        """None if that would push a real client aside. Raises Diverged.

        Where the client's password is unknown or no longer holds, the listener's account serves.
        Mosquitto applies the client's own ACL to the backlog when the client resumes it.
        """
        login = connect.login
        accounts = [login, self._account._replace(client=login.client)]
        if login.user == UNKNOWN_USER:
            del accounts[0]
        for account in accounts:
            connection = await self._dial()
            connection.wants_qos_0 = wants_qos_0
            try:
                if not await self._is_free(login.client):
                    return None
                if await connection.log_in(connect._replace(login=account), window):
                    connection.is_privileged = account is not login
                    return connection
            finally:
                if not connection.is_open:
                    connection.abort()
            if connection.objection not in _BAD_CREDENTIALS:
                break
        await self.check_broker()
        if not await self._is_free(login.client):
            return None
        raise Diverged(f"its broker refuses client {login} (code {connection.objection:#x})")

    def is_here(self, client: bytes) -> bool:
        return client in self.taken or client in self._planner.arrivals

    async def _is_free(self, client: bytes) -> bool:
        """Returns with no wait between its last look at the feed and the caller's CONNECT."""
        started = self._planner.tick()
        while True:
            await self.catch_up()
            now, must_wait = self._planner.tick(), False
            for connection in self._planner.logging_in.values():
                if asked := connection.decoder.asked:
                    is_refused = all(connection.decoder.silent)
                    is_rival = asked.login.client == client and not is_refused
                    must_wait |= is_rival and now - started < NAMED_WAIT_S
                else:
                    must_wait |= now - min(connection.heard_at, started) < UNNAMED_WAIT_S
            if self.is_here(client) or not must_wait:
                return not self.is_here(client)
            await asyncio.sleep(0.001)

    def close(self) -> None:
        if self._own:
            self._own.abort()
