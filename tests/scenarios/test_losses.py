"""How a loss is explained: by queue, by broker and by fault."""

import csv
from xml.etree import ElementTree

import pytest

from brokerlab.reports import junit, tables
from brokerlab.scenarios.run_folder import Run
from tests.scenarios.script import CONSUMER, DRAIN, PUBLISHER, Script


def lost_rows(run):
    Run.read(run.folder).save_result()
    with (run.folder / "lost.csv").open(newline="") as sheet:
        return list(csv.DictReader(sheet))


def publisher(run, number, queue):
    run.at(0, "client", client=number, role="publisher", host="h2", queue=queue)
    run.at(0, "connected", client=number, server="b1")


def test_a_loss_names_its_queue_broker_and_fault(tmp_path):
    run = Script(tmp_path)
    publisher(run, 2, "=billing")
    run.flow(0, 500)
    run.flow(100, 400, step=100, publisher=2, deliver=None)
    run.send(450, publisher=2, to=DRAIN)
    run.fault(1000)
    result = run.end()
    assert result["reasons"] == [
        "lost: 3 confirmed and never received; expected at most 0. 3 messages that b1 confirmed "
        "from 0.1 s to 0.3 s were lost to the link-down of b1 at 1.0 s: 3 in =billing "
        "(see lost.csv)"
    ]
    fates = [(q["name"], q["settled"], q["left"], q["lost"]) for q in result["queues"]]
    assert fates == [("=billing", 0, 1, 3), ("q", 50, 0, 0)]
    assert result["faults"][0]["lost"] == 3
    first, *others = lost_rows(run)
    assert float(first.pop("confirmed_at_ms")) == pytest.approx(101, abs=0.01)
    assert first == {
        "queue": "'=billing",
        "id": "2-0",
        "publisher": "h2",
        "broker": "b1",
        "fault": "link-down of b1 at 1.0 s",
    }
    assert len(others) == 2
    failure = ElementTree.fromstring(junit.document(result)).find(".//failure")
    assert failure.get("message") == result["reasons"][0]


def test_each_loss_falls_to_the_fault_that_stopped_its_broker(tmp_path):
    run = Script(tmp_path)
    run.send(0, deliver=None)
    run.fault(100, do="degrade", number=1)
    run.fault(200, target="b2", number=2)
    run.at(250, "heal", number=2)
    run.fault(300, do="kill", target="b1", number=3)
    for client in PUBLISHER, CONSUMER:
        run.drop(client, 301, back=310)
    run.send(400, deliver=None)
    run.fault(500, target="b2-s1", number=4)
    run.end()
    assert [(row["broker"], row["fault"]) for row in lost_rows(run)] == [
        ("b1", "kill of b1 at 0.3 s"),
        ("b2", "link-down of b2-s1 at 0.5 s"),
    ]


def test_a_loss_with_no_fault_says_so(tmp_path):
    run = Script(tmp_path)
    run.send(0, deliver=None)
    assert "was lost with no fault to blame" in run.end()["reasons"][0]
    assert lost_rows(run)[0]["fault"] == ""


def test_a_loss_within_its_bound_is_still_explained(tmp_path):
    run = Script(tmp_path, lost=5)
    run.send(0, deliver=None)
    run.fault(100)
    result = run.end()
    assert result["verdict"] == "pass"
    assert "lost to the link-down of b1" in result["warnings"][0]


def test_losses_that_could_not_be_counted_are_nowhere_shown_as_none(tmp_path):
    run = Script(tmp_path)
    run.send(0, deliver=None)
    run.fault(100)
    result = run.end(failure="no answer")
    assert (result["verdict"], result["exit_code"]) == ("unknown", 1)
    assert result["queues"][0]["lost"] is result["faults"][0]["lost"] is result["losses"] is None
    Run.read(tmp_path).save_result()
    assert not (tmp_path / "lost.csv").exists()
    suite = ElementTree.fromstring(junit.document(result))[0]
    assert (suite.get("errors"), suite.get("failures")) == ("1", "0")


def test_of_many_queues_the_worst_come_first(tmp_path):
    run = Script(tmp_path)
    for number in range(2, 30):
        publisher(run, number, f"queue-{number}-" + "x" * 200)
        run.flow(0, number, step=1, publisher=number, deliver=None)
    result = run.end()
    assert len(result["reasons"][0]) < 450
    assert "more in 25 other queues" in result["reasons"][0]
    assert tables.of_result(result)["queues"].rows[0][0].startswith("queue-29-")
