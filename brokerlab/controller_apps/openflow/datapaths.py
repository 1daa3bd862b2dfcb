"""OpenFlow connections on the asyncio loop, each of which apps see as an os-ken Datapath.

os-ken's own give each switch two threads. They share one TLS session without a lock, and a send
to a switch that has stopped reading blocks its caller, and so the work for every other switch.
"""

import asyncio
import logging
import struct
import threading
from typing import cast

from os_ken.controller import controller, ofp_event
from os_ken.controller.handler import DEAD_DISPATCHER, HANDSHAKE_DISPATCHER, MAIN_DISPATCHER
from os_ken.ofproto import ofproto_parser

HANDSHAKE_S = 10

_HEADER = struct.Struct("!BBHI")
_HELLO = 0
_log = logging.getLogger(__name__)


class Datapath(controller.Datapath):  # type: ignore[misc]
    """Apps may call `send`, `send_msg` and `close` from any thread."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._home = threading.get_ident()
        # os-ken sets a timeout on the socket that it is given, which asyncio's does not allow.
        own = transport.get_extra_info("socket").dup()
        super().__init__(own, transport.get_extra_info("peername"))

    def send(self, buf: bytes, close_socket: bool = False) -> bool:
        if self._transport.is_closing():
            return False
        if threading.get_ident() != self._home:
            self._loop.call_soon_threadsafe(self.send, buf, close_socket)
            return True
        self._transport.write(buf)
        if close_socket:
            self._transport.close()
        return True

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._transport.abort)

    def deliver(self, raw: bytes) -> None:
        """Hand one whole message to our app, or else to the observers and os-ken's handlers."""
        if self.ofp_brick.take_own(self, raw):
            return
        if message := ofproto_parser.msg(self, *_HEADER.unpack_from(raw), raw):
            event = ofp_event.ofp_msg_to_ev(message)
            self.ofp_brick.send_event_to_observers(event, self.state)
            for handler in list(self.ofp_brick.get_handlers(event, self.state)):
                handler(event)


class SwitchConnection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._unread = b""
        self._datapath = datapath = Datapath(self._transport)
        datapath.send_msg(datapath.ofproto_parser.OFPHello(datapath))
        asyncio.get_running_loop().call_later(HANDSHAKE_S, self._end_unless_greeted)

    def _end_unless_greeted(self) -> None:
        if self._datapath.state != MAIN_DISPATCHER:
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        try:
            while len(data) - start >= _HEADER.size:
                _, kind, size, _ = _HEADER.unpack_from(data, start)
                early = kind != _HELLO and self._datapath.state == HANDSHAKE_DISPATCHER
                if early or size < _HEADER.size:
                    raise ValueError(f"a message of type {kind} and {size} bytes")
                if start + size > len(data):
                    break
                self._datapath.deliver(data[start : start + size])
                start += size
        except Exception as error:  # os-ken raises every kind on what is not OpenFlow
            _log.warning("%s:%s does not speak OpenFlow 1.3: %r", *self._datapath.address, error)
            self._transport.abort()
        self._unread = data[start:]

    def connection_lost(self, exc: Exception | None) -> None:
        self._datapath.socket.close()
        self._datapath.is_active = False
        self._datapath.set_state(DEAD_DISPATCHER)
