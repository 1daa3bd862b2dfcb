"""paho-mqtt's client with buffers in place of a socket, so that asyncio can carry its bytes.

paho's own loop blocks to connect, and takes a thread for each client.
"""

import io
from collections.abc import Callable
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

PING = bytes([paho.PINGREQ, 0])
_FIRST_FAILURE_CODE = 0x80


class _MemorySocket:
    """The socket that paho reads and writes: two buffers."""

    def __init__(self) -> None:
        self._incoming, self.unread = io.BytesIO(), 0
        self._outgoing = bytearray()

    def feed(self, data: bytes) -> None:
        data = self._incoming.read() + data
        self._incoming, self.unread = io.BytesIO(data), len(data)

    def take(self) -> bytes:
        data = bytes(self._outgoing)
        self._outgoing.clear()
        return data

    def recv(self, size: int) -> bytes:
        if not self.unread:
            raise BlockingIOError
        data = self._incoming.read(size)
        self.unread -= len(data)
        return data

    def send(self, data: bytes) -> int:
        self._outgoing += data
        return len(data)

    def close(self) -> None:
        self.unread = 0

    def setblocking(self, flag: bool) -> None:
        pass


class BufferedPaho(paho.Client):
    """paho's client on a `_MemorySocket`. Everything that needs paho's private names is here."""

    def __init__(self, client_id: str, on_pong: Callable[[], None], **options: Any) -> None:
        options = {"protocol": paho.MQTTv5, "reconnect_on_failure": False, **options}
        super().__init__(CallbackAPIVersion.VERSION2, client_id, **options)
        self.buffers = _MemorySocket()
        self.refused: set[int] = set()
        """The packet ids of QoS 2 publishes that the broker refused, which paho does not report."""
        self._on_pong = on_pong

    def unreleased(self) -> list[paho.MQTTMessage]:
        """Take the QoS 2 deliveries that paho keeps until their PUBREL.

        The broker will not send them again, so they would be lost with the connection.
        """
        messages = list(self._in_messages.values())
        self._in_messages.clear()
        return messages

    def next_packet_id(self) -> int:
        return self._mid_generate()

    def _create_socket(self) -> Any:
        return self.buffers

    def _handle_pingresp(self) -> MQTTErrorCode:
        self._on_pong()
        return super()._handle_pingresp()

    def _handle_pubrec(self) -> MQTTErrorCode:
        packet = self._in_packet["packet"]
        if len(packet) > 2 and packet[2] >= _FIRST_FAILURE_CODE:
            self.refused.add(int.from_bytes(packet[:2]))
        return super()._handle_pubrec()
