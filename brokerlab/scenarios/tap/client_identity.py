"""Follows a program's publishers and consumers from one connection to the next.

The wire shows connections, and the checkers judge clients. A *seat* is a client: when its
connection ends, the host's next connection that does the same job takes it over.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from brokerlab.formats.operations import Recorder


class Job(NamedTuple):
    role: str
    queue: str = ""
    confirming: bool = False


class Parting(Enum):
    AGREED = auto()
    """Both sides said goodbye."""
    WALKED_OUT = auto()
    """The program hung up: it was done, or, if it comes back, it had given up waiting."""
    BROKEN = auto()


@dataclass
class Seat:
    number: int
    sent: int = 0
    parting: Parting = Parting.AGREED
    parted: int = 0


class Seats:
    def __init__(self, host: str, numbers: range, recorder: Recorder) -> None:
        self._host, self._numbers, self._recorder = host, iter(numbers), recorder
        self._vacant: dict[Job, list[Seat]] = {}

    def take(self, job: Job, t: int, queue: str) -> Seat | None:
        """None when the host has used up its client numbers."""
        if vacant := self._vacant.get(job):
            seat = vacant.pop()
            if seat.parting is Parting.WALKED_OUT:
                self._emit("disconnected", seat, seat.parted, cause="the program hung up")
        elif (number := next(self._numbers, None)) is None:
            return None
        else:
            seat = Seat(number)
            details = {"t": t, "wire": True, "confirming": job.confirming}
            self._recorder.introduce(number, job.role, self._host, queue, **details)
        self._emit("connected", seat, t, server="")
        return seat

    def vacate(self, job: Job, seat: Seat, t: int, parting: Parting) -> None:
        seat.parting, seat.parted = parting, t
        self._vacant.setdefault(job, []).append(seat)
        if parting is Parting.BROKEN:
            self._emit("disconnected", seat, t, cause="ended from the other side")
        elif parting is Parting.AGREED:
            self._emit("closed", seat, t)

    def finish(self, last_opened: int) -> None:
        """A seat that stayed vacant is stranded only if its host never connected again."""
        for seat in (seat for seats in self._vacant.values() for seat in seats):
            if seat.parting is not Parting.BROKEN:
                self._emit("client-left", seat, seat.parted)
            elif last_opened > seat.parted:
                self._emit("client-excused", seat, seat.parted)

    def _emit(self, event: str, seat: Seat, t: int, **fields: object) -> None:
        self._recorder.events.emit(event, t=t, client=seat.number, **fields)
