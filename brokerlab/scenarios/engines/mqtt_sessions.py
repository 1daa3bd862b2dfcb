"""MQTT has no queues: a run's messages wait in persistent sessions, which are drained last.

Each built-in consumer's is made before time zero, and a built-in publisher's topic that has no
consumer gets one for the drain alone. The drain resumes every session under the lab's own login.
It changes no subscription and no expiry.
"""

import asyncio
import time
from pathlib import Path

from paho.mqtt.client import MQTTMessage

from brokerlab.brokers import mosquitto
from brokerlab.formats import mqtt_keys
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events import mqtt
from brokerlab.formats.events.messages import Drained
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.mqtt import NEVER_EXPIRES, MqttConnection, session_name
from brokerlab.scenarios.workloads.base import Stage

_PATIENCE_S = 5.0
_QUIET_S = 0.05
_AT_ONCE = 50
_WINDOW = 1000


def subscribe(stage: Stage, host: str) -> None:
    """Make the built-in clients' sessions."""
    plans = stage.subscribers
    for queue in sorted(stage.queues - {queue for queue, _ in plans.values()}):
        plans[stage.client_numbers(1)[0]] = queue, 1

    async def make(number: int, turns: asyncio.Semaphore) -> None:
        topic, qos = plans[number]
        async with turns:
            connection = MqttConnection(_PATIENCE_S, session_name(number), qos)
            try:
                await connection.open(stage.lab.url, _authority(stage))
                await connection.subscribe(topic)
            finally:
                await connection.close()
        if topic in stage.queues:
            stage.events.write(mqtt.MqttSessionMade(session_name(number), topic, number, qos))

    async def make_all() -> None:
        turns = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(make(number, turns) for number in plans))

    if plans:
        try:
            with stage.lab.inside(host):
                asyncio.run(make_all())
        except OSError as error:
            raise CannotRun(f"cannot subscribe from {host}: {str(error) or 'no answer'}") from None
        stage.lab.settle()


def drain(stage: Stage, host: str) -> None:
    """Empty every session that may hold messages, and record `Drained`."""
    stage.events.write(_limits(stage))
    with stage.lab.inside(host):
        failure = asyncio.run(_Drain(stage, host).run(_persistent_sessions(stage)))
    stage.events.write(Drained([] if failure else ["the sessions"], 1, failure))


def _authority(stage: Stage) -> Path | None:
    return stage.lab.tls.ca if stage.lab.tls else None


def _limits(stage: Stage) -> mqtt.MqttLimits:
    settings = stage.lab.cluster.broker_settings
    return mqtt.MqttLimits(
        queued_messages=mosquitto.number_setting(settings, "max_queued_messages"),
        queued_bytes=mosquitto.number_setting(settings, "max_queued_bytes"),
        in_flight=mosquitto.number_setting(settings, "max_inflight_messages"),
        session_expiry_s=mosquitto.session_expiry_s(settings),
        save_interval_s=mosquitto.number_setting(settings, "autosave_interval"),
    )


def _urls(stage: Stage) -> list[str]:
    """Where a session may be. If the address spreads clients and nothing copies, on any broker."""
    lab, cluster = stage.lab, stage.lab.cluster
    is_spread = len(stage.topology.brokers) > 1 and cluster.policy != "primary"
    if is_spread and not cluster.has_listeners(stage.topology) and (serving := lab.serving()):
        return [lab.broker_urls[broker] for broker in serving]
    return [lab.url]


def _persistent_sessions(stage: Stage) -> dict[str, int]:
    """The expiry of each session that has subscribed and outlives its connection, by client id."""
    journal = stage.lab.journal
    logins = journal.events(mqtt.MqttConnected)
    subscribing = {event.connection for event in journal.events(mqtt.MqttSubscribed)}
    subscribers = {login.client_id for login in logins if login.connection in subscribing}
    changed = {event.connection: event.expiry_s for event in journal.events(mqtt.MqttEnded)}
    expiries = {each.client_id: NEVER_EXPIRES for each in journal.events(mqtt.MqttSessionMade)}
    for login in logins:
        if login.client_id in subscribers:
            expiries[login.client_id] = changed.get(login.connection, login.expiry_s)
    return {client_id: expiry_s for client_id, expiry_s in expiries.items() if expiry_s}


class _Drain:
    def __init__(self, stage: Stage, host: str) -> None:
        self._stage, self._recorder = stage, Recorder(stage.events)
        (self._client,) = stage.client_numbers(1)
        self._recorder.introduce(self._client, "drain", host, "")
        self._connections = self._client << 32
        self._calls = set(stage.call_queues)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._failure: str | None = None

    async def run(self, sessions: dict[str, int]) -> str | None:
        """Returns why it could not finish."""
        for url in _urls(self._stage):
            await asyncio.gather(*(self._insist(url, *session) for session in sessions.items()))
        self._recorder.flush()
        return self._failure

    async def _insist(self, url: str, client_id: str, expiry_s: int) -> None:
        async with self._turns:
            deadline = time.monotonic() + _PATIENCE_S
            while not self._failure:
                try:
                    await self._empty(url, client_id, expiry_s)
                    return
                except OSError as error:
                    if time.monotonic() > deadline:
                        self._failure = str(error) or "no answer"
                    await asyncio.sleep(_QUIET_S)

    async def _empty(self, url: str, client_id: str, expiry_s: int) -> None:
        connection = MqttConnection(_PATIENCE_S, client_id, window=_WINDOW, expiry_s=expiry_s)
        self._connections += 1
        number, started, write = self._connections, time.monotonic_ns(), self._stage.events.write
        try:
            await connection.open(url, _authority(self._stage))
            resumed = connection.resumed
            write(
                mqtt.MqttConnected(number, client_id, started, False, expiry_s, resumed, drain=True)
            )
            how = mqtt.Ending.BROKEN
            try:
                await self._take_all(connection, number)
                how = mqtt.Ending.AGREED
            finally:
                write(mqtt.MqttEnded(number, how, time.monotonic_ns(), expiry_s))
            connection.discards_session = not resumed
        finally:
            await connection.close()

    async def _take_all(self, connection: MqttConnection, number: int) -> None:
        count = 0

        def delivered(t: int, message: MQTTMessage) -> None:
            nonlocal count
            key = mqtt_keys.key(message.topic.encode(), bytes(message.payload))
            flags = mqtt.delivery_flags(message.topic, message.retain, message.dup, self._calls)
            row = self._client, number, count, key, message.qos, flags, message.mid, 0
            self._recorder.add(mqtt.MqttDelivered, t, *row)
            count += 1

        connection.on_message = delivered
        connection.start_reading()
        before = -1
        while count > before:
            before = count
            await asyncio.sleep(_QUIET_S)
            # Twice: the first may overtake a PUBCOMP that lets more through.
            await connection.ping()
            await connection.ping()
            self._recorder.flush()
