"""Mininet scripts in a real lab."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import brokerlab
from brokerlab.testbed.host import cpu_limits
from brokerlab.testbed.host.processes import wait_until
from brokerlab.topologies.scripts.plan import MininetScript
from tests.scenarios.patience import PROBES

pytestmark = pytest.mark.root

ROUTED = """
import os
from mininet.cli import CLI
from mininet.link import TCLink
from mininet.net import Mininet
from mininet.node import Node
from mininet.topo import Topo

class Router(Node):
    def config(self, **params):
        super().config(**params)
        self.cmd("sysctl net.ipv4.ip_forward=1")

class Sites(Topo):
    def build(self):
        s1, s2 = self.addSwitch("S1"), self.addSwitch("s2")
        r1 = self.addNode("r1", cls=Router, ip="192.168.1.1/24")
        r2 = self.addNode("r2", cls=Router, ip="192.168.2.1/24")
        self.addLink(s1, r1, port2=0, intfName2="lan", params2={"ip": "192.168.1.1/24"})
        self.addLink(s2, r2, port2=0, intfName2="lan", params2={"ip": "192.168.2.1/24"})
        self.addLink(r1, r2, intfName1="wan", intfName2="wan", bw=5, max_queue_size=20,
                     params1={"ip": "10.9.0.1/30"}, params2={"ip": "10.9.0.2/30"})
        self.addLink(self.addHost("h1", ip="192.168.1.7/24", defaultRoute="via 192.168.1.1"), s1)
        self.addLink(self.addHost("warehouse_scanner", ip=None), s2)

net = Mininet(Sites(), link=TCLink)
net.start()
net["r1"].cmd("ip route add 192.168.2.0/24 via 10.9.0.2")
net["r2"].cmd("sudo route add default gw 10.9.0.1")
far = net["warehouse_scanner"]
far.cmd("ip addr add 192.168.2.7/24 dev", far.defaultIntf())
far.setDefaultRoute("via 192.168.2.1")
far.cmd("no-such-program --password=hunter2")
os.system("sudo ovs-ofctl add-flow S1 priority=9,udp,tp_dst=9,actions=drop")
CLI(net)
"""
LIMITED = """
import brokerlab, sys, time
from mininet.topo import SingleSwitchTopo
topology = brokerlab.from_mininet(SingleSwitchTopo(1, hopts={"cpu": 0.01}), brokers=0)
with brokerlab.Lab(topology, mode="none") as lab:
    print(lab.run("h1", ["cat", "/proc/self/cgroup"]).stdout.split("brokerlab-")[1].split()[0])
    sys.stdout.flush()
    time.sleep(600)
"""
FAR = "warehouse_scanner"


def pings(lab):
    return lab.run("h1", ["ping", "-c1", "-i0.2", "-w1", FAR]).returncode == 0


def test_a_cluster_serves_a_client_behind_a_scripts_routers(tmp_path):
    (tmp_path / "net.py").write_text(ROUTED)
    topology = MininetScript(path=tmp_path / "net.py").build()
    cluster = {"broker": "mosquitto", "replication": "none", "probes": PROBES}
    with brokerlab.Lab(topology, capture=["r1-r2"], **cluster) as lab:
        lab.wait_until(lambda: pings(lab), "an answer through both routers")
        publish = ["mosquitto_pub", "-L", f"{lab.url}/t", "-q", "1", "-m", "x"]
        assert lab.run(FAR, publish, timeout=60).returncode == 0
        assert "tp_dst=9" in lab.network.ovs.ofctl("dump-flows", "s1")
        assert [event["text"] for event in lab.journal.seen("warning")] == [
            f"net.py:33: `no-such-program` on {FAR} is not installed"
        ]
        assert "hunter2" not in (lab.folder / "logs" / "script.log").read_text()

        # By our own clock, since iperf's rate is too high if its server is late to accept.
        start, before = time.monotonic(), lab.link_bytes()["r1-r2"]
        received, _ = lab.mininet.iperf(lab.mininet.get("h1", FAR), seconds=0.5, fmt="m")
        carried = lab.link_bytes()["r1-r2"] - before
        assert 1000 < carried < 6e6 / 8 * (time.monotonic() - start)
        assert float(received.split()[0]) > 0

        cut = lab.inject("link-down", "r1-r2")
        assert not pings(lab)
        cut.heal()
        lab.wait_until(lambda: pings(lab), "an answer over the healed link")


@pytest.mark.skipif(bool(cpu_limits.objection({"h1": 1})), reason="needs cgroups")
def test_a_cpu_limit_holds_a_hosts_programs_and_goes_with_a_killed_lab():
    with subprocess.Popen(
        [sys.executable, "-c", LIMITED], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            group = cpu_limits._parent() / f"brokerlab-{run.stdout.readline().strip()}"
            (quota,) = [*group.glob("cpu.cfs_quota_us"), *group.glob("cpu.max")]
            assert int(quota.read_text().split()[0]) == 1000 * os.cpu_count()
        finally:
            for process in psutil.Process(run.pid).children():
                process.send_signal(signal.SIGKILL)
            run.kill()
    wait_until(lambda: not group.exists(), "the cgroup to go", 60)
