"""Mininet scripts are read whole, and nothing that they do reaches the machine."""

import textwrap

import pytest

from brokerlab.formats import user_code
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.scenario import Scenario, ScenarioFile
from brokerlab.testbed.host import cpu_limits
from brokerlab.topologies.commands import Command
from brokerlab.topologies.scripts import shell
from brokerlab.topologies.topology import Shaping

IMPORTS = (
    "import os, subprocess, sys, time; from mininet.cli import CLI; "
    "from mininet.net import Mininet; from mininet.topo import Topo; "
    "from mininet.node import *; from mininet.link import *\n"
)
PAIR = """net = Mininet(link=TCLink); h1, h2 = net.addHost('h1'), net.addHost('h2')
s1 = net.addSwitch('s1'); net.addLink(h1, s1); net.addLink(h2, s1); net.start()
"""
MINIEDIT = """
def myNetwork():
    net = Mininet(topo=None, build=False, ipBase='192.168.0.0/16')
    c0 = net.addController(name='c0', controller=RemoteController, ip='192.0.2.1', port=6633)
    s7 = net.addSwitch('s7', cls=OVSKernelSwitch)
    s2 = net.addSwitch('s2', cls=OVSKernelSwitch, failMode='standalone')
    h1 = net.addHost('h1', cls=Host, ip='192.168.3.1', defaultRoute=None)
    h2 = net.addHost('Web-server-in-the-DMZ', cls=CPULimitedHost)
    h2.setCPUFrac(f=0.25, sched='cfs')
    net.addLink(s7, h1, cls=TCLink, **{'bw': 5, 'delay': '3ms', 'max_queue_size': 20})
    net.addLink(h2, s2)
    net.addLink(s7, s2)
    net.addLink(s2, s7, port2=9)
    net.build()
    c0.start()
    net.get('s7').start([c0])
    net.get('s2').start([])
    CLI(net)
    net.stop()

if __name__ == '__main__':
    myNetwork()
"""


def load(tmp_path, script, keys="brokers: 0"):
    (tmp_path / "net.py").write_text(IMPORTS + textwrap.dedent(script))
    cluster = "cluster: none" if "brokers: 0" in keys else ""
    (tmp_path / "s.yaml").write_text(f"topology: {{kind: python, path: net.py, {keys}}}\n{cluster}")
    return ScenarioFile.load(tmp_path / "s.yaml")


def network_of(*arguments):
    return load(*arguments).scenario.network


def commands(network):
    return [(each.host, each.text) for each in network.script.commands if not each.is_mininets]


@pytest.mark.parametrize("keys", ["brokers: 0", "brokers: 0, name: myNetwork"])
def test_a_miniedit_export_keeps_its_addresses_ports_and_limits(tmp_path, keys):
    scenario = load(tmp_path, MINIEDIT, keys).scenario
    network, web = scenario.network, "web_server_in_the_dmz"
    assert [network.address(host) for host in ("h1", web)] == ["192.168.3.1", "192.168.0.2"]
    assert network.uplink(web).near.mac == "00:00:00:00:00:02"
    assert len(network.uplink(web).near.interface) <= 15
    assert network.shaping_of(network.link("h1-s7")) == Shaping(
        bandwidth=5e6, delay=0.003, queue=20
    )
    assert [link.name for link in network.links_in("s2-s7")] == ["s7-s2", "s7-s2~2"]
    assert network.link("s2-s7~2").near.port == 9
    assert network.cpu_limits == {web: 0.25}
    assert [warning[:24] for warning in network.warnings] == [
        "the script's controllers",
        "switches with no control",
        "in a node's name, `_` st",
    ]
    assert Scenario.model_validate(scenario.resolved()).network.links == network.links


def test_a_machine_without_cgroups_names_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_limits, "_parent", lambda: None)
    (cause,) = load(tmp_path, MINIEDIT).missing_here()
    assert "`cpu` of web_server_in_the_dmz needs cgroups" in cause


