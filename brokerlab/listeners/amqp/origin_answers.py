"""Whether another broker accepted a publish or a `nowait` method, and the login to replay it with.

Such a method is replayed with its client's own login, so that it meets the same refusals without
a wait. If the local broker refuses what the origin accepted, as it does once a password has
changed or a token has expired, the listener's own login takes over. Then the origin's answer is
awaited first.
"""

import asyncio
import time

from brokerlab.listeners.amqp.concurrent_activity import Recent
from brokerlab.listeners.amqp.connection import (
    ACCESS_REFUSED,
    CONNECTION_FORCED,
    NOT_ALLOWED,
    Refused,
)
from brokerlab.listeners.amqp.local_broker import LocalBroker
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.protocols.amqp.events import Defined, Login, Published

ANSWER_S = 1.0
"""A channel that is still open this long after a method has had that method accepted."""
POLL_S = 0.002
REMEMBERED = 10_000
_OF_A_LOGIN = (ACCESS_REFUSED, NOT_ALLOWED, CONNECTION_FORCED)


class OriginAnswers:
    def __init__(self, broker: LocalBroker, planner: Planner) -> None:
        self._broker = broker
        self._planner = planner
        self._first_refused: Recent[int] = Recent(REMEMBERED)
        self._replaced: Recent[bool] = Recent(REMEMBERED)

    def is_refused(self, event: Published | Defined) -> bool:
        """The origin drops all that follows a refused method, and so does replay."""
        refused = self._first_refused
        return bool(refused) and event.number >= refused.get(event.source, event.number + 1)

    def is_replaced(self, login: Login) -> bool:
        return self._replaced.get(login, False)

    def login_for(self, login: Login) -> Login:
        return self._broker.admin(login.vhost) if self.is_replaced(login) else login

    def replace(self, login: Login, refusal: Refused) -> bool:
        """Use the listener's login from now on, if that may help. Returns whether it may."""
        if refusal.code not in _OF_A_LOGIN or self.is_replaced(login):
            return False
        self._replaced.put(login, True)
        return True

    async def was_accepted(self, event: Published | Defined) -> bool:
        deadline = time.monotonic() + ANSWER_S
        while True:
            await self._planner.context.catch_up()
            accepted, is_open = self._planner.accepted(event.source)
            if accepted >= event.number or (is_open and time.monotonic() > deadline):
                return True
            if not is_open:
                self._first_refused.put(event.source, event.number)
                return False
            await asyncio.sleep(POLL_S)
