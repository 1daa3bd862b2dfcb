"""The ledger from scenario files, in both engines, and its verdict from a run folder."""

import json
import shutil
from collections import Counter

import pytest

from brokerlab.benchmarks import footprint_authorities
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.formats.errors import BadInput
from brokerlab.reports import run_report
from brokerlab.scenarios import runner
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.table import CHECKERS, REPORTS, load_scenario
from tests.scenarios.patience import PATIENT

SCENARIO = """
topology: {kind: star, clients: 8}
engine: simulated
footprint: {delegates: 4}
workloads: [{kind: trade, producers: 3, consumers: 5, rate: 10}]
duration: 4s
"""
FIELD = "topology={kind: sensor-field, sensors: 40, gateways: 6, area: [250, 150]}"


def load(folder, *overrides):
    (folder / "s.yaml").write_text(SCENARIO)
    return load_scenario(folder / "s.yaml", overrides)


def run(folder, *overrides, out="out"):
    return runner.run(load(folder, *overrides), folder / out, print, CHECKERS)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("ledger"), "faults=[{at: 2s, do: kill, target: speaker}]")


def test_a_run_saves_linked_chains_and_outlives_its_speaker(finished):
    ledger = finished.result["footprint"]
    assert finished.result["verdict"] == "pass"
    assert [ledger[key] for key in ("acknowledged", "recorded", "lost", "forks")] == [40, 40, 0, 0]
    [fault] = finished.result["faults"]
    assert fault["target"] == "d4" and 1000 <= fault["outage_ms"] < 1100 and ledger["view_changes"]
    lines = (finished.path / "ledger/d1.jsonl").read_text().splitlines()
    blocks = [json.loads(line) for line in lines]
    assert [block["height"] for block in blocks] == list(range(1, ledger["blocks"] + 1))
    assert [block["previous"] for block in blocks[1:]] == [block["hash"] for block in blocks[:-1]]
    assert len({each["id"] for block in blocks for each in block["transactions"]}) == 40
    run_report.write(finished, None, REPORTS)
    assert "Highest scores" in (finished.path / "report.html").read_text()
    for path in filter(lambda path: path.is_file(), finished.path.rglob("*")):
        assert b"person-" not in path.read_bytes()


def first_of(blocks):
    return blocks[0]["transactions"]


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (lambda blocks: first_of(blocks).pop(), "lost: "),
        (lambda blocks: blocks.pop(), "blocks, and the run saved"),
        (lambda blocks: blocks.pop(0), "line 1 does not follow"),
        (lambda blocks: first_of(blocks).append(first_of(blocks)[0]), "repeated: "),
        (lambda blocks: first_of(blocks).append({"id": "mine"}), "forged: "),
        (lambda blocks: first_of(blocks)[0].update(impact_mg=0), "scores: "),
        (lambda blocks: blocks[-1].update(hash="0"), "forks: "),
        (lambda blocks: blocks[-1]["proof"].update(view=9), "lacks a quorum's commits"),
        (lambda blocks: blocks[0].update(speaker="person-0123456789abcdef"), "identities: "),
        (lambda blocks: blocks[1].update(note="?"), "line 2 is not a block"),
    ],
)
def test_a_chain_that_was_tampered_with_fails_when_judged_again(finished, tmp_path, tamper, reason):
    path = shutil.copytree(finished.path, tmp_path / "copy") / "ledger/d1.jsonl"
    blocks = [json.loads(line) for line in path.read_text().splitlines()]
    tamper(blocks)
    path.write_text("".join(json.dumps(block) + "\n" for block in blocks))
    result = Run.read(tmp_path / "copy", CHECKERS).result
    assert result["verdict"] == "fail" and reason in " ".join(result["reasons"])


def test_a_run_without_its_chains_cannot_pass(finished, tmp_path):
    shutil.rmtree(shutil.copytree(finished.path, tmp_path / "copy") / "ledger")
    assert Run.read(tmp_path / "copy", CHECKERS).result["verdict"] == "unknown"


