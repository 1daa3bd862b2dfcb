"""Which failing runs are finds, which are documented limits, and which say nothing."""

import pytest

from brokerlab.experiments.hunt.outcomes import read_outcome
from brokerlab.experiments.hunt.schedule import Step
from tests.scenarios.script import PUBLISHER, Script

GONE = ((Step(0, "link-down", "b2", 1), Step(0.5, "power-off", "b1")),)
HEALED = ((Step(0, "link-down", "b2", 1), Step(0.5, "kill", "b1", 1)),)


def cluster(folder, replication="mirror"):
    script = Script(folder)
    history = folder / "history.jsonl"
    settings = f'"cluster":{{"mode":"sdc","replication":"{replication}"}},"seed"'
    history.write_text(history.read_text().replace('"seed"', settings))
    for broker in ("b1", "b2"):
        script.at(-1, "broker-serving", broker=broker)
    return script


def verdict(script, result, trial):
    return read_outcome(script.folder, result, trial, ()).verdict


@pytest.mark.parametrize(
    ("lost_at_ms", "standby", "replication", "expected"),
    [
        (4500, "evicted", "mirror", "unsaved"),
        (4500, "killed", "mirror", "unsaved"),
        (4500, "left alone", "mirror", "failed"),
        (1000, "evicted", "mirror", "failed"),
        (7000, "evicted", "mirror", "failed"),
        (4500, "well", "mirror", "failed"),
        (4500, "evicted", "forward", "failed"),
    ],
)
def test_only_what_a_lone_mosquitto_loses_is_excused(
    tmp_path, lost_at_ms, standby, replication, expected
):
    script = cluster(tmp_path, replication)
    script.flow(0, lost_at_ms, 100)
    script.send(lost_at_ms, deliver=None)
    script.flow(lost_at_ms + 100, 9000, 100)
    script.fault(4000, "kill" if standby == "killed" else "degrade", "b2", number=0)
    if standby in ("evicted", "left alone"):
        script.at(4010, "broker-evicted", broker="b2", cause="lossy")
    script.fault(5000, "kill", "b1", number=1)
    for number in [0] if standby == "left alone" else [0, 1]:
        script.at(6000, "heal", number=number)
    script.at(9000, "mqtt-limits", save_interval_s=1)
    assert verdict(script, script.end(9000), HEALED) == expected


@pytest.mark.parametrize(
    ("awaited", "trial", "expected"),
    [
        ("b1", GONE, "awaited"),
        ("b2", GONE, "failed"),
        (None, GONE, "failed"),
        ("b1", HEALED, "failed"),
        ("b1", (GONE[0][1:],), "failed"),
    ],
)
def test_only_a_declared_wait_for_the_lost_host_is_excused(tmp_path, awaited, trial, expected):
    script = cluster(tmp_path)
    script.flow(0, 1000)
    script.fault(1000, "power-off", "b1")
    script.drop(PUBLISHER, 1010)
    if awaited:
        script.at(4000, "brokers-awaited", brokers=[awaited])
    assert verdict(script, script.end(9000, failure="refused"), trial) == expected


def test_an_unknown_verdict_and_a_lab_that_broke_say_nothing(tmp_path):
    undrained = cluster(tmp_path / "a")
    undrained.send(10, deliver=None)
    assert verdict(undrained, undrained.end(failure="refused"), HEALED) == "unjudged"
    broken = cluster(tmp_path / "b")
    broken.at(100, "aborted", text="no memory", exit_code=3)
    assert verdict(broken, broken.judge(), HEALED) == "unjudged"


def test_a_stranded_client_is_blamed_on_the_schedule_that_stranded_it(tmp_path):
    script = cluster(tmp_path)
    script.flow(0, 2000, 100)
    for number in range(3):
        script.fault(1000 * (number + 1), number=number)
        script.at(1000 * (number + 1) + 500, "heal", number=number)
    script.drop(PUBLISHER, 2010)
    outcome = read_outcome(tmp_path, script.end(9000), (HEALED[0][:1],) * 3, ())
    assert (outcome.checks, outcome.culprit) == (["never_recovered"], 1)


def test_each_schedule_gets_the_sequences_of_its_own_time(tmp_path):
    script = cluster(tmp_path)
    script.flow(0, 4000, 100)
    for number, (ms, cause) in enumerate([(1000, "silent"), (2000, "silent"), (3000, "stale")]):
        script.fault(ms, "blackhole", f"b{number % 2 + 1}", number)
        script.at(ms + 50, "broker-evicted", broker=f"b{number % 2 + 1}", cause=cause)
        script.at(ms + 60 * number, "link-bytes", bytes={})
        script.at(ms + 500, "heal", number=number)
        script.at(ms + 600, "broker-joining", broker="b1", donor="b2")
    trial = ((Step(0, "blackhole", "b1", 0.5),),) * 3
    first, same, other = read_outcome(tmp_path, script.end(4000), trial, ["link-bytes"]).traces
    assert first == same != other
    assert first.events == ["broker-joining"]