def test_reading_touches_nothing_and_names_each_thing_that_is_not_done(tmp_path):
    (tmp_path / "keep").write_text("mine")
    script = f"""os.system('touch {tmp_path}/a')
subprocess.run(['touch', '{tmp_path}/b'], check=True)
open('c', 'w').write('x'); os.makedirs('d/e'); os.remove('keep')
{PAIR}h1.cmd('touch {tmp_path}/f')
h1.cmd('sudo sysctl -w vm.swappiness=1')
if 'UP' in h2.cmd('ip link'): pass
net.pingAll()
os.system('sudo ovs-ofctl add-flow s1 "actions=learn(table=1),flood"')
Intf('eth9', node=s1)
CLI(net)
"""
    network = network_of(tmp_path, script)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["keep", "net.py", "s.yaml"]
    assert [host for host, _ in commands(network)] == ["h1", "h2", None]
    assert not network.learns_alone("s1") and not network.switches
    assert [warning[:38] for warning in network.warnings] == [
        "net.py:2, 3: `touch` is not run, since",
        "net.py:4: the lab does not change a fi",
        "net.py:8: `sysctl` is not run, since i",
        "net.py:9: the script is given no outpu",
        "net.py:10: `pingAll` is not run; a wor",
        "eth9 is left out: it is not the end of",
    ]


@pytest.mark.parametrize(
    ("rest", "kept", "warning"),
    [
        ("net.iperf(); h1.cmd('b'); net.stop()", ["a"], "net.py:5: the network is taken as it is"),
        ("net.iperf(); h1.cmd('b'); CLI(net); h1.cmd('c')", ["a", "b"], "`iperf` is not run"),
        ("while True: time.sleep(1); h1.cmd('b')", ["a"], "endless loop is not run"),
        ("try: int(h1.cmd('b'))\nfinally: net.stop()", ["a", "b"], "the rest is not"),
        ("h1.popen(['b', 'x y']); input()", ["a", "( b 'x y' ) &"], "waits for a key"),
    ],
)
def test_the_network_is_taken_where_it_is_complete(tmp_path, rest, kept, warning):
    network = network_of(tmp_path, f"{PAIR}h1.cmd('a')\n{rest}")
    assert [text for _, text in commands(network)] == kept
    assert warning in "\n".join(network.warnings)


def test_a_host_removes_only_temporary_files_and_takes_no_multicast_address(tmp_path):
    rest = "h1.cmd('cd gone; rm -f *.*'); h1.cmd('rm -f /tmp/h1.pid')\nh1.setMAC('dd:0:0:0:0:1')"
    network = network_of(tmp_path, PAIR + rest)
    assert commands(network) == [("h1", "rm -f /tmp/h1.pid")]
    assert network.uplink("h1").near.mac == "00:00:00:00:00:01"
    assert "`rm` is not run" in network.warnings[0]
    assert "multicast" in network.warnings[1]


def test_with_no_cluster_no_broker_is_added_and_hosts_keep_their_addresses(tmp_path):
    load(tmp_path, PAIR)
    (tmp_path / "s.yaml").write_text("topology: {kind: python, path: net.py}\ncluster: none")
    scenario = ScenarioFile.load(tmp_path / "s.yaml").scenario
    for network in scenario.network, Scenario.model_validate(scenario.resolved()).network:
        assert list(map(network.address, network.hosts)) == ["10.0.0.1", "10.0.0.2"]
    asked = ScenarioFile.load(tmp_path / "s.yaml", ["topology.brokers=1"]).scenario
    assert asked.network.brokers == ["b1"]


def test_a_queue_size_without_a_bandwidth_is_named(tmp_path):
    network = network_of(tmp_path, f"{PAIR}net.addLink(h1, h2, delay='5ms', max_queue_size=9)")
    assert network.warnings == ["`queue` has no effect: nothing queues without a `bandwidth`"]


