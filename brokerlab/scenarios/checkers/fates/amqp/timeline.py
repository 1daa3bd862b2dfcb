"""When a queue, an exchange or a binding existed, as far as the wire can show.

A broker acts on a request at some time between the request and its answer. So each start and each
end is a span of time, and a publish that overlaps one may have come before it or after it. Only
within one channel is the order certain.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from brokerlab.scenarios.history import NEVER

T = TypeVar("T")

NO, MAYBE, OPAQUE, YES = range(4)
"""How sure it is that a message went somewhere. OPAQUE: a plugin's exchange decided."""


class Moment(NamedTuple):
    """Something that happened at some time from `earliest` to `latest`."""

    earliest: int
    latest: int
    """NEVER if it may not have happened at all."""
    channel: int = 0
    """0 if no channel asked for it."""

    def races(self, later: "Moment") -> bool:
        """Whether the broker may have taken two requests in the other order."""
        others = self.channel and later.channel and self.channel != later.channel
        return bool(others) and later.earliest < self.latest < NEVER

    def is_after(self, other: "Moment") -> bool:
        if self.channel and self.channel == other.channel and other.latest < NEVER:
            return self.earliest >= other.earliest
        return self.earliest >= other.latest

    def is_before(self, other: "Moment") -> bool:
        if self.channel and self.channel == other.channel:
            return self.earliest < other.earliest
        return self.latest < other.earliest


ALWAYS = Moment(0, 0)


@dataclass(slots=True)
class Life(Generic[T]):
    value: T
    start: Moment
    end: Moment | None = None


class Timeline(Generic[T]):
    """The lives of one name. A fault ends none: what it erased is still owed."""

    def __init__(self) -> None:
        self.lives: list[Life[T]] = []

    @property
    def current(self) -> Life[T] | None:
        return self.lives[-1] if self.lives and not self.lives[-1].end else None

    def begin(self, moment: Moment, value: T) -> None:
        life = self.current
        if life and life.value == value:
            if moment.latest < life.start.latest:
                life.start = life.start._replace(latest=moment.latest)
            return
        if life and moment.latest == NEVER:
            return  # it differs from what exists, so the broker will have refused it
        if life:
            life.end = moment
        elif self.lives and (end := self.lives[-1].end) and end.races(moment):
            moment = moment._replace(latest=NEVER, channel=0)
        self.lives.append(Life(value, moment))

    def end(self, moment: Moment) -> Life[T] | None:
        """Returns the life that this ended."""
        if life := self.current:
            life.end = moment._replace(latest=NEVER) if life.start.races(moment) else moment
        elif self.lives and (end := self.lives[-1].end) and moment.latest < end.latest:
            self.lives[-1].end = Moment(end.earliest, moment.latest)
        return life

    def at(self, moment: Moment) -> tuple[int, T | None]:
        """Whether it existed (NO, MAYBE or YES), and as what."""
        found: tuple[int, T | None] = NO, None
        started = bisect_right(self.lives, moment.latest, key=lambda life: life.start.earliest)
        for place in reversed(range(started)):
            life = self.lives[place]
            if moment.is_before(life.start):
                continue
            if life.end and moment.is_after(life.end):
                break
            if moment.is_after(life.start) and (not life.end or moment.is_before(life.end)):
                return YES, life.value
            if found[0] == NO:
                found = MAYBE, life.value
        return found
