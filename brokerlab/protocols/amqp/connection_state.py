"""One AMQP connection as a passive observer follows it: bytes of both directions in, events out.

All of its state is plain data, so that another listener can carry on from the middle.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import Channel
from brokerlab.protocols.amqp.codec import BODY, HEADER, HEARTBEAT, METHOD, M, Malformed
from brokerlab.protocols.amqp.events import Event, Login, Source, Unreadable
from brokerlab.protocols.amqp.message import Message
from brokerlab.protocols.tcp import BROKER, CLIENT

MAX_MESSAGE_BYTES = 512 << 20
"""No RabbitMQ can be set to take more."""

_WITH_CONTENT = frozenset(
    method.to_bytes(4) for method in (M.PUBLISH, M.DELIVER, M.GET_OK, M.RETURN)
)


@dataclass(slots=True)
class Content:
    """A message of which some frames have come."""

    method: bytes
    missing: int = -1
    properties: bytes = b""
    parts: list[bytes] = field(default_factory=list)


@dataclass(slots=True)
class Assembler:
    """One direction's bytes, as whole methods with their content."""

    rest: bytearray = field(default_factory=bytearray)
    contents: dict[int, Content] = field(default_factory=dict)


@lru_cache(maxsize=1024)
def _publish_fields(method: bytes) -> list[Any]:
    return codec.decode(method)[1]


@dataclass(slots=True)
class ConnectionState:
    stream: int
    greeting: bytes = b""
    login: Login = field(default_factory=lambda: Login(b"", b"", b""))
    is_open: bool = False
    is_closing: bool = False
    """The client has asked for its end."""
    over: bool = False
    channels: dict[int, Channel] = field(default_factory=dict)
    channels_opened: int = 0
    received: int = 0
    """Bytes, of both directions."""
    sides: tuple[Assembler, Assembler] = field(default_factory=lambda: (Assembler(), Assembler()))

    def receive(self, side: int, data: bytes, out: list[Event]) -> None:
        """Append to `out` what these bytes complete. Never raises, whatever they are."""
        if self.over:
            return
        self.received += len(data)
        try:
            if side == CLIENT and len(self.greeting) < len(codec.GREETING):
                needed = len(codec.GREETING) - len(self.greeting)
                self.greeting, data = self.greeting + data[:needed], data[needed:]
                if not any(known.startswith(self.greeting) for known in codec.GREETINGS):
                    raise Malformed("it does not begin as AMQP 0-9-1 does")
            self._assemble(side, data, out)
        except Malformed as error:
            out.append(
                Unreadable(Source(self.stream, 0), str(error), side == BROKER and self.is_open)
            )
            self.end(out)

    def end(self, out: list[Event]) -> None:
        for channel in self.channels.values():
            channel.end(out)
        self.channels.clear()
        self.sides = Assembler(), Assembler()
        self.over = True

    def _assemble(self, side: int, data: bytes, out: list[Event]) -> None:
        contents = self.sides[side].contents
        for kind, number, payload in codec.split(self.sides[side].rest, data):
            content = contents.get(number)
            if kind == METHOD and content is None:
                if payload[:4] in _WITH_CONTENT:
                    contents[number] = Content(payload)
                    continue
                self._method(side, number, payload, out)
                if self.over:
                    return
                continue
            if kind == BODY and content and len(payload) <= content.missing:
                content.parts.append(payload)
                content.missing -= len(payload)
            elif kind == HEADER and content and content.missing < 0 and len(payload) >= 14:
                content.missing, content.properties = int.from_bytes(payload[4:12]), payload[12:]
                if content.missing > MAX_MESSAGE_BYTES or payload[:4] != b"\x00\x3c\x00\x00":
                    raise Malformed("a content header is of no class or size that a broker takes")
            elif kind == HEARTBEAT:
                continue
            else:
                raise Malformed(f"a frame of type {kind} is out of place")
            if not content.missing:
                del contents[number]
                if channel := self.channels.get(number):
                    self._content(side, channel, content, out)

    def _content(self, side: int, channel: Channel, content: Content, out: list[Event]) -> None:
        method, body = content.method, b"".join(content.parts)
        if (side == CLIENT) != (method[3] == M.PUBLISH & 0xFF):
            raise Malformed("a message travels the wrong way")
        if side == BROKER:
            channel.broker_sent(method, content.properties, body, out)
            return
        _, exchange, key, flags = _publish_fields(method)
        if flags & 2:
            raise Malformed("it publishes with `immediate`, which RabbitMQ refuses")
        channel.client_said(Message(exchange, key, content.properties, body), out)

    def _method(self, side: int, number: int, payload: bytes, out: list[Event]) -> None:
        channel = self.channels.get(number)
        if channel:
            if side == CLIENT:
                channel.client_said(payload, out)
            elif channel.broker_said(payload, out):
                del self.channels[number]
            return
        method, fields = codec.decode(payload)
        if side == BROKER:
            self.is_open |= method == M.OPEN_OK
            if method in (M.CLOSE, M.CLOSE_OK):
                if method == M.CLOSE_OK:
                    for channel in self.channels.values():
                        channel.accepted = channel.unanswerable
                self.end(out)
        elif method == M.START_OK and not self.is_open:
            self.login = self.login._replace(mechanism=fields[1], response=fields[2])
        elif method == M.OPEN and not self.is_open:
            self.login = self.login._replace(vhost=fields[0])
        elif method == M.CLOSE:
            self.is_closing = True
            for channel in self.channels.values():
                channel.requeue(out)
        elif method == M.CHANNEL_OPEN and number:
            self.channels_opened += 1
            source = Source(self.stream, self.channels_opened)
            self.channels[number] = Channel(source, self.login, asked=payload)
