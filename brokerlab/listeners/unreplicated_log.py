"""What the local broker's clients did and the peers may not have seen."""

from collections import deque
from typing import NamedTuple


class Entry(NamedTuple):
    number: int
    """Of the first Progress that covers it."""
    stream: int
    until: int
    """The client's sequence number after the bytes that did it."""
    size: int
    kept: object


class UnreplicatedLog:
    def __init__(self, limit: int, first_number: int) -> None:
        self._limit = limit
        self.entries: deque[Entry] = deque()
        self._bytes = 0
        self.number = first_number
        """Of the next Progress."""

    def add(self, stream: int, until: int, size: int, kept: object) -> None:
        self.entries.append(Entry(self.number, stream, until, size, kept))
        self._bytes += size
        while self._bytes > self._limit:
            self._bytes -= self.entries.popleft().size

    def shared(self, number: int) -> None:
        """Every peer that serves has come as far as this Progress."""
        while self.entries and self.entries[0].number <= number:
            self._bytes -= self.entries.popleft().size
