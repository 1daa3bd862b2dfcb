"""The factory's remote calls: a supervisor that works through a script, and devices that obey.

A call is repeated until it is answered, and a device carries each out once, so the job survives
both loss and duplication.
"""

import asyncio
import struct
import time
from abc import abstractmethod

from brokerlab.formats.events.clients import KitFinished
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.connection import Connection
from brokerlab.scenarios.clients.plan import ClientPlan, Plan
from brokerlab.scenarios.clients.roles import Client, until

_CALL = struct.Struct(">Qd")  # its number, and the seconds of motion asked for or taken
_REPEAT_S = 1.0


class _RpcClient(Client):
    """Reads its own queue, and writes to those of its plan's script."""

    def __init__(self, plan: Plan, own: ClientPlan, url: str, recorder: Recorder) -> None:
        super().__init__(plan, own, url, recorder)
        self._latest: tuple[str, bytes] | None = None
        self._sent_on: Connection | None = None

    def _queues(self) -> list[str]:
        return list(dict.fromkeys([self._plan.queue, *(queue for queue, _ in self._plan.script)]))

    async def _set_up(self, connection: Connection) -> None:
        connection.on_delivery = lambda _, body: self._on_message(*_CALL.unpack(body))
        await connection.enable_confirms()
        await connection.consume(self._plan.queue, self._plan.window)

    @abstractmethod
    def _on_message(self, number: int, motion_s: float) -> None: ...

    def _send(self, queue: str, number: int, motion_s: float) -> None:
        self._latest, self._sent_on = (queue, _CALL.pack(number, motion_s)), None
        self._advance()

    def _advance(self) -> None:
        """The latest message goes out once on every new connection too."""
        if (connection := self._connection) and self._latest and self._sent_on is not connection:
            queue, body = self._latest
            connection.write(connection.message(queue, body))
            self._sent_on = connection
        if time.monotonic() >= self._end:
            self._finished.set()


class Device(_RpcClient):
    _number = 0
    _took_s: float | None = None

    def _on_message(self, number: int, motion_s: float) -> None:
        if number > self._number:
            self._number, self._took_s = number, None
            if motion_s:
                asyncio.get_running_loop().call_later(motion_s, self._arrive, time.monotonic())
            else:
                self._arrive(time.monotonic())
        elif number == self._number and self._took_s is not None:
            self._send(self._plan.script[0][0], number, self._took_s)

    def _arrive(self, started: float) -> None:
        self._took_s = time.monotonic() - started
        self._on_message(self._number, 0)


class Supervisor(_RpcClient):
    def __init__(self, plan: Plan, own: ClientPlan, url: str, recorder: Recorder) -> None:
        super().__init__(plan, own, url, recorder)
        self._number, self._took_s = 0, 0.0
        self._answered = asyncio.Event()

    async def run(self, zero: float, stopping: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            job = tasks.create_task(self._assemble())
            await super().run(zero, stopping)
            job.cancel()

    async def _assemble(self) -> None:
        for device in self._queues()[1:]:  # a roll call, so that start-up is no part of a kit
            await self._call(device, 0)
        for _ in range(self._plan.kits):
            start = time.monotonic_ns()
            motion_s = sum([await self._call(*step) for step in self._plan.script])
            self._write(
                KitFinished(self._own.number, start, motion_s * 1000, len(self._plan.script))
            )

    async def _call(self, device: str, motion_s: float) -> float:
        self._number += 1
        self._answered.clear()
        self._send(device, self._number, motion_s)
        deadline = time.monotonic() + motion_s + _REPEAT_S
        while not await until(self._answered, deadline):
            self._send(device, self._number, motion_s)
            deadline += _REPEAT_S
        return self._took_s

    def _on_message(self, number: int, motion_s: float) -> None:
        if number == self._number:
            self._took_s = motion_s
            self._answered.set()
