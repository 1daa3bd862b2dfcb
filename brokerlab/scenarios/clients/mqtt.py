"""One MQTT 5 connection of a built-in client. A queue is a topic.

paho-mqtt speaks the protocol, apart from the two packets in `mqtt_packets`, so that the clients
share no codec with the listeners that they test.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from brokerlab.brokers.mosquitto import PORT
from brokerlab.protocols.mark import BUILT_IN_MARK
from brokerlab.scenarios.clients import mqtt_packets
from brokerlab.scenarios.clients.buffered_paho import PING, BufferedPaho
from brokerlab.scenarios.clients.connection import Connection

_MAX_WINDOW = 0xFFFF
NEVER_EXPIRES = 0xFFFFFFFF


def session_name(client: int) -> str:
    """The client id of a built-in consumer's persistent session."""
    return f"brokerlab-{client}"


class MqttConnection(Connection):
    """With a `session`, which is its client id, the session is persistent."""

    def __init__(
        self,
        timeout_s: float,
        session: str = "",
        qos: int = 1,
        window: int = 0,
        expiry_s: int = NEVER_EXPIRES,
        keepalive_s: int = 0,
    ) -> None:
        super().__init__(timeout_s, keepalive_s)
        self.discards_session = False
        """Whether `close` ends the session too."""
        self.resumed = False
        """Whether the broker had the session."""
        self.on_message: Callable[[int, paho.MQTTMessage], None] | None = None
        """Gets each delivery whole, in the place of `on_delivery`."""
        self._session, self._qos, self._expiry_s = session, qos, expiry_s
        self._window = min(window or _MAX_WINDOW, _MAX_WINDOW)
        self._published = self._unanswered_heartbeats = 0
        self._numbers: dict[int, int] = {}
        """The number of each unanswered publish, by packet id."""
        self._unread = b""
        self._paused = False
        """A session's backlog follows the CONNACK, and stays unread until `start_reading`."""
        client = self._client = BufferedPaho(session, self._ponged)
        client.max_inflight_messages_set(0)  # the publisher keeps to its own window
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_publish = self._answered if qos else None  # paho would answer QoS 0 itself
        client.on_subscribe = lambda _, __, ___, codes, ____: self._replies.put_nowait(codes[0])
        client.on_message = lambda _, __, message: self._deliver(message)

    async def open(self, url: str, ca: str | Path | None = None) -> None:
        parts = urlsplit(url)
        await self._connect(parts, PORT, ca)
        assert self._transport
        self.server = "{}:{}".format(*self._transport.get_extra_info("sockname"))
        terms: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.SessionExpiryInterval = self._expiry_s if self._session else 0
        terms.ReceiveMaximum = self._window
        terms.UserProperty = BUILT_IN_MARK
        self._client.username_pw_set(unquote(parts.username or ""), unquote(parts.password or ""))
        self._client.connect(
            parts.hostname or "",
            keepalive=self._keepalive_s,
            clean_start=not self._session,
            properties=terms,
        )
        if (code := await self._call()).is_failure:
            raise ConnectionError(f"the login is refused: {code}")

    async def subscribe(self, topic: str) -> None:
        self.start_reading()
        self._client.subscribe(topic, self._qos)
        if (code := await self._call()).is_failure:
            raise ConnectionError(f"the subscription is refused: {code}")

    async def consume(self, queue: str, window: int) -> None:
        """Start receiving. A session that the broker kept is trusted to hold its subscription."""
        if self.resumed:
            self.start_reading()
        else:
            await self.subscribe(queue)

    def start_reading(self) -> None:
        self._paused = False
        self.data_received(b"")

    def message(self, queue: str, body: bytes) -> bytes:
        self._published += 1
        if self._qos == 1:
            self._numbers[packet_id := self._client.next_packet_id()] = self._published
            return mqtt_packets.publish(queue, packet_id, body)
        packet_id = self._client.publish(queue, body, self._qos).mid
        if self._qos:
            self._numbers[packet_id] = self._published
        return self._client.buffers.take()

    async def ping(self) -> None:
        """Wait for one round trip to the broker."""
        self.write(PING)
        await self._reply()

    def _send_heartbeat(self) -> None:
        self._unanswered_heartbeats += 1
        self.write(PING)

    def _ponged(self) -> None:
        if self._unanswered_heartbeats:
            self._unanswered_heartbeats -= 1
        else:
            self._replies.put_nowait(True)

    async def _call(self) -> Any:
        self.write(self._client.buffers.take())
        return await self._reply()

    async def _close_gracefully(self) -> None:
        if not self._paused:
            await self.ping()  # brings the last PUBRELs
        self._paused = True
        terms: Any = Properties(PacketTypes.DISCONNECT)  # type: ignore[no-untyped-call]
        terms.SessionExpiryInterval = 0
        self._client.disconnect(properties=terms if self.discards_session else None)
        with contextlib.suppress(ConnectionError):
            await self._call()  # ends when the broker hangs up

    def data_received(self, data: bytes) -> None:
        client = self._client
        self._read_at = time.monotonic_ns()
        data, start = self._unread + data, 0
        while not self._paused and (bounds := mqtt_packets.bounds(data, start)):
            body, end = bounds
            if not self._read_plain(data[start], data[body:end]):
                self._read_with_paho(data[start:end])
            start = end
        self._unread = data[start:]
        client.loop_write()
        if answers := client.buffers.take():
            self.write(answers)
        self.on_ready()

    def _read_plain(self, first: int, body: bytes) -> bool:
        """Handle a packet if `mqtt_packets` can read it."""
        if first == mqtt_packets.PUBACK:
            packet_id, taken = mqtt_packets.read_puback(body)
            if number := self._numbers.pop(packet_id, None):
                self.on_answer(self._read_at, number, False, taken)
            return True
        is_plain = first == mqtt_packets.PUBLISH and not self.on_message
        if not (is_plain and (delivery := mqtt_packets.read_publish(body))):
            return False
        self.on_delivery(self._read_at, delivery[1])
        self._client.buffers.send(mqtt_packets.puback(delivery[0]))
        return True

    def _read_with_paho(self, packet: bytes) -> None:
        client = self._client
        client.buffers.feed(packet)
        while client.buffers.unread and not client.loop_read():
            for message in client.unreleased():
                self._deliver(message)
        self._paused |= client.socket() is None  # paho has hung up

    def _deliver(self, message: paho.MQTTMessage) -> None:
        if self.on_message:
            self.on_message(self._read_at, message)
        else:
            self.on_delivery(self._read_at, bytes(message.payload))

    def _connected(
        self, _: object, __: object, flags: paho.ConnectFlags, code: ReasonCode, ___: object
    ) -> None:
        self.resumed, self._paused = flags.session_present, bool(self._session)
        self._replies.put_nowait(code)

    def _answered(self, _: object, __: object, mid: int, code: ReasonCode, ___: object) -> None:
        taken = not code.is_failure and mid not in self._client.refused
        self._client.refused.discard(mid)
        self.on_answer(self._read_at, self._numbers.pop(mid), False, taken)

    def _disconnected(
        self, _: object, __: object, flags: paho.DisconnectFlags, code: ReasonCode, ___: object
    ) -> None:
        if flags.is_disconnect_packet_from_server or code.is_failure:
            self.abort(f"disconnected: {code}")
