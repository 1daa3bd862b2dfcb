"""docs/deployment.md, followed block by block with no Mininet."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pika
import pytest

from brokerlab.brokers import definitions, installs, rabbitmq
from brokerlab.formats import documents
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.testbed.components.rabbitmq import RabbitMQ
from brokerlab.testbed.context import START_TIMEOUT_S
from brokerlab.testbed.examples import EXAMPLES
from brokerlab.testbed.host.namespaces import isolated_network
from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.network.ovs import chosen_datapath
from tests.controller_apps.machines import Machine

GUIDE = Path(__file__).parents[2] / "docs" / "deployment.md"
CABLES = {"rabbit1": ("eth1", 11), "rabbit2": ("eth2", 12), "client": ("eth3", 50)}
BROKERS = ("rabbit1", "rabbit2")
LOGIN = definitions.Login()


def steps():
    """Each block of the numbered sections, with the machines that it is for."""
    sections = re.findall(r"^## \d\..*?(?=^## )", GUIDE.read_text(), re.M | re.S)
    for heading, script in re.findall(r"```sh\n# on (.*?)\n(.*?)```", "".join(sections), re.S):
        names, userspace_only, _ = heading.partition(", with the userspace datapath")
        if not userspace_only or chosen_datapath() == "userspace":
            yield names.split(", "), script


def start_rabbitmq(machine):
    node = rabbitmq.Node(installs.choose(), machine.name, machine.home / "rabbitmq", "cookie")
    node.write(
        definitions.for_lab(definitions.Definitions(), LOGIN, queue_type=None, mirrored=False)
    )
    machine.start("rabbitmq", node.argv, node.env)
    variables = [f"{name}={value}" for name, value in node.env.items()]
    for tool in ("rabbitmqctl", "rabbitmq-plugins"):
        command = shlex.join([*variables, str(node.install.program(tool))])
        machine.add_tool(tool, f'exec env {command} "$@"')


@contextlib.contextmanager
def cabled():
    """What the guide starts from: cables, addresses and Open vSwitch."""
    with isolated_network(dict.fromkeys(BROKERS, "127.0.0.1")) as scratch:
        machines = {name: Machine(name, scratch) for name in ("switch", *CABLES)}
        switch = machines["switch"]
        for name, (port, number) in CABLES.items():
            switch.shell(f"ip link add {port} type veth peer name eth0 netns {machines[name].pid}")
            machines[name].shell(f"ip address add 192.0.2.{number}/24 dev eth0; ip l set eth0 up")
        switch.env["DATAPATH"] = "netdev" if chosen_datapath() == "userspace" else ""
        switch.shell("ovsdb-tool create conf.db")
        switch.start("ovsdb", ["ovsdb-server", "conf.db", "--remote=punix:db.sock", "-vsyslog:off"])
        switch.shell("ovs-vsctl --retry --timeout=60 --no-wait init")
        switch.start("vswitchd", ["ovs-vswitchd", "-vsyslog:off"], urgent=True)
        yield machines


@pytest.fixture
def machines():
    with cabled() as machines:
        for name in BROKERS:
            start_rabbitmq(machines[name])
        for name in BROKERS:
            with machines[name].inside():
                until(machines, lambda: RabbitMQ.kind.answers("127.0.0.1"), name)
        yield machines


def until(machines, condition, what):
    def check():
        for machine in machines.values():
            machine.check()

    wait_until(condition, what, START_TIMEOUT_S, check)


def wait_serving(machines):
    def serving():
        brokers = json.loads(machines["switch"].shell("brokerlab status --json"))["brokers"]
        return tuple(b["name"] for b in brokers if b["standing"] == "serving") == BROKERS

    until(machines, serving, "both brokers to serve")


@pytest.mark.root
def test_the_guide_ends_in_a_virtual_ip_that_survives_a_broker(machines):
    for names, script in steps():
        for name in names:
            machines[name].shell(script)
    switch = machines["switch"]

    def connect(name):
        with machines["client"].inside():
            url = RabbitMQ.kind.url(LOGIN, "192.0.2.100")
            connection = pika.BlockingConnection(pika.URLParameters(url))
        assert connection._impl.server_properties["cluster_name"] == name
        return connection.channel()

    wait_serving(machines)
    assert switch.shell("ovs-vsctl get controller br0 max_backoff") == "1000\n"
    channel = connect("rabbit1")
    channel.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})
    channel.confirm_delivery()
    bodies = [bytes([number]) * 100_000 for number in range(6)]
    for body in bodies:
        # The guide's account must be able to copy another's messages in the rejoin below.
        channel.basic_publish("", "orders", body, pika.BasicProperties(user_id=LOGIN.user))

    machines["rabbit1"].shell("ip link set eth0 down")
    with pytest.raises(pika.exceptions.StreamLostError):
        channel.connection.sleep(START_TIMEOUT_S)
    channel = connect("rabbit2")
    assert [channel.basic_get("orders", auto_ack=True)[2] for _ in range(3)] == bodies[:3]
    channel.connection.close()

    machines["rabbit1"].shell("ip link set eth0 up")
    wait_serving(machines)
    switch.shell("brokerlab drain rabbit2")
    channel = connect("rabbit1")
    assert [channel.basic_get("orders", auto_ack=True)[2] for _ in range(4)] == [*bodies[3:], None]
    channel.connection.close()


def test_the_config_for_an_ordinary_cluster_is_valid():
    config = documents.load(EXAMPLES / "deployment" / "quorum.yaml", ControllerConfig)
    assert not config.cluster.has_listeners


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("name", ["brokerlab-controller.service", "brokerlab-listener.service"])
def test_systemd_takes_the_unit(name, tmp_path):
    text = (EXAMPLES / "deployment" / name).read_text()
    (tmp_path / name).write_text(text.replace("ExecStart=brokerlab", "ExecStart=true"))
    argv = ["systemd-analyze", "verify", tmp_path / name]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if name in line]) == (0, [])
