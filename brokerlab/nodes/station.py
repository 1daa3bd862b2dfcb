"""One node on one UDP socket."""

import contextlib
import math
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from brokerlab.formats.events.log import EventLog
from brokerlab.nodes import messages
from brokerlab.nodes.node import Node
from brokerlab.nodes.records import NodeState

BUFFER_BYTES = 1 << 21
BATCH = 256
"""Datagrams read in one go, so that a flood cannot delay a node's timers."""
_RECEIVE_BUFFER_FORCE = 33


class AddressBook(NamedTuple):
    """How a system's names map to IP addresses. Each function returns None for a stranger."""

    port: int
    address_of: Callable[[str], str | None]
    name_at: Callable[[str], str | None]


def listen(address: str, port: int) -> socket.socket:
    handle = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    handle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    with contextlib.suppress(PermissionError):  # Only real root may pass the machine's maximum.
        handle.setsockopt(socket.SOL_SOCKET, _RECEIVE_BUFFER_FORCE, BUFFER_BYTES)
    handle.bind((address, port))
    handle.setblocking(False)
    return handle


def waiting(handle: socket.socket, limit: int = BATCH) -> Iterator[tuple[bytes, tuple[str, int]]]:
    with contextlib.suppress(BlockingIOError):
        for _ in range(limit):
            yield handle.recvfrom(2048)


def send(handle: socket.socket, datagram: bytes, address: str, port: int) -> None:
    with contextlib.suppress(OSError):  # A cut link or a full queue is one more lost message.
        handle.sendto(datagram, (address, port))


class Station:
    """A node's socket. It drops what it is sent until `switch_on`."""

    def __init__(self, name: str, addresses: AddressBook, events: EventLog) -> None:
        self.name = name
        self.address = addresses.address_of(name) or ""
        self.socket = listen(self.address, addresses.port)
        self.node: Node | None = None
        self.sent: list[tuple[int, str, int, int]] = []
        """Time, name, messages and bytes, for the agent to write out in batches."""
        self._addresses, self._events = addresses, events
        self._parts = messages.Parts()
        self._state: dict[str, Any] = {}

    def switch_on(self, node: Node) -> None:
        self.node, self._state = node, {}
        node.now = time.monotonic()
        node.start()
        self.flush()

    def switch_off(self) -> None:
        self.node = None

    def read(self) -> None:
        for datagram, (address, port) in waiting(self.socket):
            self.take(datagram, address, port)

    def take(self, datagram: bytes, address: str, port: int) -> None:
        sender = self._addresses.name_at(address)
        payload = self._parts.join(sender, datagram) if sender else None
        if sender and payload and (message := messages.decode(payload)):
            self.deliver(sender, *message)

    def deliver(self, sender: str, kind: str, fields: dict[str, Any]) -> None:
        if self.node:
            self.node.receive(time.monotonic(), sender, kind, fields)
            self.flush()

    def advance(self, now: float) -> float:
        """Do what is due, and return when something next is."""
        if not self.node:
            return math.inf
        if self.node.due <= now:
            self.node.advance(now)
            self.flush()
        return self.node.due

    def flush(self) -> None:
        assert self.node
        if outbox := self.node.outbox:
            self.node.outbox = []
            size = sum(len(payload) for _, payload in outbox)
            self.sent.append((time.monotonic_ns(), self.name, len(outbox), size))
            for to, payload in outbox:
                if to != self.name and (address := self._addresses.address_of(to)):
                    for datagram in self._parts.split(payload):
                        send(self.socket, datagram, address, self._addresses.port)
        if (state := self.node.state()) != self._state:
            self._state = state
            self._events.write(NodeState(self.name, state))
            self.changed()

    def changed(self) -> None:
        """The node's state has changed."""
