"""A hunt's account of what it tried and what came of it, for the terminal and as a page."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

from brokerlab.experiments.hunt.record import Examined, Record, Tried
from brokerlab.experiments.hunt.schedule import Schedule, describe, gone
from brokerlab.experiments.hunt.search import pairs
from brokerlab.experiments.hunt.targets import Targets
from brokerlab.reports.tables import Table

_NOT_PASSED = {
    "unjudged": "could not be judged",
    "awaited": "ended with the cluster waiting for a lost host that had the last whole copy",
    "unsaved": "lost what Mosquitto had not saved, when no other copy was left",
}


class Account:
    def __init__(self, record: Record, targets: Targets) -> None:
        self._record, self._targets = record, targets
        self._tried = record.all(Tried)
        self.judged: list[Schedule] = [
            schedule
            for each in self._tried
            if each.outcome.verdict != "unjudged"
            for schedule in each.trial[: len(each.outcome.traces)]
        ]
        self.unjudged = sum(len(e.trial) for e in self._tried if e.outcome.verdict == "unjudged")
        self._pairs = Counter(pair for each in self.judged for pair in pairs(each, targets))

    def summary(self) -> str:
        searched_s = max((each.searched_s for each in self._tried), default=0)
        sequences = {s for e in self._tried for trace in e.outcome.traces for s in trace.sequences}
        faults = {
            (kind, self._targets.roles[target])
            for target, kinds in self._targets.kinds.items()
            for kind in kinds
        }
        possible = len(faults) * (len(faults) + 1) // 2
        rate = len(self.judged) * 3600 / max(searched_s, 1e-3)
        steps = sum(map(len, self.judged))
        lost = sum(bool(gone(schedule)) for schedule in self.judged)
        return (
            f"Tried {_many(len(self.judged), 'schedule')} with {_many(steps, 'fault')} in "
            f"{searched_s:,.0f} s ({rate:,.0f} an hour), {lost:,} "
            f"of them with a host gone for good. They had {len(self._pairs):,} of the {possible:,} "
            f"pairs of a kind and a role, and led to {len(sequences):,} sequences of events."
        )

    def remarks(self) -> Iterator[str]:
        """On each sort of trial that neither passed nor became the find."""
        for verdict, what in _NOT_PASSED.items():
            if alike := [each for each in self._tried if each.outcome.verdict == verdict]:
                why = f": {alike[0].outcome.reasons[0]}" if verdict == "unjudged" else ""
                labs = f"{len(alike):,} of {len(self._tried):,} runs"
                yield f"{labs} {what}, such as {alike[0].folder}{why}"
        tried, best = {each.number: each for each in self._tried}, self._record.best_find()
        for examined in self._record.all(Examined):
            if examined is not best:
                failure = tried[examined.number]
                remark = (
                    examined.remark or f"it came in {examined.failures} of {examined.runs} runs"
                )
                yield f"{failure.folder} failed, but {remark}: {failure.outcome.reasons[0]}"
        for failure in self._record.unexamined():
            yield f"{failure.folder} failed, and was not examined: {describe(failure.trial)}"

    def tables(self) -> list[Table]:
        return [self._by_target(), self._by_kinds()]

    def role_pairs(self) -> Table:
        rows = [[*pair, count] for pair, count in sorted(self._pairs.items())]
        return Table("Pairs of faults, by role", ["fault", "with", "schedules"], rows, labels=2)

    def _kinds(self) -> list[str]:
        return sorted({kind for kinds in self._targets.kinds.values() for kind in kinds})

    def _by_target(self) -> Table:
        """A role with many targets, such as the sensors, has one row."""
        targets, kinds = self._targets, self._kinds()
        sizes = Counter(targets.roles[target] for target in targets.kinds)
        names = {
            target: f"any {role} of {sizes[role]:,}" if sizes[role] > 10 else target
            for target in targets.kinds
            for role in [targets.roles[target]]
        }
        counts = Counter(
            (names.get(step.target.split(",")[0]), step.do)
            for schedule in self.judged
            for step in schedule
        )
        rows = {
            name: [name, *(counts[name, k] if k in targets.kinds[target] else None for k in kinds)]
            for target, name in names.items()
        }
        return Table("Faults tried, by target and kind", ["target", *kinds], list(rows.values()))

    def _by_kinds(self) -> Table:
        kinds, counts = self._kinds(), Counter[tuple[str, str]]()
        for schedule in self.judged:
            present = Counter(step.do for step in schedule)
            for first, second in combinations_with_replacement(sorted(present), 2):
                counts[first, second] += first != second or present[first] > 1
        rows = [[row, *(counts[min(row, k), max(row, k)] for k in kinds)] for row in kinds]
        return Table("Pairs of faults tried, by kind", ["kind", *kinds], rows)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
