"""One machine on one UDP socket."""

import contextlib
import math
import socket
import time
from collections.abc import Iterator
from typing import Any

from brokerlab.election import wire
from brokerlab.election.machine import Gateway, Node
from brokerlab.formats.events.log import EventLog

BUFFER_BYTES = 1 << 21
BATCH = 256
"""Datagrams read in one go, so that a flood cannot keep a leader from its heartbeats."""
_RECEIVE_BUFFER_FORCE = 33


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
    """It is off, and drops what it is sent, until `switch_on`."""

    def __init__(self, name: str, events: EventLog) -> None:
        self.name = name
        self.address = wire.address_of(name) or ""
        self.socket = listen(self.address, wire.CONTROL_PORT)
        self.node: Node | None = None
        self.sent: list[tuple[int, str, int, int]] = []
        """Time, name, messages and bytes, for the agent to write out in batches."""
        self._events = events
        self._parts = wire.Parts()
        self._state: dict[str, Any] = {}

    def switch_on(self, node: Node) -> None:
        self.node, self._state = node, {}
        node.now = time.monotonic()
        node.start()
        self.flush()

    def switch_off(self) -> None:
        self.node = None

    def resign(self) -> None:
        if isinstance(self.node, Gateway):
            self.node.resign()
            self.flush()
        self.switch_off()

    def read(self) -> None:
        for datagram, (address, port) in waiting(self.socket):
            self.take(datagram, address, port)

    def take(self, datagram: bytes, address: str, port: int) -> None:
        sender = wire.name_at(address)
        payload = self._parts.join(sender, datagram) if sender else None
        if sender and payload and (message := wire.decode(payload)):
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
                if to != self.name and (address := wire.address_of(to)):
                    for datagram in self._parts.split(payload):
                        send(self.socket, datagram, address, wire.CONTROL_PORT)
        if (state := self.node.state()) != self._state:
            self._state = state
            self._events.emit("node-state", node=self.name, state=state)
            self.changed()

    def changed(self) -> None:
        """The node's state has changed."""
