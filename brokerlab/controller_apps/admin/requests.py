"""What the admin commands ask of a live controller and what it answers, and the asking end."""

import socket
import ssl
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from brokerlab.formats import channel
from brokerlab.formats.controller_config import HostAddress, Name, Weight
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.formats.units import Seconds

TIMEOUT_S = 10


class Request(BaseModel, frozen=True):
    command: Literal["status", "drain", "add", "remove", "promote"]
    broker: Name = "none"
    address: HostAddress | None = None
    weight: Weight | None = None
    grace: Seconds = 0
    force: bool = False


class BrokerStatus(BaseModel, frozen=True):
    name: str
    address: str
    weight: int
    standing: Literal["serving", "draining", "joining", "out"]
    why: str
    switch: int | None
    port: int | None
    connections: int
    bits_per_s: float
    bytes: int
    lag_ms: float | None
    spooled_bytes: int | None
    in_sync: bool = False


class Reply(BaseModel, frozen=True):
    controller: str
    active: bool
    error: str = ""
    switches: int = 0
    links: int = 0
    brokers: list[BrokerStatus] = []
    unreplicated: list[str] = []
    """The queues whose type cannot be replicated."""


def ask(address: channel.Endpoint, credentials: Path, request: Request) -> Reply:
    """The state of the cluster after the request. Raises if the controller did not carry it out."""
    context = channel.tls_context(credentials, server=False)
    try:
        with (
            socket.create_connection(address, TIMEOUT_S) as plain,
            context.wrap_socket(plain) as secured,
            secured.makefile("rb") as stream,
        ):
            secured.sendall(channel.encode(request))
            reply = next(channel.receive(stream, Reply))
    except (ssl.SSLError, StopIteration, ValueError):
        raise CannotRun(f"what listens at {address} does not share {credentials}") from None
    except OSError as error:
        cause = error.strerror or "no answer"
        raise CannotRun(f"no controller at {address} ({cause}); is it running?") from None
    if reply.error:
        raise (BadInput if reply.active else CannotRun)(reply.error)
    return reply
