"""The timeline of a run's faults, which drives either engine."""

import heapq
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol

from brokerlab.formats.events.log import Event
from brokerlab.formats.events.run import FaultMissed, Problem
from brokerlab.scenarios.model.faults import CALM_S, Fault, Firing, timetable
from brokerlab.testbed.faults.kinds import KINDS
from brokerlab.testbed.faults.targets import NoTarget

Action = Callable[[], None]
Heal = Action
Condition = Callable[[float], bool]
"""Given the seconds that it has been waited for."""

_WATCH_S = 0.005
"""How often an event is looked for, while a fault waits for it."""
_LATE_SHARE = 0.1
"""How much of its length a fault may lose by firing late, so that it heals when planned."""


class _Watch(NamedTuple):
    has_come: Callable[[], bool]
    then: Action
    otherwise: Action


class Agenda:
    """What is due when. Its clock starts at time zero, and stands still while a fault waits."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._waited_s = 0.0
        self._actions: list[tuple[float, int, Action]] = []
        self._conditions: list[tuple[float, int, Condition]] = []
        self._watches: list[_Watch] = []
        self._order = count()
        self._waiting_since_s: float | None = None

    def __bool__(self) -> bool:
        return bool(self._actions)

    def plan(self, at_s: float, action: Action) -> None:
        heapq.heappush(self._actions, (at_s, next(self._order), action))

    def hold(self, at_s: float, condition: Condition) -> None:
        """Stop the clock at this time until the condition is true."""
        heapq.heappush(self._conditions, (at_s, next(self._order), condition))

    def watch(self, has_come: Callable[[], bool], then: Action, otherwise: Action) -> None:
        """Act once something has come, while the clock goes on. `otherwise` is for `close`."""
        self._watches.append(_Watch(has_come, then, otherwise))

    def elapsed_at(self, at_s: float) -> float:
        """The time since time zero at which its clock reads this, unless there is another wait."""
        return at_s + self._waited_s

    def close(self) -> None:
        """The load is over, and what has not come never will."""
        while self._watches:
            self._watches.pop(0).otherwise()

    def advance(self, elapsed_s: float, end_s: float = math.inf) -> None:
        """Do what has fallen due."""
        hold_s = self._conditions[0][0] if self._conditions else math.inf
        self.now_s = min(elapsed_s - self._waited_s, hold_s, end_s)
        while self._actions and self._actions[0][0] <= self.now_s:
            heapq.heappop(self._actions)[2]()
        if self.now_s < end_s:
            for watch in [each for each in self._watches if each.has_come()]:
                self._watches.remove(watch)
                watch.then()
        if self.now_s < hold_s:
            return
        self._waited_s = elapsed_s - hold_s
        if self._waiting_since_s is None:
            self._waiting_since_s = elapsed_s
        if self._conditions[0][2](elapsed_s - self._waiting_since_s):
            heapq.heappop(self._conditions)
            self._waiting_since_s = None

    def next_s(self, end_s: float = math.inf) -> float:
        """The elapsed time at which the next action or the end comes, unless there is a wait."""
        times = [end_s, *(at_s for at_s, _, _ in self._actions[:1])]
        if self._watches:
            times.append(self.now_s + _WATCH_S)
        return self.elapsed_at(min(times))


class FaultInjector(Protocol):
    """What the timeline needs of an engine."""

    def inject(self, firing: Firing) -> Heal:
        """Apply a fault now and record it, or raise NoTarget."""

    def elapsed_s(self) -> float:
        """The time since time zero."""

    def may_fire(self, firing: Firing, waited_s: float) -> bool:
        """Whether what its `when` waits for has come."""

    def has_happened(self, event: str, since_s: float) -> bool:
        """Whether an event of this name has come since then, counted from time zero."""

    def report(self, event: Event) -> None: ...


def fault_timeline(faults: Sequence[Fault], seed: int, engine: FaultInjector) -> Agenda:
    """An agenda that injects and heals a scenario's faults as the engine advances it."""
    agenda = Agenda()

    def fire(firing: Firing, at_s: float) -> None:
        late_s = engine.elapsed_s() - agenda.elapsed_at(at_s)
        try:
            heal = engine.inject(firing)
        except NoTarget as error:
            engine.report(Problem(f"{firing.do} at {at_s:.1f} s: {error}"))
            return
        if firing.lasts_s:
            began_s = at_s + late_s if late_s > _LATE_SHARE * firing.lasts_s else at_s
            agenda.plan(began_s + firing.lasts_s, heal)
        elif firing.do in KINDS and KINDS[firing.do].is_brief:
            heal()

    def become_due(firing: Firing) -> None:
        if not (after := firing.after):
            fire(firing, firing.at_s)
            return
        agenda.watch(
            partial(engine.has_happened, after, agenda.elapsed_at(firing.at_s)),
            lambda: fire(firing, agenda.now_s),
            lambda: engine.report(FaultMissed(firing.do, firing.target, after, firing.at_s)),
        )

    for firing in timetable(faults, seed):
        agenda.plan(firing.at_s, partial(become_due, firing))
        if firing.when:
            agenda.hold(max(firing.at_s - CALM_S, 0), partial(engine.may_fire, firing))
    return agenda
