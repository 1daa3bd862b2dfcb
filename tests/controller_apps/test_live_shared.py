"""The controller among others: users' apps and policies, foreign rules, and OpenFlow over TLS."""

import contextlib
import signal
import socket
import ssl
import subprocess

import pytest

import brokerlab
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.testbed.components.component import BROKERLAB
from brokerlab.testbed.examples import EXAMPLES
from tests.controller_apps.rig import running

NOSY = __file__.replace("test_live_shared", "nosy_app")


@pytest.mark.root
class TestAnAppBesideTheClusterOverTls:
    @pytest.fixture(scope="class")
    @classmethod
    def pki(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("pki")
        for words in ("init", "req+sign switch switch", "req+sign controller controller"):
            argv = ["ovs-pki", f"--dir={folder}/pki", f"--log={folder}/log", *words.split()]
            subprocess.run(argv, cwd=folder, check=True, capture_output=True)
        return lambda name, trusts: [
            str(folder / file)
            for file in (f"{name}-privkey.pem", f"{name}-cert.pem", f"pki/{trusts}ca/cacert.pem")
        ]

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, pki):
        tls = dict(zip(("key", "certificate", "ca"), pki("controller", "switch"), strict=True))
        extra = {"apps": [NOSY], "tls": tls}
        topology = brokerlab.ring(switches=3)
        with running(topology, extra=extra, switch_tls=pki("switch", "controller")) as rig:
            yield rig

    def logged(self, rig, line):
        def lines():
            return rig.programs["c1"].log.read_text().splitlines()

        rig.until(lambda: line in lines(), line)
        return lines()

    def test_it_gets_links_and_echoes_and_sees_only_its_own_rules(self, rig):
        self.logged(rig, "links: 6")
        self.logged(rig, "echo: nosy")
        tables = {line for line in self.logged(rig, "tables: {0}") if line.startswith("tables")}
        assert tables <= {"tables: {0}", "tables: set()"}

    def test_it_empties_each_switch_once_and_the_cluster_serves(self, rig):
        with rig.connect() as client:
            assert client.echoes(bytes(50_000))
        assert self.logged(rig, "greeted").count("greeted") == 3

    def test_a_certificate_that_the_switches_authority_did_not_sign_is_refused(self, rig, pki):
        def greeting(name):
            key, certificate, _ = pki(name, name)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            context.load_cert_chain(certificate, key)
            with rig.network.inside(None):
                plain = socket.create_connection(("127.0.0.1", rig.port("openflow")), 30)
            with plain, contextlib.suppress(OSError), context.wrap_socket(plain) as secured:
                return secured.recv(2)
            return b""

        assert (greeting("switch"), greeting("controller")) == (b"\4\0", b"")

    def test_when_it_hangs_failures_are_still_handled_and_the_process_still_ends(self, rig):
        with rig.network.inside("h1"), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            raw.bind((rig.topology.uplink("h1").near.interface, 0))
            for _ in range(200):  # more than os-ken's queue for an app holds
                raw.send(bytes.fromhex("ffffffffffff 020000000099 88b6"))
        self.logged(rig, "stuck")
        with rig.connect() as client, rig.fault("link-down", client.broker):
            assert client.is_ended()
        rig.programs["c1"].signal(signal.SIGTERM)
        assert rig.programs["c1"].wait(30) == 0


@pytest.mark.root
def test_a_users_policy_on_a_bridge_that_has_rules_of_its_own():
    policy = {"policy": f"{EXAMPLES}/own/fill_first.py:FillFirst", "options": {"limit": 2}}
    with running(brokerlab.star(), extra={"switching": False, "first_table": 20}, **policy) as rig:
        theirs = ["priority=0,actions=NORMAL", "table=21,cookie=7,priority=9,udp,actions=drop"]
        for flow in theirs:
            rig.network.ovs.ofctl("add-flow", "s1", flow)
        with rig.fault("kill", "c1") as start:
            assert rig.network.run("h1", ["ping", "-c1", "-w20", "h2"]).returncode == 0
        rig.wait_for("switch-ready", start)
        with rig.connect() as one, rig.connect("h2") as two, rig.connect() as three:
            assert [one.broker, two.broker, three.broker] == ["b1", "b1", "b2"]
            assert three.echoes()
        flows = rig.network.ovs.ofctl("dump-flows", "s1").splitlines()[1:]
        assert len([flow for flow in flows if "cookie=0xb1ab" not in flow]) == len(theirs)
        tables = {int(flow.split("table=")[1].partition(",")[0]) for flow in flows}
        assert tables <= {0, *range(20, 30)}


@pytest.mark.root
def test_the_shipped_ryu_app_runs_a_network_alone(tmp_path):
    assert run_in_child(EXAMPLES / "own" / "app.yaml", tmp_path)["verdict"] == "pass"
    assert (tmp_path / "logs" / "c1.log").read_text().count("is on port") == 2


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("x = 1", "defines no subclass"),
        ("from ryu.app.wsgi import websocket", "app.py:2: ImportError: ryu.app.wsgi serves REST"),
        ("from ryu.app import ofctl_rest", "copy ofctl_rest.py from Ryu"),
        ("class Old(RyuApp):\n    OFP_VERSIONS = [1]", "lacks OpenFlow 1.3"),
    ],
)
def test_an_app_that_cannot_run_is_refused_with_the_cause(tmp_path, source, complaint):
    (tmp_path / "app.py").write_text(f"from ryu.base.app_manager import RyuApp\n{source}\n")
    (tmp_path / "c.yaml").write_text("apps: [app.py]\n")
    argv = [*BROKERLAB, "controller", tmp_path / "c.yaml", "--check"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert complaint in done.stderr