def test_a_history_that_lacks_the_ledger_cannot_pass(finished, tmp_path):
    path = shutil.copytree(finished.path, tmp_path / "copy") / "history.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if "ledger-founded" not in line))
    assert Run.read(tmp_path / "copy", CHECKERS).result["verdict"] == "unknown"


def test_a_simulated_run_depends_on_its_seed_alone(finished, tmp_path):
    again = run(tmp_path, "faults=[{at: 2s, do: kill, target: speaker}]")
    assert again.result["footprint"] == finished.result["footprint"]


def test_too_few_delegates_earn_a_warning_and_then_fork(tmp_path):
    result = run(tmp_path, "footprint.byzantine={D1: Equivocate, d2: equivocate}").result
    assert result["warnings"][0].startswith("too few delegates: 4 tolerate 1 faulty")
    assert result["verdict"] == "fail" and result["footprint"]["forks"] > 0


def test_expect_bounds_forks(tmp_path):
    league = "footprint.byzantine={d1: equivocate, d2: equivocate}"
    result = run(tmp_path, league, "expect={forks: 9, lost: any, repeated: 0}").result
    assert result["verdict"] == "pass" and result["footprint"]["forks"] > 0


def test_a_dead_delegate_beside_a_silent_one_is_one_too_many(tmp_path):
    fault = "faults=[{at: 1s, do: kill, target: d1}]"
    result = run(tmp_path, "footprint.byzantine={d2: silent}", fault).result
    assert result["warnings"][0].endswith("there were 2 (d1, d2)") and result["verdict"] == "fail"


def test_a_ledger_that_stops_for_good_fails(tmp_path):
    result = run(tmp_path, "faults=[{at: 1s, do: power-off, target: sa}]").result
    [reason] = result["reasons"]
    assert reason.startswith("unanswered: ") and reason.endswith("Never healed: power-off of sa")
    assert result["faults"][0]["never_recovered"] == 1


def test_expect_bounds_the_ledgers_outage_and_losses(tmp_path):
    fault = "faults=[{at: 1s, do: kill, target: speaker}]"
    assert run(tmp_path, fault, "expect={lost: 0, outage: 2s}").result["verdict"] == "pass"
    [reason] = run(tmp_path, fault, "expect={outage: 700ms}", out="2").result["reasons"]
    assert reason.startswith("outage: 1,0") and reason.endswith("at most 700 ms")


@pytest.mark.parametrize(
    ("fault", "stalls"),
    [
        ("do: restart, target: pca", True),
        ("do: freeze, target: ca", True),
        ("do: link-down, target: h1-s1", True),
        ("do: partition, target: 'd1,d2'", True),
        ("do: partition, target: sa, from: pca", True),
        ("do: partition, target: sa, from: ca", False),
        ("do: blackhole, target: sa, direction: to", True),
        ("do: degrade, target: pca, delay: 1s", True),
        ("do: degrade, target: pca, loss: 95%, burst: 500, direction: from", True),
        ("do: reset, target: speaker, after: block-appended", False),
    ],
)
def test_each_fault_applies_in_the_simulator_and_heals(tmp_path, fault, stalls):
    lasts = "" if "reset" in fault else ", for: 2s"
    result = run(tmp_path, f"faults=[{{at: 1s, {fault}{lasts}}}]").result
    assert result["verdict"] == "pass" and len(result["faults"]) == 1
    assert (result["footprint"]["latency_ms"]["max"] > 1900) == stalls


