"""One switch, three servers and two controllers, with real packets."""

import contextlib
import json
import os
import re
import socket
import ssl
import time
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

import brokerlab
from brokerlab.formats.channel import create_credentials
from brokerlab.testbed.host.processes import run_tool
from tests.controller_apps.rig import PORT, running

pytestmark = pytest.mark.root

OTHER_PORT = 5671


@pytest.fixture(scope="module")
def shared():
    topology = brokerlab.star(clients=2, brokers=3)
    with running(topology, 2, policy="round-robin", ports=[PORT, OTHER_PORT]) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    start = time.monotonic_ns()
    yield shared
    shared.wait_serving()
    assert not [e for e in shared.events("warning", start) if "refused a message" in e["text"]]


def brokers_of(rig, count):
    with contextlib.ExitStack() as stack:
        return Counter(stack.enter_context(rig.connect()).broker for _ in range(count))


def test_the_virtual_ip_answers_ping_and_hosts_reach_each_other(rig):
    for target in ("10.0.0.100", "h2", "b1"):
        assert rig.network.run("h1", ["ping", "-c1", "-w20", target]).returncode == 0


def test_connections_take_turns_and_leave_no_rule(rig):
    assert brokers_of(rig, 6) == {"b1": 2, "b2": 2, "b3": 2}
    rig.wait_no_connection_rules()


def test_each_listed_port_is_served_and_any_other_is_refused(rig):
    with rig.connect(port=OTHER_PORT) as client:
        assert client.echoes(bytes(range(256)) * 400)
    with pytest.raises(ConnectionRefusedError):
        rig.connect(port=80)


def test_two_clients_with_one_source_port_share_a_broker(rig):
    with rig.connect("h1", source_port=20000) as first:
        brokers_of(rig, 2)
        with rig.connect("h2", source_port=20000) as second:
            assert first.broker == second.broker
            assert first.echoes(b"first")
            assert second.echoes(b"second")


def test_an_eviction_leaves_no_older_flow_in_the_switchs_cache(rig):
    [daemon] = Path(os.environ["OVS_RUNDIR"]).glob("ovs-vswitchd.*.ctl")

    def cached_packets():
        assert client.echoes()  # an unused flow would leave the cache by itself
        flows = run_tool("ovs-appctl", "-t", daemon, "dpctl/dump-flows").splitlines()
        own = [flow for flow in flows if f"tcp(src={client.port}," in flow]
        return sum(int(re.search(r"packets:(\d+)", flow)[1]) for flow in own)

    with rig.connect() as client:
        rig.until(lambda: cached_packets() > 30, "a cached flow")
        with rig.fault("link-down", "b1" if client.broker == "b2" else "b2"):
            rig.until(lambda: cached_packets() < 30, "the flow to be made anew")


def test_a_port_is_reused_at_once(rig):
    for _ in range(30):
        with rig.connect(source_port=20001) as client:
            assert client.echoes()
            client.abort()
    rig.wait_no_connection_rules()


def test_a_retransmitted_syn_opens_one_connection(rig):
    drop_first_answer = (
        "table ip lossy { chain in { type filter hook input priority 0; "
        "tcp flags == syn|ack numgen inc mod 1000 == 0 counter drop; }; }"
    )
    start = time.monotonic_ns()
    assert rig.network.run("h1", ["nft", drop_first_answer]).returncode == 0
    with rig.connect() as client:
        assert client.echoes()
    assert "counter packets 1 " in rig.network.run("h1", ["nft", "list ruleset"]).stdout
    rig.network.run("h1", ["nft", "delete table ip lossy"])
    assert [event["broker"] for event in rig.events("connection-opened", start)] == [client.broker]


def test_no_rule_has_a_timeout_for_an_idle_connection_to_outlast(rig):
    with rig.connect():
        assert "timeout" not in rig.network.ovs.ofctl("dump-flows", "s1")


@pytest.mark.parametrize("noise", [b"GET / HTTP/1.1\r\n" * 1000, bytes(64)], ids=["http", "zeros"])
def test_what_is_not_a_switch_is_hung_up_on(rig, noise):
    with rig.network.inside(None):
        stranger = socket.create_connection(("127.0.0.1", rig.port("openflow")), 30)
    with stranger, contextlib.suppress(ConnectionResetError):
        stranger.sendall(noise)
        while stranger.recv(100):
            pass
    assert sum(brokers_of(rig, 3).values()) == 3


