"""Workflow files and traces: what they become, and how a bad one is refused."""

import json

import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.systems.scheduling.inputs.trace import read_trace
from brokerlab.systems.table import load_scenario
from tests.systems.scheduling.runs import run, step, tasks, workflow

DAX = """<?xml version="1.0" encoding="UTF-8"?>
<adag xmlns="http://pegasus.isi.edu/schema/DAX" version="2.1">
  <job id="B" name="merge"><profile namespace="pegasus" key="runtime">2</profile>
    <uses name="mid" link="input" size="2000000"/></job>
  <job id="A" name="split" runtime="1">
    <uses file="raw" link="input" size="1000000"/>
    <uses file="mid" link="output" size="2000000"/>
    <uses file="log" link="output" size="9000000"/></job>
  <child ref="B"><parent ref="A"/></child>
</adag>
"""
WFFORMAT = json.dumps(
    {
        "schemaVersion": "1.5",
        "workflow": {
            "specification": {
                "tasks": [
                    {"id": "B", "parents": ["A"], "children": [], "inputFiles": ["mid"]},
                    {"id": "A", "parents": [], "inputFiles": ["raw"], "outputFiles": ["mid"]},
                ],
                "files": [{"id": "raw", "sizeInBytes": 10**6}, {"id": "mid", "sizeInBytes": 2e6}],
            },
            "execution": {
                "tasks": [{"id": "A", "runtimeInSeconds": 1}, {"id": "B", "runtimeInSeconds": 2}]
            },
        },
    }
)
WFFORMAT_14 = """{"schemaVersion": "1.4", "workflow": {"tasks": [
  {"name": "B", "id": "ID2", "parents": ["A"], "runtimeInSeconds": 2,
   "files": [{"name": "mid", "link": "input", "sizeInBytes": 2000000}]},
  {"name": "A", "id": "ID1", "parents": [], "runtimeInSeconds": 1, "cores": 1,
   "files": [{"name": "raw", "link": "input", "sizeInBytes": 1000000},
             {"name": "mid", "link": "output", "sizeInBytes": 2000000}]}]}}"""
WFFORMAT_12 = WFFORMAT_14.replace("InSeconds", "").replace("InBytes", "").replace("tasks", "jobs")
WFFORMAT_14_BY_ID = WFFORMAT_14.replace('"name": "A", "id": "ID1"', '"name": "x", "id": "A"')
WFFORMAT_14_BY_ID = WFFORMAT_14_BY_ID.replace('"name": "B", "id": "ID2"', '"name": "y", "id": "B"')


@pytest.fixture
def refusal(tmp_path):
    def refusal(workload, content="", rest=""):
        (tmp_path / "in").write_text(content)
        head = "topology: {kind: tiers, tiers: {fog: {cores: 2}}}\nengine: simulated\n"
        (tmp_path / "s.yaml").write_text(f"{head}workloads:\n  - {workload}\n{rest}")
        with pytest.raises(BadInput) as caught:
            load_scenario(tmp_path / "s.yaml")
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


