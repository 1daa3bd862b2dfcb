"""An agent's connection to RabbitMQ."""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection

from brokerlab.protocols.mark import BUILT_IN_MARK

CONNECT_TIMEOUT_S = 1
_EXCHANGE = "amq.direct"


class AmqpLink:
    """One connection, with a queue of its own: one that is left behind can take no frames."""

    def __init__(
        self,
        name: str,
        url: str,
        tls: ssl.SSLContext | None,
        on_open: Callable[[], None],
        on_frame: Callable[[bytes], None],
        on_lost: Callable[[], None],
    ) -> None:
        self._name, self._on_open, self._on_frame = name, on_open, on_frame
        self._channel: Any = None
        parameters = pika.URLParameters(url)
        if tls:
            parameters.ssl_options = pika.SSLOptions(tls, parameters.host)
        parameters.client_properties = dict([BUILT_IN_MARK])
        parameters.socket_timeout = CONNECT_TIMEOUT_S
        self._connection = AsyncioConnection(
            parameters,
            on_open_callback=self._open_channel,
            on_open_error_callback=lambda *_: on_lost(),
            on_close_callback=lambda *_: on_lost(),
            custom_ioloop=asyncio.get_running_loop(),
        )

    def _open_channel(self, connection: Any) -> None:
        connection.channel(on_open_callback=self._set_up)

    def _set_up(self, channel: Any) -> None:
        def declared(frame: Any) -> None:
            queue = frame.method.queue
            channel.queue_bind(queue, _EXCHANGE, f"tasks.{self._name}")
            channel.basic_consume(queue, delivered, auto_ack=True, callback=consuming)

        def delivered(_channel: Any, _method: Any, _properties: Any, body: bytes) -> None:
            self._on_frame(body)

        def consuming(_: object) -> None:
            self._channel = channel
            self._on_open()

        channel.add_on_close_callback(lambda *_: self.close())
        channel.queue_declare("", exclusive=True, callback=declared)

    def publish(self, to: str, body: bytes) -> None:
        if self._channel and self._channel.is_open:
            self._channel.basic_publish(_EXCHANGE, f"tasks.{to}", body)

    def close(self) -> None:
        with contextlib.suppress(pika.exceptions.ConnectionWrongStateError):
            self._connection.close()
