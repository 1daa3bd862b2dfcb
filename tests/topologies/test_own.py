import warnings

import networkx as nx
import pytest
from mininet.topo import Topo

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.scenario import Scenario, ScenarioFile
from brokerlab.topologies.kinds import from_mininet
from brokerlab.topologies.topology import Shaping, crossing

# Like Topology Zoo's: a label given twice, and an edge given twice in a graph not declared multi.
GML = """graph [
  node [ id 0 label "Oslo" ] node [ id 1 label "Bergen" ]
  node [ id 2 label "None" ] node [ id 3 label "None" ]
  edge [ source 0 target 1 ] edge [ source 0 target 1 ]
  edge [ source 1 target 2 ] edge [ source 1 target 3 ]
]
"""
TOPO = """
from mininet.topo import Topo

class Line(Topo):
    def build(self, hosts=2):
        left, right = self.addSwitch("s3"), self.addSwitch("s4")
        self.addLink(left, right, bw=10, delay="5ms", loss=1)
        for number in range(1, hosts + 1):
            self.addLink(right if number % 2 else left, self.addHost(f"h{number}"))

topos = {"line": Line, "number": int}

if __name__ == "__main__":
    raise SystemExit("only when run as a script")
"""
CUSTOM = "kind: custom, switches: [Left, right], clients: [h1], brokers: [b1], connect: "


def load(tmp_path, topology, **files):
    for name, content in files.items():
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name.replace("_", ".")).write_bytes(data)
    (tmp_path / "scenario.yaml").write_text(f"topology: {{{topology}}}\n")
    scenario = ScenarioFile.load(tmp_path / "scenario.yaml").scenario
    with warnings.catch_warnings(action="error"):
        saved = scenario.resolved()
    assert Scenario.model_validate(saved).resolved() == saved
    return scenario


def names(network):
    return {link.name for link in network.links}


def test_written_out_links_keep_their_own_shaping_through_a_saved_scenario(tmp_path):
    shapes = "links: {delay: 2ms, loss: 1%}, shape: {right-LEFT: {delay: 9ms}}"
    written = load(tmp_path, f"{CUSTOM} [h1-left, left-right, right-b1], {shapes}")
    for scenario in (written, Scenario.model_validate(written.resolved())):
        network = scenario.network
        assert names(network) == {"h1-left", "b1-right", "left-right"}
        assert network.shaping_of(network.link("left-right")) == Shaping(delay=0.009, loss=0.01)
        assert network.shaping_of(network.link("h1-left")).delay == 0.002
    assert crossing(network.graph, ["left"]) == [("left", "right")]


@pytest.mark.parametrize("gml", [GML, GML.replace("\n", "\r\n").encode("utf-8-sig")])
def test_hosts_are_placed_on_a_zoo_graph_by_label_or_id(tmp_path, gml):
    placed = "kind: file, path: net.gml, clients: [oslo, 3], brokers: 1"
    network = load(tmp_path, placed, net_gml=gml).network
    assert names(network) == {"h1-s1", "h2-s4", "b1-s2", "s1-s2", "s2-s3", "s2-s4"}


def test_graphml_gives_a_switch_for_each_node(tmp_path):
    nx.write_graphml(nx.cycle_graph(5, nx.DiGraph), tmp_path / "net.graphml")
    network = load(tmp_path, "kind: file, path: net.graphml").network
    assert (len(network.switches), len(network.links), network.has_loop) == (5, 9, True)


