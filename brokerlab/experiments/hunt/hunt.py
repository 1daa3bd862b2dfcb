"""A hunt from start to end: a run without faults, the search, and what is done with failures."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from datetime import timedelta
from itertools import count
from pathlib import Path

from brokerlab.experiments.hunt import hunt_folder, traces
from brokerlab.experiments.hunt.account import Account
from brokerlab.experiments.hunt.examination import RELIABLE, SLOW_RECOVERY, Examination
from brokerlab.experiments.hunt.record import Baseline, Examined, Record, Tried
from brokerlab.experiments.hunt.reruns import Reruns
from brokerlab.experiments.hunt.schedule import describe
from brokerlab.experiments.hunt.search import Search
from brokerlab.experiments.hunt.targets import targets_of
from brokerlab.experiments.hunt.timing import PATIENT_CALM_S, Timing
from brokerlab.experiments.hunt.trial_files import TrialFiles
from brokerlab.experiments.hunt.trials import Started, Trials
from brokerlab.experiments.pools import check_machine, open_pool
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.formats.events.run import CommandEnded
from brokerlab.scenarios import folder
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.model.private_values import recordable_setting
from brokerlab.scenarios.provenance import Provenance
from brokerlab.systems.table import load_scenario

_MAX_UNJUDGED_IN_A_ROW = 8
_KEPT_OF_A_SORT = 5
"""Of the run folders of trials that neither passed nor failed."""
_USUAL_JOBS = 2


class Hunt:
    """Making one checks its input and starts nothing."""

    def __init__(
        self,
        path: Path,
        *,
        seed: int | None = None,
        kinds: Collection[str] = (),
        out: Path | None = None,
        overrides: Sequence[str] = (),
        say: Callable[[str], None] = lambda line: None,
    ) -> None:
        self._file = file = load_scenario(path, overrides)
        for setting in overrides:
            if (shown := recordable_setting(setting)) != setting:
                cause = f"found.yaml could not hold this value; write it in {path}"
                raise BadInput(f"--set {shown}: {cause}")
        if not (file.scenario.workloads or file.scenario.sections):
            raise BadInput(f"{path}: nothing in it could fail; give it `workloads`")
        self._seed = file.scenario.seed if seed is None else seed
        self._targets = targets_of(file.scenario, kinds)
        self._files, self._provenance, self._say = TrialFiles(file), Provenance(file), say
        settings = [self._provenance.source["settings"], file.scenario.seed, self._seed]
        self._identity = hashlib.sha256(json.dumps([settings, sorted(kinds)]).encode()).hexdigest()
        self.out = out or Path("runs", f"{folder.slug(file.name)}-hunt-{self._identity[:8]}")
        self._record = Record(self.out)
        self._told_at = 0.0
        self._put_off: set[int] = set()
        """Failures, by their trials' numbers, that wait for the end of the search."""

    @property
    def account(self) -> Account:
        return Account(self._record, self._targets)

    @property
    def find(self) -> Examined | None:
        return self._record.best_find()

    def run(self, for_s: float, jobs: int | None = None, scheduler: str | None = None) -> None:
        """Search for so long, or until a find is reliable. What is under way then is finished."""
        check_machine([self._file], scheduler)
        # A user's programs may share files outside their lab, so only built-in loads run abreast.
        usual = min(_USUAL_JOBS, os.cpu_count() or 1) if self._files.timing.is_steady else 1
        with hunt_folder.claimed(self.out, self._identity, self._provenance, self._say) as record:
            self._record = record
            pool = open_pool([self._file], jobs or usual, scheduler, self._say)
            jobs = jobs or pool.capacity(usual)
            trials = Trials(
                self._files, self.out / hunt_folder.TRIALS, pool, jobs, record.folders()
            )
            try:
                with pool:
                    self._take_baseline(trials)
                    self._search(trials, for_s)
            finally:
                trials.discard_unread()
                if self.find:
                    hunt_folder.write_find(self.out, self.find, self._files)
                if record.all(Tried):
                    hunt_folder.write_page(self.out, self._file.name, self.account, self.find)

    def _take_baseline(self, trials: Trials) -> None:
        scenario = self._file.scenario
        if scenario.faults:
            self._say("the file's own faults are left out")
        for name in self._files.dropped_bounds:
            self._say(f"`expect.{name}` is left out: any fault breaks it, if it is long enough")
        if not self._record.all(Baseline):
            self._say("running the scenario without faults")
            self._record.add(self._run_without_faults(trials))
        [baseline] = self._record.all(Baseline)
        self._files.timing = Timing(scenario, baseline.boot_s, baseline.load_s)
        self._files.added_bounds = baseline.added_bounds
        trials.routine = set(baseline.routine)
        for name in baseline.added_bounds:
            self._say(f"`expect.{name}` is held to 0 once the faults are over")

    def _run_without_faults(self, trials: Trials) -> Baseline:
        started = trials.start((), 0)
        outcome = trials.outcome(started)
        result = started.result.result()
        if outcome.verdict != "passed" and self._files.added_bounds:
            trials.discard(started.place)
            self._files.added_bounds = []
            return self._run_without_faults(trials)
        if outcome.verdict != "passed":
            could_run = result["exit_code"] in (0, 1)
            what = "fails" if outcome.verdict == "failed" else "cannot be judged"
            lines = [f"{self._file.path}: it {what} with no fault at all; see {started.folder}"]
            lines += (f"  - {reason}" for reason in outcome.reasons)
            raise (BadInput if could_run else CannotRun)("\n".join(lines))
        history = History.read(started.folder)
        if {check["name"] for check in result["checks"] or []} <= {"run", "clients"}:
            raise BadInput(f"{self._file.path}: nothing in it is checked; see {started.folder}")
        ends = [event.t for event in history.events(CommandEnded) if not event.background]
        load_s = (min(max(ends, default=NEVER), history.stop) - history.zero) / 1e9
        boot_s = 0 if self._file.scenario.is_simulated else (history.zero - history.run.t) / 1e9
        source = self._provenance.after_run()
        routine = traces.labels(started.folder, history.zero + 1)
        trials.discard(started.place)
        return Baseline(source, round(boot_s), round(load_s, 1), routine, self._files.added_bounds)

    def _search(self, trials: Trials, for_s: float) -> None:
        timing, earlier = self._files.timing, self._record.all(Tried)
        search = Search(
            self._targets,
            self._seed,
            spans_s=timing.spans_s,
            per_lab=timing.schedules_per_lab,
            may_wait=timing.is_steady,
        )
        for tried in earlier:
            _learn(search, tried)
        if earlier:
            self._say(f"resuming after {len(self.account.judged):,} schedules")
        numbers = count(max((tried.number for tried in earlier), default=0) + 1)
        before_s = max((tried.searched_s for tried in earlier), default=0)
        running: dict[int, tuple[Started, float]] = {}
        searched_s, deadline = 0.0, time.monotonic() + for_s
        while not self._examine_failures(trials, may_put_off=True):
            began = time.monotonic()
            while len(running) < trials.jobs and (began < deadline or not (searched_s or running)):
                number, calm_s = next(numbers), self._calm_s()
                running[number] = trials.start(search.trial(number), calm_s), calm_s
            if not running:
                self._examine_failures(trials, may_put_off=False)
                return
            number = self._next_to_read(running)
            started, calm_s = running.pop(number)
            outcome = trials.outcome(started)
            searched_s += time.monotonic() - began
            total_s = before_s + searched_s
            tried = Tried(number, started.trial, outcome, calm_s, total_s, started.place)
            self._record.add(tried)
            self._tell(tried, _learn(search, tried), deadline - time.monotonic())
            self._tidy(tried, trials)

    def _next_to_read(self, running: dict[int, tuple[Started, float]]) -> int:
        """Simulations are read in their order, so that the seed fixes the whole hunt."""
        if self._file.scenario.is_simulated:
            return min(running)
        numbers = {started.result: number for number, (started, _) in running.items()}
        return min(map(numbers.__getitem__, wait(numbers, return_when=FIRST_COMPLETED).done))

    def _calm_s(self) -> float:
        """It grows with each failure that turned out to be a slow recovery."""
        slow = sum(each.remark == SLOW_RECOVERY for each in self._record.all(Examined))
        return min(self._files.timing.usual_calm_s + 5 * slow, PATIENT_CALM_S)

    def _examine_failures(self, trials: Trials, *, may_put_off: bool) -> bool:
        """Returns whether there is a find that is good enough to end the hunt."""
        is_exact = self._file.scenario.is_simulated
        for suspect in self._record.unexamined():
            if self.find and self.find.failures >= RELIABLE:
                break
            if may_put_off and suspect.number in self._put_off:
                continue
            reruns = Reruns(suspect.number, trials, self._record)
            examination = Examination(suspect, reruns, self._say, is_exact=is_exact)
            if may_put_off and not examination.comes_again_at_once():
                self._put_off.add(suspect.number)
                self._say("it does not come every time, so it waits for the end of the search")
                continue
            examined = examination.conclude()
            self._record.add(examined)
            reruns.keep_only(examined.folder)
            if examined.failures < RELIABLE:
                self._say(f"run {suspect.number}: {examined.remark or 'it does not fail reliably'}")
        return bool(self.find and self.find.failures >= RELIABLE)

    def _tell(self, tried: Tried, news: int, left_s: float) -> None:
        """Simulations pass too quickly to read, so at most one a second is shown."""
        if tried.outcome.verdict == "passed" and time.monotonic() < self._told_at + 1:
            return
        self._told_at = time.monotonic()
        outcome, left = tried.outcome, timedelta(seconds=max(round(left_s), 0))
        what = describe(tried.trial) if len(tried.trial) == 1 else f"{len(tried.trial)} schedules"
        self._say(
            f"[run {tried.number}, {left} left] {outcome.verdict}, {news} new sequences: {what}"
        )
        if outcome.verdict in ("failed", "unjudged"):
            self._say("\n".join(f"  - {reason}" for reason in outcome.reasons))

    def _tidy(self, tried: Tried, trials: Trials) -> None:
        """Remove a run folder that shows nothing new, and give up if no run can be judged."""
        verdicts = [each.outcome.verdict for each in self._record.all(Tried)]
        verdict = tried.outcome.verdict
        is_surplus = verdict != "failed" and verdicts.count(verdict) > _KEPT_OF_A_SORT
        if verdict == "passed" or is_surplus:
            trials.discard(tried.folder)
        if verdicts[-_MAX_UNJUDGED_IN_A_ROW:] == ["unjudged"] * _MAX_UNJUDGED_IN_A_ROW:
            cause = tried.outcome.reasons[0]
            raise CannotRun(f"{_MAX_UNJUDGED_IN_A_ROW} runs in a row could not be judged: {cause}")


def _learn(search: Search, tried: Tried) -> int:
    return sum(map(search.learn, tried.trial, tried.outcome.traces))
