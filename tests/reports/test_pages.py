"""Pages, plots and tables, from histories written by hand."""

import csv
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from brokerlab.cli.main import app
from brokerlab.formats.errors import BadInput
from brokerlab.reports import junit
from brokerlab.reports.tables import Table
from tests.scenarios.script import CONSUMER, PUBLISHER, Script

AWKWARD = "<img src=x onerror=\"document.title='run'\"> $a$ & b"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def brokerlab(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def failover(folder, *, back_ms=1040, lose=False, finish=True):
    run = Script(folder, name=AWKWARD)
    run.flow(0, 1000)
    run.fault(1000)
    run.at(1005, "broker-evicted", broker="b1", cause="port down")
    run.at(1010, "client-reset", client="10.0.0.11", port=40000)
    for client in PUBLISHER, CONSUMER:
        run.drop(client, 1010, back=back_ms)
    run.flow(back_ms, 2000, deliver=None if lose else 2)
    run.at(1500, "broker-serving", broker="b1")
    for ms in range(0, 2001, 250):
        run.at(ms, "link-bytes", bytes={f"{h}-s1": 125 * ms for h in ("h1", "h2", "b1", "b2")})
    return run.end() if finish else run.judge()


def test_a_report_is_rebuilt_from_the_history_alone(tmp_path):
    result = failover(tmp_path)
    assert brokerlab("report", tmp_path, "--plots", "PDF").exit_code == 0
    assert json.loads((tmp_path / "result.json").read_text()) == result
    assert (tmp_path / "plots/timeline.pdf").read_bytes().startswith(b"%PDF")
    with (tmp_path / "tables/faults.csv").open() as sheet:
        assert [round(float(row["outage (ms)"])) for row in csv.DictReader(sheet)] == [40]
    page = (tmp_path / "report.html").read_text()
    for text in "eviction", "reset", "rejoin", "confirm latency (ms)", "link load (Mbit/s)":
        assert f">{text}<" in page
    assert "sudo brokerlab run &#39;my scenario.yaml&#39;" in page
    assert not re.search(r"https?://|<script|<img|<link", page)


def test_a_run_that_was_killed_in_mid_line_has_a_report(tmp_path):
    failover(tmp_path, finish=False)
    with (tmp_path / "history.jsonl").open("a") as history:
        history.write('{"t":1,"by":"publ')
    brokerlab("report", tmp_path)
    assert "the run was cut short" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "result.json").read_text())["messages"]["lost"] is None


@pytest.mark.parametrize("content", [None, "", "not JSON\n", "[1]\n"])
def test_a_folder_with_no_history_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "history.jsonl").write_text(content)
    with pytest.raises(BadInput, match=r"history\.jsonl"):
        brokerlab("report", tmp_path)


def test_runs_are_set_side_by_side(tmp_path):
    failover(tmp_path / "quick")
    failover(tmp_path / "lossy", back_ms=1900, lose=True)
    brokerlab("compare", tmp_path / "quick", tmp_path / "lossy", "--out", tmp_path / "both.html")
    with (tmp_path / "both.csv").open() as sheet:
        rows = {row[0]: row[1:] for row in csv.reader(sheet)}
    assert rows["figure"] == ["quick", "lossy"]
    assert rows["verdict"] == ["pass", "fail"]
    assert rows["messages.lost"] == ["0", "10"]
    assert "lossy: lost: 10 confirmed" in (tmp_path / "both.html").read_text()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_that_measured_nothing_can_be_compared(tmp_path):
    failover(tmp_path / "whole")
    Script(tmp_path / "empty").judge()
    brokerlab("compare", tmp_path / "whole", tmp_path / "empty", "--out", tmp_path / "both.html")
    assert ">not measured<" in (tmp_path / "both.html").read_text()


def test_text_stays_text_in_a_spreadsheet():
    sheet = Table("t", ["name", "value"], [["=1+1", -2], ["a,b", None]]).csv()
    assert list(csv.reader(sheet.splitlines()))[1:] == [["'=1+1", "-2"], ["a,b", ""]]


@pytest.mark.parametrize(("lose", "failures"), [(False, "0"), (True, "1")])
def test_junit_holds_the_verdict_and_its_reasons(tmp_path, lose, failures):
    result = failover(tmp_path, lose=lose) | {"warnings": ["a bell \a"]}
    suite = ElementTree.fromstring(junit.document(result))[0]
    assert (suite.get("name"), suite.get("failures")) == (AWKWARD, failures)
    assert [each.get("message") for each in suite.iter("failure")] == result["reasons"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_a_browser_shows_the_page_with_a_users_text_as_text(tmp_path):
    failover(tmp_path / "run")
    brokerlab("report", tmp_path / "run")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    argv = [CHROMIUM, *flags, "--dump-dom", (tmp_path / "run/report.html").as_uri()]
    dom = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>&lt;img src=x" in dom
    assert "<img" not in dom
    assert len(re.findall(r"<figure[^>]*><svg", dom)) == 2
    ids = re.findall(r' id="([^"]+)"', dom)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', dom)) <= set(ids)


def test_the_graph_of_a_field_is_its_map(tmp_path):
    (tmp_path / "sites.csv").write_text("kind,x,y\ngateway,0,0\nsensor,10,0\nsensor,0,70\n")
    (tmp_path / "f.yaml").write_text("topology: {kind: sensor-field, positions: sites.csv}")
    for reach, stranded in ("50m", True), ("70m", False):
        words = ["--set", f"topology.range={reach}", "--out", tmp_path / "f.svg"]
        brokerlab("graph", tmp_path / "f.yaml", *words)
        picture = (tmp_path / "f.svg").read_text()
        assert ">x (m)<" in picture
        assert (">unreachable sensor<" in picture) is stranded