def test_hosts_start_with_the_congestion_control_that_the_machine_had_then(tmp_path):
    reno, bbr = (f"sysctl -w net.ipv4.tcp_congestion_control={name}" for name in ("reno", "bbr"))
    network = network_of(tmp_path, f"os.system('{reno}')\n{PAIR}os.system('{bbr}')")
    assert commands(network) == [(None, reno), ("h1", reno), ("h2", reno), (None, bbr)]


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("cp resolv.conf /etc/resolv.conf 2>/dev/null", "cp"),
        ("sudo sed -i 's/a b/c/' /etc/ssh/sshd_config", "sed"),
        ("mkdir -p /etc/netns/h1", "mkdir"),
        ("dhclient h1-eth0 &", "dhclient"),
        ("sh -c 'cd /var/log; rm -r x'", "rm"),
        ('bash -c "echo 1 > /proc/sys/vm/drop_caches"', "bash"),
        ("for f in a b; do rm $f; done", "rm"),
        ("ls | xargs -r rm", "rm"),
        ("nohup timeout 5s sudo -E mn -c &", "mn"),
        ("sudo -u nobody mn -c", "mn"),
        ("find . -name '*.pcap' -delete", "find"),
        ("cp /etc/hosts /tmp/hosts; sed s/a/b/ /etc/hosts; dhclient -sf ./own.sh h1-eth0", None),
        ("echo 'a; rm b' &> /tmp/log; app --config /etc/app.ini 2>&1", None),
    ],
)
def test_a_hosts_command_that_would_change_the_machine_is_not_run(text, culprit):
    reason = shell.why_not_run(text, on_host=True)
    assert (reason and reason.split("`")[1]) == culprit


def test_outside_a_host_only_the_labs_own_sudo_may_lead_to_a_tool():
    assert not shell.why_not_run("sudo -E ovs-vsctl del-br s1 &>/dev/null", on_host=False)
    assert shell.why_not_run("nohup sudo ovs-vsctl del-br s1", on_host=False)


@pytest.mark.parametrize(
    "text", ['KEY="a secret" ./app', "KEY=a\\ secret app", "( export 'KEY=a b'; cd x; app -p c ) &"]
)
def test_a_command_is_named_by_its_program_and_by_no_value(text):
    assert shell.program(text) == "app"


def test_a_program_gets_its_arguments_and_its_files_are_noted(tmp_path):
    (tmp_path / "count.txt").write_text("2")
    script = """
    from mininet.topo import LinearTopo
    Mininet(LinearTopo(int(sys.argv[1]), int(open('count.txt').read()))).interact()
    """
    network = network_of(tmp_path, script, "args: [3]")
    assert (len(network.clients), network.brokers, network.script) == (6, ["b1", "b2"], None)
    assert tmp_path / "count.txt" in user_code.files_read()


@pytest.mark.parametrize(
    ("script", "keys", "message"),
    [
        (
            "def build(): pass",
            "brokers: 0",
            "builds no Mininet when it is run; give `args` or `name`",
        ),
        (f"{PAIR}try: h3\nfinally: net.stop()", "brokers: 0", "net.py:4: NameError"),
        ("input()", "brokers: 0", "net.py:2: EOFError: a lab has no keyboard"),
        ("os.fork()", "brokers: 0", "net.py:2: Forbidden: .* cannot start a program"),
        ("os._exit(0)", "brokers: 0", "net.py ended its process"),
        ("Mininet().addSwitch('s1', cls=Switch)", "brokers: 0", "switches are Open vSwitch"),
        (f"{PAIR}net.addLink(h1, h2, delay='2 weeks')", "brokers: 0", "h1-h2: delay: "),
        (f"{PAIR}net.addLink(h1, h2)", "brokers: [h1]", "h1: a broker has one link"),
        (f"{PAIR}h1.cmd('ifconfig h1-eth0 10.0.0.100')", "brokers: 2", "which the cluster needs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, script, keys, message):
    with pytest.raises(BadInput, match=message):
        load(tmp_path, script, keys)


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("ifconfig e 0; sudo ip addr add 10.1.2.3/24 brd + dev e", ["10.1.2.3/24"]),
        ("ifconfig e inet 10.1.2.3 netmask 255.255.0.0 up", ["10.1.2.3/16"]),
        ("ifconfig e mtu 1400 netmask 255.255.0.0 10.1.2.3", ["10.1.2.3/16"]),
        ("ifconfig e down hw ether 00:00:00:00:00:09 up", ["10.0.0.1/8"]),
        ("ifconfig e 192.168.1.1 && ifconfig e mtu 1400", ["192.168.1.1/24"]),
        ("ip a a 10.0.0.9/8 dev e; ip address del 10.0.0.1/8 dev e", ["10.0.0.9/8"]),
        ("ip -4 addr flush dev e; ip addr add fd00::1/64 dev e", []),
    ],
)
def test_addresses_follow_the_commands(text, held):
    given = [Command("h", each, "") for each in ("ifconfig e 10.0.0.1/8 up", text)]
    assert list(map(str, shell.addresses(given).get("e", []))) == held
