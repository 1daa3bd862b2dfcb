"""A share of the generated MQTT programs, against a real Mosquitto."""

import pytest

from brokerlab.benchmarks.mqtt_programs.comparison import errors, failure, perform
from brokerlab.benchmarks.mqtt_programs.outcomes import Outcome


@pytest.mark.root
def test_the_account_of_each_program_is_its_truth(tmp_path):
    trial = perform(tmp_path / "lab", range(40), ())
    assert not any(errors(trial.outcomes).values())
    assert sum(each.lost > 0 for each in trial.outcomes) == 20
    assert trial.unexpected == 0
    assert {"settled", "left", "lost", "expired", "dropped", "unroutable"} <= trial.fates.keys()


def test_each_kind_of_error_is_noticed():
    outcomes = [
        Outcome(0, lost=2),
        Outcome(1, found_lost=1),
        Outcome(2, lost=2, found_lost=1),
        Outcome(3, found_unknown=1),
        Outcome(4, lost=2, found_lost=2),
    ]
    assert list(errors(outcomes).values()) == [[each] for each in outcomes[:4]]


def test_the_benchmark_fails_on_any_wrong_account_or_on_one_unknown_in_a_hundred():
    right, unknown = [Outcome(0)] * 99, Outcome(1, found_unknown=1)
    assert failure([*right, Outcome(0), unknown], 0) == ""
    assert failure([*right, unknown], 0) == "unknown: 1"
    assert failure([*right, Outcome(1, found_lost=1)], 2) == "wrong fail: 1, unexpected: 2"
