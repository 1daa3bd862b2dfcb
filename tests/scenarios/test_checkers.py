"""The ways in which a run could pass without having been measured."""

import pytest

from tests.scenarios.script import DRAIN, Script


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result["checks"]}


def test_the_defaults_come_into_force_with_the_first_confirm(tmp_path):
    idle = Script(tmp_path / "idle", kind="command", consumer=False)
    assert verdicts(idle.end()) == {"run": "pass"}
    busy = Script(tmp_path / "busy")
    busy.flow(0, 100)
    busy.fault(50)
    names = "run", "clients", "never_recovered", "lost", "unexpected", "observed"
    assert verdicts(busy.end()) == dict.fromkeys(names, "pass")


@pytest.mark.parametrize(
    "name",
    ["lost", "vanished", "missed", "unexpected", "duplicated", "reordered", "never_recovered"],
)
def test_a_written_bound_on_traffic_that_never_came_is_unknown(tmp_path, name):
    run = Script(tmp_path, kind="command", **{name: 0})
    run.fault(100)
    result = run.end()
    assert (result["verdict"], result["exit_code"]) == ("unknown", 1)
    assert result["reasons"][0].startswith(f"{name}: ")


def test_a_bound_on_outage_with_no_fault_is_unknown(tmp_path):
    run = Script(tmp_path, outage="1s")
    run.flow(0, 100)
    assert verdicts(run.end())["outage"] == "unknown"


@pytest.mark.parametrize("confirms", [0, 1])
def test_unread_traffic_is_unknown_whatever_the_rest_shows(tmp_path, confirms):
    run = Script(tmp_path, kind="publisher" if confirms else "command", consumer=False)
    run.flow(0, confirms, to=DRAIN)
    run.at(5, "doubt", text="a connection was not read; do this")
    result = run.end()
    assert result["verdict"] == "unknown"
    assert result["reasons"] == ["a connection was not read; do this"]


def test_a_program_that_no_tap_could_see_keeps_the_run_from_passing(tmp_path):
    run = Script(tmp_path, kind="command", consumer=False)
    run.at(5, "loopback-used", host="b1")
    result = run.end()
    assert (result["verdict"], result["warnings"]) == ("unknown", [])
    assert result["reasons"][0].endswith("Run it on a client host")


def test_with_every_default_lifted_only_the_run_itself_is_judged(tmp_path):
    run = Script(tmp_path, lost="any", unexpected="any", never_recovered="any")
    run.send(0, deliver=None)
    run.fault(100)
    run.drop(0, 110)
    run.at(5, "doubt", text="a connection was not read")
    result = run.end()
    assert (result["verdict"], len(result["warnings"])) == ("pass", 2)


def test_a_broken_bound_outweighs_a_doubt(tmp_path):
    run = Script(tmp_path, outage="1s")
    run.send(0, deliver=None)
    result = run.end()
    assert result["verdict"] == "fail"
    assert [reason.partition(":")[0] for reason in result["reasons"]] == ["lost", "outage"]


def test_a_policy_that_raises_fails_the_run(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 100)
    run.at(0, "policy-failed", cause="KeyError('b3')")
    result = run.end()
    assert result["verdict"] == "fail"
    assert "KeyError('b3')" in result["reasons"][0]


@pytest.mark.parametrize(("exit_code", "verdict"), [(1, "fail"), (3, "unknown"), (130, "unknown")])
def test_a_run_that_is_aborted_keeps_its_exit_code(tmp_path, exit_code, verdict):
    run = Script(tmp_path)
    run.at(10, "aborted", text="why", exit_code=exit_code)
    result = run.judge()
    assert (result["verdict"], result["exit_code"]) == (verdict, exit_code)
