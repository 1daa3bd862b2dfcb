"""A paho client whose every step can be awaited, so that a program knows what has happened."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from brokerlab.brokers.definitions import Login
from brokerlab.scenarios.clients.buffered_paho import PING, BufferedPaho

V31, V311, V5 = paho.MQTTv31, paho.MQTTv311, paho.MQTTv5
FOR_EVER = 0xFFFFFFFF
_PATIENCE_S = 30


class Route(NamedTuple):
    """A way to a broker."""

    new_socket: Callable[[], socket.socket]
    address: tuple[str, int]
    tls: ssl.SSLContext | None


class Message(NamedTuple):
    topic: str
    body: bytes
    qos: int = 1
    retain: bool = False
    expiry_s: int = 0


def _properties(packet: int, **values: int) -> Any:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        if value:
            setattr(properties, name, value)
    return properties


class Client(asyncio.Protocol):
    """One connection. With `acks`, it acknowledges only the deliveries for which that is true."""

    def __init__(
        self,
        client_id: str,
        version: int,
        clean: bool,
        acks: Callable[[paho.MQTTMessage], bool] | None = None,
    ) -> None:
        self.received: list[paho.MQTTMessage] = []
        self.closed = asyncio.Event()
        self._is_v5, self._clean, self._acks = version == V5, clean, acks
        self._answers: asyncio.Queue[object] = asyncio.Queue()
        self._aliases: dict[str, int] = {}
        self._paho = BufferedPaho(
            client_id,
            self._answered,
            protocol=version,
            clean_session=None if self._is_v5 else clean,
            manual_ack=bool(acks),
        )
        self._paho.max_inflight_messages_set(0)
        self._paho.on_connect = self._paho.on_publish = self._answered
        self._paho.on_subscribe = self._paho.on_unsubscribe = self._answered
        self._paho.on_message = self._delivered

    async def connect(
        self,
        route: Route,
        login: Login,
        expiry_s: int = 0,
        window: int = 0,
        will: Message | None = None,
    ) -> "Client":
        loop, raw = asyncio.get_running_loop(), route.new_socket()
        raw.setblocking(False)
        await loop.sock_connect(raw, route.address)
        name = route.address[0] if route.tls else None
        self._transport, _ = await loop.create_connection(
            lambda: self, sock=raw, ssl=route.tls, server_hostname=name
        )
        self._paho.username_pw_set(login.user, login.password)
        if will:
            self._paho.will_set(will.topic, will.body, will.qos)
        terms = _properties(
            PacketTypes.CONNECT, SessionExpiryInterval=expiry_s, ReceiveMaximum=window
        )
        options: Any = {"clean_start": self._clean, "properties": terms} if self._is_v5 else {}
        self._paho.connect(route.address[0], keepalive=600, **options)
        await self._await_answers(1)
        return self

    async def subscribe(self, topics: str, qos: int, no_local: bool = False) -> None:
        if self._is_v5:
            self._paho.subscribe(topics, options=SubscribeOptions(qos, no_local))
        else:
            self._paho.subscribe(topics, qos)
        await self._await_answers(1)

    async def unsubscribe(self, topics: str) -> None:
        self._paho.unsubscribe(topics)
        await self._await_answers(1)

    async def publish(self, messages: Iterable[Message], aliases: bool = False) -> None:
        """All at once. It returns when the broker has dealt with them."""
        count = 0
        for topic, body, qos, retain, expiry_s in messages:
            alias, name = 0, topic
            if aliases and self._is_v5:
                name = "" if topic in self._aliases else topic
                alias = self._aliases.setdefault(topic, len(self._aliases) + 1)
            terms = _properties(
                PacketTypes.PUBLISH, MessageExpiryInterval=expiry_s, TopicAlias=alias
            )
            self._paho.publish(name, body, qos, retain, terms if self._is_v5 else None)
            count += 1
        await self._await_answers(count)
        await self._ping()

    async def catch_up(self) -> None:
        """Return when the broker has nothing more to deliver."""
        before = -1
        while before < len(self.received):
            before = len(self.received)
            for _ in range(3):  # A delivery at QoS 2 takes two round trips.
                await self._ping()

    async def disconnect(self) -> None:
        self._paho.disconnect()
        self._flush()
        await asyncio.wait_for(self.closed.wait(), _PATIENCE_S)

    async def abort(self) -> None:
        self._transport.abort()
        await self.closed.wait()

    async def _ping(self) -> None:
        self._transport.write(PING)
        await self._await_answers(1)

    async def _await_answers(self, count: int) -> None:
        self._flush()
        async with asyncio.timeout(_PATIENCE_S):
            for _ in range(count):
                await self._answers.get()

    def _answered(self, *details: object) -> None:
        self._answers.put_nowait(details)

    def _delivered(self, _: object, __: object, message: paho.MQTTMessage) -> None:
        self.received.append(message)
        if self._acks and self._acks(message):
            self._paho.ack(message.mid, message.qos)

    def _flush(self) -> None:
        self._paho.loop_write()
        if data := self._paho.buffers.take():
            self._transport.write(data)

    def data_received(self, data: bytes) -> None:
        self._paho.buffers.feed(data)
        while self._paho.buffers.unread and not self._paho.loop_read():
            pass
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
