"""The publisher and the consumer: plain reconnect loops that record every operation."""

import asyncio
import contextlib
import itertools
import math
import os
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from brokerlab.formats import operations
from brokerlab.formats.events import clients as events
from brokerlab.scenarios.clients.amqp import AmqpConnection
from brokerlab.scenarios.clients.connection import Connection
from brokerlab.scenarios.clients.mqtt import MqttConnection, session_name
from brokerlab.scenarios.clients.plan import GRACE_S, ClientPlan, Plan

RETRY_S = 0.01
_TIMER_SLACK_NS = 2_000_000
_BATCH_BYTES = 1 << 18
_CONNECTIONS: dict[str, Callable[[float, Plan, ClientPlan], Connection]] = {
    "amqp": lambda timeout_s, plan, own: AmqpConnection(
        timeout_s, plan.keepalive_s, plan.exchange.name if plan.exchange else ""
    ),
    "mqtt": lambda timeout_s, plan, own: MqttConnection(
        timeout_s,
        session_name(own.number) if plan.consumes else "",
        plan.qos,
        plan.window,
        keepalive_s=plan.keepalive_s,
    ),
}


class Client(ABC):
    """A built-in client, which reconnects for as long as it runs."""

    def __init__(
        self, plan: Plan, own: ClientPlan, url: str, recorder: operations.Recorder
    ) -> None:
        self._plan, self._own, self._url, self._recorder = plan, own, url, recorder
        self._connection: Connection | None = None
        self._declared = False
        self._end = math.inf
        self._finished = asyncio.Event()
        self._next_attempt = 0.0
        self._rng: random.Random | None = None

    async def run(self, zero: float, stopping: asyncio.Event) -> None:
        """Run from the planned start until its end or `stopping`, whichever is first."""
        plan, own = self._plan, self._own
        if await until(stopping, zero + own.start_s):
            return
        self._write(
            events.ClientStarted(
                *(own.number, plan.role, plan.host, plan.queue, plan.window),
                rate=own.rate,
                size=plan.size,
                confirming=self._is_answered,
                exchange=plan.exchange.name if plan.exchange else "",
            )
        )
        if own.end_s is not None:
            self._end = zero + own.end_s
        async with asyncio.TaskGroup() as tasks:
            connecting = tasks.create_task(self._stay_connected())
            await until(stopping, None if own.end_s is None else self._end)
            self._end = min(self._end, time.monotonic())
            self._advance()
            await until(self._finished, max(time.monotonic(), self._next_attempt) + GRACE_S)
            connecting.cancel()
        if connection := self._connection:
            self._connection = None
            if await connection.close() or self._is_answered:
                self._write(events.Closed(own.number, connection.wire_bytes))
            else:  # Nothing else shows that it had been publishing to a dead broker.
                self._write(events.Disconnected(own.number, "no answer", connection.wire_bytes))
        self._leave()

    async def _stay_connected(self) -> None:
        timeout_s, last_cause = self._plan.timeout_s, ""
        protocol = self._url.partition(":")[0].removesuffix("s")
        pauses = self._pauses()
        while True:
            connection = _CONNECTIONS[protocol](timeout_s, self._plan, self._own)
            started = time.monotonic_ns()
            try:
                await connection.open(self._url, os.environ.get("BROKERLAB_CA"))
                if self._plan.redeclare or not self._declared:
                    await self._declare(connection)
                    self._declared = True
                await self._set_up(connection)
            except OSError as error:
                cause = str(error) or "no answer"
                connection.abort(cause)
                if cause != last_cause:
                    self._write(events.ConnectFailed(self._own.number, cause, started))
                if isinstance(error, TimeoutError):
                    timeout_s *= 1.25  # so that a slow path is not taken for a dead one for ever
                last_cause = cause
                await self._back_off(next(pauses))
                continue
            self._write(events.Connected(self._own.number, connection.server, started))
            timeout_s, last_cause = self._plan.timeout_s, ""
            self._connection, connection.on_ready = connection, self._advance
            connection.keep_alive()
            self._advance()
            cause = await asyncio.shield(connection.ended)
            self._connection = None
            self._write(events.Disconnected(self._own.number, cause, connection.wire_bytes))
            if self._plan.backoff:
                pauses = self._pauses()
                await self._back_off(next(pauses))

    @property
    def _is_answered(self) -> bool:
        """False for a publisher at QoS 0."""
        return self._plan.consumes or self._plan.qos > 0

    def _pauses(self) -> Iterator[float]:
        """Those before each further attempt to connect."""
        backoff = self._plan.backoff
        if not backoff:
            return itertools.repeat(RETRY_S)
        self._rng = self._rng or random.Random(f"backoff {backoff.seed} {self._own.number}")
        return backoff.pauses(self._rng)

    async def _back_off(self, pause_s: float) -> None:
        """Its end lets a pause run out, which counts as outage, and makes later ones short."""
        now = time.monotonic()
        self._next_attempt = now + (pause_s if now < self._end else RETRY_S)
        await asyncio.sleep(self._next_attempt - now)

    async def _declare(self, connection: Connection) -> None:
        if self._plan.exchange:
            await connection.declare_exchange(self._plan.exchange)
        else:
            await connection.declare_all(self._queues())

    def _queues(self) -> list[str]:
        return [self._plan.queue]

    def _write(self, event: events.ClientEvent) -> None:
        self._recorder.events.write(event)

    @abstractmethod
    async def _set_up(self, connection: Connection) -> None: ...

    @abstractmethod
    def _advance(self) -> None:
        """Do what can be done now, and set `_finished` when nothing is left to wait for."""

    def _leave(self) -> None:
        self._write(events.ClientLeft(self._own.number))


