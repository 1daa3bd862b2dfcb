"""Follows a program's publishers and consumers from one connection to the next.

The wire shows connections, and the checkers judge clients. When a client's connection ends, the
host's next connection that does the same job becomes that client.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from brokerlab.formats.events import clients as events
from brokerlab.formats.operations import Recorder


class Job(NamedTuple):
    role: str
    queue: str = ""
    """What a consumer consumes."""
    confirming: bool = False
    polling: bool = False
    temporary: bool = False
    """Its queue ends with its connection, so the next one may have another name."""

    @property
    def work(self) -> tuple[str, str]:
        """Equal for jobs that can stand in for each other."""
        return self.role, "" if self.temporary else self.queue


class Parting(Enum):
    AGREED = auto()
    """Both sides said goodbye."""
    HUNG_UP = auto()
    """The program hung up: it was done, or, if it comes back, it had given up waiting."""
    BROKEN = auto()


@dataclass
class TappedClient:
    number: int
    job: Job
    next_seq: int = 0
    parting: Parting | None = None
    parted: int = 0
    destination: str = ""
    """Where a publisher first published on its latest connection."""


class Clients:
    """The publishers and consumers of one host."""

    def __init__(self, host: str, numbers: range, recorder: Recorder) -> None:
        self._host, self._numbers, self._recorder = host, iter(numbers), recorder
        self._all: list[TappedClient] = []
        self._unconnected = defaultdict[tuple[str, str], list[TappedClient]](list)

    def connect(
        self, job: Job, t: int, queue: str, server: str, started: int, destination: str
    ) -> TappedClient | None:
        """The client that takes up a job. None when the host has used up its client numbers."""
        write = self._recorder.events.write
        if client := self._returning(job, destination):
            if client.parting is Parting.HUNG_UP:
                gave_up = events.Disconnected(client.number, "the program hung up", hung_up=True)
                write(gave_up, client.parted)
        elif (number := next(self._numbers, None)) is None:
            return None
        else:
            client = TappedClient(number, job)
            self._all.append(client)
            details = {"wire": True, "confirming": job.confirming, "polling": job.polling}
            self._recorder.introduce(number, job.role, self._host, queue, t, **details)
        client.job, client.parting, client.destination = job, None, destination
        write(events.Connected(client.number, server, started), t)
        return client

    def _returning(self, job: Job, destination: str) -> TappedClient | None:
        """The client that last did this job, or else did it on another temporary queue.

        Of several publishers, it is rather one that published to the same place.
        """
        waiting = self._unconnected[job.work]
        for wanted, is_choosy in product((job, job._replace(queue="")), (True, False)):
            for place in reversed(range(len(waiting))):
                if is_choosy and waiting[place].destination != destination:
                    continue
                done = waiting[place].job
                if wanted in (done, done._replace(queue="")):
                    return waiting.pop(place)
        return None

    def disconnect(self, client: TappedClient, t: int, parting: Parting) -> None:
        client.parting, client.parted = parting, t
        self._unconnected[client.job.work].append(client)
        if parting is Parting.BROKEN:
            cause = "ended from the other side"
            self._recorder.events.write(events.Disconnected(client.number, cause), t)
        elif parting is Parting.AGREED:
            self._recorder.events.write(events.Closed(client.number), t)

    def finish(self) -> None:
        """Say which clients were done, as opposed to cut off."""
        for client in self._all:
            if client.parting is not Parting.BROKEN:
                self._recorder.events.write(events.ClientLeft(client.number), client.parted)
