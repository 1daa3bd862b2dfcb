"""One `brokerlab shell`, on the rival with the oldest RabbitMQ here, used from both terminals."""

import json
import os
import socket
import subprocess
import sys

import pytest
from scapy.all import ICMP, TCP, rdpcap

from brokerlab.brokers import installs
from brokerlab.testbed.host.processes import wait_until

pytestmark = pytest.mark.root

BROKERLAB = [sys.executable, "-m", "brokerlab"]
PROMPT = b"mininet> "
SCENARIO = """
topology: {{kind: star, brokers: 3, shape: {{b3-s1: {{delay: 15ms}}}}}}
cluster:
  mode: haproxy
  rabbitmq: {rabbitmq}
  config: {{channel_max: 77}}
  plugins: [rabbitmq_consistent_hash_exchange]
workloads:
  - {{kind: publisher, host: h1, rate: 20}}
duration: 1s
faults:
  - {{at: 0s, do: kill, target: b1}}
reach: [{port}]
capture: [h1]
"""


class Shell:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.greeting = self.read()
        labs = json.loads(subprocess.check_output([*BROKERLAB, "ps", "--json"]))
        (self.listing,) = (lab for lab in labs if lab["folder"] == str(folder / "out"))

    def read(self):
        text = b""
        while not text.endswith(PROMPT):
            more = os.read(self.process.stdout.fileno(), 65_536)
            assert more, text.decode()
            text += more
        return text.removesuffix(PROMPT).decode()

    def type(self, line):
        os.write(self.process.stdin.fileno(), f"{line}\n".encode())
        return self.read()

    def wait_for_confirms(self):
        def batches():
            return (self.folder / "out/history.jsonl").read_bytes().count(b'"event":"confirmed"')

        before = batches()
        wait_until(lambda: batches() > before, "a confirm", 60)

    def command(self, verb, *words):
        return [*BROKERLAB, verb, "--lab", self.listing["id"], *words]

    def exec(self, host, *argv, **options):
        command = self.command("exec", host, "--", *argv)
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.fixture(scope="module")
def database():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server


@pytest.fixture(scope="module")
def shell(tmp_path_factory, database):
    folder, oldest = tmp_path_factory.mktemp("shell"), installs.installed()[-1]
    text = SCENARIO.format(rabbitmq=oldest.home, port=database.getsockname()[1])
    (folder / "s.yaml").write_text(text)
    argv = [*BROKERLAB, "shell", "s.yaml", "--out", "out"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, cwd=folder, **pipes) as process:
        try:
            yield Shell(folder, process)
        finally:
            process.kill()


def test_exec_runs_on_the_node_with_our_input_folder_and_exit_code(shell, tmp_path):
    script = 'cat; pwd; ls /sys/class/net; echo "$1"; exit 7'
    done = shell.exec("H2", "sh", "-c", script, "-", "a b; $(id)", input="typed\n", cwd=tmp_path)
    assert done.stdout.splitlines() == ["typed", str(tmp_path), "h2-eth0", "lo", "a b; $(id)"]
    assert done.returncode == 7
    refused = shell.exec("h22", "true")
    assert (refused.returncode, "did you mean 'h2'?" in refused.stderr) == (2, True)


def test_config_and_plugins_apply_to_every_broker(shell):
    script = """
import os, pika
for url in os.environ["BROKERLAB_BROKER_URLS"].split(","):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        connection.channel().exchange_declare("spread", "x-consistent-hash")
        print(connection._impl.params.channel_max)
"""
    done = shell.exec("h2", sys.executable, "-c", script)
    assert done.stdout.split() == ["77"] * 3, done.stderr


def test_a_client_reaches_the_listed_port_of_the_machine_and_no_other(shell, database):
    def ask(port):
        script = f"import socket; socket.create_connection(('127.0.0.1', {port})).send(b'query')"
        return shell.exec("h2", sys.executable, "-c", script)

    assert ask(database.getsockname()[1]).returncode == 0
    with database.accept()[0] as connection:
        assert connection.recv(16) == b"query"
    with socket.create_server(("127.0.0.1", 0)) as unlisted:
        assert "ConnectionRefusedError" in ask(unlisted.getsockname()[1]).stderr


def test_capture_fills_a_pipe_and_never_overwrites_a_file(shell, tmp_path):
    path = tmp_path / "piped.pcap"
    with (
        path.open("wb") as file,
        subprocess.Popen(
            shell.command("capture", "s1-h2"), stdout=file, stderr=subprocess.PIPE
        ) as tap,
    ):
        assert b"listening on" in tap.stderr.readline()
        assert "1 received" in shell.type("h2 ping -c1 h1")
        wait_until(
            lambda: path.stat().st_size > 24 and len(rdpcap(str(path))[ICMP]) == 2, "both", 30
        )
        tap.terminate()
        assert tap.wait(30) == 0
    again = subprocess.run(shell.command("capture", "h2-s1", "-w", path), capture_output=True)
    assert (again.returncode, b"File exists" in again.stderr) == (2, True)


def test_rabbitmqctl_needs_no_flags_through_exec_or_at_the_prompt(shell):
    asked = shell.command("exec", "b2", "--", "rabbitmqctl", "eval", "node().")
    assert subprocess.run(asked, capture_output=True, text=True).stdout == "rabbit@b2\n"
    assert "rabbit@b3" in shell.type("b3 rabbitmq-diagnostics ping")


def test_a_slip_at_the_prompt_is_explained_and_the_lab_goes_on(shell):
    assert "did you mean 'kill'?" in shell.type("inject kil b1")
    assert "no OpenFlow switch is named 's7'" in shell.type("flows s7")
    assert "no election" in shell.type("leaders")
    shell.type("source /nowhere")
    assert "actions=NORMAL" in shell.type("flows")


def test_faults_typed_at_the_prompt_are_the_only_ones_and_are_judged_on_exit(shell):
    assert "faults are left out" in shell.greeting
    wait_until(lambda: "h1 1 b" in shell.type("connections"), "the publisher", 60)
    assert shell.type("link s1 h2 down") == "link-down of h2-s1\n"
    assert shell.type("heal s1-h2") == "link-down of h2-s1, healed\n"
    shell.type("inject freeze b2")
    wait_until(lambda: "b2 10.0.0.2 out" in shell.type("brokers"), "HAProxy to notice", 30)
    shell.type("heal")
    wait_until(lambda: shell.type("brokers").count("serving") == 3, "b2 to return", 60)
    # Twice, since a batch may hold confirms from before the freeze.
    for _ in range(2):
        shell.wait_for_confirms()
    with subprocess.Popen(
        shell.command("exec", "h2", "--", "sh", "-c", "echo in; sleep 600"), stdout=subprocess.PIPE
    ) as guest:
        assert guest.stdout.readline() == b"in\n"
        output = shell.process.communicate(b"exit\n", 180)[0].decode()
        assert guest.wait(30) == 137
    result = json.loads((shell.folder / "out/result.json").read_text())
    assert [fault["do"] for fault in result["faults"]] == ["link-down", "freeze"], output
    assert (shell.process.returncode, result["messages"]["lost"]) == (0, 0)
    assert result["environment"]["versions"]["rabbitmq"] == installs.installed()[-1].version
    packets = rdpcap(str(shell.folder / "out/captures/h1-s1.pcap"))
    assert any(bytes(packet[TCP].payload).startswith(b"AMQP") for packet in packets[TCP])
