"""Collects the rows of the history, and writes them in batches."""

from collections.abc import Callable, Iterable
from typing import Any

from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.log import Event
from brokerlab.systems.scheduling import events
from brokerlab.systems.scheduling.model import CENTRE

Row = tuple[Any, ...]
"""A time in seconds since time zero, and then a batch's columns."""

ROWS_PER_EVENT = 20_000


class Recorder:
    def __init__(self, workers: Iterable[str], write: Callable[[Event, float], None]) -> None:
        self.write = write
        """Takes an event and its time."""
        self.index = {CENTRE: events.NONE} | {name: n for n, name in enumerate(workers)}
        self.ids: list[str] = []
        self.released: list[Row] = []
        self.needed: list[Row] = []
        self.placed: list[Row] = []
        self.settled: list[Row] = []
        self.assigned: list[Row] = []
        self.started: list[Row] = []
        self.ended: list[Row] = []
        self.fetched: list[Row] = []
        self._tables: dict[type[Batch], list[Row]] = {
            events.TasksReleased: self.released,
            events.InputsNeeded: self.needed,
            events.InputsPlaced: self.placed,
            events.AttemptsAssigned: self.assigned,
            events.InputsFetched: self.fetched,
            events.AttemptsStarted: self.started,
            events.AttemptsEnded: self.ended,
            events.TasksSettled: self.settled,
        }

    @property
    def is_full(self) -> bool:
        return len(self.released) + len(self.assigned) >= ROWS_PER_EVENT

    def flush(self, now: float) -> None:
        if self.ids:
            self.write(events.TasksNamed(self.ids), now)
            self.ids = []
        now_us = microseconds(now)
        for kind, rows in self._tables.items():
            for first in range(0, len(rows), ROWS_PER_EVENT):
                times, *columns = zip(*rows[first : first + ROWS_PER_EVENT], strict=True)
                ages = [now_us - round(time * 1e6) for time in times]
                self.write(kind(ages, *columns), now)
            rows.clear()


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
