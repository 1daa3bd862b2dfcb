"""A worker: it fetches its attempts' inputs, runs them on its cores, and says how they ended."""

import heapq
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from brokerlab.systems.scheduling.events import Ending
from brokerlab.systems.scheduling.logic import messages
from brokerlab.systems.scheduling.logic.host import Cancel, Host, Setup
from brokerlab.systems.scheduling.logic.inputs import Inputs
from brokerlab.systems.scheduling.logic.messages import Assign, Hello
from brokerlab.systems.scheduling.logic.routes import Routes
from brokerlab.systems.scheduling.model import CENTRE, Data, Report, Worker

_COMPLETED = int(Ending.COMPLETED)


class _Entry(Struct, eq=False, gc=False):
    order: Assign
    awaited: int = 0
    """How many of its inputs are being fetched, and 1 more while it is a `successor`."""
    missing: tuple[Data, ...] = ()
    start: float | None = None
    due: float = 0.0
    cancel: Cancel | None = None
    """Set while a user's command runs."""
    is_over: bool = False
    successor: "_Entry | None" = None
    """Another site's attempt at the same task, which waits for this one's end."""


class WorkerQueue:
    def __init__(self, host: Host, me: Worker, setup: Setup, routes: Routes) -> None:
        self._host, self._clock, self._recorder = host, host.clock, host.recorder
        self._me, self._speed, self._report_s = me, setup.true_speeds[me.name], setup.report_s
        self._inputs = Inputs(host, routes)
        self._free = me.cores
        self._sites: dict[str, Hello] = {}
        self._entries: dict[int, _Entry] = {}
        self._latest: dict[int, _Entry] = {}
        """By task."""
        self._waiting: list[tuple[float, int, _Entry]] = []
        """Those that have their inputs. One that is over is dropped when it comes up."""
        self._owes_report = False
        self.running: dict[int, _Entry] = {}
        self.handlers: dict[type, Callable[[Any], None]] = {
            Hello: self._on_hello,
            Assign: self._on_assign,
            messages.Withdraw: self._on_withdraw,
            messages.Copy: self._on_copy,
        }

    def thaw(self, frozen_s: float) -> None:
        """It was frozen, and has done no work meanwhile."""
        for entry in self.running.values():
            if not entry.cancel:
                entry.due += frozen_s
                self._host.at(entry.due, self._on_due, entry)

    def stop(self) -> None:
        """The run is over."""
        for entry in list(self._entries.values()):
            self._end(entry, Ending.CANCELLED)

    def _on_hello(self, hello: Hello) -> None:
        self._sites[hello.site] = hello
        for entry in list(self._entries.values()):
            if entry.order.site == hello.site:
                self._end(entry, Ending.CANCELLED)
        self._start_what_fits()

    def _on_assign(self, order: Assign) -> None:
        if order.site not in self._sites:
            return  # It was meant for the worker that ran here before, and is written off.
        task = order.job.task
        earlier = self._latest.get(task.number)
        entry = self._entries[order.attempt] = self._latest[task.number] = _Entry(order)
        if earlier and earlier.order.site != order.site:
            earlier.successor, entry.awaited = entry, 1
        for data in task.inputs:
            if not self._inputs.has(data):
                entry.awaited += 1
                self._inputs.get(data, partial(self._on_input, entry))
        if not entry.awaited:
            heapq.heappush(self._waiting, (order.priority, order.attempt, entry))
        self._start_what_fits()
        if not self._owes_report and self._sites[order.site].wants_reports:
            self._owes_report = True
            self._host.at(self._clock.now + self._report_s, self._report, None)

    def _on_input(self, entry: _Entry, data: Data, arrived: bool) -> None:
        if not arrived:
            entry.missing += (data,)
        self._on_awaited(entry)

    def _on_awaited(self, entry: _Entry) -> None:
        entry.awaited -= 1
        if entry.awaited or entry.is_over:
            return
        if entry.missing:
            self._end(entry, Ending.STARVED)
        else:
            heapq.heappush(self._waiting, (entry.order.priority, entry.order.attempt, entry))
            self._start_what_fits()

    def _on_withdraw(self, message: messages.Withdraw) -> None:
        if not (entry := self._entries.get(message.attempt)):
            return
        if message.ending == Ending.RECALLED and entry.start is not None:
            self._host.send(entry.order.site, messages.Stayed(message.attempt))
        else:
            self._end(entry, message.ending)
            self._start_what_fits()

    def _on_copy(self, message: messages.Copy) -> None:
        def answer(data: Data, arrived: bool) -> None:
            self._host.send(message.site, messages.Copied(self._me.name, data.id, arrived))

        if self._inputs.has(message.data):
            answer(message.data, True)
        else:
            self._inputs.get(message.data, answer)

    def _start_what_fits(self) -> None:
        waiting = self._waiting
        while waiting:
            entry = waiting[0][2]
            if not entry.is_over:
                if entry.order.cores > self._free and not self._evict_for(entry.order):
                    return
                self._start(entry)
            heapq.heappop(waiting)

    def _evict_for(self, order: Assign) -> bool:
        """Preempt what an attempt may, if that gives it its cores."""
        if order.evict_above is None:
            return False
        victims = [e for e in self.running.values() if e.order.priority > order.evict_above]
        if self._free + sum(victim.order.cores for victim in victims) < order.cores:
            return False
        victims.sort(key=lambda victim: victim.order.priority)
        while self._free < order.cores:
            self._end(victims.pop(), Ending.PREEMPTED)
        return True

    def _start(self, entry: _Entry) -> None:
        order, host = entry.order, self._host
        now = entry.start = self._clock.now
        self._free -= order.cores
        self.running[order.attempt] = entry
        self._recorder.started.append((now, order.attempt))
        if self._sites[order.site].wants_starts:
            host.send(order.site, messages.Started(order.attempt, now))
        seconds = self._duration(order, order.job.work / self._speed)
        entry.cancel = host.execute(order, seconds, partial(self._on_exit, entry))
        if not entry.cancel:
            entry.due = now + seconds
            host.at(entry.due, self._on_due, entry)

    def _duration(self, order: Assign, alone: float) -> float:
        """How long an attempt runs, if its whole task would take `alone` on its least cores."""
        task = order.job.task
        if task.times:
            alone = task.times.get(self._me.name, alone)
        seconds = alone * order.share * task.cores / order.cores
        return seconds if seconds > order.window else order.window

    def _on_due(self, entry: _Entry) -> None:
        if not entry.is_over and self._clock.now >= entry.due:
            self._end(entry, _COMPLETED)
            self._start_what_fits()

    def _on_exit(self, entry: _Entry, succeeded: bool) -> None:
        if not entry.is_over:
            entry.cancel = None
            self._end(entry, _COMPLETED if succeeded else Ending.FAILED)
            self._start_what_fits()

    def _end(self, entry: _Entry, ending: int) -> None:
        order, now = entry.order, self._clock.now
        task = order.job.task
        entry.is_over = True
        del self._entries[order.attempt]
        if entry.successor:
            self._host.at(now, self._on_awaited, entry.successor)
        elif self._latest.get(task.number) is entry:
            del self._latest[task.number]
        if entry.start is not None:
            self._free += order.cores
            del self.running[order.attempt]
        if entry.cancel:
            entry.cancel()
        if task.inputs and ending == _COMPLETED and not entry.successor:
            self._inputs.forget(task.inputs)
        self._recorder.ended.append((now, order.attempt, ending))
        ended = messages.Ended(order.attempt, ending, entry.start, now, entry.missing)
        self._host.send(order.site, ended)
        if order.site != CENTRE and order.site != self._me.name and ending == _COMPLETED:
            done = messages.Witnessed(task.number, order.attempt, self._me.name, order.share)
            self._host.send(CENTRE, done)

    def _report(self, _: None) -> None:
        now, backlog = self._clock.now, 0.0
        for entry in self._entries.values():
            left = self._duration(entry.order, entry.order.job.task.estimate / self._me.speed)
            if entry.start is not None:
                left = max(left - (now - entry.start), 0)
            backlog += left * entry.order.cores
        report = Report(
            at=now,
            busy_cores=self._me.cores - self._free,
            waiting=len(self._entries) - len(self.running),
            backlog=backlog,
            transfers=len(self._inputs.awaited),
            running={attempt: entry.start or 0.0 for attempt, entry in self.running.items()},
        )
        for hello in self._sites.values():
            if hello.wants_reports:
                self._host.send(hello.site, messages.Reported(self._me.name, report))
        self._owes_report = bool(self._entries)
        if self._owes_report:
            self._host.at(now + self._report_s, self._report, None)
