"""What the history shows of the commands that report through $BROKERLAB_OPS."""

from collections import Counter, defaultdict
from itertools import pairwise

from brokerlab.formats.events.ops import OpsRejected, OpsReported, StillReceiving
from brokerlab.formats.events.run import CommandEnded, CommandStarted
from brokerlab.scenarios.checkers.fates.reported_messages import Message
from brokerlab.scenarios.checkers.reach import cut_off
from brokerlab.scenarios.history import NEVER, History

_LUMP_LINES = 40
"""Fewer do not fill an output buffer."""
_LUMP_PAUSE_NS = 100_000_000
_UNREAD = "so {count} messages may be lost or may still be stored"
_NO_READER = (
    f"no program reported a `receive`, {_UNREAD}. Read them back, as with a command that has "
    "`after_load: true`"
)


class Programs:
    def __init__(self, history: History) -> None:
        self._history, self._stop = history, history.stop
        self.hosts: dict[str, str] = {}
        self.answered: set[str] = set()
        """Those that report confirms or refusals."""
        self.times: defaultdict[str, list[int]] = defaultdict(list)
        """Of each one's lines, in order."""
        self._senders: set[str] = set()
        self._readers: defaultdict[str, set[str]] = defaultdict(set)
        for event in history.events(OpsReported):
            self.hosts[event.command] = event.host
            for t, op, queue, _ in event.ops:
                self.times[event.command].append(t)
                if op == "receive":
                    self._readers[queue].add(event.command)
                else:
                    (self._senders if op == "send" else self.answered).add(event.command)
        for times in self.times.values():
            times.sort()
        self.ends = {end.name: end for end in history.events(CommandEnded)}
        self.starts = {each.name: each.t for each in history.events(CommandStarted)[::-1]}
        self.buffered = {name for name in self.times if self._comes_in_lumps(name)}
        """Those whose lines came late, many at a time, so that their times say little."""
        self._cut_off = cut_off(history) if self.hosts else {}
        self._busy = {event.command for event in history.events(StillReceiving)}
        self.readers = set[str]().union(*self._readers.values()) or self._silent_readers()

    @property
    def have_read(self) -> bool:
        return bool(self._readers)

    def is_after_load(self, command: str, sent: int) -> bool:
        """Whether a background command, which is not told when the load ends, sent it later."""
        if sent < self._stop or command in self.buffered or command not in self.ends:
            return False
        return self.ends[command].background and self.times[command][0] < self._stop

    def why_unread(self, message: Message) -> str | None:
        """Why a message that nobody received may yet be at its server. None if it is not."""
        readers = sorted(self._readers.get(message.queue) or self.readers)
        if not readers:
            return _NO_READER
        since = message.confirmed if message.confirmed < NEVER else message.sent
        causes = [self._why_unfinished(name, message.command, since) for name in readers]
        if not all(causes):
            return None
        return f"{readers[0]} {causes[0]}, {_UNREAD}. Let a reader finish after the last confirm"

    def _why_unfinished(self, reader: str, sender: str, confirmed: int) -> str | None:
        end = self.ends.get(reader)
        if not end or not end.is_as_expected or end.by_fault:
            return "was cut short"
        if end.host in self._cut_off:
            return "was cut off for good"
        if reader in self._busy:
            return "was still receiving when it had to be stopped"
        is_late = end.background and confirmed > self._stop and sender in self.buffered
        if is_late or (reader != sender and end.t < confirmed):
            return "ended before some confirms were reported"
        is_writing_on = sender in self.ends and self.ends[sender].background
        if is_writing_on and self._stop <= self.starts.get(reader, 0) < confirmed:
            return "began to read back before some confirms were reported"
        return None

    def _silent_readers(self) -> set[str]:
        """Where nothing at all was received: the commands that may have looked and found none.

        A writer is taken for one only if there is no other, and a fault can have taken all.
        """
        foreground = {name for name, end in self.ends.items() if not end.background}
        first_fault = self._history.faults[0].t if self._history.faults else NEVER
        others = foreground - self._senders - self.answered
        return others or {name for name in foreground if self.ends[name].t > first_fault}

    def _comes_in_lumps(self, command: str) -> bool:
        """Lines that were read at once share their time."""
        counts = Counter(self.times[command])
        moments = pairwise([self.starts.get(command, 0), *counts])
        in_lumps, is_lump = 0, False
        for before, t in moments:
            is_lump = counts[t] >= _LUMP_LINES and (is_lump or t - before > _LUMP_PAUSE_NS)
            in_lumps += counts[t] if is_lump else 0
        return in_lumps > len(self.times[command]) / 2


def unusable_lines(history: History) -> list[OpsRejected]:
    """The rejected lines, except the one that a command may leave unfinished at each kill."""
    kills = Counter(event.name for event in history.events(CommandStarted))
    ends = history.events(CommandEnded)
    kills.subtract(end.name for end in ends if end.code is not None and end.code >= 0)
    unusable = []
    for line in history.events(OpsRejected):
        if line.is_cut and kills[line.command] > 0:
            kills[line.command] -= 1
        else:
            unusable.append(line)
    return unusable
