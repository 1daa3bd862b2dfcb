"""The local broker's memory and disk alarms."""

import asyncio
from contextlib import suppress

from brokerlab.listeners.amqp.management import Management
from brokerlab.listeners.replica import Diverged

POLL_S = 0.5


class Alarms:
    def __init__(self, management: Management) -> None:
        self._management = management
        self._task: asyncio.Task[None] | None = None
        self.obstacle = ""
        """Why the broker takes no messages. Empty if it does."""

    async def check(self) -> None:
        """Ask the broker now, and from now on. Raises Diverged."""
        self._task = self._task or asyncio.create_task(self._poll())
        resources = await self._management.alarms()
        self.obstacle = f"its broker has a {' and a '.join(resources)} alarm" if resources else ""

    async def require_none(self) -> None:
        await self.check()
        if self.obstacle:
            raise Diverged(self.obstacle)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            with suppress(Diverged):  # the controller's probes find a broker that is down
                await self.check()

    def close(self) -> None:
        if self._task:
            self._task.cancel()
