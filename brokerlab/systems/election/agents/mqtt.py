"""The uplink to Mosquitto."""

import socket
import ssl
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pika.adapters.select_connection import IOLoop

from brokerlab.protocols.mark import BUILT_IN_MARK
from brokerlab.systems.election.agents.amqp import CONNECT_TIMEOUT_S, RECONNECT_S
from brokerlab.systems.election.agents.relay import UplinkEvents


class MqttUplink:
    """Publishes at QoS 1. paho's thread reconnects, and sends again what got no answer."""

    def __init__(
        self, loop: IOLoop, url: str, tls: ssl.SSLContext | None, queue: str, events: UplinkEvents
    ) -> None:
        self._loop, self._topic, self._events = loop, queue, events
        self._probing = False
        self._ids: dict[int, bytes] = {}
        """By packet id. Only the loop's thread touches it."""
        parts = urlsplit(url)
        self._client = client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.username_pw_set(unquote(parts.username or ""), unquote(parts.password or ""))
        if tls:
            client.tls_set_context(tls)
        client.reconnect_delay_set(RECONNECT_S, RECONNECT_S)  # type: ignore[arg-type]
        client.max_inflight_messages, client.connect_timeout = 0, CONNECT_TIMEOUT_S
        client.on_socket_open = _without_delay
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_unsubscribe = lambda *_: loop.add_callback_threadsafe(self._probed)
        # A tap on this host must leave it out: the sensors record their readings.
        terms: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.UserProperty = BUILT_IN_MARK
        port = parts.port or (8883 if tls else 1883)
        client.connect_async(parts.hostname or "", port, properties=terms)
        client.loop_start()

    def publish(self, id_: bytes, reading: bytes) -> bool:
        if not self._client.is_connected():
            return False
        self._ids[self._client.publish(self._topic, reading, qos=1).mid] = id_
        return True

    def probe(self) -> None:
        # A gateway subscribes to nothing, so this changes nothing, and is still answered.
        if self._client.is_connected() and not self._probing:
            self._probing = True
            self._client.unsubscribe(self._topic)

    def _probed(self) -> None:
        self._probing = False
        self._events.probe_answered()

    def _connected(self) -> None:
        self._probing = False
        self._events.connected()

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: Any, _: Any) -> None:
        if not reason.is_failure:
            self._loop.add_callback_threadsafe(self._connected)

    def _on_publish(self, _client: Client, _data: Any, packet_id: int, reason: Any, _: Any) -> None:
        self._loop.add_callback_threadsafe(partial(self._settled, packet_id, not reason.is_failure))

    def _settled(self, packet_id: int, taken: bool) -> None:
        self._events.answered([self._ids.pop(packet_id)], taken)


def _without_delay(_client: Client, _data: Any, tcp: Any) -> None:
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
