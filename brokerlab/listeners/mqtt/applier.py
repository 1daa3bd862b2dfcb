"""Carries the ledger's operations out on the local broker, as the clients themselves.

A replay connection has its client's id and login, so the broker's own ACL judges it, and the
broker closes it when the real client arrives. All speak MQTT 5, whose window holds any backlog.
"""

import asyncio
import math
import secrets
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.held_messages import Shadow
from brokerlab.listeners.mqtt.operations import (
    Arrive,
    Attach,
    Detach,
    Message,
    Operation,
    Settle,
    Subscribe,
    Unsubscribe,
)
from brokerlab.listeners.mqtt.planner import Planner
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.protocols.mqtt.codec import Connect, Login

KNOCK_S = 0.02
"""How long a new local connection may hold a login of ours back, before it says who it is."""
NAMED_KNOCK_S = 2.0
MAX_VISITS = 200
MAX_UNANSWERED = 10_000


def made_up_id() -> bytes:
    return b"brokerlab-" + secrets.token_hex(6).encode()


class Applier:
    def __init__(self, around: ReplicaContext, planner: Planner) -> None:
        self._around, self._planner = around, planner
        self._attached: dict[bytes, Attach] = {}
        self._links: dict[Login, BrokerConnection] = {}
        self._logins: dict[bytes, Login] = {}
        """Of the links that bear a client's own id."""
        self._shadows: dict[bytes, Shadow] = {}
        self._visits: set[Login] = set()
        """Links that last only as long as the batch."""
        self._taken: set[bytes] = set()
        """Ids that a real client holds on the local broker."""
        self._barred: set[Login] = set()
        self._busy: dict[BrokerConnection, Login | None] = {}
        self._retaining: dict[bytes, BrokerConnection] = {}
        self._retained: dict[bytes, Message] = {}
        """By topic, the last that this batch has had retained."""
        self._own: BrokerConnection | None = None
        self._pinged = 0.0
        self.is_loading = False
        """Then the feed stands still, and the broker has no clients."""

    async def _catch_up(self) -> None:
        if not self.is_loading:
            await self._around.catch_up()

    async def dial(self) -> BrokerConnection:
        config = self._around.config
        return await BrokerConnection.dial(str(config.brokers[config.broker].address), config.port)

    async def as_listener(self, client: bytes = b"") -> BrokerConnection:
        account, link = self._around.config.login, await self.dial()
        login = Login(client or made_up_id(), account.user.encode(), account.password.encode())
        if not await link.log_in(Connect(login)):
            link.abort()
            raise Diverged(f"its broker refuses the listener's `login` (code {link.objection:#x})")
        return link

    async def begin(self) -> None:
        """A connection of our own, whose end shows that the broker has restarted."""
        if self._own:
            self._own.abort()
        self._own = await self.as_listener()

    async def _check_broker(self) -> None:
        if own := self._own:
            await own.sync()
            if not own.is_open:
                self._own = None
                raise Diverged("its broker ended the listener's connection")

    async def apply(self, operations: Sequence[Operation]) -> None:
        for kind, run in groupby(operations, type):
            some: list[Any] = list(run)
            if kind is Message:
                await self._publish(some)
            elif kind is Settle:
                for login, keys in some:
                    if shadow := self._shadows.get(login.client):
                        shadow.settle(keys)
            elif kind is Detach:  # a failover brings these by the thousand
                await self._sync()
                await asyncio.gather(*map(self._detach, some))
            else:
                for operation in some:
                    await self._change(operation)
        await self._mend_retained()
        await self._end_visits()
        await self._trim(list(self._shadows))

    async def _change(self, operation: Attach | Arrive | Subscribe | Unsubscribe) -> None:
        login, client = operation.login, operation.login.client
        if isinstance(operation, Arrive):
            self._planner.arrivals[client] -= 1
            if not self._planner.arrivals[client]:
                del self._planner.arrivals[client]
            self._taken.add(client)
            self._attached.pop(client, None)
            await self._sync()
            self._drop(client)
        elif isinstance(operation, Attach):
            await self._attach(operation)
        else:
            await self._sync()
            if not (link := await self._as_client(login)):
                self._warn_of_haste(login)
            elif isinstance(operation, Subscribe):
                link.subscribe(operation.subscriptions)
                await link.sync()
            else:
                link.unsubscribe(operation.filters)
                await link.sync()

    def _warn_of_haste(self, login: Login) -> None:
        if login not in self._barred:
            self._around.warn(
                f"client {login} came to {self._around.config.broker} before the newest changes to "
                "its session did: it may lack a subscription, or get messages twice"
            )

    async def _attach(self, attach: Attach) -> None:
        login = attach.login
        if attach.at_once or login.client in self._logins:
            await self._sync()
            await self._trim([login.client])
            await self._leave(login.client)
        self._taken.discard(login.client)
        self._barred.discard(login)
        self._attached[login.client] = attach
        if attach.at_once and (link := await self._as_client(login, wipe=attach.wipe)):
            link.unsubscribe(attach.shared)
            link.release(() if attach.wipe else attach.unreleased)
            self._busy[link] = login

    async def _detach(self, detach: Detach) -> None:
        login, client = detach.login, detach.login.client
        wanted = detach.expiry_s and client in self._attached
        link = await self._as_client(login) if wanted else self._links.get(login)
        if link and detach.expiry_s:
            link.subscribe(detach.shared)
            await link.sync()
            await self._trim([client])
            await link.sync()  # brings the PUBRELs, which are answered before we leave
        elif wanted:
            self._warn_of_haste(login)
        await self._leave(client, detach.expiry_s)
        if link and detach.as_version:
            asked = Connect(login, detach.as_version, clean=False)
            if again := await self._log_in(asked):
                await again.leave()
        self._attached.pop(client, None)
        self._taken.discard(client)
        self._barred.discard(login)

    async def _leave(self, client: bytes, expiry_s: int | None = None) -> None:
        if login := self._logins.get(client):
            await self._links[login].leave(expiry_s)
        self._drop(client)

    def _drop(self, client: bytes) -> None:
        self._shadows.pop(client, None)
        if login := self._logins.pop(client, None):
            self._visits.discard(login)
            self._links.pop(login).abort()

    async def _as_client(self, login: Login, wipe: bool = False) -> BrokerConnection | None:
        """None if that would push a real client aside, or the broker refuses the login."""
        client = login.client
        if held_as := self._logins.get(client):
            link = self._links[held_as]
            if link.is_open:
                return link if held_as == login else None
            await self._check_broker()
            if not link.objection:
                self._taken.add(client)
            self._drop(client)
        attach, session = self._attached.get(client), self._planner.state.sessions.get(client)
        owner = attach or session
        if owner and owner.login != login:
            return None
        visit_s = session.remaining_s(self._planner.tick()) if session else 0
        expiry_s = attach.expiry_s if attach else visit_s
        opened = await self._log_in(Connect(login, clean=wipe, expiry_s=expiry_s))
        if opened:
            self._links[login], self._logins[client] = opened, login
            if not attach:
                self._visits.add(login)
            elif expiry_s:
                self._shadows[client] = Shadow(opened, attach.with_properties)
        return opened

    async def _log_in(
        self, connect: Connect, stands_for: Login | None = None
    ) -> BrokerConnection | None:
        login = stands_for or connect.login
        if login in self._barred or self._is_here(connect.login.client):
            return None
        link = await self.dial()
        try:
            if await self._is_free(connect.login.client) and await link.log_in(connect):
                return link
        finally:
            if not link.is_open:
                link.abort()
        if link.objection:
            self._barred.add(login)
            self._around.warn(
                f"{self._around.config.broker} refuses the login of client {login} (code "
                f"{link.objection:#x}), so it lacks that client's messages and session; give all "
                "brokers the same users"
            )
        else:
            await self._check_broker()
        return None

    def _is_here(self, client: bytes) -> bool:
        return client in self._taken or client in self._planner.arrivals

    async def _is_free(self, client: bytes) -> bool:
        """Returns with no wait between its last look at the wire and the caller's CONNECT."""
        started = self._planner.tick()
        while True:
            await self._catch_up()
            now, wait = self._planner.tick(), False
            for knock in self._planner.knocking.values():
                if asked := knock.conversation.asked:
                    refused = all(knock.conversation.silent)
                    named = asked.login.client == client and not refused
                    wait |= named and now - started < NAMED_KNOCK_S
                else:
                    wait |= now - min(knock.heard_at, started) < KNOCK_S
            if self._is_here(client) or not wait:
                return not self._is_here(client)
            await asyncio.sleep(0.001)

    async def _link_for(self, sender: Login | None) -> BrokerConnection | None:
        if sender is None:
            return self._own
        if link := await self._as_client(sender):
            return link
        # Its id is in use here, so its messages go under another, with the same account.
        alias = sender._replace(client=b"\0" + sender.client)
        if not ((link := self._links.get(alias)) and link.is_open):
            link = await self._log_in(Connect(sender._replace(client=made_up_id())), sender)
        if link:
            self._links[alias], self._logins[alias.client] = link, alias
            self._visits.add(alias)
            link.is_alias = True
        return link

    async def _publish(self, messages: list[Message]) -> None:
        now = self._planner.tick()
        for message in messages:
            content, sender = message.content, message.sender
            if message.accepted is False:
                continue
            if content.expiry_s:
                if (left_s := content.expiry_s - math.floor(now - message.at)) <= 0:
                    continue
                content = content._replace(expiry_s=left_s)
            link = self._links.get(sender) if sender else None
            if not (link and link.is_open):
                if len(self._visits) >= MAX_VISITS:
                    await self._end_visits()
                if not (link := await self._link_for(sender)):
                    continue
            if content.retain and not await self._may_retain(message, link):
                content = content._replace(retain=False)
            link.publish(message, content)
            self._busy[link] = sender
            if len(link.unanswered) >= MAX_UNANSWERED:
                await self._sync()

    async def _may_retain(self, message: Message, link: BrokerConnection) -> bool:
        topic = message.content.topic
        if self._retaining.get(topic, link) is not link:
            await self._sync()
        if link not in self._busy:  # or the last look at the wire is only moments old
            await self._catch_up()
        if self._planner.overtaker(message):
            return False
        self._retaining[topic], self._retained[topic] = link, message
        return True

    async def _mend_retained(self) -> None:
        """A local client's newer message may have reached the broker just before ours did."""
        while self._retained and (own := self._own):
            await self._sync()
            await self._catch_up()
            replayed, self._retained = self._retained, {}
            for topic, old in replayed.items():
                new = self._planner.overtaker(old)
                differs = new and new.content.payload != old.content.payload
                if new and differs and await own.retained(topic) == old.content.payload:
                    self._around.warn(
                        "clients of different brokers had messages retained on one topic at the "
                        "same moment: some subscribers get the newer one twice"
                    )
                    await self._publish([new])

    async def _sync(self) -> None:
        """Wait until the broker has done all that it was sent."""
        while self._busy:
            busy, self._busy, self._retaining = self._busy, {}, {}
            for done in [link.sync() for link in busy]:
                await done
            for link, sender in busy.items():
                unanswered = [message for _, message in link.unanswered]
                link.unanswered.clear()
                refused, link.refused = link.refused, []
                renamed = sender is not None and self._links.get(sender) is not link
                for message in refused:
                    if message.accepted or renamed:
                        self._warn_of_refusal(message)
                if unanswered and not link.is_open:
                    # Mosquitto hangs up over some faults without a word, as it does at a takeover.
                    await self._repeat(unanswered, bool(link.objection) or link.is_alias)

    async def _repeat(self, messages: list[Message], objected: bool) -> None:
        """Their link was closed: by the real client's arrival, or over one of them."""
        await self._check_broker()
        if not objected:
            await self._publish(messages)
        elif len(messages) > 1:
            for message in messages:
                if message.content.qos:  # one at QoS 0 may have gone through
                    await self._publish([message])
                    await self._sync()
        elif messages[0].accepted is not False:
            self._warn_of_refusal(messages[0])

    def _warn_of_refusal(self, message: Message) -> None:
        self._around.warn(
            f"{self._around.config.broker} refused a message of client {message.sender}, and lacks "
            "it; if its own broker took it, give all brokers the same ACL and limits"
        )

    async def _end_visits(self) -> None:
        await self._sync()
        await asyncio.gather(*(self._leave(login.client) for login in list(self._visits)))

    async def _trim(self, clients: list[bytes]) -> None:
        found = ((client, self._shadows.get(client)) for client in clients)
        work = [(client, shadow) for client, shadow in found if shadow and shadow.has_news]
        if not work:
            return
        arrived = [shadow.link.arrived for _, shadow in work]
        for _, shadow in work:
            shadow.link.arrived = []
        await self._catch_up()  # some may be a local client's, and not in the ledger yet
        for (client, shadow), deliveries in zip(work, arrived, strict=True):
            session = self._planner.state.sessions.get(client)
            shadow.trim(deliveries, session.owed if session else {})

    async def upkeep(self, now: float) -> None:
        if not (own := self._own):
            return
        if not own.is_open:
            await self._check_broker()
        await self._trim(list(self._shadows))
        if now - self._pinged > min(own.keep_alive_s, 60) / 2:
            self._pinged = now
            for link in (own, *self._links.values()):
                link.sync()

    @property
    def is_idle(self) -> bool:
        return not any(shadow.has_news for shadow in self._shadows.values())

    def close(self) -> None:
        for link in (*self._links.values(), *([self._own] if self._own else [])):
            link.abort()
