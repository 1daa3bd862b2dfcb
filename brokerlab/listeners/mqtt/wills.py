"""When a will is due. Its own broker publishes it unseen, so each listener works that out.

A client that closes its connection without DISCONNECT has died. Any other end looks the same
whether the client died or its broker did, so that will waits for a sign of life from the broker.
If the broker failed instead, the client has as long to return as its keep-alive would give it.
"""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from brokerlab.protocols.mqtt.codec import Connect, Content, Login

DOUBT_S = 0.5
"""A sign of life this long after a connection's end shows that the broker outlived it."""
RETURN_S = 10.0
"""The least time that a failed broker's client has to return."""


class Cause(enum.Enum):
    CLIENT_DIED = 1
    UNKNOWN = 2
    BROKER_FAILED = 3


@dataclass
class Will:
    content: Content
    sender: Login
    broker: int
    """The address of the broker that publishes it by itself, or 0."""
    cause: Cause
    since: float
    """The earliest that its broker may have published it."""
    ended_at: float
    delay_s: int
    return_s: float
    """How long its client has to return after a failover."""
    had_session: bool
    was_taken_over: bool = False
    """Its connection ended while a new login with its id was under way. At a third broker, that
    end can overtake the CONNACK that caused it."""

    @property
    def due(self) -> float:
        if self.cause is Cause.UNKNOWN:
            return math.inf
        wait_s = self.return_s if self.cause is Cause.BROKER_FAILED else 0
        return self.ended_at + wait_s + self.delay_s


@dataclass
class Wills:
    waiting: dict[bytes, Will] = field(default_factory=dict)

    def add(
        self, connect: Connect, broker: int, cause: Cause, since: float, now: float, hung_up: bool
    ) -> Will:
        assert connect.will
        delay_s = min(connect.will_delay_s, connect.expiry_s or connect.will_delay_s)
        return_s = RETURN_S if hung_up else max(1.5 * connect.keep_alive_s or math.inf, RETURN_S)
        will = self.waiting[connect.login.client] = Will(
            connect.will,
            connect.login,
            0 if cause is Cause.BROKER_FAILED else broker,
            cause,
            since,
            now,
            delay_s,
            return_s,
            bool(connect.expiry_s),
        )
        return will

    def take_due(self, now: float) -> Iterator[Will]:
        for client in [client for client, will in self.waiting.items() if will.due <= now]:
            yield self.waiting.pop(client)

    def take_if_due(self, client: bytes, now: float) -> Will | None:
        will = self.waiting.get(client)
        return self.waiting.pop(client) if will and will.due <= now else None

    def returned(self, connect: Connect, broker: int, wiped: bool) -> Will | None:
        """Cancel a client's will. Returns it if its broker has published it all the same."""
        if will := self.waiting.pop(connect.login.client, None):
            if will.delay_s or will.cause is Cause.BROKER_FAILED:
                return None
            ended_its_session = will.was_taken_over and (wiped or not will.had_session)
            return will if will.broker == broker or ended_its_session else None
        if not connect.will:
            return None
        # A client without a session may return under a new id, and is known by its will.
        for client, will in self.waiting.items():
            is_stranded = will.cause is not Cause.CLIENT_DIED and will.broker != broker
            if is_stranded and not will.had_session and will.content == connect.will:
                del self.waiting[client]
                break
        return None

    def broker_lives(self, broker: int, now: float) -> None:
        for will in self.waiting.values():
            outlived = will.broker == broker and now - will.ended_at >= DOUBT_S
            if outlived and will.cause is Cause.UNKNOWN:
                will.cause = Cause.CLIENT_DIED

    def peer_failed(self, own: int, now: float) -> None:
        for will in self.waiting.values():
            if will.cause is Cause.UNKNOWN and will.broker != own:
                will.cause, will.broker, will.ended_at = Cause.BROKER_FAILED, 0, now
        self.waiting = {
            client: will
            for client, will in self.waiting.items()
            if will.cause is not Cause.BROKER_FAILED or will.due < math.inf
        }
