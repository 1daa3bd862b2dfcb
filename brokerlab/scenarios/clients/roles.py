"""The publisher and the consumer: plain reconnect loops that record every operation."""

import asyncio
import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from brokerlab.formats import operations
from brokerlab.scenarios.clients.amqp import AmqpSession
from brokerlab.scenarios.clients.mqtt import MqttSession
from brokerlab.scenarios.clients.plan import GRACE_S, Plan, Slot
from brokerlab.scenarios.clients.session import Session

RETRY_S = 0.01
_TIMER_SLACK_NS = 2_000_000
_BATCH_BYTES = 1 << 18
_SESSIONS: dict[str, Callable[[float, Plan, Slot], Session]] = {
    "amqp": lambda patience_s, plan, slot: AmqpSession(patience_s),
    "mqtt": lambda patience_s, plan, slot: MqttSession(
        patience_s, slot.number if plan.consumes else None, plan.qos, plan.window
    ),
}


class Client(ABC):
    def __init__(self, plan: Plan, slot: Slot, url: str, recorder: operations.Recorder) -> None:
        self._plan, self._slot, self._url, self._recorder = plan, slot, url, recorder
        self._session: Session | None = None
        self._declared = False
        self._end = math.inf
        self._finished = asyncio.Event()

    async def live(self, zero: float, stopping: asyncio.Event) -> None:
        """Run from the slot's start until its end or `stopping`, whichever is first."""
        plan, slot = self._plan, self._slot
        if await until(stopping, zero + slot.start_s):
            return
        self._recorder.introduce(
            slot.number, plan.role, plan.host, plan.queue, window=plan.window, rate=slot.rate
        )
        if slot.end_s is not None:
            self._end = zero + slot.end_s
        async with asyncio.TaskGroup() as tasks:
            connecting = tasks.create_task(self._stay_connected())
            await until(stopping, None if slot.end_s is None else self._end)
            self._end = min(self._end, time.monotonic())
            self._advance()
            await until(self._finished, time.monotonic() + GRACE_S)
            connecting.cancel()
        if session := self._session:
            self._session = None
            await session.close()
            self._emit("closed", wire_bytes=session.wire_bytes)
        self._leave()

    async def _stay_connected(self) -> None:
        patience_s, last_cause = self._plan.patience_s, ""
        while True:
            session = _SESSIONS[self._url.partition(":")[0]](patience_s, self._plan, self._slot)
            try:
                await session.open(self._url)
                if self._plan.redeclare or not self._declared:
                    await session.provide(self._queues())
                    self._declared = True
                await self._set_up(session)
            except OSError as error:
                cause = str(error) or "no answer"
                session.abort(cause)
                if cause != last_cause:
                    self._emit("connect-failed", cause=cause)
                if isinstance(error, TimeoutError):
                    patience_s *= 1.25  # so that a slow path is not taken for a dead one for ever
                last_cause = cause
                await asyncio.sleep(RETRY_S)
                continue
            self._emit("connected", server=session.server)
            patience_s, last_cause = self._plan.patience_s, ""
            self._session, session.on_ready = session, self._advance
            self._advance()
            cause = await asyncio.shield(session.ended)
            self._session = None
            self._emit("disconnected", cause=cause, wire_bytes=session.wire_bytes)

    def _queues(self) -> list[str]:
        return [self._plan.queue]

    def _emit(self, event: str, **fields: Any) -> None:
        self._recorder.events.emit(event, client=self._slot.number, **fields)

    @abstractmethod
    async def _set_up(self, session: Session) -> None: ...

    @abstractmethod
    def _advance(self) -> None:
        """Do what can be done now, and set `_finished` when nothing is left to wait for."""

    def _leave(self) -> None:
        self._emit("client-left")


class Consumer(Client):
    async def _set_up(self, session: Session) -> None:
        number, received = self._slot.number, self._recorder.received
        session.on_delivery = lambda t, body: received(t, number, body)
        await session.consume(self._plan.queue, self._plan.window)

    def _advance(self) -> None:
        if self._session and time.monotonic() >= self._end:
            self._finished.set()


class Publisher(Client):
    """Open-loop: messages fall due on a fixed schedule, and wait their turn through a stall.

    One that got no answer is never sent again, so a duplicate is always the cluster's doing.
    """

    def __init__(self, plan: Plan, slot: Slot, url: str, recorder: operations.Recorder) -> None:
        super().__init__(plan, slot, url, recorder)
        self._filler = bytes(plan.size - operations.MIN_BODY_BYTES)
        self._first_due: float | None = None
        self._next_seq = 0
        self._seq_of_tag_1 = 0
        self._unanswered: dict[int, bool] = {}  # by sequence number: False once returned
        self._allowed_after_end = plan.window if slot.rate else 0
        self._timer: asyncio.TimerHandle | None = None

    async def _set_up(self, session: Session) -> None:
        await session.ask_for_answers()
        session.on_answer, session.on_return = self._answered, self._returned
        self._seq_of_tag_1, self._unanswered = self._next_seq, {}
        if self._first_due is None:
            self._first_due = time.monotonic() + self._slot.phase / (self._slot.rate or math.inf)

    def _answered(self, t: int, tag: int, multiple: bool, taken: bool) -> None:
        last = self._seq_of_tag_1 + tag - 1
        first = next(iter(self._unanswered), last) if multiple else last
        for seq in range(first, last + 1):
            if (routed := self._unanswered.pop(seq, None)) is not None:
                record = self._recorder.confirmed if taken and routed else self._recorder.refused
                record(t, self._slot.number, seq)

    def _returned(self, body: bytes) -> None:
        if (found := operations.identify(body)) and found[1] in self._unanswered:
            self._unanswered[found[1]] = False

    def _due(self, now: float) -> float:
        assert self._first_due is not None
        return self._first_due + self._next_seq / self._slot.rate if self._slot.rate else now

    def _advance(self) -> None:
        if not (session := self._session):
            return
        while session.writable and (batch := self._batch(session)):
            session.write(batch)
        now = time.monotonic()
        if now >= self._end:
            if not self._unanswered and not session.ended.done():
                self._finished.set()
        elif not self._timer and (due := self._due(now)) > now:
            self._timer = asyncio.get_running_loop().call_at(due, self._wake)
        elif not self._timer and session.writable and len(self._unanswered) < self._plan.window:
            self._timer = asyncio.get_running_loop().call_at(now, self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._advance()

    def _batch(self, session: Session) -> bytes:
        t = time.monotonic_ns()
        now, number, frames = t / 1e9, self._slot.number, []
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
                session.message(self._plan.queue, operations.body(number, seq, self._filler))
            )
            self._unanswered[seq] = True
            self._next_seq += 1
        return b"".join(frames)

    def _leave(self) -> None:
        if self._slot.rate and self._first_due is not None:
            offered = math.ceil((self._end - self._first_due) * self._slot.rate)
            self._emit("offered", count=max(offered, self._next_seq))
        super()._leave()


async def until(event: asyncio.Event, deadline: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await event.wait()
    return event.is_set()
