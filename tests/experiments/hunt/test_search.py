"""What a hunt draws, with no lab: on which targets, in which files, and guided by what."""

import pytest

from brokerlab.experiments.hunt.schedule import gone, length_s, waits_for_event
from brokerlab.experiments.hunt.search import Search
from brokerlab.experiments.hunt.targets import targets_of
from brokerlab.experiments.hunt.timing import Timing
from brokerlab.experiments.hunt.traces import Trace
from brokerlab.experiments.hunt.trial_files import TrialFiles
from brokerlab.formats.errors import BadInput
from brokerlab.systems.table import load_scenario

CLUSTER = """
topology: {kind: two-switch, clients: 2, brokers: 3}
cluster: {broker: mosquitto, controllers: 2}
workloads: [{kind: publisher, host: h1}, {kind: consumer, host: h2}]
faults: [{at: 1s, do: kill, target: b1}]
expect: {outage: 100ms, never_recovered: 0}
"""
SERVERS = """
topology: {kind: star, clients: 2, brokers: 3}
cluster: none
duration: 10s
workloads:
  - {kind: command, name: db1, host: b1, run: [sh, db.sh, b1], background: true}
  - {kind: command, name: db2, host: b2, run: [sh, db.sh, b2], background: true}
  - {kind: command, name: db3, host: b3, run: [sh, db.sh, b3], background: true}
  - {kind: command, name: test, host: h1, run: [sh, test.sh, hunter2], env: {KEY: hunter3}}
"""


def load(tmp_path, text, *overrides):
    (tmp_path / "s.yaml").write_text(text)
    return load_scenario(tmp_path / "s.yaml", overrides)


def trials(file, count, kinds=(), seed=1, trace=lambda schedule: Trace([], [])):
    timing = Timing(file.scenario, load_s=10)
    limits = {"spans_s": timing.spans_s, "per_lab": timing.schedules_per_lab}
    search = Search(targets_of(file.scenario, kinds), seed, **limits, may_wait=timing.is_steady)
    for number in range(count):
        yield (trial := search.trial(number))
        for schedule in trial:
            search.learn(schedule, trace(schedule))


def always_new(schedule):
    return Trace([hash(str(schedule))], ["broker-joining"])


def steps(drawn):
    return [step for trial in drawn for schedule in trial for step in schedule]


def test_every_kind_is_tried_on_every_part(tmp_path):
    file = load(tmp_path, CLUSTER)
    targets = targets_of(file.scenario)
    assert set(targets.roles.values()) == {
        *("broker", "listener", "controller", "switch", "plain-switch", "link", "client")
    }
    tried = {(s.do, targets.roles[s.target.split(",")[0]]) for s in steps(trials(file, 250))}
    offered = targets.kinds.items()
    assert tried == {(kind, targets.roles[name]) for name, kinds in offered for kind in kinds}


@pytest.mark.parametrize("text", [CLUSTER, SERVERS], ids=["cluster", "servers"])
def test_every_trial_is_a_valid_file_that_heals_all_but_one_spare_host(tmp_path, text):
    file = load(tmp_path, text)
    files = TrialFiles(file)
    drawn = list(trials(file, 30, trace=always_new))
    for trial in drawn:
        files.write(tmp_path / "t.yaml", trial, 1)
        scenario = load_scenario(tmp_path / "t.yaml").scenario
        lasting = [f.target for f in scenario.faults if not f.lasts and f.do != ("reset",)]
        assert lasting in ([], [("b1",)], [("b2",)], [("b3",)])
        assert len(trial) == 1 or not lasting
        assert not any(map(waits_for_event, trial[:-1]))
        assert sum(fault.when == "whole" for fault in scenario.faults) == len(trial) - 1
        assert all(fault.at + (fault.lasts or 0) < scenario.duration for fault in scenario.faults)
        assert all(length_s(schedule) < 10.1 for schedule in trial)
        assert scenario.expect.outage is None
    assert any(gone(trial[0]) for trial in drawn)
    assert any(waits_for_event(trial[-1]) for trial in drawn) == files.timing.is_steady


def test_a_lab_is_reused_only_where_that_is_sound(tmp_path):
    def per_lab(*settings):
        return Timing(load(tmp_path, *settings).scenario).schedules_per_lab

    assert per_lab(CLUSTER) > 1
    assert per_lab(CLUSTER, "expect.duplicated=5") == 1
    assert per_lab(CLUSTER, "workloads.0.lifetime=3s") == 1
    assert per_lab(SERVERS) == 1


def test_the_test_is_never_ended_and_a_lone_server_is_never_gone(tmp_path):
    drawn = steps(trials(load(tmp_path, SERVERS, "workloads.2.run=[true]"), 200))
    ended = {step.target for step in drawn if step.do in ("kill", "restart", "power-off")}
    assert "command:db1" in ended
    assert not ended & {"h1", "command:test"}
    assert not any(step.is_for_good or "h2" in step.target for step in drawn)


def test_a_first_server_is_soon_cut_from_its_peers_and_not_from_its_client(tmp_path):
    file = load(tmp_path, SERVERS)
    for seed in range(10):
        cuts = [step for step in steps(trials(file, 30, seed=seed)) if step.do == "partition"]
        assert any(step.target == "b1" and step.options == {"from": "b2,b3"} for step in cuts)


def test_only_the_chosen_kinds_are_drawn(tmp_path):
    file = load(tmp_path, CLUSTER)
    drawn = steps(trials(file, 30, {"kill", "link-down"}, trace=always_new))
    assert {step.do for step in drawn} == {"kill", "link-down"}
    with pytest.raises(BadInput, match=r"'kil' hits nothing in this scenario; did you mean 'kill'"):
        targets_of(file.scenario, {"kil"})


def test_schedules_that_lead_to_something_new_are_varied(tmp_path):
    def is_special(schedule):
        return any((step.do, step.target) == ("freeze", "command:db2") for step in schedule)

    def special_share(trace):
        drawn = trials(load(tmp_path, SERVERS), 300, trace=trace)
        return sum(is_special(schedule) for (schedule,) in drawn)

    guided = special_share(lambda each: always_new(each) if is_special(each) else Trace())
    assert guided > 2 * special_share(lambda each: Trace())


def test_a_copy_has_no_secret_and_takes_them_from_its_original(tmp_path):
    file = load(tmp_path, SERVERS, "topology.clients=3")
    (tmp_path / "out").mkdir()
    copy = tmp_path / "out/found.yaml"
    TrialFiles(file).write(copy, next(trials(file, 1)), 1)
    assert "hunter" not in copy.read_text()
    loaded = load_scenario(copy)
    assert loaded.scenario.workloads == file.scenario.workloads
    assert (loaded.folder, len(loaded.scenario.network.clients)) == (tmp_path, 3)

    (tmp_path / "s.yaml").write_text(SERVERS.replace("[sh, test.sh", "[rm, test.sh"))
    with pytest.raises(BadInput, match=r"workloads\.3\.run\.1: a run does not record this value"):
        load_scenario(copy)
    (tmp_path / "s.yaml").unlink()
    with pytest.raises(BadInput, match=r"found\.yaml:1: original: .*s\.yaml: No such file"):
        load_scenario(copy)
