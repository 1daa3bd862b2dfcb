"""The same clients on one plain Mosquitto, and behind the virtual IP through failovers and rejoins.

`MQTT_PROGRAMS=200` in the environment runs more programs, and a crowd of 1,000 clients.
"""

import contextlib
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokerlab.brokers import mosquitto
from brokerlab.protocols.mqtt import codec
from tests.listeners.mqtt.bridge_programs import BridgeProgram
from tests.listeners.mqtt.programs import HOUR, Program
from tests.listeners.mqtt.rig import running

pytestmark = pytest.mark.root
PROGRAMS = int(os.environ.get("MQTT_PROGRAMS", 0))
PROGRAMS_AT_ONCE = 6
CROWD = 1000 if PROGRAMS else 150
STEPS, BRIDGE_STEPS = 80, 12


class Faults:
    """Fails the primary, and later brings it back."""

    def __init__(self, rig, chance):
        self.rig, self.chance, self.fault = rig, chance, None

    def fail_over(self, programs=()):
        if self.rig.lab.cluster.replication == "forward":  # it promises nothing for the last moment
            self.rig.settle()
        self.fault = self.rig.fail(self.chance.choice(["kill", "link-down"]), self.rig.primary())
        self.rig.abandon_clients()
        for program in programs:
            program.forget_connections()

    def rejoin(self):
        self.rig.heal(self.fault)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("mqtt"), 2, policy="primary") as rig:
        yield rig


@pytest.fixture
def rig(cluster):
    cluster.start_afresh()
    return cluster


