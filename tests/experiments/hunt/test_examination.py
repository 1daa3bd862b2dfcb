"""Repeating, shrinking and confirming a failure, against labs whose truth is known."""

from itertools import cycle

from brokerlab.experiments.hunt.examination import SLOW_RECOVERY, Examination
from brokerlab.experiments.hunt.outcomes import Outcome
from brokerlab.experiments.hunt.record import Rerun, Tried
from brokerlab.experiments.hunt.schedule import Step

NOISE = (Step(0, "freeze", "c1", 1), Step(0.3, "kill", "s1", 0.5))
STORM = (
    Step(0.13, "link-down", "h2", 2.71),
    Step(0.41, "degrade", "b2", 2.2, {"loss": "20%", "burst": "10", "direction": "to"}),
    Step(0.77, "kill", "listener-of:b2", 0.2),
    Step(1.38, "kill", "b1"),
)


class Labs:
    """`fails` says, of a trial's steps and its calm, which check fails."""

    jobs = 2

    def __init__(self, fails):
        self.fails = fails

    def run(self, trial, calm_s, times):
        steps = [step for schedule in trial for step in schedule]
        checks = [self.fails(steps, calm_s) for _ in range(times)]
        return [Rerun(1, trial, calm_s, [check] if check else [], [], "") for check in checks]


def examination(fails, trial=(STORM,), check="lost", **outcome):
    suspect = Tried(1, trial, Outcome("failed", ["why"], [check], **outcome), 1, 0, "trials/0")
    return Examination(suspect, Labs(fails), lambda line: None, is_exact=False)


def examine(*arguments, **outcome):
    return examination(*arguments, **outcome).conclude()


def dies_while_the_standby_lags(steps, calm_s):
    lags = [step for step in steps if (step.do, step.target) == ("degrade", "b2")]
    deaths = [step for step in steps if step.is_for_good and step.target == "b1"]
    return "lost" if any(a.at_s < b.at_s < a.end_s for a in lags for b in deaths) else None


def test_a_failure_is_shrunk_in_faults_options_and_times():
    find = examine(dies_while_the_standby_lags, (NOISE, STORM), culprit=1)
    assert find.trial == ((Step(0, "degrade", "b2", 2, {"loss": "20%"}), Step(1, "kill", "b1")),)
    assert (find.is_find, find.failures, find.runs) == (True, 10, 10)


def test_a_failure_that_needs_an_earlier_schedule_keeps_it():
    def fails(steps, calm_s):
        return "lost" if {"c1", "h2"} <= {step.target for step in steps} else None

    find = examine(fails, (NOISE, NOISE[1:], STORM[:3]), culprit=2)
    assert [[step.target for step in schedule] for schedule in find.trial] == [["c1"], ["h2"]]


def test_a_schedule_of_a_used_lab_is_repeated_with_the_roles_of_a_fresh_one():
    swapped = (Step(0, "degrade", "b1", 2, {"loss": "5%"}), Step(1, "kill", "b2"))
    swaps = {"b1": "b2", "b2": "b1"}
    find = examine(dies_while_the_standby_lags, (NOISE, swapped), culprit=1, swaps=swaps)
    assert [step.target for step in find.trial[0]] == ["b2", "b1"]


def test_a_slow_recovery_is_no_find():
    def fails(steps, calm_s):
        return "never_recovered" if calm_s < 10 else None

    examined = examine(fails, check="never_recovered")
    assert (examined.is_find, examined.remark) == (False, SLOW_RECOVERY)


def test_shrinking_slips_neither_to_a_slow_recovery_nor_to_another_failure():
    def fails(steps, calm_s):
        targets = {step.target for step in steps}
        if {"h2", "b2"} <= targets or ("b1" in targets and calm_s < 10):
            return "never_recovered"
        return "commands"

    find = examine(fails, check="never_recovered")
    assert {step.target for step in find.trial[0]} == {"h2", "b2"}


def test_a_loss_that_never_comes_again_is_a_find_and_a_stall_is_not():
    loss = examine(lambda steps, calm_s: None)
    assert (loss.is_find, loss.failures, loss.folder) == (True, 0, "trials/0")
    assert not examine(lambda steps, calm_s: None, check="never_recovered").is_find


def test_a_failure_that_comes_now_and_then_is_counted_as_it_is():
    turns = cycle(["lost", None])
    find = examine(lambda steps, calm_s: next(turns))
    assert find.is_find
    assert (find.failures, find.runs) == (3, 6)


def test_only_a_failure_that_comes_twice_in_a_row_is_examined_at_once():
    turns = cycle(["lost", None])
    assert not examination(lambda steps, calm_s: next(turns)).comes_again_at_once()
    assert not examination(lambda steps, calm_s: None).comes_again_at_once()
    assert examination(dies_while_the_standby_lags).comes_again_at_once()
