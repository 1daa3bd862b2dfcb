"""A Mosquitto rejoin with a large backlog, against publishing that backlog to one plain broker."""

import asyncio
import shutil
import time
from pathlib import Path
from threading import Semaphore
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from brokerlab.benchmarks.shipped import say
from brokerlab.benchmarks.timed_rejoin import TARGET_RATIO, TIMEOUT_S, cut_off, ratios, time_rejoin
from brokerlab.formats.errors import CannotRun
from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Login, Subscription
from brokerlab.reports.page import Section
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

SIZE, WINDOW = 256, 1000
METHOD = (
    f"Messages of {SIZE} bytes are published at QoS 1, with up to {WINDOW:,} in flight, for one "
    "persistent session that is away. That is timed on one plain broker in two ways: by paho, and "
    "as bare packets from the listener's own encoder. As many are then published through the "
    "virtual IP while the second of two brokers is cut off. The rejoin lasts from that broker's "
    "`joining` to its `serving`. After a failover, the session is read from it. The target is at "
    f"most {TARGET_RATIO} times the publishing."
)


def run(out: Path, quick: bool) -> list[Section]:
    count, baselines = 20_000 if quick else 200_000, {}
    for client, fill in ("paho", _fill_with_paho), ("packets", _fill):
        say(f"publishing {count:,} messages to one plain broker ({client})")
        with _lab(out / client, mode="single") as lab:
            _subscribe(lab)
            baselines[client] = fill(lab, count)
    say("rejoining with as many")
    with _lab(out / "cluster") as lab:
        _subscribe(lab)
        cut = cut_off(lab, "b2")
        _fill(lab, count)
        lab.settle(TIMEOUT_S)
        rejoin_s = time_rejoin(lab, cut)
        cut_off(lab, "b1")
        if (kept := _read(lab)) != count:
            raise CannotRun(f"the joiner holds {kept} of {count} messages")
    table = ratios("A large rejoin", count, baselines, rejoin_s)
    return [Section("MQTT backlog", METHOD, tables=[table])]


def _lab(folder: Path, **settings: Any) -> Lab:
    shutil.rmtree(folder, ignore_errors=True)
    return Lab(star(), broker="mosquitto", folder=folder, **settings)


async def _connect(lab: Lab, client: bytes) -> BrokerConnection:
    connection = await BrokerConnection.dial(lab.address, lab.port)
    login = Login(client, lab.login.user.encode(), lab.login.password.encode())
    await connection.log_in(Connect(login, clean=False, expiry_s=codec.NEVER), WINDOW)
    return connection


def _subscribe(lab: Lab) -> None:
    async def subscribe() -> None:
        reader = await _connect(lab, b"reader")
        reader.subscribe([Subscription(b"backlog", 1)])
        await reader.leave()

    with lab.inside("h1"):
        asyncio.run(subscribe())


def _fill(lab: Lab, count: int) -> float:
    """Returns how long the publishing took. Half a window is sent while the other is answered."""

    async def fill() -> float:
        writer, started = await _connect(lab, b"writer"), time.monotonic()
        earlier = writer.sync()
        for first in range(0, count, WINDOW // 2):
            for number in range(first, min(first + WINDOW // 2, count)):
                content = Content(b"backlog", number.to_bytes(SIZE), 1)
                writer.publish(Message(content, None), content)
            later = writer.sync()
            await earlier
            earlier = later
        await earlier
        took_s = time.monotonic() - started
        if writer.unanswered or writer.refused:
            raise CannotRun("the broker did not take every message")
        await writer.leave()
        return took_s

    with lab.inside("h1"):
        return asyncio.run(fill())


def _fill_with_paho(lab: Lab, count: int) -> float:
    writer, window = Client(CallbackAPIVersion.VERSION2, "writer"), Semaphore(WINDOW)
    writer.username_pw_set(lab.login.user, lab.login.password)
    writer.max_inflight_messages = 0  # with a window of its own, it searches that at each answer
    writer.on_publish = lambda *_: window.release()
    with lab.inside("h1"):
        writer.connect(lab.address, lab.port)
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


def _read(lab: Lab) -> int:
    """How many different messages the session holds."""

    async def read() -> int:
        reader, got = await _connect(lab, b"reader"), set[bytes]()
        while True:
            await reader.sync()
            arrived, reader.arrived = reader.arrived, []
            if not arrived:
                await reader.leave()
                return len(got)
            for packet_id, content in arrived:
                got.add(content.payload)
                reader.acknowledge(packet_id, content.qos)

    with lab.inside("h1"):
        return asyncio.run(read())
