"""One AMQP connection as a passive observer follows it: bytes of both directions in, events out.

All of its state is plain data, so that another listener can carry on from the middle.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final

from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import Channel
from brokerlab.protocols.amqp.codec import BODY, HEADER, HEARTBEAT, METHOD, M, Malformed
from brokerlab.protocols.amqp.events import Event, Login, Source, Unreadable
from brokerlab.protocols.amqp.message import Message
from brokerlab.protocols.tcp import BROKER, CLIENT

MAX_MESSAGE_BYTES: Final = 512 << 20
"""No RabbitMQ can be set to take more."""

_BASIC_CLASS: Final = b"\x00\x3c\x00\x00"
"""How a content header begins."""
_PUBLISH: Final = M.PUBLISH & 0xFF
_WITH_CONTENT: Final = frozenset(
    method.to_bytes(4) for method in (M.PUBLISH, M.DELIVER, M.GET_OK, M.RETURN)
)


@dataclass(init=False, slots=True)
class Content:
    """A message of which some frames have come."""

    method: bytes
    missing: int
    """How many bytes of its body. -1 until its header has come."""
    properties: bytes
    parts: list[bytes]

    def __init__(self, method: bytes, missing: int, properties: bytes, parts: list[bytes]) -> None:
        self.method = method
        self.missing = missing
        self.properties = properties
        self.parts = parts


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
        rest, contents = self.sides[side].rest, self.sides[side].contents
        data, at = codec.after_rest(rest, data), 0
        while not self.over and (end := codec.payload_end(data, at)):
            kind, number, start = data[at], data[at + 1] << 8 | data[at + 2], at + 7
            content, at = contents.get(number), end + 1
            if kind == METHOD and content is None:
                payload = data[start:end]
                if payload[:4] in _WITH_CONTENT:
                    contents[number] = Content(payload, -1, b"", [])
                else:
                    self._method(side, number, payload, out)
                continue
            if kind == BODY and content and end - start <= content.missing:
                content.parts.append(data[start:end])
                content.missing -= end - start
            elif kind == HEADER and content and content.missing < 0 and end - start >= 14:
                content.missing = int.from_bytes(data[start + 4 : start + 12])
                content.properties = data[start + 12 : end]
                if content.missing > MAX_MESSAGE_BYTES or data[start : start + 4] != _BASIC_CLASS:
                    raise Malformed("a content header is of no class or size that a broker takes")
            elif kind == HEARTBEAT:
                continue
            else:
                raise Malformed(f"a frame of type {kind} is out of place")
            if not content.missing:
                del contents[number]
                if channel := self.channels.get(number):
                    self._content(side, channel, content, out)
        if at < len(data):
            rest += data[at:]

    def _content(self, side: int, channel: Channel, content: Content, out: list[Event]) -> None:
        method, body = content.method, b"".join(content.parts)
        if (side == CLIENT) != (method[3] == _PUBLISH):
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
