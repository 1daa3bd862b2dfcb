"""A publisher and a consumer of numbered messages, each a thread on one of a lab's hosts.

They use no heartbeats and wait for ever, so a connection that the cluster leaves hanging shows.
The publisher sends nothing twice, which makes every repeat the cluster's.
"""

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Protocol
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as paho
import pika
from paho.mqtt.enums import CallbackAPIVersion
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from brokerlab.benchmarks.overlapping.tally import Tally
from brokerlab.testbed.lab import Lab

PREFETCH = 50
RETRY_S = 0.02
SETTLE_EVERY_S = 0.05


class _Connection(Protocol):
    def publish(self, number: int) -> None:
        """Return once it is confirmed."""

    def subscribe(self) -> None: ...
    def receive(self, seconds: float) -> None: ...
    def round_trip(self) -> None: ...
    def close(self) -> None: ...


class _Amqp:
    def __init__(self, url: str, queue: str, _role: str, deliver: Callable[[int], None]) -> None:
        self._queue, self._deliver = queue, deliver
        self._connection = pika.BlockingConnection(pika.URLParameters(f"{url}?heartbeat=0"))
        self._channel = self._connection.channel()
        self._channel.queue_declare(queue, durable=True)
        self._channel.confirm_delivery()

    def publish(self, number: int) -> None:
        persistent = pika.BasicProperties(delivery_mode=2)
        self._channel.basic_publish("", self._queue, b"%d" % number, persistent)

    def subscribe(self) -> None:
        def take(_: object, method: pika.spec.Basic.Deliver, __: object, body: bytes) -> None:
            self._deliver(int(body))
            self._channel.basic_ack(method.delivery_tag or 0)

        self.round_trip()
        self._channel.basic_consume(self._queue, take)

    def receive(self, seconds: float) -> None:
        self._connection.sleep(seconds)

    def round_trip(self) -> None:
        self._channel.basic_qos(prefetch_count=PREFETCH)

    def close(self) -> None:
        if self._connection.is_open:
            self._connection.close()


class _Mqtt:
    def __init__(self, url: str, queue: str, role: str, deliver: Callable[[int], None]) -> None:
        self._topic, parts = queue, urlsplit(url)
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2, f"{queue}-{role}", clean_session=role == "publisher"
        )
        client.on_message = lambda _, __, message: deliver(int(message.payload))
        client.username_pw_set(unquote(parts.username or ""), unquote(parts.password or ""))
        client.connect(parts.hostname or "", parts.port or 1883, keepalive=3600)
        self._until(client.is_connected)

    def _until(self, done: Callable[[], bool], poll_s: float = 1.0) -> None:
        while not done():
            if code := self._client.loop(poll_s):
                raise ConnectionError(paho.error_string(code))

    def _send(self, topic: str, body: bytes) -> None:
        sent = self._client.publish(topic, body, qos=1)
        if sent.rc:
            raise ConnectionError(paho.error_string(sent.rc))
        self._until(sent.is_published)

    def publish(self, number: int) -> None:
        self._send(self._topic, b"%d" % number)

    def subscribe(self) -> None:
        self._client.subscribe(self._topic, qos=1)

    def receive(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._until(lambda: time.monotonic() > deadline, seconds)

    def round_trip(self) -> None:
        self._send("nobody", b"")

    def close(self) -> None:
        self._client.disconnect()


_CONNECTIONS: dict[str, Callable[..., _Connection]] = {"amqp": _Amqp, "mqtt": _Mqtt}


class _Client:
    _role: str

    def __init__(self, lab: Lab, host: str, queue: str, tally: Tally) -> None:
        self._lab, self._host, self._queue, self._tally = lab, host, queue, tally
        self._wanted = threading.Event()
        self.answered_at = 0.0
        """When the newest request that the broker has answered was sent."""
        self.connections_lost = 0
        self.is_connected = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._wanted.set()
        if self._thread.ident is None:
            self._thread.start()

    def pause(self) -> None:
        """Disconnect soon, until the next `start`."""
        self._wanted.clear()

    def _run(self) -> None:
        lab, tally = self._lab, self._tally
        connect = _CONNECTIONS[lab.cluster.kind.protocol]

        def deliver(number: int) -> None:
            tally.delivered(number, time.monotonic())

        with lab.inside(self._host):
            while self._wanted.wait():
                try:
                    self._begin()
                    with closing(connect(lab.url, self._queue, self._role, deliver)) as connection:
                        self.is_connected = True
                        self._work(connection)
                except (OSError, pika.exceptions.AMQPError, AMQPConnectorException):
                    self.connections_lost += self.is_connected
                    time.sleep(RETRY_S)
                self.is_connected = False

    def _begin(self) -> None:
        """Before each connection."""

    def _work(self, connection: _Connection) -> None:
        raise NotImplementedError


class Publisher(_Client):
    """Sends one message at a time, and waits for its confirm."""

    _role = "publisher"

    def __init__(self, lab: Lab, host: str, queue: str, tally: Tally, rate: float) -> None:
        super().__init__(lab, host, queue, tally)
        self._numbers, self._pause_s = itertools.count(), 1 / rate

    def _work(self, connection: _Connection) -> None:
        while self._wanted.is_set():
            number, sent = next(self._numbers), time.monotonic()
            connection.publish(number)
            self._tally.confirmed[number] = time.monotonic()
            self.answered_at = sent
            time.sleep(self._pause_s)


class Consumer(_Client):
    """Acknowledges each message, and often asks something to learn that the broker has heard."""

    _role = "consumer"

    def _begin(self) -> None:
        self._tally.consumer_connected()

    def _work(self, connection: _Connection) -> None:
        connection.subscribe()
        while self._wanted.is_set():
            connection.receive(SETTLE_EVERY_S)
            acknowledged, sent = self._tally.unsettled(), time.monotonic()
            connection.round_trip()
            self._tally.settled(acknowledged, time.monotonic())
            self.answered_at = sent