def test_a_broker_can_be_a_client_too(rig):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(rig.connect("b1")) for _ in range(3)]
        assert {client.broker for client in clients if client.echoes()} == {"b1", "b2", "b3"}


@pytest.mark.parametrize(
    ("do", "cause"),
    [
        ("link-down", "port-down"),
        ("kill", "refused"),
        ("blackhole", "silent"),
        ("freeze", "frozen"),
    ],
)
def test_a_failed_brokers_idle_client_is_told_and_the_others_stay(rig, do, cause):
    with rig.connect() as struck, rig.connect() as spared, rig.fault(do, struck.broker) as start:
        assert struck.is_ended()
        assert rig.wait_for("broker-evicted", start, broker=struck.broker)["cause"] == cause
        assert struck.broker not in brokers_of(rig, 4)
        assert spared.echoes()
        assert len(rig.events("broker-evicted", start)) == 1


def test_a_client_sent_to_a_broker_that_has_just_died_is_moved_on(rig):
    with rig.fault("kill", "b2"):
        assert set(brokers_of(rig, 3)) == {"b1", "b3"}


def test_with_no_live_broker_a_client_is_refused(rig):
    with rig.fault("kill", "b1"), rig.fault("kill", "b2"), rig.fault("kill", "b3"):
        rig.until(lambda: not rig.serving(), "all to be evicted")
        with pytest.raises(ConnectionRefusedError):
            rig.connect()


def test_a_broker_that_returns_holds_no_dead_connection(rig):
    with rig.connect() as client, rig.fault("link-down", client.broker):
        assert client.is_ended()

    def established():
        sockets = rig.network.run(client.broker, ["ss", "-Htn", "state", "established"]).stdout
        return [line for line in sockets.splitlines() if int(line.rpartition(":")[2]) >= 1024]

    rig.until(lambda: not established(), "the broker's end to be reset")


def test_drain_remove_and_add(rig):
    with rig.connect() as client:
        name = client.broker
        assert "out (drain)" in rig.command("drain", name).stdout
        assert client.is_ended()
    assert name not in brokers_of(rig, 4)
    assert name not in rig.command("remove", name).stdout
    rig.command("add", name, "--weight", "2")
    rig.wait_serving()
    assert brokers_of(rig, 40)[name] in (19, 20, 21)
    rig.command("add", name, "--weight", "1")


def test_admin_mistakes_are_explained(rig):
    typo = rig.command("drain", "b22", status=2)
    assert typo.stderr == "there is no broker 'b22'; did you mean 'b2'?\n"
    standby = "c2" if rig.active() == "c1" else "c1"
    assert "not the master" in rig.command("drain", "b1", controller=standby, status=3).stderr


