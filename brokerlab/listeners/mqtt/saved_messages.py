"""A copy's messages as a file of JSON lines, and publishing such a file again."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import IO, Annotated, Literal
from urllib.parse import unquote, urlsplit

import msgspec

from brokerlab.brokers.mosquitto import PORT
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.logins import made_up_id
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.listeners.mqtt.state import State
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Connect, Content, Login

BATCH = 500
ANSWER_S = 30.0


class SavedMessage(msgspec.Struct, kw_only=True):
    protocol: Literal["mqtt"]
    version: Literal[1]
    topic: str
    payload: bytes
    qos: Annotated[int, msgspec.Meta(ge=0, le=2)]
    retain: bool = False
    """It was its topic's retained message."""
    properties: bytes = b""
    """As MQTT 5 encodes them."""
    expires_unix_s: float | None = None
    clients: list[str] = []
    """Those that were owed it."""


def save(file: IO[bytes], state: State, retained: list[Content]) -> int:
    """Write each message once, however many sessions are owed it. Returns how many."""
    clients: dict[Message, list[str]] = {}
    for client, session in state.sessions.items():
        for _, owed in session.backlog():
            clients.setdefault(owed.message, []).append(client.decode())
    kept = [Message(content, None, at=state.now) for content in retained]
    for message in (*clients, *kept):
        topic, payload, qos, _, properties, expiry_s = message.content
        saved = SavedMessage(
            protocol="mqtt",
            version=1,
            topic=topic.decode(),
            payload=payload,
            qos=qos,
            retain=message not in clients,
            properties=properties,
            expires_unix_s=time.time() + message.at - state.now + expiry_s if expiry_s else None,
            clients=clients.get(message, []),
        )
        file.write(msgspec.json.encode(saved) + b"\n")
    return len(clients) + len(kept)


def republish(lines: Iterable[bytes | str], url: str) -> int:
    """Publish saved messages to an `mqtt://` URL, and return how many the broker took.

    It leaves out those that have expired, and a retained one whose topic has another by now.
    Raises BadInput before anything is sent, or CannotRun.
    """
    host, port, login = _read_url(url)
    messages = [_read_line(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    try:
        return asyncio.run(_publish(messages, host, port, login))
    except TimeoutError:
        raise CannotRun(f"{host}:{port} did not answer within {ANSWER_S:g} s") from None
    except Diverged:
        raise CannotRun(f"cannot connect to {host}:{port}") from None


def _read_url(url: str) -> tuple[str, int, Login]:
    expected = "expected a URL like mqtt://USER:PASSWORD@ADDRESS:1883"
    try:
        parts = urlsplit(url)
        port = parts.port or PORT
    except ValueError:
        raise BadInput(expected) from None
    if parts.scheme != "mqtt" or not parts.hostname:
        raise BadInput(expected)
    user, password = (
        None if each is None else unquote(each).encode()
        for each in (parts.username, parts.password)
    )
    return parts.hostname, port, Login(made_up_id(), user, password)


def _read_line(line: bytes | str, number: int) -> SavedMessage:
    try:
        saved = msgspec.json.decode(line, type=SavedMessage)
        codec.checked_topic(saved.topic.encode())
    except (msgspec.DecodeError, UnicodeError, codec.Malformed) as error:
        raise BadInput(f"line {number} is not a saved MQTT message: {error}") from None
    return saved


async def _publish(messages: list[SavedMessage], host: str, port: int, login: Login) -> int:
    connection = await asyncio.wait_for(BrokerConnection.dial(host, port), ANSWER_S)
    taken = 0
    try:
        if not await asyncio.wait_for(connection.log_in(Connect(login)), ANSWER_S):
            raise CannotRun(f"{host}:{port} refuses the login (code {connection.objection:#x})")
        for start in range(0, len(messages), BATCH):
            async with asyncio.timeout(ANSWER_S):
                sent = [await _send(connection, each) for each in messages[start : start + BATCH]]
                await connection.sync()
            if connection.refused:
                topic = connection.refused[0].content.topic.decode()
                raise CannotRun(f"{host}:{port} refuses {topic!r}, after {taken} messages or more")
            if not connection.is_open:
                raise CannotRun(f"{host}:{port} hung up, after {taken} messages or more")
            taken += sum(sent)
        await asyncio.wait_for(connection.leave(), ANSWER_S)
    finally:
        connection.abort()
    return taken


async def _send(connection: BrokerConnection, saved: SavedMessage) -> bool:
    topic, left_s = saved.topic.encode(), 0
    if saved.expires_unix_s is not None:
        left_s = math.ceil(saved.expires_unix_s - time.time())
        if left_s <= 0:
            return False
    if saved.retain and await connection.retained(topic):
        return False
    content = Content(topic, saved.payload, saved.qos, saved.retain, saved.properties, left_s)
    connection.publish(Message(content, None), content)
    return True
