"""The socket between the lab and each agent. It crosses no link, so only a death breaks it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from brokerlab.systems.scheduling.logic.host import Setup
from brokerlab.systems.scheduling.logic.messages import Message, ToDispatcher, ToSource
from brokerlab.systems.scheduling.logic.routes import Cable

_LENGTH_BYTES = 4


class Orders(Message):
    """The answer to `Join`."""

    setup: Setup
    incarnation: int
    """Greater than that of any agent before it."""
    is_site: bool
    cables: list[Cable]
    switches: list[str]
    addresses: dict[str, str]
    history: str
    user_file: str | None
    commands: dict[int, list[str]]
    """By workload."""
    variables: dict[str, str]
    """For those commands."""


class Zero(Message):
    at: int
    """Time zero on the monotonic clock, which all hosts share."""


class Stop(Message):
    pass


class Join(Message):
    name: str


class Ready(Message):
    """It is connected to the cluster. The centre has also heard from every worker."""


class Moving(Message):
    """A task runs here, or data flows."""


class Crashed(Message):
    cause: str


ToAgent = Orders | Zero | Stop | ToDispatcher
ToLab = Join | Ready | Moving | Crashed | ToSource


def write(writer: asyncio.StreamWriter, message: Message) -> None:
    if not writer.is_closing():
        body = msgspec.msgpack.encode(message)
        writer.write(len(body).to_bytes(_LENGTH_BYTES) + body)


async def read(reader: asyncio.StreamReader, kinds: Any) -> AsyncIterator[Any]:
    """The messages, until the other end has gone."""
    decode = msgspec.msgpack.Decoder(kinds).decode
    try:
        while True:
            length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
            yield decode(await reader.readexactly(length))
    except (asyncio.IncompleteReadError, ConnectionError):
        return
