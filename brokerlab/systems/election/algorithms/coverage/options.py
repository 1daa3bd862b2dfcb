"""The options of `coverage`, and the periods that follow from them."""

from brokerlab.nodes.node import Duration
from brokerlab.systems.election.algorithms.timers import Timed

SLEEPING_BEACONS = 4
"""A sleeping gateway says hello once in this many beacon periods."""
REFRESH_BEACONS = 10
"""A sensor with no news repeats its report once in this many beacon periods."""


class Options(Timed):
    tidy: Duration = 30
    """How long after a takeover the other leaders stay as they are, even if no longer needed."""

    @property
    def retry(self) -> float:
        """The time between two tries of a question."""
        return self.wait / 4

    @property
    def gather(self) -> float:
        """How long a gateway lets news pile up, so as to answer all of it at once."""
        return self.wait / 50


def next_version(version: int, now: float) -> int:
    """The version of a node's next message. It follows the clock, so it grows across restarts."""
    return max(version + 1, int(now * 1000))
