"""Causes of divergence that come back after a rejoin."""

FORGOTTEN_AFTER_S = 120.0


class Repeats:
    """One of these outlives all of a listener's replicas."""

    def __init__(self) -> None:
        self._seen: dict[object, tuple[float, int]] = {}

    def is_recent(self, cause: object, now: float) -> bool:
        return cause in self._seen and now - self._seen[cause][0] < FORGOTTEN_AFTER_S

    def count(self, cause: object, now: float) -> int:
        """Record a cause, and return how often it has now come in a row."""
        self._seen = {key: seen for key, seen in self._seen.items() if self.is_recent(key, now)}
        times = self._seen.get(cause, (now, 0))[1] + 1
        self._seen[cause] = now, times
        return times
