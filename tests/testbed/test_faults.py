"""What each fault does to real packets and programs, in one lab with no brokers."""

import contextlib
import itertools
import random
import signal
import socket
import statistics
import sys
import threading
import time

import psutil
import pytest

import brokerlab
from brokerlab.testbed.faults import injector, resets
from brokerlab.testbed.host import sockets

pytestmark = pytest.mark.root

HOSTS = ("h1", "h2", "b1", "b2")
PORT = 9
PATIENCE_S = 30
END_NUMBERS = itertools.count()
SERVER = """
import socket
server = socket.create_server(("", 7))
print("up", flush=True)
kept = []
while True:
    kept.append(server.accept()[0])
    kept[-1].send(b"hello")
"""


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with brokerlab.Lab(brokerlab.two_switch(), mode="none", folder=folder) as lab:
        for host, other in itertools.permutations(HOSTS, 2):  # So that each datagram goes one way.
            end, own = (lab.topology.uplink(each).near for each in (other, host))
            neighbour = [str(end.address.ip), "lladdr", end.mac, "dev", own.interface]
            lab.run(host, ["ip", "neighbour", "replace", *neighbour, "nud", "permanent"])
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    for fault in shared_lab.faults:
        fault.heal()
    for target in shared_lab.context.commands:
        for process in shared_lab.context.processes.pop(target, ()):
            process.stop(0)


@contextlib.contextmanager
def datagram_sockets(lab):
    with contextlib.ExitStack() as stack:
        ends = {}
        for host in HOSTS:
            with lab.inside(host):
                ends[host] = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            ends[host].bind(("", PORT))
            ends[host].setsockopt(socket.SOL_SOCKET, 33, 1 << 24)  # SO_RCVBUFFORCE
            ends[host].settimeout(PATIENCE_S)
        yield ends


def send(lab, ends, sender, receiver, data):
    with contextlib.suppress(OSError):  # It was dropped as it left.
        ends[sender].sendto(data, (lab.topology.address(receiver), PORT))


def arrived(lab, ends, sender, receiver, copies=1):
    """All that has come, once a last datagram has got through behind it.

    Each call has a last datagram of its own, since copies of an earlier one may still come.
    """
    found, last = [], b"end %d" % next(END_NUMBERS)
    ends[receiver].settimeout(0.05)

    def has_end():
        for _ in range(copies):
            send(lab, ends, sender, receiver, last)
        with contextlib.suppress(TimeoutError):
            while (data := ends[receiver].recv(2000)) != last:
                found.append(data)
            return True

    lab.wait_until(has_end, "the last datagram")
    return [data for data in found if not data.startswith(b"end ")]


def cut_by(lab, *faults):
    """The pairs of a sender and a receiver between which these faults let nothing pass."""
    pairs = list(itertools.permutations(HOSTS, 2))
    with datagram_sockets(lab) as ends:
        for pair in pairs:
            send(lab, ends, *pair, " ".join(pair).encode())
        # The switch is one thread, so this comes out after it has dealt with all the others.
        lab.network.ovs.ofctl("dump-flows", "s1")
        for fault in faults:
            fault.heal()
        seen = {data for pair in pairs for data in arrived(lab, ends, *pair)}
        for end in ends.values():
            end.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    seen.add(end.recv(2000))
    return {pair for pair in pairs if " ".join(pair).encode() not in seen}


def both_ways(*pairs):
    return {*pairs, *(pair[::-1] for pair in pairs)}


def test_a_partition_from_some_nodes_cuts_nothing_else_and_two_heal_apart(lab):
    first = lab.inject("partition", "b1", from_="b2,h1")
    second = lab.inject("partition", "h1,h2", **{"from": ["b1"]})
    first.heal()
    assert cut_by(lab, second) == both_ways(("h1", "b1"), ("h2", "b1"))
    fault = lab.inject("partition", "b1", from_="b2")
    side = ["ping", "-c1", "-W0.1", lab.topology.side_address("b2")]
    assert lab.run("b1", side).returncode
    assert cut_by(lab, fault) == both_ways(("b1", "b2"))


