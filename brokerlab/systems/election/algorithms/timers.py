"""What both profiles share: their timers, and the watch that a successor keeps on a leader."""

from dataclasses import dataclass

from brokerlab.nodes.node import Duration
from brokerlab.systems.election.algorithms.base import Algorithm


class Timed(Algorithm):
    """The timers of both profiles, so that the two can be compared at equal settings."""

    wait: Duration = 0.5
    """How long a phase of the election collects answers."""
    heartbeat: Duration = 0.2
    """T: the time between a leader's status messages to a successor."""
    checks: int = 3
    """k: the status messages missed, and the checks unanswered, before a takeover."""
    beacon: Duration = 0.5
    """The time between an awake gateway's broadcasts to its sensors."""

    def __init__(self, **options: object) -> None:
        super().__init__(**options)
        for timer in ("wait", "heartbeat", "beacon"):
            if not 0.01 <= getattr(self, timer) <= 3600:
                raise ValueError(f"`{timer}` should be from 10ms to 1h")
        if not 2 <= self.checks <= 100:
            raise ValueError("`checks` should be from 2 to 100")


@dataclass
class Watch:
    """A successor's timer for its leader. It sends k checks, and expires after (k + 1/2) T.

    Each step is timed from the one before it. A successor that was itself paused therefore still
    gives the leader all of its checks, where a plain deadline would depose it at once.
    """

    timers: Timed
    due: float = 0
    checked: int = 0

    def restart(self, now: float) -> None:
        self.due = now + 1.5 * self.timers.heartbeat
        self.checked = 0

    def check(self, now: float) -> bool:
        """At `due`: true if one more check should go out, false if the leader has failed."""
        checks = self.timers.checks
        self.checked += 1
        self.due = now + self.timers.heartbeat * (checks - 1) / checks
        return self.checked <= checks