@pytest.mark.parametrize(
    "content",
    [DAX, WFFORMAT, WFFORMAT_14, WFFORMAT_14_BY_ID, WFFORMAT_12],
    ids=["dax", "1.5", "1.4", "1.4-by-id", "1.2"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_both_formats_give_the_same_run(tmp_path, content, encoding):
    (tmp_path / "in").write_text(content, encoding, newline="\r\n")
    tiers = {"fog": {"nodes": 2, "link": {"bandwidth": "8Mbit"}}}
    trial = run(
        [{"kind": "workflow", "path": tmp_path / "in"}, tasks(1, 0, start="9s")], tiers=tiers
    )
    assert [row[:6] for row in trial.attempts[:2]] == [
        ("A", 1, "fog1", 0, 1000, 2000),
        ("B", 1, "fog2", 2000, 4000, 6000),
    ]


@pytest.mark.parametrize(
    ("content", "old", "new", "said"),
    [
        (DAX, "</adag>", '<child ref="A"><parent ref="B"/></child></adag>', "cycle: A -> B -> A"),
        (DAX, '<parent ref="A"', '<parent ref="X"', "in:9: task 'B' has the unknown parent 'X'"),
        (DAX, '<child ref="B"', '<child ref="X"', "in:9: the child 'X' is unknown"),
        (DAX, 'runtime="1"', 'runtime="-1"', "in:5: task 'A' has a runtime that is negative"),
        (DAX, 'runtime="1"', 'runtime="NaN"', "in:5: task 'A' has a runtime that is not a number"),
        (DAX, 'runtime="1"', "", "in:5: task 'A' has no `runtime`"),
        (DAX, 'size="1000000"', 'size="-1"', "in:6: task 'A' has a size that is negative"),
        (DAX, 'runtime="1"', 'runtime="1" cores="3"', "in:5: task 'A' needs 3 cores, and fits no"),
        (DAX, "<child", '<job id="A" runtime="1"/><child', "in:9: task 'A' is given twice"),
        (DAX, "</adag>", "", "in:11: not XML"),
        (WFFORMAT, '"parents": []', '"parents": ["B"]', "tasks[1]: task 'A' is on a cycle"),
        (WFFORMAT, '"children": []', '"children": ["B"]', "cycle: B -> B"),
        (WFFORMAT, '["A"]', '["X"]', "tasks[0]: task 'B' has the unknown parent 'X'"),
        (WFFORMAT, 'Seconds": 2', 'Seconds": -2', "tasks[0]: task 'B' has a negative time"),
        (WFFORMAT, 'Seconds": 2', 'Seconds": "2"', "execution.tasks[1].runtimeInSeconds"),
        (WFFORMAT, 'Seconds": 2', 'Seconds": 2, "coreCount": 2.5', "'B' needs 3 cores"),
        (WFFORMAT, "1000000}", "-1}", "task 'A' has the file 'raw' with a negative size"),
        (WFFORMAT, "specification", "plan", "has neither `workflow.specification` nor"),
        (WFFORMAT_14, '["A"]', '["X"]', "workflow.tasks[0]: task 'B' has the unknown parent 'X'"),
        (WFFORMAT_14, '"parents": []', '"parents": ["B"]', "tasks[1]: task 'A' is on a cycle"),
        (WFFORMAT_14, 'Seconds": 2', 'Seconds": -2', "tasks[0]: task 'B' has a negative time"),
        (WFFORMAT_14, '"runtimeInSeconds": 2,', "", "task 'B' has no `runtimeInSeconds`"),
        (WFFORMAT_14, '"cores": 1', '"cores": 3', "tasks[1]: task 'A' needs 3 cores"),
        (WFFORMAT_14, '"output"', '"log"', "the file 'mid' as neither `input` nor `output`"),
        (WFFORMAT, "}}}", "", "in:1: neither DAX nor JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_workflow_is_refused_with_its_place(refusal, content, old, new, said):
    assert old in content
    message = refusal("{kind: workflow, path: in}", content.replace(old, new))
    assert message.startswith("s.yaml:4: workloads.0.path: in:")
    assert said in message


def test_ids_that_two_workflows_share_get_their_workloads_name():
    one = workflow(step("a", 0))
    trial = run([one, one | {"name": "other"}, one | {"name": "again", "count": 2}])
    assert [row.task for row in trial.attempts] == ["a", "other/a", "again#1/a", "again#2/a"]


@pytest.mark.parametrize(
    "text",
    [
        "id,at,work,class\nx,1.5,0.25,hard\ny,0.5,2,\n",
        "\ufeffID;Arrival (ms);Work [s];Class\r\n\r\nx;1500;0,25;HARD\r\n;;;\r\ny;500;2;\r\n",
        'Trace of May\n\nclass\twork\tat_s\ttask\t\nhard\t250 ms\t"1.5"\t x\t\n\t2s\t5e-1\ty',
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_trace(tmp_path / "t.csv", {}).rows
    assert [(r.id, r.at, r.work, r.task_class) for r in rows] == [
        ("y", 0.5, 2, None),
        ("x", 1.5, 0.25, "hard"),
    ]


def test_a_trace_may_give_ends_or_have_other_headings(tmp_path):
    (tmp_path / "t.csv").write_text("app,end_timestamp,duration\na,0.5,1\nb,3,1\n")
    trace = read_trace(tmp_path / "t.csv", {})
    assert ([row.at for row in trace.rows], trace.unread) == ([0, 2.5], ["app"])
    (tmp_path / "t.csv").write_text("When (ms),time\n20,3\n")
    [row] = read_trace(tmp_path / "t.csv", {"at": "When (ms)", "work": "time"}).rows
    assert (row.at, row.work) == (0.02, 3)
    (tmp_path / "t.csv").write_text("at,work\n20,3\n")
    with pytest.raises(ValueError, match="no column is headed 'Length'"):
        read_trace(tmp_path / "t.csv", {"work": "Length"})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("at,work\n1,1\n2,-1\n", "in:3: `work` is '-1'; a duration cannot be negative"),
        ("at,work\n1,nan\n", "in:2: `work` is 'nan'; write a duration"),
        ('at,work\n"1,000",1\n', "in:2: `at` is 1,000, which may be thousands"),
        ("at;work\n0,5;1\n1.000;1\n", "in:3: `at` is 1.000, which may be thousands"),
        ("at,work\n1,5,0,25\n", "in:2: 4 cells under 2 headings"),
        ("at,work,cores\n1,1,3\n", "in:2: this task needs 3 cores, and fits no worker"),
        ("at,work,origin\n1,1,mist\n", "in:2: no worker or tier is named 'mist'"),
        ("at,work,id\n1,1,a\n2,1,a\n", "in:3: the id 'a' is given twice"),
        ('at,work,id\n1,1,"a\n2,1,b\n', "in:2: a quote is left open"),
        ("id,at,work\na,1,1\nTotal,1,1\n", "in:3: `id` is 'Total'; remove a row of totals"),
        ("at,work\n,1\n", "in:2: this row has no arrival time"),
        ("at\n1\n", "in:2: this task has no `work`"),
        ("at,time,work\n1,1,1\n", "in:1: two columns stand for `at`"),
        ("1,2\n", "in: no line at the top names the columns `at`"),
        ("at,work\n", "in: has no task"),
    ],
)
def test_a_bad_trace_is_refused_with_its_line(refusal, text, said):
    assert said in refusal("{kind: tasks, path: in}", text)


@pytest.mark.parametrize(
    ("workload", "rest", "said"),
    [
        ("{kind: tasks, count: 1, work: -1s}", "", "work: a duration cannot be negative"),
        ("{kind: tasks, count: 1, work: 5}", "", "work: 5 has no unit"),
        ("{kind: tasks, count: 1, work: 1s, cores: 3}", "", "cores: a task needs 3 cores"),
        ("{kind: tasks, rate: 1e6, work: 1s}", "", "comes to 10,000,000 tasks; the limit"),
        ("{kind: blocks, count: 1, size: 1, work: 1s, copies: 2}", "", "copies: each needs a"),
        (
            "{kind: workflow, tasks: [{id: a, work: 1s, parents: [a]}]}",
            "",
            "tasks.0: task 'a' is on",
        ),
        ("{kind: publisher, host: fog1}", "", "the workers need one of"),
        ("{kind: tasks, count: 1, work: 1s}", "scheduling: {workers: {b1: {}}}", "b1 is a broker"),
        ("{kind: tasks, count: 1, work: 1s}", "scheduling: {scheduler: fifi}", "mean 'fifo'"),
        ("{kind: tasks, count: 1, work: 1s}", "expect: {late: 101%}", "at most 100%"),
    ],
)
def test_a_bad_scenario_is_refused_at_its_key(refusal, workload, rest, said):
    assert said in refusal(workload, rest=rest)
