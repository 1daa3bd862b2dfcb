"""Real programs against a real RabbitMQ: the verdict agrees with what truly happened."""

import sys
from pathlib import Path

import pytest

import brokerlab
from brokerlab.benchmarks.amqp_programs import is_exact, trial
from tests.scenarios.patience import PROBES

pytestmark = [pytest.mark.root, pytest.mark.filterwarnings("ignore:BlockingConnection")]

SERVICES = Path(__file__).with_name("services")
PROGRAMS = {
    "kombu": [sys.executable, SERVICES / "orders_kombu.py"],
    "node": ["node", SERVICES / "news.js"],
    "celery": [sys.executable, SERVICES / "jobs_celery.py"],
}


def test_generated_programs_get_their_exact_losses_and_the_brokers_routes(tmp_path):
    comparisons, result = trial.run(range(40), tmp_path / "run", with_fault=True, with_races=False)
    assert [each for each in comparisons if not is_exact(each)] == []
    assert [bool(each.truly_lost) for each in comparisons] == [False, True] * 20
    assert result["messages"]["unexpected"] == 0


def names(word, text):
    return {line.split()[1] for line in text.splitlines() if line.startswith(f"{word} ")}


@pytest.mark.parametrize("replication", ["none", "mirror"])
def test_celery_kombu_and_amqplib_agree_with_their_own_ledgers(tmp_path, replication):
    said = dict.fromkeys(PROGRAMS, "")

    def run_all(part):
        for name, argv in PROGRAMS.items():
            ended = lab.run("h1", [*argv, part], timeout=90)
            assert ended.returncode == 0, ended.stderr
            said[name] += ended.stdout

    options = {"folder": tmp_path / "run", "replication": replication, "probes": PROBES}
    with brokerlab.Lab(brokerlab.star(), watch=True, **options) as lab:
        celery = [sys.executable, "-m", "celery", "-A", "jobs_celery", "worker", "--pool=solo"]
        worker = lab.start("h2", [*celery, "--without-mingle"], cwd=SERVICES)
        run_all("before")
        lab.inject("link-down", "b1")
        lab.wait_until(lambda: lab.serving() == ["b2"], "the failover", 60)
        lab.settle()
        run_all("after")
        verdict = lab.verdict()
    said["celery"] += worker.log.read_text()

    own = {name: names("confirmed", text) - names("done", text) for name, text in said.items()}
    found = dict.fromkeys(PROGRAMS, 0)
    for queue in verdict["queues"]:
        if queue["lost"]:
            found[queue["name"].split(".")[0]] += queue["lost"]
    assert found == {name: len(lost) for name, lost in own.items()}, verdict
    assert {bool(lost) for lost in own.values()} == {replication == "none"}
    assert verdict["verdict"] == ("fail" if replication == "none" else "pass"), verdict
    assert verdict["messages"]["unexpected"] == 0
