"""An agent's connection to Mosquitto."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from brokerlab.protocols.mark import BUILT_IN_MARK

CONNECT_TIMEOUT_S = 1


class MqttLink:
    """One connection, on a thread of its own, with a clean session and QoS 0."""

    def __init__(
        self,
        name: str,
        url: str,
        tls: ssl.SSLContext | None,
        on_open: Callable[[], None],
        on_frame: Callable[[bytes], None],
        on_lost: Callable[[], None],
    ) -> None:
        soon, parts = asyncio.get_running_loop().call_soon_threadsafe, urlsplit(url)
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, protocol=MQTTv5, reconnect_on_failure=False
        )
        client.username_pw_set(unquote(parts.username or ""), unquote(parts.password or ""))
        if tls:
            client.tls_set_context(tls)
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.on_socket_open = _without_delay
        client.on_connect = lambda *_: client.subscribe(f"tasks/{name}")  # type: ignore[assignment]
        client.on_subscribe = lambda *_: _quietly(soon, on_open)
        client.on_message = lambda _, __, message: _quietly(soon, on_frame, message.payload)
        terms: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.UserProperty = BUILT_IN_MARK
        client.on_disconnect = lambda *_: _quietly(soon, on_lost)
        client.on_connect_fail = lambda *_: _quietly(soon, on_lost)
        port = parts.port or (8883 if tls else 1883)
        client.connect_async(parts.hostname or "", port, properties=terms)
        client.loop_start()

    def publish(self, to: str, body: bytes) -> None:
        if self._client.is_connected():
            self._client.publish(f"tasks/{to}", body)

    def close(self) -> None:
        self._client.disconnect()


def _quietly(soon: Callable[..., object], *call: object) -> None:
    with contextlib.suppress(RuntimeError):  # The agent is ending.
        soon(*call)


def _without_delay(_client: Client, _data: Any, tcp: Any) -> None:
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
