"""A real life cycle whose jobs and disk writes succeed at once, unless it is `stuck`."""

import itertools

from msgspec.structs import replace

from brokerlab.formats.control import Evidence
from brokerlab.listeners.life_cycle import Broken, Done, LifeCycle, Observed, Run, Store, Stored

_runs = itertools.count(1)


class IdealListener:
    def __init__(self, name):
        self.name, self.disk, self.process = name, Evidence(), 1
        self.stuck, self.says, self.done = False, {}, []
        self.restart()

    def restart(self):
        self.life, self.job = LifeCycle(self.name, next(_runs), self.disk), None

    def _step(self, event, now):
        written = False
        for action in self.life.step(event, now):
            if isinstance(action, Store):
                self.disk, written = action.evidence, True
            elif isinstance(action, Run):
                self.job = action.job
        if written:
            self._step(Stored(self.disk), now)

    def break_copy(self, reason):
        self._step(Broken(reason), 0)

    def answer(self, view, now):
        """Its status once it has acted on a view."""
        self._step(Observed(self.process, 0), now)
        self._step(view, now)
        while self.job and not self.stuck:
            job, self.job = self.job, None
            self.done.append(job)
            self._step(Done(job), now)
        return replace(self.life.status(), **self.says)