def run(rig, faults, seeds):
    """Interleaves the programs, so that they share two failovers, each with its rejoin."""
    programs = [Program(rig, seed) for seed in seeds]
    moments = sorted(random.Random(seeds[0]).sample(range(STEPS // 4, STEPS), 4))
    for number in range(STEPS):
        for program in programs:
            program.step()
        if number in moments[::2]:
            faults.fail_over(programs)
        elif number in moments:
            faults.rejoin()
    results = [program.finish() for program in programs]
    rig.reset()
    return programs, results


def batches(first):
    starts = range(first, first + (PROGRAMS or 1), PROGRAMS_AT_ONCE)
    return [range(start, start + PROGRAMS_AT_ONCE) for start in starts]


def compare_programs(rig, plain, seeds, faults=None):
    programs, expected = run(plain, plain, seeds)
    _, got = run(rig, faults or Faults(rig, random.Random(seeds[0])), seeds)
    for program, one, other in zip(programs, expected, got, strict=True):
        for key in one.keys() | other.keys():
            where = "\n".join(map(str, [program.name, key, *program.steps]))
            assert other.get(key) == one.get(key), where
    assert sum(map(len, expected)) > 10 * len(seeds)


def test_programs_get_what_they_get_from_one_broker(rig, plain):
    for seeds in batches(0):
        compare_programs(rig, plain, seeds)
    assert rig.divergences() == []


class Sudden:
    """No broker is read before a failover, so nothing corrects what the ledger predicted."""

    def __init__(self, pair):
        self.pair = pair

    def fail_over(self, programs):
        self.pair.fail_over()
        self.pair.abandon_clients()
        for program in programs:
            program.forget_connections()

    def rejoin(self):
        self.pair.rejoin("b2" if self.pair.primary == "b1" else "b1")


class Restarts(Sudden):
    """Between failovers, the copy that serves has its listener restarted before it donates."""

    def fail_over(self, programs):
        assert self.pair.compare() == []
        super().fail_over(programs)
        self.pair.adopt(self.pair.primary)


@pytest.mark.parametrize("seeds", batches(0), ids=str)
def test_programs_get_the_same_before_any_comparison_has_mended_the_copy(start, plain, seeds):
    pair = start()
    compare_programs(pair, plain, seeds, Sudden(pair))


@pytest.mark.parametrize("seeds", batches(2000), ids=str)
def test_programs_get_the_same_from_a_copy_that_was_adopted(start, plain, seeds):
    pair = start()
    compare_programs(pair, plain, seeds, Restarts(pair))


@pytest.mark.parametrize("seed", range(max(PROGRAMS // 10, 1)))
def test_an_edges_bridges_get_what_they_get_from_one_broker(rig, plain, tmp_path, seed):
    """The two run side by side, since most of the time goes on waiting for the bridges."""
    lab, chance = rig.lab, random.Random(seed)
    faults, moments = Faults(rig, chance), sorted(chance.sample(range(2, BRIDGE_STEPS), 3))
    hubs = [
        (plain, "127.0.0.1", plain.broker.port, seed, tmp_path / "alone"),
        (rig, lab.address, mosquitto.PORT, seed, tmp_path / "edge", lambda: lab.inside("h2")),
    ]
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(contextlib.closing(BridgeProgram(*hub))) for hub in hubs]
        pool = stack.enter_context(ThreadPoolExecutor())

        def on_both(action):
            return list(pool.map(action, both))

        on_both(BridgeProgram.start)
        for number in range(BRIDGE_STEPS):
            on_both(BridgeProgram.step)
            if number in moments[::2]:
                faults.fail_over()
                on_both(BridgeProgram.lose_hub)
                on_both(BridgeProgram.regain_hub)
            elif number in moments:
                faults.rejoin()
        expected, got = on_both(BridgeProgram.finish)
    faults.rejoin()
    for key in expected.keys() | got.keys():
        assert got.get(key) == expected.get(key), "\n".join(map(str, [key, *both[0].steps]))
    assert sum(map(len, expected.values())) > 5 * BRIDGE_STEPS
    assert rig.divergences() == []


def test_a_failover_of_a_crowd_publishes_only_a_dead_ones_will(rig):
    lab, faults = rig.lab, Faults(rig, random.Random(0))
    rig.connect(None, "mourner", keep=HOUR).listen("wills/#", 1).leave()

    def connect(number):
        fields = f"crowd{number}", f"wills/{number}", "gone", lab.login.user, lab.login.password
        body = b"\0\4MQTT\4\xce\0\x3c" + b"".join(len(f).to_bytes(2) + f.encode() for f in fields)
        tcp = socket.create_connection((lab.address, mosquitto.PORT), 30)
        tcp.sendall(b"\x10" + codec.varint(len(body)) + body)
        return tcp

    def crowd(numbers):
        with lab.inside("h1"):
            sockets = [connect(number) for number in numbers]
        assert {tcp.recv(4) for tcp in sockets} == {b"\x20\2\0\0"}
        return sockets

    sockets = crowd(range(CROWD))
    sockets[0].shutdown(socket.SHUT_WR)
    assert sockets[0].recv(1) == b""
    faults.fail_over()
    for tcp in sockets:
        tcp.close()
    sockets = crowd(range(1, CROWD))
    faults.rejoin()
    for tcp in sockets:
        tcp.sendall(codec.disconnect())
        tcp.close()
    for fault in faults.fail_over, faults.rejoin:  # so that each broker is asked
        mourner = rig.connect(None, "mourner", keep=HOUR, manual_ack=True)
        rig.quiet()
        assert [message.topic for message in mourner.got] == ["wills/0"]
        fault()


def test_a_standby_that_loses_messages_behind_the_listeners_back_gets_them_again(rig):
    rig.connect(None, "robbed", keep=HOUR).listen("robbed", 1).leave()
    rig.connect().send("robbed", "kept")
    rig.quiet()
    [standby] = set(rig.brokers) - {rig.primary()}
    with rig.lab.inside(standby):
        tcp = socket.create_connection(("127.0.0.1", mosquitto.PORT))
    since = time.monotonic_ns()
    thief = rig.connect(None, "robbed", keep=HOUR, tcp=tcp)
    rig.until(lambda: thief.got)
    assert [message.payload for message in thief.got] == [b"kept"]
    thief.leave()
    rig.lab.wait_for("broker-serving", after=since, broker=standby)
    faults = Faults(rig, random.Random(0))
    faults.fail_over()
    assert rig.connect(None, "robbed", keep=HOUR).rest() == ["kept"]
    faults.rejoin()