@pytest.mark.parametrize("name", ["Line", "line"])
def test_a_mininet_topo_keeps_its_names_ports_and_link_options(tmp_path, name):
    given = f"kind: python, path: topo.py, name: {name}, options: {{hosts: 3}}"
    network = load(tmp_path, given, topo_py=TOPO).network
    assert (network.clients, network.brokers) == (["h1", "h2", "h3"], ["b1", "b2"])
    trunk = network.link("s3-s4")
    assert (network.dpid("s4"), trunk.far.port, network.uplink("h3").far.port) == (4, 1, 3)
    assert network.shaping_of(trunk) == Shaping(bandwidth=1e7, delay=0.005, loss=0.01)
    assert load(tmp_path, f"{given}, brokers: [h2]").network.brokers == ["h2"]


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        (f"{CUSTOM} [h1-left, b1-rigt]", "topology.connect.1: no node is named 'rigt'"),
        (f"{CUSTOM} [h1-left, b1-right]", "no path leads from h1 to b1"),
        (f"{CUSTOM} [h1-b1]", "a host has one link"),
        (f"{CUSTOM} [h1-left]", "b1 has no link"),
        ("shape: {h1-s2: {delay: 1ms}}", "topology.shape.h1-s2: no link is named"),
        ("shape: {h1-s1: {delay: 1ms}, S1-h1: {loss: 1%}}", "given twice, first as h1-s1"),
        ("links: {bandwidth: 100MBps}", "'MBps' would be bytes"),
        ("links: {loss: 200%}", "at most 100%"),
        ("kind: file, path: net.gml, clients: [None]", "name one by its id: 2, 3"),
        ("kind: file, path: net.gml, clients: [Olso]", "did you mean 'oslo'?"),
        ("kind: file, path: bad.graphml", "bad.graphml: cannot be read as a graph"),
        ("kind: file, path: gone.gml", "gone.gml: No such file"),
        ("kind: python, path: topo.py, name: Lime", "has no Topo 'Lime'"),
        ("kind: python, path: topo.py, name: Line, options: {k: 1}", "unexpected keyword"),
        ("kind: python, path: topo.py, name: Line, options: {hosts: x}", "topo.py:8: TypeError"),
        ("kind: python, path: topo.py, name: number", "returns int, not a Topo"),
        ("kind: python, path: net.gml, name: Line", "there is no Python file"),
    ],
)
def test_a_mistake_is_named(tmp_path, topology, message):
    with pytest.raises(BadInput) as refusal:
        load(tmp_path, topology, net_gml=GML, topo_py=TOPO, bad_graphml="<graphml>")
    assert "scenario.yaml:1: topology" in str(refusal.value)
    assert message in str(refusal.value)


def test_a_topo_with_no_brokers_keeps_its_addresses_and_says_what_is_not_used(tmp_path):
    (tmp_path / "topo.py").write_text(
        TOPO.replace("loss=1)", "enable_ecn=True)\n        self.addLink(left, self.addHost(**OWN))")
        + 'OWN = {"name": "web", "ip": "192.168.7.2/24", "mac": "00:00:00:00:00:07"}'
    )
    plan = {"kind": "python", "path": tmp_path / "topo.py", "name": "Line"}
    alone = Scenario.model_validate({"topology": plan | {"brokers": 0}, "cluster": "none"}).network
    assert [alone.address(host) for host in alone.hosts] == ["10.0.0.1", "10.0.0.2", "192.168.7.2"]
    assert alone.uplink("web").near.mac == "00:00:00:00:00:07"
    assert alone.warnings == ["these options of the Topo are not used: `enable_ecn`"]
    assert "`enable_ecn`, `ip`" in Scenario.model_validate({"topology": plan}).network.warnings[0]


def test_the_round_trip_is_that_of_the_slowest_shortest_path(tmp_path):
    ring = "kind: ring, links: {delay: 1ms}, shape: {s1-s4: {delay: 10ms, jitter: 2ms}}"
    assert load(tmp_path, ring).network.round_trip_s("h1", "b1") == pytest.approx(0.030)


def test_a_topo_can_import_the_files_beside_it(tmp_path):
    files = {"topo_py": "from lines import Line", "lines_py": TOPO}
    assert load(tmp_path, "kind: python, path: topo.py, name: Line", **files).network.link("s3-s4")


def test_a_host_named_like_a_broker_stays_a_host_when_no_broker_is_wanted():
    topo = Topo()
    topo.addLink(topo.addHost("b1", ip="192.168.1.2/24"), topo.addSwitch("s1"))
    network = from_mininet(topo, brokers=0)
    assert (network.brokers, network.address("b1")) == ([], "192.168.1.2")