def test_a_fields_election_ranks_the_delegates(tmp_path):
    fault = "faults=[{at: 3s, do: kill, target: d2}]"
    quiet, struck = run(tmp_path, FIELD).result, run(tmp_path, FIELD, fault, out="2").result
    led = Counter(node["leader"] for node in quiet["election"]["nodes"] if node["leader"])
    hosts = [delegate["host"] for delegate in quiet["footprint"]["delegates"]]
    assert [led[host] for host in hosts][: len(led)] == sorted(led.values(), reverse=True)[:4]
    assert (quiet["verdict"], quiet["warnings"], struck["verdict"]) == ("pass", [], "pass")
    assert [node["id"] for node in struck["election"]["nodes"] if not node["alive"]] == [hosts[1]]
    heights = [delegate["height"] for delegate in struck["footprint"]["delegates"]]
    assert heights[1] < heights[0]


def test_a_users_table_of_impacts_sets_the_scores(tmp_path):
    (tmp_path / "mine.csv").write_text("category,production_kg,use_kg\ntea,2,2\n")
    ledger = run(tmp_path, "footprint.impacts=mine.csv", "workloads.0.withdrawn=0").result
    assert sum(ledger["footprint"]["scores_kg"].values()) == 2 * 40


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["footprint.byzantine={d5: silent}"], "byzantine: no delegate is named 'd5'"),
        (["footprint.byzantine={d1: forgé}"], "did you mean 'forge'"),
        (["footprint.block=1001"], "less than or equal to 1000"),
        (["footprint.interval=1s"], "`timeout` must be longer"),
        (["footprint.impacts=none.csv"], "impacts: .*none.csv: No such file"),
        (["workloads=[]"], "takes one workload of `kind: trade`"),
        (["footprint=", "engine="], "`trade` needs a section"),
        (["workloads.0.revoked=9"], "only 8 users"),
        (["duration=20h"], "the limit is 2,000,000"),
        (["faults=[{at: 1s, do: kill, target: d5}]"], "`d5` needs a `footprint:` section with 5"),
        (["faults=[{at: 1s, do: kill, target: b1}]"], "needs `engine: emulated`"),
        ([FIELD, "footprint.delegates=7"], "the field's gateways, and it has 6"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, overrides, cause):
    with pytest.raises(BadInput, match=cause):
        load(tmp_path, *overrides)


def test_a_lab_refuses_a_partition_that_would_stop_no_message(tmp_path):
    def cut(target, apart):
        fault = f"faults=[{{at: 1s, do: partition, target: '{target}', from: '{apart}'}}]"
        return load(tmp_path, "engine=emulated", fault)

    for target, apart in ("d1,d2", "d3,d4"), ("Speaker", "sa"), ("pca", "h1,h2"):
        with pytest.raises(BadInput, match="would stop no message"):
            cut(target, apart)
    for target, apart in ("d1", "b1"), ("d1,b1", "d2,b2"), ("d1", "d2,broker-of:d1"), ("h2", "h3"):
        cut(target, apart)


def test_the_simulated_authorities_agree_with_the_queueing_model():
    [table] = footprint_authorities.queues(seeds=1, duration_s=300).tables
    assert [round(row[2]) for row in table.rows] == [7, 7, 6, 40, 40, 35]
    assert [row[3] for row in table.rows] == pytest.approx([row[2] for row in table.rows], rel=0.3)
    [table] = footprint_authorities.step_times(10).tables
    assert len(table.rows) == 5 and all(row[2] > 0 for row in table.rows)


@pytest.mark.root
def test_in_a_lab_nothing_is_lost_through_the_deaths_of_parties_and_a_broker(tmp_path):
    load(tmp_path)
    faults = (
        "faults=[{at: 1s, do: kill, target: speaker, for: 1s},"
        " {at: 1.5s, do: kill, target: pca, for: 200ms},"
        " {at: 2s, do: power-off, target: sa, for: 200ms}, {at: 3s, do: kill, target: b1}]"
    )
    settings = "engine=emulated", "cluster.broker=mosquitto", PATIENT, "workloads.0.rate=100"
    result = run_in_child(tmp_path / "s.yaml", tmp_path / "out", [*settings, faults])
    ledger = result["footprint"]
    assert result["verdict"] == "pass", result["reasons"]
    assert ledger["recorded"] == ledger["acknowledged"] == ledger["reported"] > 350
