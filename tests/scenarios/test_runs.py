"""Whole runs through the command line, on real brokers."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from brokerlab.benchmarks.million import messages_left
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.table import CHECKERS
from brokerlab.testbed.examples import EXAMPLES
from brokerlab.testbed.host.processes import wait_until
from tests.scenarios.patience import PATIENT

CALLER = 65534
SINGLE = "topology: {kind: star, brokers: 1}\ncluster: {mode: single}\n"
LOAD = """
workloads:
  - {kind: publisher, host: h1}
  - {kind: consumer, host: h2}
duration: 2min
"""


@pytest.fixture
def home():
    """A folder that the user who called sudo can enter, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextlib.contextmanager
def started(home, scenario, *flags, caller=CALLER):
    if isinstance(scenario, str):
        (home / "s.yaml").write_text(scenario)
        scenario = home / "s.yaml"
    with subprocess.Popen(
        [sys.executable, "-m", "brokerlab", "run", scenario, "--out", home / "out", *flags],
        env=os.environ | {"SUDO_UID": str(caller), "SUDO_GID": str(caller)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(home, process):
    output = process.communicate(timeout=180)[0]
    assert "Traceback" not in output
    path = home / "out/result.json"
    return process.returncode, output, json.loads(path.read_text()) if path.exists() else None


def run(home, scenario, *flags, **options):
    with started(home, scenario, *flags, **options) as process:
        return finish(home, process)


def wait_for_traffic(home, process):
    def flowing():
        assert process.poll() is None, process.stdout.read()
        text = history.read_text() if history.exists() else ""
        return '"event":"confirmed"' in text and '"event":"received"' in text

    history = home / "out/history.jsonl"
    wait_until(flowing, "traffic", 120)


def runs(process, program):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == program or program in process.cmdline()


def assert_whole_and_the_callers(folder, *more):
    names = {"scenario.yaml", "history.jsonl", "result.json", "report.html", "logs", *more}
    assert names == {path.name for path in folder.iterdir()}
    assert {path.stat().st_uid for path in [folder, *folder.rglob("*")]} == {CALLER}


def test_bad_input_exits_2_and_makes_no_folder(home):
    code, output, _ = run(home, SINGLE + "workloads: [{kind: command, host: h1, run: [absent]}]")
    assert code == 2
    assert "s.yaml:3: workloads.0.run: no program 'absent'" in output
    assert not (home / "out").exists()


@pytest.mark.root
def test_what_the_machine_lacks_is_named_before_the_folder_is_made(home, monkeypatch):
    code, output, _ = run(home, SINGLE, "--set", "cluster.plugins=[rabbitmq_shovl]")
    assert (code, "cluster.plugins: RabbitMQ" in output) == (2, True)
    assert "did you mean 'rabbitmq_shovel'?" in output
    monkeypatch.setenv("BROKERLAB_RABBITMQ", str(home))
    code, output, _ = run(home, SINGLE)
    assert (code, "holds no RabbitMQ" in output) == (3, True)
    assert not (home / "out").exists()


def test_a_folder_that_holds_files_is_refused(home):
    (home / "out").mkdir()
    (home / "out/mine.txt").write_text("mine")
    code, output, _ = run(home, SINGLE)
    assert (code, "already holds files" in output) == (2, True)
    assert [path.name for path in (home / "out").iterdir()] == ["mine.txt"]


@pytest.mark.root
def test_the_failover_example_passes_and_can_be_judged_again(home):
    settings = "--set", PATIENT, "--set", "expect.outage=1min"
    code, output, result = run(home, EXAMPLES / "failover.yaml", *settings)
    assert (code, result["verdict"]) == (0, "pass"), output
    messages, (fault,) = result["messages"], result["faults"]
    assert messages["sent"] == messages["confirmed"] + messages["indeterminate"]
    assert (messages["lost"], messages["unexpected"]) == (0, 0)
    assert fault["target"] == "b1"
    assert fault["at_ms"] >= 3000
    assert fault["outage_ms"] > 0
    assert [broker["connections"] for broker in result["brokers"]] == [2, 2]
    links = {link["name"]: link for link in result["links"]}
    assert 256 < links["h1-s1"]["bytes"] / messages["sent"] < 600
    assert "PASS" in output
    assert_whole_and_the_callers(home / "out", "lost.csv")
    finished = Run.read(home / "out", CHECKERS)
    assert finished.result == result
    confirmed = finished.ledger.confirmed
    assert confirmed.min() < finished.history.faults[0].t < confirmed[confirmed < NEVER].max()


@pytest.mark.root
def test_each_queues_backlog_is_lost_without_replication(home):
    scenario = (EXAMPLES / "no_replication.yaml").read_text()
    scenario = scenario.replace(
        "duration:",
        """\
  - {kind: publisher, host: h1, exchange: x, exchange_type: topic, key: a.1, keepalive: 5s}
  - {kind: consumer, host: h1, exchange: x, key: "a.*", queue: late, start: 2.9s}
  - {kind: consumer, host: h1, exchange: x, key: "b.*", queue: other, start: 2.9s}
duration:""",
    )
    code, output, result = run(home, scenario, "--no-report", "--set", PATIENT)
    assert (code, result["verdict"]) == (1, "fail"), output
    finished = Run.read(home / "out")
    backlogs = {"other": 0}
    for number, queue in enumerate(["readings", "late"]):
        (reset,) = finished.history.clients[number].disconnected
        confirmed = finished.ledger.confirmed[finished.ledger.messages_of(number)]
        backlogs[queue] = (confirmed <= reset.t).sum()
    assert {queue["name"]: queue["lost"] for queue in result["queues"]} == backlogs
    assert result["messages"]["lost"] == sum(backlogs.values()) > backlogs["readings"] > 0
    assert result["reasons"][0].startswith("lost: ")


@pytest.mark.root
def test_a_users_policy_places_the_clients_and_draining_each_broker_warns_of_nothing(home):
    code, output, result = run(home, EXAMPLES / "own/policy.yaml", "--no-report", "--set", PATIENT)
    assert (code, result["warnings"]) == (0, []), output
    assert [broker["connections"] for broker in result["brokers"]] == [3, 2]
    left = messages_left(History.read(home / "out"))  # with no consumer, that is all of them
    assert len(left) == 2
    assert sum(left.values()) >= result["messages"]["confirmed"] > 0


@pytest.mark.root
def test_commands_get_their_environment_and_their_end_ends_the_run(home):
    (home / "probe.sh").write_text(
        'id -u; pwd; echo "$1"; ip -brief address | grep -o "h2-eth0"; echo "$BROKERLAB_URL"\n'
        'echo "$BROKERLAB_BROKER_URLS"; echo "$MINE"; touch "$BROKERLAB_RUN_DIR/written"\n'
    )
    code, output, result = run(
        home,
        SINGLE
        + """
workloads:
  - kind: command
    host: h2
    run: [sh, probe.sh, "a b; $(id)"]
    env: {MINE: "${BROKERLAB_RUN_DIR}/$HOME", DB_PASSWORD: hunter2}
  - {kind: command, host: h1, run: [sleep, 1000], background: true}
faults:
  - {at: 1s, do: link-down, target: s1-h1}
""",
        "--no-report",
    )
    assert (code, result["reasons"]) == (0, []), output
    out = home / "out"
    uid, cwd, word, nic, url, urls, mine = (out / "logs/command-h2.log").read_text().splitlines()
    assert (int(uid), cwd, word, nic) == (CALLER, str(home), "a b; $(id)", "h2-eth0")
    assert url == urls
    assert url.startswith("amqp://brokerlab:")
    assert mine == f"{out}/$HOME"
    assert (out / "written").exists()
    assert 1 <= result["duration_s"] < 9
    assert set(result["messages"].values()) == {None}
    assert [(fault["target"], fault["outage_ms"]) for fault in result["faults"]] == [
        ("h1-s1", None)
    ]
    password = url.split(":")[2].split("@")[0]
    for name in "scenario.yaml", "history.jsonl", "result.json":
        assert not {"hunter2", password} & set(re.findall(r"[\w-]+", (out / name).read_text()))


@pytest.mark.root
def test_each_planted_failure_has_its_reason(home):
    # It runs on the broker's host, where no tap sees it.
    (home / "meddle.py").write_text(
        "import os, pika\n"
        "broker = pika.BlockingConnection(pika.URLParameters(os.environ['BROKERLAB_URL']))\n"
        "channel = broker.channel()\n"
        "channel.queue_declare('backlog', durable=True)\n"
        "print('declared', flush=True)\n"
        "messages = channel.consume('backlog')\n"
        "for _ in range(3):\n"
        "    channel.basic_ack(next(messages)[0].delivery_tag)\n"
        "channel.basic_publish('', 'backlog', b'junk')\n"
        "broker.close()\n"
    )
    code, output, result = run(
        home,
        f"""
topology: {{kind: star, clients: 3, brokers: 1}}
cluster: {{mode: single}}
workloads:
  - {{kind: publisher, host: h1, queue: backlog, rate: 10, size: 300kB}}
  - {{kind: publisher, hosts: [h1, h2], queue: "a b'; $x", connections: 10, rate: 10, spread: 5,
      start: 0.5s, arrivals: 20, lifetime: 1.5s}}
  - {{kind: consumer, host: h2, queue: "a b'; $x"}}
  - {{kind: command, host: b1, run: [{sys.executable}, meddle.py], ready: {{log: declared}}}}
  - {{kind: command, host: h2, run: [sh, -c, "echo $BROKERLAB_URL broke; exit 7"]}}
  - {{kind: command, host: h2, run: [sleep, 1000]}}
  - {{kind: command, host: h2, run: ["true"], background: true}}
duration: 5s
faults:
  - {{at: 1s, do: kill, target: "broker-of:h3"}}
""",
        "--no-report",
        caller=0,
    )
    assert code == 1, output
    expected = [
        "the target broker-of:h3 matched nothing",
        "command-h2 exited with code 7; see logs/command-h2.log",
        "command-h2-2 was still running when `duration` was up",
        "command-h2-3 exited with code 0, but a background command must stay up",
        "lost: 3 ",
        "unexpected: 1 ",
    ]
    assert [sum(text in reason for reason in result["reasons"]) for text in expected] == [1] * 6
    assert len(result["reasons"]) == 6, output
    assert any("on b1 connected to that host's own server" in text for text in result["warnings"])
    history = History.read(home / "out")
    for turn in range(20):
        client, due_ms = history.clients[1 + turn], 500 + 50 * turn
        assert client.host == ("h1", "h2")[turn % 2]
        assert history.offset_ms(client.started) >= due_ms - 1
        assert history.offset_ms(client.left) >= due_ms + 1500 - 1
        assert client.left < history.stop
    assert result["brokers"][0]["connections"] == 22


@pytest.mark.root
@pytest.mark.parametrize(
    ("name", "word"), [("b[12]", "beam.smp"), ("c1", "controller"), (r"listener\S*", "listener")]
)
def test_a_part_that_dies_with_no_fault_fails_the_run_with_its_log(home, name, word):
    topology = SINGLE if word == "beam.smp" else "topology: {kind: star}\n"
    with started(home, topology + LOAD, "--no-report", "--set", PATIENT) as process:
        wait_for_traffic(home, process)
        ours = psutil.Process(process.pid).children(recursive=True)
        next(each for each in ours if runs(each, word)).kill()
        code, output, result = finish(home, process)
    assert (code, result["verdict"]) == (1, "fail"), output
    assert re.match(rf"{name} was killed by signal 9\. .*\.log", result["reasons"][0])
    assert result["messages"]["lost"] is None


@pytest.mark.root
def test_ctrl_c_leaves_a_whole_folder_and_no_process(home):
    with started(home, SINGLE + LOAD) as process:
        wait_for_traffic(home, process)
        ours = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        code, output, result = finish(home, process)
    assert (code, result["reasons"]) == (130, ["the run was interrupted"]), output
    assert result["messages"]["confirmed"] > 0
    assert_whole_and_the_callers(home / "out")
    assert not psutil.wait_procs(ours, timeout=10)[1]


@pytest.mark.root
def test_sigterm_leaves_a_result_that_says_so(home):
    scenario = "topology: {kind: star, brokers: 0}\ncluster: none\nduration: 2min\n"
    history = home / "out/history.jsonl"
    with started(home, scenario, "--no-report") as process:
        wait_until(lambda: history.exists() and '"zero"' in history.read_text(), "time zero", 120)
        os.killpg(process.pid, signal.SIGTERM)
        code, output, result = finish(home, process)
    assert (code, result["reasons"]) == (143, ["the run was terminated"]), output


@pytest.mark.root
@pytest.mark.parametrize("replication", ["none", "mirror"])
def test_the_wire_agrees_with_a_programs_own_count(home, replication):
    code, output, result = run(
        home,
        f"""
topology: {{kind: star}}
cluster: {{replication: {replication}}}
workloads:
  - kind: command
    host: h1
    run: [{sys.executable}, {Path(__file__).with_name("tally.py")}]
    ready: {{log: publishing}}
faults:
  - {{at: 0.5s, do: link-down, target: "broker-of:h1"}}
expect: {{lost: 0, outage: 1min}}
""",
        *("--no-report", "--set", PATIENT),
        caller=0,
    )
    own = json.loads((home / "out/logs/command-h1.log").read_text().splitlines()[-1])
    assert {name: result["messages"][name] for name in own} == own, output
    assert result["messages"]["sent"] == own["confirmed"]
    assert code == (own["lost"] > 0) == (replication == "none"), output
    assert len(result["reasons"]) == code
    assert result["faults"][0]["outage_ms"] > 0
