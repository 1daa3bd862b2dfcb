"""The program on a worker's host, or on the scheduler's: `agent SOCKET NAME`."""

import asyncio
import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from brokerlab.formats import user_code
from brokerlab.formats.events.log import EventLog
from brokerlab.systems.scheduling.lab import control, data
from brokerlab.systems.scheduling.lab.clock import LabClock
from brokerlab.systems.scheduling.lab.cluster_link import ClusterLink
from brokerlab.systems.scheduling.lab.sessions import Frame, Sessions
from brokerlab.systems.scheduling.logic.dispatcher import Dispatcher
from brokerlab.systems.scheduling.logic.host import Cancel
from brokerlab.systems.scheduling.logic.messages import Assign, Message, ToPeer
from brokerlab.systems.scheduling.logic.recorder import Recorder
from brokerlab.systems.scheduling.logic.routes import Routes
from brokerlab.systems.scheduling.logic.worker_queue import WorkerQueue
from brokerlab.systems.scheduling.model import CENTRE, Data
from brokerlab.systems.scheduling.schedulers import table

_TICK_S = 0.1
_BEATS_PER_TIMEOUT = 4
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


class Agent:
    """The `Host` of a lab. Every event goes through `_handle`."""

    def __init__(self, name: str, orders: control.Orders, lab: asyncio.StreamWriter) -> None:
        setup, routes = orders.setup, Routes(orders.cables, orders.switches)
        self.name, self._orders, self._lab = name, orders, lab
        self._loop, self._timeout_s = asyncio.get_running_loop(), setup.timeout_s
        self.clock = LabClock(EventLog(orders.history, name))
        self.recorder = Recorder((each.name for each in setup.workers), self.clock.write)
        self._sessions = Sessions(name, orders.incarnation, setup.timeout_s)
        self._fetcher = data.Fetcher(orders.addresses, setup.timeout_s)
        self._inbox: deque[ToPeer] = deque()
        self._fetches: set[asyncio.Task[bool]] = set()
        self._handlers: dict[type, Callable[[Any], None]] = {control.Zero: self._on_zero}
        self._worker: WorkerQueue | None = None
        self._dispatcher: Dispatcher | None = None
        if me := next((each for each in setup.workers if each.name == name), None):
            self._worker = WorkerQueue(self, me, setup, routes)
            self._handlers |= self._worker.handlers
        if orders.is_site:
            kind = table.find(setup.scheduler)
            self._dispatcher = Dispatcher(self, kind, setup, routes, orders.incarnation)
            self._handlers |= self._dispatcher.handlers
        for other in [each.name for each in setup.workers] if name == CENTRE else [CENTRE]:
            self._sessions.greet(other)
        self._is_ready = self._is_connected = self._is_thawed = self._is_over = False
        self._has_moved = self._is_sending = False
        self._beat_at = self._ticked_at = 0.0
        self._received = 0
        signal.signal(signal.SIGCONT, lambda *_: setattr(self, "_is_thawed", True))

    def connect(self) -> None:
        self._cluster = ClusterLink(
            self.name,
            self._timeout_s,
            lambda: self._handle(self._on_connected, None),
            lambda body: self._handle(self._on_frame, body),
        )
        self._handle(self._tick, None)

    def receive(self, message: Message) -> None:
        self._handle(self._handlers[type(message)], message)

    def stop(self) -> None:
        self.clock.advance()
        if self._worker:
            self._worker.stop()
        if self._dispatcher:
            self._dispatcher.record()
        self.recorder.flush(self.clock.now)
        self._is_over = True
        self._lab.close()

    def _handle(self, call: Callable[[Any], None], argument: Any, due: float = -math.inf) -> None:
        if self._is_over:
            return
        before = self.clock.now
        self.clock.advance(due)
        try:
            if self._is_thawed and self._worker:
                self._is_thawed = False
                self._worker.thaw(self.clock.now - before)
            call(argument)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            self._is_over = True
            self.tell_source(control.Crashed(user_code.describe(error, self._orders.user_file)))
        # What it did is in the history before anyone else can learn of it.
        self._has_moved |= bool(self.recorder.started)
        self.recorder.flush(self.clock.now)
        if not self._is_sending:
            self._is_sending = True
            self._loop.call_soon(self._send_frames)

    def _send_frames(self) -> None:
        self._is_sending = False
        for to, frame in self._sessions.frames():
            self._cluster.publish(to, msgspec.msgpack.encode(frame))

    def _on_zero(self, zero: control.Zero) -> None:
        self.clock.begin(zero.at)
        if self._dispatcher:
            self._dispatcher.start()
        self._deliver()

    def _on_connected(self, _: None) -> None:
        self._is_connected = True
        self._sessions.on_reconnected()

    def _on_frame(self, body: bytes) -> None:
        frame = _decode_frame(body)
        arrival = self._sessions.receive(frame, time.monotonic())
        if arrival.is_back and self._dispatcher:
            self._dispatcher.on_back(frame.sender)
        self._inbox += arrival.messages
        self._deliver()

    def _deliver(self) -> None:
        """A message may outrun the news of time zero, and then waits for it."""
        while self._inbox and self.clock.has_begun:
            message = self._inbox.popleft()
            self._handlers[type(message)](message)

    def _tick(self, _: None) -> None:
        self._loop.call_later(_TICK_S, self._handle, self._tick, None)
        before, now = self._ticked_at, time.monotonic()
        self._ticked_at = now
        if now > before + _TICK_S + self._timeout_s / 2:
            # It was frozen, or its scheduler thought for long. What came meanwhile is unread.
            self._sessions.excuse_silence(now)
            self._cluster.excuse_silence()
        self._cluster.check()
        if not self._is_ready and self._is_connected and self._sessions.knows_all:
            self._is_ready = True
            self.tell_source(control.Ready())
        if now < self._beat_at:
            return
        self._beat_at = now + self._timeout_s / _BEATS_PER_TIMEOUT
        fallen = self._sessions.beat(now)
        if self._dispatcher:
            for worker in fallen:
                self._dispatcher.on_silent(worker)
            self._dispatcher.record()
        is_running = self._worker and self._worker.running
        if self._has_moved or is_running or self._fetcher.received > self._received:
            self._has_moved, self._received = False, self._fetcher.received
            self.tell_source(control.Moving())

    # What the logic asks of its host.

    def at(self, time: float, call: Callable[[Any], None], argument: Any) -> None:
        self._loop.call_at(self.clock.monotonic(time), self._handle, call, argument, time)

    def send(self, to: str, message: ToPeer) -> None:
        if to == self.name:
            self._loop.call_soon(self.receive, message)
        else:
            self._sessions.send(to, message)

    def watch(self, worker: str) -> None:
        if worker != self.name:
            self._sessions.watch(worker, time.monotonic())

    def tell_source(self, message: Message) -> None:
        control.write(self._lab, message)

    def fetch(self, data: Data, holder: str, done: Callable[[bool], None]) -> None:
        def ended(fetch: asyncio.Task[bool]) -> None:
            self._fetches.discard(fetch)
            self._handle(done, fetch.result())

        fetch = self._loop.create_task(self._fetcher.fetch(holder, data.size))
        self._fetches.add(fetch)
        fetch.add_done_callback(ended)

    def execute(self, order: Assign, seconds: float, done: Callable[[bool], None]) -> Cancel | None:
        if not (argv := self._orders.commands.get(order.job.workload)):
            return None
        own = {
            "BROKERLAB_TASK": order.job.task.id,
            "BROKERLAB_WORKER": self.name,
            "BROKERLAB_CORES": str(order.cores),
            "BROKERLAB_WORK_S": f"{seconds:.6f}",
        }
        process = subprocess.Popen(argv, env={**os.environ, **self._orders.variables, **own})

        def wait() -> None:
            self._loop.call_soon_threadsafe(self._handle, done, process.wait() == 0)

        threading.Thread(target=wait, daemon=True).start()
        return lambda: _kill_with_children(process)


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    """A command stays in the agent's process group, so that a fault of the worker hits it too."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    process.kill()


async def main(socket_path: str, name: str) -> None:
    reader, writer = await asyncio.open_unix_connection(socket_path)
    control.write(writer, control.Join(name))
    messages = control.read(reader, control.ToAgent)
    orders = await anext(messages)
    agent = Agent(name, orders, writer)
    await asyncio.start_server(data.serve, orders.addresses[name], data.PORT)
    agent.connect()
    async for message in messages:
        if isinstance(message, control.Stop):
            agent.stop()
            await asyncio.Future()  # The lab ends it, and takes any other end for a crash.
        agent.receive(message)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
