"""Users' Ryu apps, and other controllers, in charge of a lab's switches."""

import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

import brokerlab
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.model.private_values import recordable
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.testbed.components.component import BROKERLAB
from brokerlab.testbed.examples import EXAMPLES
from brokerlab.topologies.own import Custom

REST = """
import json
from ryu.app import simple_switch_13
from ryu.app.wsgi import ControllerBase, Response, WSGIApplication, route
from ryu.controller.handler import set_ev_cls
from ryu.topology import api, event

class Web(ControllerBase):
    @route("seen", "/seen/{count}", methods=["PUT"], requirements={"count": r"\\d+"})
    def seen(self, req, count):
        body = json.dumps([count, req.json, self.data["app"].seen])
        return Response(content_type="application/json", body=body)

class App(simple_switch_13.SimpleSwitch13):
    _CONTEXTS = {"wsgi": WSGIApplication}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = []
        kwargs["wsgi"].register(Web, {"app": self})

    @set_ev_cls(event.EventSwitchEnter)
    def entered(self, ev):
        self.seen.append(["switch", ev.switch.dp.id, len(api.get_link(self, None))])

    @set_ev_cls(event.EventLinkAdd)
    def linked(self, ev):
        self.seen.append(["link", ev.link.src.dpid, ev.link.dst.dpid])
"""
STP = """
from ryu.app import simple_switch_13
from ryu.controller.handler import MAIN_DISPATCHER, set_ev_cls
from ryu.lib import stplib

class App(simple_switch_13.SimpleSwitch13):
    _CONTEXTS = {"stplib": stplib.Stp}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        fast = {"bridge": {"fwd_delay": 1, "hello_time": 1}}
        kwargs["stplib"].set_config(dict.fromkeys((1, 2, 3), fast))

    @set_ev_cls(stplib.EventPacketIn, MAIN_DISPATCHER)
    def _packet_in_handler(self, ev):
        self.mac_to_port.clear()  # So it floods, and needs no word of a new tree.
        super()._packet_in_handler(ev)
"""
LINE = {"kind": "custom", "switches": ["s1", "s2"], "clients": ["h1", "h2"]}
LINE["connect"] = ["h1-s1", "s1-s2", "h2-s2"]


def pings(lab):
    """Asks again and again, since one ping ends at the first ARP request that gets no answer."""
    ping = ["ping", "-c1", "-i0.2", "-w2", "h2"]
    return lab.wait_until(lambda: lab.run("h1", ping).returncode == 0, "h2 to answer")


def put(lab, path):
    request = urllib.request.Request(f"http://127.0.0.1:8080{path}", b'{"a": 1}', method="PUT")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with lab.inside("h1"), direct.open(request, timeout=60) as answer:
        return json.load(answer)


@pytest.mark.root
def test_an_app_serves_rest_and_finds_the_links_as_the_last_switch_enters(tmp_path):
    (tmp_path / "app.py").write_text(REST)
    line = Custom.model_validate(LINE).build()
    with brokerlab.Lab(line, mode="none", apps=[tmp_path / "app.py"]) as lab:
        assert pings(lab)
        lab.wait_until(lambda: len(put(lab, "/seen/7")[2]) == 4, "two switches and their links")
        count, body, seen = put(lab, "/seen/7")
        assert (count, body) == ("7", {"a": 1})
        assert [kind for kind, *_ in seen] == ["switch", "switch", "link", "link"]
        assert seen[1][2] == 2
        with pytest.raises(urllib.error.HTTPError, match="404"):
            put(lab, "/seen/x")


@pytest.mark.root
def test_stplib_blocks_one_port_of_a_ring_and_opens_it_when_a_link_fails(tmp_path):
    (tmp_path / "app.py").write_text(STP)
    ring = brokerlab.ring(switches=3, brokers=0)
    with brokerlab.Lab(ring, mode="none", apps=[tmp_path / "app.py"]) as lab:

        def states():
            lines = (lab.folder / "logs" / "c1.log").read_text().splitlines()
            ports = [line.split() for line in lines if line.startswith("[STP]") and " / " in line]
            return sorted({(words[1], words[2]): words[-1] for words in ports}.values())

        lab.wait_until(lambda: states() == ["BLOCK", *["FORWARD"] * 7], "a spanning tree")
        assert pings(lab)
        lab.inject("link-down", "s1-s2")
        assert pings(lab)


def controller_command(tmp_path, port):
    """brokerlab's own, which stands here for anyone's."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        metrics = spare.getsockname()[1]
    (tmp_path / "c.yaml").write_text(
        f"{{openflow: '127.0.0.1:{port}', metrics: '127.0.0.1:{metrics}', switching: false,\n"
        f" apps: ['{EXAMPLES}/own/learning_switch.py']}}"
    )
    return [*BROKERLAB, "controller", str(tmp_path / "c.yaml")]


@pytest.mark.root
def test_a_controller_runs_as_a_command_inside_the_lab(tmp_path):
    own = {"run": controller_command(tmp_path, 6633), "port": 6633}
    with brokerlab.Lab(brokerlab.star(brokers=0), mode="none", controller=own) as lab:
        assert pings(lab)
        assert "is on port" in (lab.folder / "logs/controller.log").read_text()


@pytest.mark.root
def test_a_controller_on_the_machines_loopback_is_used_once_it_listens(tmp_path):
    def lab():
        return brokerlab.Lab(brokerlab.star(brokers=0), mode="none", controller={"port": port})

    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        with pytest.raises(CannotRun, match=f"no controller listens on 127.0.0.1:{port}"), lab():
            pass
    argv = controller_command(tmp_path, port)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as controller:
        try:
            assert any(b"controller-ready" in line for line in controller.stdout)
            with lab() as running:
                assert pings(running)
                assert "NORMAL" not in running.network.ovs.ofctl("dump-flows", "s1")
        finally:
            controller.kill()


def load(tmp_path, scenario, app=""):
    (tmp_path / "app.py").write_text(f"from ryu.base.app_manager import RyuApp\n{app}\n")
    (tmp_path / "s.yaml").write_text(f"topology: {{kind: star}}\n{scenario}\n")
    return ScenarioFile.load(tmp_path / "s.yaml").scenario


@pytest.mark.parametrize(
    ("scenario", "app", "message"),
    [
        ("apps: [app.py]", "class A(RyuApp):\n  __init__ = lambda _: 1/0", "py:3: ZeroDivision"),
        ("controller: {port: 6653}", "", "`mode: sdc` needs the lab's own"),
        ("cluster: none\napps: [app.py]\ncontroller: {port: 1}", "", "give one or the other"),
        ("cluster: none\ncontroller: {run: ./pox.py x}", "", "run: there is no program './pox.py'"),
    ],
)
def test_what_cannot_run_is_refused_when_the_file_is_checked(tmp_path, scenario, app, message):
    with pytest.raises(BadInput) as refusal:
        load(tmp_path, scenario, app)
    assert message in str(refusal.value)


def test_checking_an_app_writes_nothing_and_opens_no_port(tmp_path):
    acts = f"open('{tmp_path}/log', 'w').write('x')\nimport socket\n"
    load(tmp_path, "apps: [app.py]", acts + f"socket.socket(1).bind('{tmp_path}/socket')")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["app.py", "s.yaml"]


def test_a_controllers_arguments_are_not_recorded(tmp_path):
    scenario = load(tmp_path, f"cluster: none\ncontroller: {{run: {sys.executable} --key=k}}")
    assert recordable(scenario.resolved())["controller"]["run"][1:] == ["<not recorded>"]
    assert scenario.controller.folder == tmp_path