@pytest.mark.parametrize(
    ("do", "target", "settings", "is_deaf"),
    [
        ("blackhole", "h1", {"direction": "to"}, True),
        ("blackhole", "s1-h1", {"direction": "to"}, False),
        ("degrade", "h1", {"direction": "from", "loss": "100%"}, False),
    ],
)
def test_a_direction_is_seen_from_the_target(lab, do, target, settings, is_deaf):
    cut = cut_by(lab, lab.inject(do, target, **settings))
    assert cut == {(other, "h1") if is_deaf else ("h1", other) for other in HOSTS[1:]}


def test_bursts_have_their_mean_length_and_add_up_to_the_loss(lab):
    count, got = 6000, set()
    with datagram_sockets(lab) as ends:
        lab.inject("degrade", "h1", direction="from", loss="20%", burst=5)
        for first in range(0, count, 100):  # In batches that no buffer on the way overflows with.
            for number in range(first, first + 100):
                send(lab, ends, "h1", "h2", b"%d" % number)
            got.update(arrived(lab, ends, "h1", "h2", copies=10))
    losses = itertools.groupby(b"%d" % number not in got for number in range(count))
    runs = [len(list(run)) for is_lost, run in losses if is_lost]
    # Six standard deviations either way. Independent losses would give runs of 1.25.
    assert 0.11 < sum(runs) / count < 0.29
    assert 3.2 < statistics.mean(runs) < 6.8


@pytest.mark.parametrize(("queue", "packets"), [(10, 10), ("20kB", 19), ("300ms", 28)])
def test_a_queue_holds_so_much_and_drops_the_rest(lab, queue, packets):
    fault = lab.inject("degrade", "h1", direction="from", bandwidth="800kbit", queue=queue)
    with datagram_sockets(lab) as ends:
        start = time.monotonic()
        for _ in range(60):
            send(lab, ends, "h1", "h2", bytes(1000))
        sent_meanwhile = 4 + (time.monotonic() - start) * 100
        assert packets <= len(arrived(lab, ends, "h1", "h2")) <= packets + sent_meanwhile
    fault.heal()


def test_delay_lines_that_are_no_longer_used_do_not_pile_up(lab):
    for delay_ms in range(1, 12):
        lab.inject("degrade", "h1-s1", delay=f"{delay_ms}ms").heal()
    assert sum(process.name.startswith("delay") for process in lab.network.processes) == 8


def serve(lab, host):
    process = lab.start(host, [sys.executable, "-ISc", SERVER], name="server")
    lab.wait_until(lambda: "up" in process.output(), "the server")
    return process


def connect(lab, client, server):
    with lab.inside(client):
        connection = socket.create_connection((server, 7), PATIENCE_S)
    assert connection.recv(5) == b"hello"
    return connection


@pytest.mark.parametrize("target", ["h1", "b1"])
def test_a_reset_reaches_the_clients_of_its_target_and_no_others(lab, target, monkeypatch):
    monkeypatch.setattr(resets, "_CROSSING_S", PATIENCE_S)
    serve(lab, "b1")
    serve(lab, "b2")
    with connect(lab, "h1", "b1") as hit, connect(lab, "h2", "b2") as spared:
        assert lab.inject("reset", target).healed
        with pytest.raises(ConnectionResetError):
            hit.recv(1)
        with lab.inside("b1"):
            lab.wait_until(lambda: all(s.is_listening for s in sockets.listed()), "the far end")
        spared.setblocking(False)
        with pytest.raises(BlockingIOError):
            spared.recv(1)


