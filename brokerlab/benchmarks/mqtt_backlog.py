"""A Mosquitto rejoin with a large backlog, against publishing that backlog to one plain broker."""

import time
from pathlib import Path
from threading import Semaphore

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

METHOD = (
    "One paho client publishes messages of {size} bytes at QoS 1, with {window} in flight, for one "
    "persistent session that is away. That is timed on one plain broker. In a cluster of two, the "
    "standby's link is then cut and healed, and its rejoin is timed from `broker-joining` to "
    "`broker-serving`. After a failover, the session is read from the broker that rejoined."
)
SIZE, WINDOW = 256, 1000
TARGET = 2.0
TIMEOUT_S = 600.0


def run(out: Path, quick: bool) -> list[Section]:
    count = 20_000 if quick else 200_000
    with Lab(star(), broker="mosquitto", mode="single", folder=out / "plain") as lab:
        publish_s = _fill(lab, count)
    with Lab(star(), broker="mosquitto", folder=out / "cluster") as lab:
        _fill(lab, count)
        rejoin_s = _rejoin(lab, "b2")
        since = time.monotonic_ns()
        lab.inject("link-down", "b1")
        lab.wait_for("broker-evicted", after=since, broker="b1")
        kept = _read(lab, count)
    ratio = rejoin_s / publish_s
    header = ["messages", "kept", "publishing (s)", "rejoin (s)", "ratio", "target", "met"]
    times = [round(each, 2) for each in (publish_s, rejoin_s, ratio)]
    row = [count, kept, *times, TARGET, ratio <= TARGET and kept == count]
    method = METHOD.format(size=SIZE, window=WINDOW)
    return [Section("MQTT backlog", method, tables=[Table("A large rejoin", header, [row])])]


def _client(lab: Lab, name: str) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
    client.username_pw_set(lab.login.user, lab.login.password)
    client.max_inflight_messages = WINDOW
    with lab.inside("h1"):
        client.connect(lab.address, lab.port)
    return client


def _fill(lab: Lab, count: int) -> float:
    """Returns how long the publishing took."""
    reader = _client(lab, "reader")
    reader.subscribe("backlog", 1)
    subscribed = reader.publish("other", qos=1)
    lab.wait_until(lambda: not reader.loop(0.1) and subscribed.is_published(), "a subscription")
    reader.disconnect()
    writer, window = _client(lab, "writer"), Semaphore(WINDOW)
    writer.on_publish = lambda *_: window.release()
    writer.loop_start()
    started = time.monotonic()
    for number in range(count):
        window.acquire(timeout=TIMEOUT_S)
        last = writer.publish("backlog", number.to_bytes(SIZE), 1)
    last.wait_for_publish(TIMEOUT_S)
    took_s = time.monotonic() - started
    writer.disconnect()
    writer.loop_stop()
    return took_s


def _rejoin(lab: Lab, broker: str) -> float:
    since = time.monotonic_ns()
    cut = lab.inject("link-down", broker)
    lab.wait_for("broker-evicted", after=since, broker=broker)
    cut.heal()
    served = lab.wait_for("broker-serving", after=since, broker=broker, timeout=TIMEOUT_S)
    joined = lab.wait_for("broker-joining", after=since, broker=broker)
    return float(served["t"] - joined["t"]) / 1e9


def _read(lab: Lab, count: int) -> int:
    got: set[bytes] = set()
    reader = _client(lab, "reader")
    reader.on_message = lambda _, __, message: got.add(bytes(message.payload))
    heard_at = time.monotonic()
    while len(got) < count and time.monotonic() - heard_at < 5:
        before = len(got)
        reader.loop(0.1)
        if len(got) > before:
            heard_at = time.monotonic()
    reader.disconnect()
    return len(got)
