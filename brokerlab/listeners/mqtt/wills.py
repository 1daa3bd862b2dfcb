"""When a will is due. Its own broker publishes it unseen, so each listener has to work that out.

A client that hangs up without DISCONNECT has died. A connection that the *broker* ends looks the
same whether it timed the client out or was itself killed, so that will waits to see which.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from brokerlab.protocols.mqtt.codec import Connect, Content, Login

DOUBT_S = 1.0
"""Far longer than the controller takes to evict a broker that was killed."""


@dataclass
class Will:
    content: Content
    sender: Login
    broker: int
    """The address of the broker that publishes it by itself."""
    since: float
    """The earliest that it may have done so."""
    due: float
    delayed: bool
    doubted_until: float


@dataclass
class Wills:
    waiting: dict[bytes, Will] = field(default_factory=dict)

    def add(self, connect: Connect, broker: int, since: float, now: float, sure: bool) -> None:
        if connect.will:
            delay_s = min(connect.will_delay_s, connect.expiry_s or connect.will_delay_s)
            doubted_until = now if sure else now + DOUBT_S
            due = max(now + delay_s, doubted_until)
            self.waiting[connect.login.client] = Will(
                connect.will, connect.login, broker, since, due, delay_s > 0, doubted_until
            )

    def due(self, now: float) -> Iterator[Will]:
        for client in [client for client, will in self.waiting.items() if will.due <= now]:
            yield self.waiting.pop(client)

    def take_if_due(self, client: bytes, now: float) -> Will | None:
        will = self.waiting.get(client)
        return self.waiting.pop(client) if will and will.due <= now else None

    def returned(self, client: bytes, broker: int) -> Will | None:
        """A client is back. Its will is still owed only if that shows its broker to be alive."""
        will = self.waiting.pop(client, None)
        return will if will and not will.delayed and will.broker == broker else None

    def broker_failed(self, now: float) -> None:
        self.waiting = {c: will for c, will in self.waiting.items() if will.doubted_until <= now}
