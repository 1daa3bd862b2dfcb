"""A connection to a broker. It carries no will, and acknowledges nothing by itself."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import cast

from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Subscription

KEEP_ALIVE_S = 600
FLUSH_PACKETS = 500
"""So that the broker works on these while the next ones are encoded."""


class BrokerConnection(asyncio.Protocol):
    """Writes gather before they are sent. Once it is closed, nothing waits and nothing is sent."""

    def __init__(self) -> None:
        self.is_open = False
        self.resumed = False
        self.objection = 0
        """The reason code with which the broker refused the login or ended the connection."""
        self.is_alias = False
        """Its id is made up, so no client's arrival can end it."""
        self.is_privileged = False
        """It has the listener's account in place of its client's."""
        self.keep_alive_s = KEEP_ALIVE_S
        self.arrived: list[tuple[int, Content]] = []
        """Deliveries, with their packet ids."""
        self.wants_qos_0 = False
        self.unanswered: deque[tuple[int, Message]] = deque()
        self.refused: list[Message] = []
        self.had_subscription = False
        """What the broker answered to the latest UNSUBSCRIBE."""
        self._transport: asyncio.Transport | None = None
        self._splitter = codec.Splitter()
        self._version = codec.V5
        self._unsent: list[bytes] = []
        self._packet_id = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._gone = asyncio.get_running_loop().create_future()

    @classmethod
    async def dial(cls, address: str, port: int) -> "BrokerConnection":
        try:
            return (await asyncio.get_running_loop().create_connection(cls, address, port))[1]
        except OSError as error:
            raise Diverged(f"it cannot connect to its broker: {error}") from None

    async def log_in(self, connect: Connect, window: int = codec.MAX_ID) -> bool:
        """`window` is how many deliveries the broker may send ahead of their acknowledgements."""
        self._version = connect.version
        await self._ask(codec.connect(connect._replace(keep_alive_s=KEEP_ALIVE_S), window))
        return self.is_open

    def _next_id(self) -> int:
        self._packet_id = self._packet_id % codec.MAX_ID + 1
        return self._packet_id

    def publish(self, message: Message, content: Content) -> None:
        packet_id = self._next_id() if content.qos else 0
        self.unanswered.append((packet_id, message))
        self._unsent.append(codec.publish(content, packet_id))
        if content.qos == 2:  # Mosquitto passes it on only now, and the order must hold
            self.release([packet_id])
        if len(self._unsent) >= FLUSH_PACKETS:
            self.flush()

    def release(self, packet_ids: Iterable[int]) -> None:
        self._unsent += (codec.answer(codec.PUBREL, packet_id) for packet_id in packet_ids)

    def acknowledge(self, packet_id: int, qos: int) -> None:
        self._unsent.append(codec.answer(codec.PUBACK if qos == 1 else codec.PUBREC, packet_id))

    def subscribe(self, subscriptions: Iterable[Subscription], *, retained: bool = False) -> None:
        """With `retained`, each one's options say whether retained messages are sent."""
        for each in subscriptions:
            options = each.options
            if not retained:
                options = options & ~codec.RETAIN_HANDLING | codec.NO_RETAINED
            self._unsent.append(codec.subscribe(each._replace(options=options), self._next_id()))

    def unsubscribe(self, filters: Iterable[bytes]) -> None:
        self._unsent += (codec.unsubscribe([topics], self._next_id()) for topics in filters)

    async def retained(self, topic: bytes) -> bytes:
        """The payload that the broker retains there, on a connection with no subscription."""
        self.wants_qos_0 = True
        self.subscribe([Subscription(topic, 0)], retained=True)
        self.unsubscribe([topic])
        await self.sync()
        arrived, self.arrived = self.arrived, []
        return next((content.payload for _, content in arrived if content.retain), b"")

    def flush(self) -> None:
        if self._unsent and self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def sync(self) -> asyncio.Future[None]:
        """A ping: done once each side has handled all that the other sent before it."""
        return self._ask(codec.PING)

    def _ask(self, packet: bytes) -> asyncio.Future[None]:
        answered = asyncio.get_running_loop().create_future()
        if self._gone.done():
            answered.set_result(None)
        else:
            self._waiting.append(answered)
        self._unsent.append(packet)
        self.flush()
        return answered

    async def leave(self, expiry_s: int | None = None) -> None:
        if self.is_open:
            self._unsent.append(codec.disconnect(expiry_s))
            self.flush()
            await asyncio.shield(self._gone)
        self.abort()

    def abort(self) -> None:
        self.is_open = False
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._gone.set_result(None)
        while self._waiting:
            self._wake()

    def _wake(self) -> None:
        if self._waiting and not (waiting := self._waiting.popleft()).done():
            waiting.set_result(None)

    def data_received(self, data: bytes) -> None:
        completions = []
        for first, body in self._splitter.split(data):
            kind = first >> 4
            if kind == codec.PUBLISH:
                if first & 6 or self.wants_qos_0:
                    content, packet_id, _ = codec.read_publish(first, body, self._version)
                    self.arrived.append((packet_id, content))
            elif kind in (codec.PUBACK, codec.PUBREC):
                self._answered(*codec.read_answer(body))
            elif kind == codec.PUBREL:
                completions.append(codec.answer(codec.PUBCOMP, codec.read_answer(body)[0]))
            elif kind == codec.PINGRESP:
                self._wake()
            elif kind == codec.UNSUBACK:
                self.had_subscription = not any(codec.read_grants(body, self._version)[1])
            elif kind == codec.CONNACK:
                self.resumed, self.objection, terms = codec.read_connack(body, self._version)
                self.keep_alive_s = terms.numbers.get(codec.SERVER_KEEP_ALIVE) or KEEP_ALIVE_S
                self.is_open = not self.objection
                self._wake()
            elif kind == codec.DISCONNECT and body and body[0] != codec.TAKEN_OVER:
                self.objection = body[0]
        if completions and self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(completions))

    def _answered(self, packet_id: int, reason: int) -> None:
        while self.unanswered:
            sent_as, message = self.unanswered.popleft()
            if sent_as == packet_id:
                if reason >= codec.FAILURE:
                    self.refused.append(message)
                return