class Consumer(Client):
    """A client that records and acknowledges every delivery."""

    async def _set_up(self, connection: Connection) -> None:
        number, received = self._own.number, self._recorder.received
        describe = connection.describe
        connection.on_delivery = lambda t, body: received(t, number, body, describe)
        await connection.consume(self._plan.queue, self._plan.window)

    def _advance(self) -> None:
        if self._connection and time.monotonic() >= self._end:
            self._finished.set()


class Publisher(Client):
    """An open-loop publisher: messages fall due on a schedule, and queue up during a stall.

    One that got no answer is never sent again, so a duplicate is always the cluster's doing.
    """

    def __init__(
        self, plan: Plan, own: ClientPlan, url: str, recorder: operations.Recorder
    ) -> None:
        super().__init__(plan, own, url, recorder)
        self._filler = bytes(plan.size - operations.MIN_BODY_BYTES)
        self._first_due: float | None = None
        self._next_seq = 0
        self._seq_of_tag_1 = 0
        self._unanswered: dict[int, bool] = {}  # by sequence number: False once returned
        self._allowed_after_end = plan.window if own.rate else 0
        self._timer: asyncio.TimerHandle | None = None

    async def _set_up(self, connection: Connection) -> None:
        await connection.enable_confirms()
        connection.on_answer, connection.on_return = self._answered, self._returned
        self._seq_of_tag_1, self._unanswered = self._next_seq, {}
        if self._first_due is None:
            self._first_due = time.monotonic() + self._own.phase / (self._own.rate or math.inf)

    def _answered(self, t: int, tag: int, multiple: bool, taken: bool) -> None:
        last = self._seq_of_tag_1 + tag - 1
        first = next(iter(self._unanswered), last) if multiple else last
        for seq in range(first, last + 1):
            if (routed := self._unanswered.pop(seq, None)) is not None:
                record = self._recorder.confirmed if taken and routed else self._recorder.refused
                record(t, self._own.number, seq)

    def _returned(self, body: bytes) -> None:
        if (found := operations.identify(body)) and found[1] in self._unanswered:
            self._unanswered[found[1]] = False

    def _due(self, now: float) -> float:
        assert self._first_due is not None
        return self._first_due + self._next_seq / self._own.rate if self._own.rate else now

    def _advance(self) -> None:
        if not (connection := self._connection):
            return
        while connection.writable and (batch := self._batch(connection)):
            connection.write(batch)
        if not self._plan.qos:
            self._unanswered.clear()  # No answer comes, so the window only bounds one turn.
        now = time.monotonic()
        if now >= self._end:
            if not self._unanswered and not connection.ended.done():
                self._finished.set()
        elif not self._timer and (due := self._due(now)) > now:
            self._timer = asyncio.get_running_loop().call_at(due, self._wake)
        elif not self._timer and connection.writable and len(self._unanswered) < self._plan.window:
            self._timer = asyncio.get_running_loop().call_at(now, self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._advance()

    def _batch(self, connection: Connection) -> bytes:
        t = time.monotonic_ns()
        now, number, frames = t / 1e9, self._own.number, []
        room = min(self._plan.window - len(self._unanswered), _BATCH_BYTES // self._plan.size + 1)
        for _ in range(room):
            due = self._due(now)
            if due > now or due >= self._end:
                break
            if now >= self._end:
                if not self._allowed_after_end:
                    break
                self._allowed_after_end -= 1
            seq, late_ns = self._next_seq, int((now - due) * 1e9)
            # The event loop wakes up to a millisecond late, which is no latency of the cluster's.
            self._recorder.sent(t, number, seq, late_ns if late_ns > _TIMER_SLACK_NS else 0)
            frames.append(
                connection.message(self._plan.queue, operations.body(number, seq, self._filler))
            )
            self._unanswered[seq] = True
            self._next_seq += 1
        return b"".join(frames)

    def _leave(self) -> None:
        if self._own.rate and self._first_due is not None:
            offered = math.ceil((self._end - self._first_due) * self._own.rate)
            self._write(events.Offered(self._own.number, max(offered, self._next_seq)))
        super()._leave()


async def until(event: asyncio.Event, deadline: float | None) -> bool:
    """Wait for the event until the deadline, and return whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await event.wait()
    return event.is_set()
