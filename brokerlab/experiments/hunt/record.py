"""A hunt's record, `hunt.jsonl`: all that it has done, from which it resumes and gives account."""

from pathlib import Path

from brokerlab.experiments.hunt.outcomes import Outcome
from brokerlab.experiments.hunt.schedule import Trial
from brokerlab.formats import sudo_user
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.log import E, Event, EventLog, EventReader
from brokerlab.formats.events.source import Source

NAME = "hunt.jsonl"


class HuntBegan(Event, tag="hunt-began"):
    identity: str
    """A hash of the scenario's settings, the seed and the kinds of fault."""


class Baseline(Event, tag="hunt-baseline"):
    """The scenario has passed without faults."""

    source: Source
    boot_s: float
    load_s: float
    routine: list[str]
    added_bounds: list[str]


class Tried(Event, tag="hunt-tried"):
    number: int
    trial: Trial
    outcome: Outcome
    calm_s: float
    searched_s: float
    """The time spent searching so far, without that spent on failures."""
    folder: str
    """Its run folder, which is kept unless it passed."""


class Rerun(Event, tag="hunt-rerun"):
    """A run in the examination of the trial with this number."""

    number: int
    trial: Trial
    calm_s: float
    checks: list[str]
    """Those that failed."""
    reasons: list[str]
    folder: str


class Examined(Event, tag="hunt-examined"):
    """What came of the failure of the trial with this number."""

    number: int
    is_find: bool
    remark: str
    trial: Trial
    """As far as it was shrunk."""
    calm_s: float
    failures: int = 0
    runs: int = 0
    reasons: list[str] = []  # noqa: RUF012 (msgspec copies it)
    folder: str = ""
    """A run of it that failed."""


class Record:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._events: list[Event] = []
        if self._path.exists():
            try:
                self._events += EventReader(self._path).read(
                    HuntBegan, Baseline, Tried, Rerun, Examined
                )
            except (OSError, ValueError) as error:
                raise BadInput(f"{self._path}: not the record of a hunt: {error}") from None

    def add(self, event: Event) -> None:
        log = EventLog(self._path, "hunt")
        try:
            log.write(event)
        finally:
            log.close()
        sudo_user.give(self._path)
        self._events.append(event)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self._events if isinstance(event, kind)]

    def folders(self) -> list[str]:
        """Those of all runs so far, whether they were kept or not."""
        return [each.folder for each in self._events if isinstance(each, Tried | Rerun)]

    def unexamined(self) -> list[Tried]:
        examined = {each.number for each in self.all(Examined)}
        failed = (each for each in self.all(Tried) if each.outcome.verdict == "failed")
        return [each for each in failed if each.number not in examined]

    def best_find(self) -> Examined | None:
        finds = [each for each in self.all(Examined) if each.is_find]
        return max(finds, key=lambda find: find.failures / max(find.runs, 1), default=None)
