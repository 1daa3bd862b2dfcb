import contextlib
import re
import socket
import threading
import time

import psutil
import pytest

import brokerlab
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host.processes import Died, wait_until
from brokerlab.testbed.network.network import MANAGEMENT_ADDRESS, Network
from brokerlab.topologies.topology import Shaping

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def network():
    with Network(brokerlab.two_switch()) as network:
        network.ovs.learn()
        yield network


def reaches(network, host, address, wait_s):
    return network.run(host, ["ping", "-c1", "-i0.1", f"-w{wait_s}", address]).returncode == 0


def transfer_s(network, size):
    with network.inside("h2"):
        server = socket.create_server(("", 0))
    with network.inside("h1"):
        client = socket.create_connection(("h2", server.getsockname()[1]), timeout=30)
    with server, client, server.accept()[0] as accepted:
        start = time.monotonic()
        threading.Thread(target=client.sendall, args=[bytes(size)]).start()
        assert len(accepted.makefile("rb").read(size)) == size
        return time.monotonic() - start


def test_tcp_flows_and_is_counted_on_its_own_links(network):
    before = network.link_bytes()
    transfer_s(network, 1_000_000)
    carried = {name: total - before[name] for name, total in network.link_bytes().items()}
    assert 1_000_000 < carried["h2-s1"] < 1_500_000
    assert carried["b1-s1"] < 1000


@pytest.mark.parametrize(("fault", "carrier"), [("cut", "0"), ("silence", "1")])
def test_a_node_stays_cut_off_until_its_last_fault_heals(network, fault, carrier):
    apply, wires = getattr(network.links, fault), network.links
    apply(wires.cables("b1"), 1)
    assert network.run("b1", ["cat", "/sys/class/net/b1-eth0/carrier"]).stdout.strip() == carrier
    assert not reaches(network, "b1", MANAGEMENT_ADDRESS, 1)
    apply(wires.cables("s1-b1"), 1)
    apply(wires.cables("b1"), -1)
    assert reaches(network, "b1", network.topology.side_address("b2"), 10)
    assert not reaches(network, "h1", "b1", 1)
    apply(wires.cables("s1-b1"), -1)
    network.run("h1", ["ip", "neighbour", "flush", "all"])  # An ARP request may be about to fail.
    assert reaches(network, "h1", "b1", 10)


@contextlib.contextmanager
def shaped(network, **settings):
    undo = network.links.shape(network.topology.links_in("h1-s1"), Shaping(**settings))
    yield
    undo()


def round_trips_ms(network, count):
    assert reaches(network, "h1", "h2", 10)
    # With no deadline, ping gives its last request only twice the slowest round trip so far.
    output = network.run("h1", ["ping", "-A", f"-c{count}", "-w30", "h2"]).stdout
    replies = re.findall(r"icmp_seq=(\d+) .*time=([\d.]+)", output)[:count]
    assert [int(number) for number, _ in replies] == list(range(1, count + 1))
    return sorted(float(time_ms) for _, time_ms in replies)


def test_a_bandwidth_limit_is_in_force(network):
    with shaped(network, bandwidth="8Mbit"):
        assert transfer_s(network, 500_000) > 0.48
    assert "tbf" not in network.run("h1", ["tc", "qdisc"]).stdout


def test_a_delay_holds_in_each_direction_and_overlapping_ones_are_undone_in_turn(network):
    with shaped(network, delay="20ms"):
        with shaped(network, delay="40ms"):
            assert 80 <= round_trips_ms(network, 5)[0] < 100
        with shaped(network, bandwidth="8Mbit"):
            assert 40 <= round_trips_ms(network, 5)[0] < 60
            assert transfer_s(network, 500_000) > 0.5
    assert round_trips_ms(network, 5)[0] < 20


def test_jitter_spreads_the_delay_both_ways(network):
    with shaped(network, delay="20ms", jitter="15ms"):
        times = round_trips_ms(network, 40)
    assert 10 <= times[0] < 35 < 45 < times[-1]


@pytest.mark.parametrize("delay", ["0", "1ms"])
def test_loss_is_in_force(network, delay):
    assert reaches(network, "h1", "h2", 10)
    with network.inside("h2"):
        receiver = socket.socket(type=socket.SOCK_DGRAM)
    with network.inside("h1"):
        sender = socket.socket(type=socket.SOCK_DGRAM)
    arrived = 0
    with receiver, sender, shaped(network, delay=delay):
        receiver.bind(("", 9))
        receiver.settimeout(30)
        sender.connect(("h2", 9))
        for _ in range(4):  # In batches that no buffer on the way overflows with.
            with shaped(network, loss="50%"):
                for _ in range(100):
                    sender.send(b"counted")
                round_trips = network.run("h1", ["ping", "-c1", "-i0.01", "-w10", "h2"])
                assert round_trips.returncode == 0  # So what was held has met the filter.
            sender.send(b"end")
            arrived += len(list(iter(lambda: receiver.recv(16), b"end")))
    assert 140 < arrived < 260


def test_a_switch_that_is_held_up_keeps_a_thousand_full_frames_also_after_a_restart(network):
    network.stop_switch("s1")()
    assert reaches(network, "h1", "h2", 10)
    with network.inside("h2"):
        receiver = socket.socket(type=socket.SOCK_DGRAM)
    with network.inside("h1"):
        sender = socket.socket(type=socket.SOCK_DGRAM)
    switch = psutil.Process(network.ovs.daemons[-1].pid)
    with receiver, sender:
        receiver.setsockopt(socket.SOL_SOCKET, 33, 1 << 24)  # SO_RCVBUFFORCE
        receiver.bind(("", 9))
        receiver.settimeout(30)
        sender.connect(("h2", 9))
        switch.suspend()
        try:
            for number in range(1000):
                sender.send(b"%1400d" % number)
        finally:
            switch.resume()
        assert sorted(int(receiver.recv(1500)) for _ in range(1000)) == list(range(1000))


def test_a_partition_lets_only_its_own_addresses_through(network):
    topology = network.topology
    links = [*topology.links_of("h1"), *topology.links_of("b1")]
    undo = network.links.partition(links, [topology.address("h1"), topology.address("b1")])
    assert reaches(network, "h1", "b1", 10)
    assert not reaches(network, "h1", "h2", 1)
    undo()
    assert reaches(network, "h1", "h2", 10)


def test_a_switch_comes_back_with_its_links_as_they_were(network):
    with shaped(network, bandwidth="8Mbit"):
        restore = network.stop_switch("s1")
        assert not reaches(network, "h1", "h2", 1)
        restore()
        assert reaches(network, "h1", "h2", 10)
        assert "tbf" in network.run(None, ["tc", "qdisc"]).stdout


def test_a_program_that_dies_unexpectedly_is_reported_with_the_end_of_its_log(network):
    ended = network.start("h1", ["sleep", "600"], name="ended")
    ended.kill()
    network.check()
    crashed = network.start("h1", ["sh", "-c", "echo out of ink; exit 7"], name="printer")
    with pytest.raises(Died, match=r"(?s)printer exited with code 7.*out of ink"):
        wait_until(lambda: False, "the crash", 30, network.check)
    crashed.kill()


def test_a_second_lab_in_one_process_is_refused(network):
    with pytest.raises(CannotRun, match="already runs a lab"), Network(brokerlab.star()):
        pass
