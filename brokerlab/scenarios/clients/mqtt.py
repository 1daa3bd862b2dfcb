"""One MQTT 5 connection. A queue is a topic, and a client that consumes has a lasting session."""

import time
from typing import Any
from urllib.parse import unquote, urlsplit

from brokerlab.brokers.mosquitto import PORT
from brokerlab.protocols.mqtt import codec
from brokerlab.scenarios.clients.session import Session, ignore


class MqttSession(Session):
    def __init__(
        self, patience_s: float, subscriber: int | None = None, qos: int = 1, window: int = 0
    ) -> None:
        """`subscriber` is the client number that names the session."""
        super().__init__(patience_s)
        self.resumed = False
        self._subscriber, self._qos, self._window = (
            subscriber,
            qos,
            min(window or codec.MAX_ID, codec.MAX_ID),
        )
        self._splitter = codec.Splitter()
        self._published = 0
        self._numbers: dict[int, int] = {}
        """By packet id."""
        self._early: list[tuple[int, bytes]] | None = []
        """A session's backlog comes with the login, before anyone listens."""
        self._leaving = False

    async def open(self, url: str) -> None:
        parts, number = urlsplit(url), self._subscriber
        await self._dial(parts, PORT)
        assert self._transport
        self.server = "{}:{}".format(*self._transport.get_extra_info("sockname"))
        client = b"brokerlab-%d" % number if number is not None else b""
        account = (unquote(each or "").encode() for each in (parts.username, parts.password))
        login, expiry_s = codec.Login(client, *account), codec.NEVER if client else 0
        asked = codec.Connect(login, clean=not client, expiry_s=expiry_s, keep_alive_s=0)
        self.resumed, reason, _ = codec.read_connack(
            await self._call(codec.connect(asked, self._window, marked=True)), codec.V5
        )
        if reason:
            raise ConnectionError(f"the login is refused with code {reason:#x}")

    async def subscribe(self, queue: str) -> None:
        request = codec.subscribe(codec.Subscription(queue.encode(), self._qos), codec.MAX_ID)
        _, (granted, *_) = codec.read_grants(await self._call(request), codec.V5)
        if granted >= codec.FAILURE:
            raise ConnectionError(f"the subscription is refused with code {granted:#x}")

    async def consume(self, queue: str, window: int) -> None:
        """A session that the broker says it has is trusted to hold the subscription."""
        if not self.resumed:
            await self.subscribe(queue)
        early, self._early = self._early or [], None
        self.write(b"".join(self._delivered(time.monotonic_ns(), *each) for each in early))

    def message(self, queue: str, body: bytes) -> bytes:
        packet_id = self._published % (codec.MAX_ID - 1) + 1
        self._published += 1
        self._numbers[packet_id] = self._published
        return codec.publish(codec.Content(queue.encode(), body, self._qos), packet_id)

    async def ping(self) -> None:
        await self._call(codec.PING)

    async def _call(self, packet: bytes) -> Any:
        self.write(packet)
        return await self._reply()

    async def _say_goodbye(self) -> None:
        self.on_delivery, self._leaving = ignore, True
        await self.ping()  # brings the last PUBRELs
        self.write(codec.disconnect())
        await self._reply()  # the broker hangs up

    def data_received(self, data: bytes) -> None:
        now, answers = time.monotonic_ns(), []
        for first, body in self._splitter.split(data):
            kind = first >> 4
            if kind == codec.PUBLISH:
                if self._early is not None:
                    self._early.append((first, body))
                elif not self._leaving:
                    answers.append(self._delivered(now, first, body))
            elif kind in (codec.PUBACK, codec.PUBREC, codec.PUBCOMP):
                packet_id, reason = codec.read_answer(body)
                if kind == codec.PUBREC and reason < codec.FAILURE:
                    answers.append(codec.answer(codec.PUBREL, packet_id))
                elif number := self._numbers.pop(packet_id, 0):
                    self.on_answer(now, number, False, reason < codec.FAILURE)
            elif kind == codec.PUBREL:
                answers.append(codec.answer(codec.PUBCOMP, codec.read_answer(body)[0]))
            elif kind == codec.DISCONNECT:
                self.abort(f"the broker disconnected with code 0x{body[:1].hex()}")
            else:
                self._replies.put_nowait(body)
        self.write(b"".join(answers))
        self.on_ready()

    def _delivered(self, now: int, first: int, body: bytes) -> bytes:
        content, packet_id, _ = codec.read_publish(first, body, codec.V5)
        self.on_delivery(now, content.payload)
        kind = codec.PUBACK if content.qos == 1 else codec.PUBREC
        return codec.answer(kind, packet_id) if content.qos else b""
