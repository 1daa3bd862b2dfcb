"""Causes of divergence that come back after a rejoin."""

FORGOTTEN_AFTER_S = 120.0


class Repeats:
    """One of these outlives all of a listener's replicas."""

    def __init__(self) -> None:
        self._last: dict[object, float] = {}

    def is_recent(self, cause: object, now: float) -> bool:
        return cause in self._last and now - self._last[cause] < FORGOTTEN_AFTER_S

    def note(self, cause: object, now: float) -> bool:
        """Record a cause, and return whether it is a repeat."""
        self._last = {known: at for known, at in self._last.items() if self.is_recent(known, now)}
        is_repeat = cause in self._last
        self._last[cause] = now
        return is_repeat