def test_a_host_without_power_says_nothing_and_forgets_its_connections(lab):
    server = serve(lab, "b1")
    daemon = lab.run("b1", ["sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & echo $!"]).stdout
    with connect(lab, "h1", "b1") as connection:
        # An acknowledgement that was still on its way would rightly be answered with a reset.
        listing = ["ss", "-Htn", "state", "established"]
        lab.wait_until(lambda: lab.run("b1", listing).stdout.split()[1] == "0", "an empty Send-Q")
        lab.inject("degrade", "b1-s1", delay="100ms")
        fault = lab.inject("power-off", "b1")
        assert server.wait(PATIENCE_S) == -signal.SIGKILL
        lab.wait_until(lambda: not psutil.pid_exists(int(daemon)), "the daemon's end")
        assert lab.run("b1", ["cat", "/sys/class/net/b1-eth0/carrier"]).stdout == "0\n"
        with lab.inside("b1"):
            assert not sockets.listed()
        fault.heal()
        lab.wait_until(lambda: "up" in server.output(), "the server's return")
        connect(lab, "h1", "b1").close()  # Whatever had escaped would have come before this.
        connection.setblocking(False)
        with pytest.raises(BlockingIOError):
            connection.recv(1)
        connection.settimeout(PATIENCE_S)
        connection.send(b"still there?")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_a_restart_waits_for_the_whole_group_even_if_it_is_frozen(lab):
    child = "trap 'sleep 0.1; echo saved; exit' TERM; echo up; while :; do sleep 0.02; done"
    process = lab.start("h1", ["sh", "-c", f'sh -c "{child}"; true'], name="tidy")
    lab.wait_until(lambda: "up" in process.output(), "its start")
    freeze = lab.inject("freeze", "command:tidy")
    assert lab.inject("restart", "command:tidy").healed and freeze.healed
    lab.wait_until(lambda: "up" in process.output(), "its return")
    said = [word for word in process.log.read_text().split() if word in ("up", "saved")]
    assert said == ["up", "saved", "up"]


def test_a_program_that_will_not_stop_is_killed_with_a_warning(lab, monkeypatch):
    monkeypatch.setattr(injector, "STOP_GRACE_S", 0.05)
    process = lab.start("h1", ["sh", "-c", "trap '' TERM; echo up; sleep 600"], name="deaf")
    lab.wait_until(lambda: "up" in process.output(), "its start")
    lab.inject("restart", "command:deaf", hold=True)
    assert process.wait(PATIENCE_S) == -signal.SIGKILL
    assert "deaf had not stopped" in lab.wait_for("warning")["text"]


def state_of(process):
    if process.poll() is not None:
        return "dead"
    return "frozen" if psutil.Process(process.pid).status() == psutil.STATUS_STOPPED else "running"


def test_any_overlap_leaves_exactly_what_the_faults_in_force_ask_for(lab):
    chance, process = random.Random(14), lab.start("h1", ["sleep", "600"], name="p")
    draws = [(do, "command:p", {}) for do in ("kill", "restart", "freeze", "freeze")]
    draws += [(do, "h1", {}) for do in ("power-off", "link-down", "blackhole", "reset")]
    draws += [(do, "s1", {}) for do in ("kill", "restart", "power-off")]
    draws += [("partition", "h1", {"from": "b1"}), ("degrade", "h1", {"bandwidth": "1Mbit"})]
    first, threads = len(lab.faults), threading.active_count()

    def in_force():
        return [fault for fault in lab.faults[first:] if not fault.healed]

    def is_as_asked():
        hits = {(fault.do, fault.target) for fault in in_force()}
        is_dead = hits & {("kill", "command:p"), ("restart", "command:p"), ("power-off", "h1")}
        state = "dead" if is_dead else "frozen" if ("freeze", "command:p") in hits else "running"
        is_cut = hits & {("power-off", "h1"), ("link-down", "h1"), ("power-off", "s1")}
        has_switch = not any(target == "s1" for _, target in hits)
        with lab.inside(None):
            interfaces = psutil.net_if_stats()
        port = interfaces[lab.topology.uplink("h1").far.interface]
        found = state_of(process), port.isup, "s1" in interfaces
        return found == (state, not is_cut, has_switch)

    for _ in range(80):
        if chance.random() < len(in_force()) / 6:
            chance.choice(in_force()).heal()
        else:
            do, target, settings = chance.choice(draws)
            lab.inject(do, target, hold=True, **settings)
        lab.wait_until(lambda: not lab.is_healing, "the restarts")
        lab.wait_until(is_as_asked, f"the state of {in_force()}", PATIENCE_S)
    for fault in in_force():
        fault.heal()
    lab.wait_until(lambda: is_as_asked() and not in_force(), "all to be healed")
    lab.wait_until(lambda: threading.active_count() <= threads, "its threads to end")
    lab.check()
    assert not +lab.context.down
    assert "drop" not in lab.run("h1", ["nft", "list", "ruleset"]).stdout
    assert "tbf" not in lab.run(None, ["tc", "qdisc"]).stdout
    assert not cut_by(lab)
