"""The same clients on one plain Mosquitto, and behind the virtual IP through failovers and rejoins.

`MQTT_PROGRAMS=200` in the environment runs more programs, and a crowd of 1,000 clients.
"""

import contextlib
import os
import random
import socket
import time

import pytest

from brokerlab.brokers import mosquitto
from brokerlab.protocols.mqtt import codec
from tests.listeners.mqtt.pair import APP, Broker, Plain
from tests.listeners.mqtt.programs import HOUR, Program
from tests.listeners.mqtt.rig import running

pytestmark = pytest.mark.root
PROGRAMS = int(os.environ.get("MQTT_PROGRAMS", 0))
PROGRAMS_AT_ONCE = 6
CROWD = 1000 if PROGRAMS else 150
STEPS = 80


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


class Restarts:
    """Between failovers, the copy that serves has its listener restarted before it donates."""

    def __init__(self, pair):
        self.pair = pair

    def fail_over(self, programs):
        assert self.pair.compare() == []
        self.pair.fail_over()
        self.pair.abandon_clients()
        for program in programs:
            program.forget_connections()
        self.pair.adopt(self.pair.primary)

    def rejoin(self):
        self.pair.rejoin("b2" if self.pair.primary == "b1" else "b1")


@pytest.mark.parametrize("seeds", batches(2000), ids=str)
def test_programs_get_the_same_from_a_copy_that_was_adopted(start, plain, seeds):
    pair = start()
    compare_programs(pair, plain, seeds, Restarts(pair))


def bridged(hub, address, port, login, faults, folder, enter=contextlib.nullcontext):
    """What clients on both sides of an edge broker's two-way bridges get."""
    bridges = "".join(
        f"connection {version}\naddress {address}:{port}\nbridge_protocol_version {version}\n"
        f"topic edge/{version}/# both 1\nremote_username {login.user}\n"
        f"remote_password {login.password}\nrestart_timeout 1\n"
        for version in ("mqttv311", "mqttv50")
    )
    with enter():
        edge = Plain(Broker(folder, "127.0.0.1", more=bridges), enter)
    got = {"edge": [], "hub": []}
    try:
        at_edge = edge.connect().listen("edge/#", 1)
        for stage, fault in enumerate([None, faults.fail_over, faults.rejoin]):
            if fault:
                fault()
            at_hub = hub.connect(None, "hub", keep=HOUR).listen("edge/#", 1)
            for version in "mqttv311", "mqttv50":
                topic = f"edge/{version}/x"
                _exchange(edge, at_edge, hub, at_hub, topic, f"marker {stage}")
                for number in range(20):
                    at_edge.send(topic, f"reading {version} {stage} {number}")
                    at_hub.send(topic, f"command {version} {stage} {number}")
                _exchange(edge, at_edge, hub, at_hub, topic, f"marker {stage} end")
            for side, client in ("edge", at_edge), ("hub", at_hub):
                got[side] += [m.payload for m in client.got if not m.payload.startswith(b"marker")]
                client.got = []
            at_hub.leave()
    finally:
        edge.reset()
        edge.broker.close()
    return {side: sorted(payloads) for side, payloads in got.items()}


def _exchange(edge, at_edge, hub, at_hub, topic, marker):
    """Returns once a marker has crossed the bridge each way, and so all before it."""
    for sender, rig, receiver in (at_edge, hub, at_hub), (at_hub, edge, at_edge):
        payload = f"{marker} {topic} {id(sender)}".encode()
        sender.send(topic, payload)
        rig.until(lambda r=receiver, p=payload: p in [message.payload for message in r.got])


def test_a_two_way_bridge_gets_what_it_gets_from_one_broker(rig, plain, tmp_path):
    alone = bridged(plain, "127.0.0.1", plain.broker.port, APP, plain, tmp_path / "alone")
    lab, faults = rig.lab, Faults(rig, random.Random(1))
    where = lab.address, mosquitto.PORT, lab.login
    assert bridged(rig, *where, faults, tmp_path / "edge", lambda: lab.inside("h2")) == alone
    assert len(alone["edge"]) == len(set(alone["edge"])) == 240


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