def test_a_stranger_cannot_command(rig, tmp_path):
    create_credentials(tmp_path / "other.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.load_cert_chain(tmp_path / "other.pem")
    with rig.network.inside(None):
        plain = socket.create_connection(("127.0.0.1", rig.port("admin")), 30)
    answer = b""
    with plain, contextlib.suppress(OSError), context.wrap_socket(plain) as secured:
        secured.sendall(b'{"command": "drain", "broker": "b1"}\n')
        answer = secured.recv(100)
    assert answer == b""
    assert rig.serving() == ["b1", "b2", "b3"]


def test_status_and_metrics_count_a_client(rig):
    rig.wait_no_connection_rules()
    with rig.connect() as client, rig.network.inside(None):
        status = json.loads(rig.command("status", "--json").stdout)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        text = opener.open(f"http://127.0.0.1:{rig.port('metrics')}/metrics").read().decode()
    assert [b["name"] for b in status["brokers"] if b["connections"]] == [client.broker]
    assert f'brokerlab_broker_connections{{broker="{client.broker}"}} 1.0' in text


def test_the_standby_takes_over_and_handles_a_failure(rig):
    with rig.connect() as client, rig.fault("kill", rig.active()) as start:
        assert client.echoes()
        rig.wait_for("controller-active", start)
        assert client.echoes()
        with rig.fault("link-down", client.broker):
            assert client.is_ended()
    rig.wait_for("controller-ready", start)


def test_a_master_that_wakes_deposed_changes_nothing(rig):
    stale = rig.active()
    with rig.fault("freeze", stale) as start:
        rig.wait_for("controller-active", start)
        rig.command("drain", "b1")
        client = rig.connect()
    with client:
        rig.wait_for("controller-standby", start, by=stale)
        assert "b1" not in brokers_of(rig, 4)
        assert client.echoes()
        assert not rig.events("broker-evicted", start, by=stale)
    rig.command("add", "b1")


def test_a_pause_of_every_controller_evicts_nobody(rig):
    with rig.connect() as client:
        with rig.fault("freeze", "c1") as start, rig.fault("freeze", "c2"):
            time.sleep(2.5)  # the fault itself: longer than every probe's limit
            assert client.echoes()
        assert sum(brokers_of(rig, 3).values()) == 3
        assert client.echoes()
    assert not rig.events("broker-evicted", start)


def test_restarted_controllers_rebuild_their_state_from_the_switch(rig):
    rig.wait_no_connection_rules()
    rig.command("drain", "b3")
    with rig.connect() as kept:
        with rig.connect() as closed, rig.fault("kill", "c1") as start, rig.fault("kill", "c2"):
            closed.abort()
            assert kept.echoes()
        rig.wait_for("connection-closed", start, port=closed.port)
        rig.until(lambda: len(rig.rules()) == 2, "only the open connection's rules to be left")
        assert kept.echoes()
        assert "b3" not in brokers_of(rig, 4)
        with rig.fault("blackhole", kept.broker):
            assert kept.is_ended()
    rig.command("add", "b3")


def test_rules_that_someone_deletes_are_put_back(rig):
    with rig.connect() as client:
        start = time.monotonic_ns()
        rig.network.ovs.ofctl("del-flows", "s1")
        assert "removed the rules" in rig.wait_for("warning", start)["text"]
        assert client.echoes()
    assert not rig.events("broker-evicted", start)


def test_a_switch_that_restarts_is_reprogrammed(rig):
    with rig.connect() as client:
        start = time.monotonic_ns()
        rig.network.ovs.remove_bridge("s1")
        rig.network.ovs.add_bridges(["s1"])
        rig.wait_for("switch-ready", start)
        rig.wait_serving()
        assert client.echoes()
    assert len(brokers_of(rig, 6)) == 3


def test_hundreds_of_clients_fail_over_together_and_leave_no_rule(rig):
    rig.command("drain", "b2")
    rig.command("drain", "b3")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(rig.connect()) for _ in range(300)]
        rig.command("add", "b2")
        rig.wait_serving("b1", "b2")
        with rig.fault("link-down", "b1"):
            assert all(client.is_ended() for client in clients)
            assert brokers_of(rig, 300) == {"b2": 300}
    rig.wait_no_connection_rules()
    rig.command("add", "b3")


@contextlib.contextmanager
def routed_by_h1(rig, masquerade):
    """h2 reaches the virtual IP through h1."""

    def run(host, command):
        done = rig.network.run(host, command.split())
        assert done.returncode == 0, done.stderr

    run("h1", "sysctl -w net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0")
    run("h1", "sysctl -w net.ipv4.conf.h1-eth0.send_redirects=0 net.ipv4.conf.all.arp_notify=1")
    run("h1", "ip neighbour flush all")
    run("h1", "nft add table ip nat { chain out { type nat hook postrouting priority 100 ; } ; }")
    if masquerade:
        run("h1", "nft add rule ip nat out masquerade")
    run("h2", f"ip route add 10.0.0.100 via {rig.topology.address('h1')}")
    try:
        yield run
    finally:
        run("h2", "ip route del 10.0.0.100")
        run("h1", "nft delete table ip nat")


def test_idle_clients_behind_a_nat_are_all_reset(rig):
    with routed_by_h1(rig, masquerade=True), contextlib.ExitStack() as stack:
        clients = [stack.enter_context(rig.connect("h2")) for _ in range(120)]
        stranded = [client for client in clients if client.broker == "b1"]
        assert len(stranded) == 40
        with rig.fault("link-down", "b1"):
            assert all(client.is_ended() for client in stranded)


def test_a_connection_follows_its_router_to_a_new_mac_address(rig):
    with routed_by_h1(rig, masquerade=False) as run, rig.connect("h2") as client:
        for mac in ("02:00:00:00:77:77", rig.topology.uplink("h1").near.mac):
            run("h1", f"ip link set h1-eth0 address {mac}")
            assert client.echoes()
