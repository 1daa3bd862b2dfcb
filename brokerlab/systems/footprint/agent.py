"""The process that runs one party in a lab, through the broker cluster: `agent PLAN NAME`.

Each party reads one queue, or one MQTT topic. What it sends while it has no connection is lost,
like any other message: the parties' own repeats make up for it.
"""

import asyncio
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from brokerlab.formats.events.log import Event, EventLog
from brokerlab.nodes import messages
from brokerlab.nodes.orders import NEW_ORDERS
from brokerlab.scenarios.clients.amqp import AmqpConnection
from brokerlab.scenarios.clients.connection import Connection
from brokerlab.scenarios.clients.mqtt import MqttConnection
from brokerlab.systems.footprint import journal
from brokerlab.systems.footprint.events import PartyConnected
from brokerlab.systems.footprint.parties.table import machine_of
from brokerlab.systems.footprint.plan import Plan

WINDOW = 200
RETRY_S = 0.02
CONNECT_S = 2
PROBE_S = 1
SILENT_PROBES = 5
"""A party sends itself a probe, and reconnects after so many in which nothing at all arrives."""


def queue_of(party: str) -> str:
    return f"footprint.{party}"


def journal_of(plan_file: Path, party: str) -> Path:
    return plan_file.with_name(f"footprint-{party}.jsonl")


class Agent:
    def __init__(self, plan_file: Path, name: str) -> None:
        self._plan_file, self._name = plan_file, name
        self._history = EventLog(Path(os.environ["BROKERLAB_RUN_DIR"], "history.jsonl"), name)
        self._records = journal.recover(journal_of(plan_file, name))
        self._journal = journal_of(plan_file, name).open("ab")
        self._events: list[Event] = []
        plan = self._read_plan()
        random = Random(f"{plan.seed} {name} {len(self._records)}")
        self._party = machine_of(name, plan)(name, random, plan, self._records, self._events)
        self._records.clear()
        self._connection: Connection | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._heard = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_crash)
        loop.add_signal_handler(NEW_ORDERS, self._step, self._take_plan)
        # Between two callbacks all is on disk, so an orderly stop has nothing to do.
        loop.add_signal_handler(signal.SIGTERM, os._exit, 0)
        self._party.plan = self._read_plan()  # It may have changed before there was a handler.
        self._step(self._party.start)
        while True:
            self._connection = await self._connect()
            await self._watch(self._connection)

    def _read_plan(self) -> Plan:
        return msgspec.json.decode(self._plan_file.read_bytes(), type=Plan)

    def _take_plan(self) -> None:
        self._party.plan = self._read_plan()
        self._party.follow_plan()

    async def _connect(self) -> Connection:
        url, queue, timeout_s = os.environ["BROKERLAB_URL"], queue_of(self._name), float(CONNECT_S)
        while True:
            connection: Connection = AmqpConnection(timeout_s)
            if url.startswith("mqtt"):
                connection = MqttConnection(timeout_s, queue, window=WINDOW)
            connection.on_delivery = self._deliver
            try:
                await connection.open(url, os.environ.get("BROKERLAB_CA"))
                await connection.declare_all([queue])
                await connection.consume(queue, WINDOW)
            except OSError as error:
                connection.abort(str(error))
                if isinstance(error, TimeoutError):
                    timeout_s *= 1.25  # so that a slow path is not taken for a dead one for ever
                await asyncio.sleep(RETRY_S)
            else:
                self._history.write(PartyConnected(self._name))
                return connection

    async def _watch(self, connection: Connection) -> None:
        """Return when the connection has ended. A party that only listens would never notice."""
        silent = 0
        while silent < SILENT_PROBES and not connection.ended.done():
            self._heard = False
            connection.write(connection.message(queue_of(self._name), b"probe"))
            await asyncio.wait([connection.ended], timeout=PROBE_S)
            silent = 0 if self._heard else silent + 1
        connection.abort("nothing arrives")

    def _deliver(self, t: int, body: bytes) -> None:
        self._heard = True
        sender, _, payload = body.partition(b" ")
        if message := messages.decode(payload):
            name = sender.decode(errors="replace")
            # Not at once: the connection may still be opening, and could not take the answer.
            asyncio.get_running_loop().call_soon(
                self._step, lambda: self._party.receive(self._party.now, name, *message)
            )

    def _step(self, action: Callable[[], None]) -> None:
        party = self._party
        party.now = time.monotonic()
        action()
        for event in self._events:
            self._history.write(event, event.t)
        self._journal.write(msgspec.json.Encoder().encode_lines(self._records))
        self._journal.flush()
        self._send(party.outbox)
        for done in self._events, self._records, party.outbox:
            done.clear()
        if self._timer:
            self._timer.cancel()
        if party.due < math.inf:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_at(party.due, self._step, lambda: party.advance(party.now))

    def _send(self, outbox: list[tuple[str, bytes]]) -> None:
        if outbox and (connection := self._connection) and connection.writable:
            connection.write(
                b"".join(
                    connection.message(queue_of(receiver), f"{self._name} ".encode() + payload)
                    for to, payload in outbox
                    for receiver in self._party.charter.receivers(self._name, to)
                )
            )


def _crash(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An error in a callback ends the process, and so the run. asyncio would only log it."""
    loop.default_exception_handler(context)
    os._exit(1)


if __name__ == "__main__":
    asyncio.run(Agent(Path(sys.argv[1]), sys.argv[2]).run())
