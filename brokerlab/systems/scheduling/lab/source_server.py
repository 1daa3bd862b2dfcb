"""The source in a lab: a thread of the runner, which every agent reaches on a Unix socket."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from brokerlab.formats.events.log import EventLog
from brokerlab.systems.scheduling.events import AgentStopped
from brokerlab.systems.scheduling.lab import control
from brokerlab.systems.scheduling.lab.clock import LabClock
from brokerlab.systems.scheduling.logic.messages import ToDispatcher
from brokerlab.systems.scheduling.logic.patience import Patience
from brokerlab.systems.scheduling.logic.recorder import Recorder
from brokerlab.systems.scheduling.logic.source import Source
from brokerlab.systems.scheduling.settings import Experiment


class SourceServer:
    """Other threads use `call`, and read `ready`, `agents`, `crash` and `error`."""

    def __init__(self, experiment: Experiment, orders: control.Orders, events: EventLog) -> None:
        setup, self._orders, self._sites = experiment.setup, orders, experiment.sites
        self.clock = LabClock(events)
        self.recorder = Recorder((each.name for each in setup.workers), self.clock.write)
        self._source = Source(self, experiment.load.releases(setup.seed), setup.timeout_s)
        self.patience = Patience(self._source, experiment.settings.patience)
        self._loop = asyncio.new_event_loop()
        self._incarnations = count(1)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._zero: control.Zero | None = None
        self._is_over = False
        self.agents: dict[str, asyncio.StreamWriter] = {}
        self.ready: set[str] = set()
        self.crash: str | None = None
        self.error: Exception | None = None

    def listen(self, path: Path) -> None:
        self._loop.run_until_complete(asyncio.start_unix_server(self._serve, path, backlog=1024))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def call(self, call: Callable[..., None], *arguments: object) -> None:
        """Run something on the source's thread, and wait for it."""

        async def run() -> None:
            self._handle(call, *arguments)

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def begin(self, zero_ns: int) -> None:
        self._zero = control.Zero(zero_ns)
        self.clock.begin(zero_ns)
        for name in self.agents:
            self._start(name)
        self._source.start()

    def stop_releasing(self) -> None:
        self._source.stop_releasing()

    def end(self) -> None:
        """Give up what is left, and have the agents stop."""
        self._source.give_up()
        self._is_over = True
        for writer in self.agents.values():
            control.write(writer, control.Stop())

    def at(self, time: float, call: Callable[[Any], None], argument: Any) -> None:
        when = self.clock.monotonic(time)
        self._loop.call_at(when, lambda: self._handle(call, argument, due=time))

    def tell_site(self, site: str, message: ToDispatcher) -> None:
        control.write(self.agents[site], message)

    def _handle(self, call: Callable[..., None], *arguments: object, due: float = 0) -> None:
        if self._is_over:
            return
        self.clock.advance(due)
        try:
            call(*arguments)
            self.recorder.flush(self.clock.now)
        except Exception as error:
            self.error = error

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        messages = control.read(reader, control.ToLab)
        if not (join := await anext(messages, None)):
            return
        name = join.name
        async with self._turns[name]:  # All that its predecessor said is heard first.
            self._handle(self._on_joined, name, writer)
            async for message in messages:
                self._handle(self._on_message, name, message)
            self._handle(self._on_gone, name)
            self.agents.pop(name, None)
        writer.close()

    def _on_joined(self, name: str, writer: asyncio.StreamWriter) -> None:
        self.agents[name] = writer
        number, is_site = next(self._incarnations), name in self._sites
        control.write(writer, replace(self._orders, incarnation=number, is_site=is_site))
        self._start(name)

    def _start(self, name: str) -> None:
        if self._zero:
            control.write(self.agents[name], self._zero)
            if name in self._sites:
                self._source.on_site_started(name)

    def _on_message(self, name: str, message: object) -> None:
        match message:
            case control.Ready():
                self.ready.add(name)
            case control.Moving():
                self.patience.note_movement(self.clock.now)
            case control.Crashed(cause):
                self.crash = self.crash or f"the scheduler failed on {name}: {cause}"
            case _:
                self._source.handlers[type(message)](name, message)

    def _on_gone(self, name: str) -> None:
        self.recorder.write(AgentStopped(name), self.clock.now)
        if name in self._sites:
            self._source.on_site_stopped(name)
