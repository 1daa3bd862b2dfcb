"""An agent's way to the cluster: one connection at a time, replaced when it breaks or stalls."""

import asyncio
import os
import ssl
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

_RECONNECT_S = 0.1


class Link(Protocol):
    def publish(self, to: str, body: bytes) -> None: ...
    def close(self) -> None: ...


class ClusterLink:
    """What is published while there is no connection is dropped."""

    def __init__(
        self,
        name: str,
        timeout_s: float,
        on_open: Callable[[], None],
        on_frame: Callable[[bytes], None],
    ) -> None:
        self._name, self._timeout_s = name, timeout_s
        self._on_open, self._on_frame = on_open, on_frame
        self._url, authority = os.environ["BROKERLAB_URL"], os.environ.get("BROKERLAB_CA")
        self._tls = ssl.create_default_context(cafile=authority) if authority else None
        self._link: Link | None = None
        self._generation = 0
        self._connect()

    def publish(self, to: str, body: bytes) -> None:
        if self._link:
            self._link.publish(to, body)

    def check(self) -> None:
        """Call this often. An empty frame to itself shows whether a quiet connection lives."""
        quiet_s = time.monotonic() - self._heard_at
        if quiet_s > self._timeout_s:
            self._on_lost(self._generation)
        elif quiet_s > self._timeout_s / 2:
            self.publish(self._name, b"")

    def excuse_silence(self) -> None:
        self._heard_at = time.monotonic()

    def _connect(self) -> None:
        kind = _link_class(self._url)
        self.excuse_silence()
        on_lost = partial(self._on_lost, self._generation)
        self._link = kind(self._name, self._url, self._tls, self._opened, self._received, on_lost)

    def _opened(self) -> None:
        self.excuse_silence()
        self._on_open()

    def _received(self, body: bytes) -> None:
        self.excuse_silence()
        if body:
            self._on_frame(body)

    def _on_lost(self, generation: int) -> None:
        if self._link and generation == self._generation:
            link, self._link, self._generation = self._link, None, generation + 1
            link.close()
            asyncio.get_running_loop().call_later(_RECONNECT_S, self._connect)


def _link_class(url: str) -> Callable[..., Link]:
    """Each agent imports one client library only."""
    if url.startswith("amqp"):
        from brokerlab.systems.scheduling.lab.amqp import AmqpLink

        return AmqpLink
    from brokerlab.systems.scheduling.lab.mqtt import MqttLink

    return MqttLink
