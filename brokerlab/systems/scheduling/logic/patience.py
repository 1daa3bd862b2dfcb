"""When a run with tasks is over: all have an outcome, or nothing has moved for too long."""

from brokerlab.systems.scheduling.logic.source import Source


class Patience:
    def __init__(self, source: Source, limit_s: float) -> None:
        self._source, self._limit_s = source, limit_s
        self._moved_at = 0.0

    def note_movement(self, now: float) -> None:
        """A task runs, data flows, or a fault has begun or ended."""
        self._moved_at = max(now, self._moved_at)

    def is_worth_waiting(self, now: float) -> bool:
        source = self._source
        if source.has_more:
            return True
        return source.open > 0 and now < max(self._moved_at, source.released_at) + self._limit_s
