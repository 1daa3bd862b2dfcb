"""What the commands of a live run still wait for, going by their lines."""

from collections import defaultdict

from brokerlab.formats.events.log import Event
from brokerlab.formats.events.ops import OpsReported
from brokerlab.formats.events.run import CommandEnded, CommandStarted
from brokerlab.scenarios.history import NEVER

EVENTS = (OpsReported, CommandStarted, CommandEnded)
QUIET_NS = 2_000_000_000
_LONGEST_QUIET_NS = 20_000_000_000


class Outstanding:
    def __init__(self) -> None:
        self.load_end = NEVER
        self.running: set[str] = set()
        self.unreceived: set[str] = set()
        """The ids that were sent during the load, and have had fewer receipts than queues."""
        self._sent_to: dict[str, set[str]] = {}
        self._received_from = defaultdict[str, set[str]](set)
        self._confirmed: set[str] = set()
        self._waiting_since: dict[str, int] = {}
        """For each command that has had a confirm, its first `send` since the last."""
        self._last_receipt: dict[str, int] = {}
        """Or its start, if it has had none."""
        self._longest_pause: dict[str, int] = {}
        """For each command that has had a receipt."""

    def take(self, event: Event) -> str | None:
        """Take one of `EVENTS`. Returns its command if that received something that was owed."""
        if isinstance(event, CommandStarted):
            self.running.add(event.name)
            self._last_receipt.setdefault(event.name, event.t)
        elif isinstance(event, CommandEnded):
            self.running.discard(event.name)
        elif isinstance(event, OpsReported) and self._take_lines(event):
            return event.command
        return None

    def _take_lines(self, event: OpsReported) -> bool:
        command, has_progress = event.command, False
        for t, op, queue, name in event.ops:
            received_from = self._received_from[name]
            is_first_news = op == "confirm" and name not in self._sent_to
            if op == "send" or is_first_news:
                sent_to = self._sent_to.setdefault(name, set())
                if t < self.load_end:
                    sent_to.add(queue)
            if op == "confirm":
                self._confirmed.add(name)
                self._waiting_since[command] = NEVER
            elif op == "send" and command in self._waiting_since:
                self._waiting_since[command] = min(self._waiting_since[command], t)
            elif op == "receive":
                has_progress |= name in self.unreceived and queue not in received_from
                received_from.add(queue)
                self._note_receipt(command, t)
            if len(received_from) < len(self._sent_to.get(name, ())):
                self.unreceived.add(name)
            else:
                self.unreceived.discard(name)
        return has_progress

    def _note_receipt(self, command: str, t: int) -> None:
        pause = t - self._last_receipt.get(command, t)
        self._longest_pause[command] = max(self._longest_pause.get(command, 0), pause)
        self._last_receipt[command] = t

    @property
    def unanswered_since(self) -> int:
        """Since when the running writer that has waited longest has had no confirm; or NEVER."""
        return min((self._waiting_since.get(name, NEVER) for name in self.running), default=NEVER)

    @property
    def patience_ns(self) -> int:
        """How long after the load the readers must receive nothing, to be taken for finished.

        Before a confirmed message is called lost, one that polls or backs off gets its next turn.
        """
        if self.unreceived.isdisjoint(self._confirmed):
            return QUIET_NS
        pauses = [
            max(longest, self.load_end - self._last_receipt[command])
            for command, longest in self._longest_pause.items()
            if command in self.running
        ]
        return min(max(QUIET_NS, 2 * max(pauses, default=0)), _LONGEST_QUIET_NS)
