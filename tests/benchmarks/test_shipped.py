"""The benchmarks' own logic. Their runs take minutes, and are commands of their own."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap
from typer.testing import CliRunner

from brokerlab.benchmarks import (
    bandwidth,
    catalogue,
    election_proof,
    factory,
    failover,
    mqtt,
    mqtt_rejoin,
)
from brokerlab.cli.main import app
from brokerlab.experiments.sweep import Sweep
from brokerlab.formats.errors import BadInput


class Checked(Exception):
    pass


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("benchmark", [bandwidth, factory, failover, mqtt, mqtt_rejoin])
def test_a_benchmarks_variants_are_valid_scenarios(tmp_path, monkeypatch, benchmark, quick):
    def stop(*_):
        raise Checked

    monkeypatch.setattr(Sweep, "run", stop)
    with pytest.raises(Checked):
        benchmark.run(tmp_path, quick)


def test_an_unknown_benchmark_and_a_used_folder_are_refused(tmp_path):
    with pytest.raises(BadInput, match="did you mean 'failover'"):
        catalogue.run("failovr", tmp_path, quick=True)
    (tmp_path / "mine.txt").touch()
    with pytest.raises(BadInput, match="already holds files"):
        catalogue.run("failover", tmp_path, quick=True)


def test_a_missed_target_and_a_client_that_never_recovered_show_in_the_tables():
    def run(do, *outages):
        faults = [{"do": do, "at_ms": 0, "healed_ms": 5000, "outage_ms": ms} for ms in outages]
        return [{"faults": faults, "messages": {"lost": 1, "duplicated": 2}, "verdict": "fail"}]

    results = {(do, failover.OURS): run(do, 10, 100, None) for do in failover.TARGETS}
    results |= {(do, failover.RIVAL): run(do, 900, 1000, 6000) for do in failover.TARGETS}
    results |= {(do, failover.FOLLOWER): run(do, 200) for do in failover.TARGETS}
    summary, ratios, every = failover.sections(results)[0].tables
    assert [(row[0], row[1], row[6]) for row in summary.cells] == [
        ("virtual IP, mirror", "100", "4"),
        ("HAProxy, tuned, leader struck", "1,000", "4"),
        ("HAProxy, tuned, follower struck", "200", "4"),
    ]
    assert [(row[0], row[4], row[6]) for row in ratios.rows] == [
        ("link-down", 10, False),
        ("kill", 10, True),
        ("blackhole", 10, True),
        ("freeze", 10, True),
    ]
    assert every.cells[0][2:] == ["3", "100", "endless", "1", "1", "2", "1"]


def test_a_fault_after_the_last_kit_is_not_counted_as_survived():
    faults = [{"at_ms": ms} for ms in (21_000, 51_000, 53_000)]
    kits = {"kits": [{"total_ms": 26_000}] * 2}
    assert factory.faults_among_kits({"factory": kits, "faults": faults}) == 2
    assert factory.faults_among_kits({"factory": None, "faults": faults}) == 0


def test_a_capture_is_summed_between_two_times(tmp_path):
    frames = [
        Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / bytes(size - 14)
        for size in (60, 100, 1500, 70)
    ]
    for frame, at_s in zip(frames, (1, 2.5, 3, 3.25), strict=True):
        frame.time = at_s
    wrpcap(str(tmp_path / "link.pcap"), frames)
    assert bandwidth.captured_bytes(tmp_path / "link.pcap", 1_000_000, 3_000_000) == 1600


@pytest.mark.parametrize(("breaches", "exit_code"), [([], 0), (["a sensor has no leader"], 1)])
def test_a_benchmark_that_finds_a_fault_fails(tmp_path, monkeypatch, breaches, exit_code):
    monkeypatch.setattr(election_proof, "ProcessPoolExecutor", ThreadPoolExecutor)
    monkeypatch.setattr(election_proof.schedules, "judge", lambda profile, seed: breaches)
    done = CliRunner().invoke(app, ["bench", "election-proof", "--quick", "--out", str(tmp_path)])
    assert done.exit_code == exit_code, done.output
