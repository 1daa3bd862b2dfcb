"""The uplink to RabbitMQ."""

import ssl
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop

from brokerlab.protocols.mark import BUILT_IN_MARK
from brokerlab.systems.election.agents.relay import UplinkEvents

RECONNECT_S = 0.01
CONNECT_TIMEOUT_S = 2

_PERSISTENT = pika.BasicProperties(delivery_mode=2)


class AmqpUplink:
    """A gateway's connection. It stays open while the gateway sleeps, so a takeover is quick."""

    def __init__(
        self, loop: IOLoop, url: str, tls: ssl.SSLContext | None, queue: str, events: UplinkEvents
    ) -> None:
        self._loop, self._queue, self._events = loop, queue, events
        self._probing = False
        self._parameters = pika.URLParameters(url)
        if tls:
            self._parameters.ssl_options = pika.SSLOptions(tls, self._parameters.host)
        # A tap on this host must leave it out: the sensors record their readings.
        self._parameters.client_properties = dict([BUILT_IN_MARK])
        self._parameters.socket_timeout = CONNECT_TIMEOUT_S
        self._parameters.stack_timeout = 5 * CONNECT_TIMEOUT_S
        self._channel: Any = None
        self._published = 0
        self._ids: dict[int, bytes] = {}
        """By delivery tag."""
        self._connect()

    def publish(self, id_: bytes, reading: bytes) -> bool:
        if not (self._channel and self._channel.is_open):
            return False
        self._published += 1
        self._ids[self._published] = id_
        # Mandatory, or a broker that lacks the queue would confirm what it dropped.
        self._channel.basic_publish("", self._queue, reading, _PERSISTENT, mandatory=True)
        return True

    def probe(self) -> None:
        if self._channel and self._channel.is_open and not self._probing:
            self._probing = True
            self._channel.queue_declare(self._queue, passive=True, callback=self._probed)

    def _probed(self, _: object) -> None:
        self._probing = False
        self._events.probe_answered()

    def _settled(self, frame: Any) -> None:
        answer = frame.method
        tags = [answer.delivery_tag]
        if answer.multiple:
            tags = [tag for tag in self._ids if tag <= answer.delivery_tag]
        ids = [self._ids.pop(tag) for tag in tags if tag in self._ids]
        self._events.answered(ids, isinstance(answer, pika.spec.Basic.Ack))

    def _connect(self) -> None:
        def opened(connection: Any) -> None:
            connection.channel(on_open_callback=self._set_up)

        pika.SelectConnection(
            self._parameters,
            on_open_callback=opened,
            on_open_error_callback=self._lost,
            on_close_callback=self._lost,
            custom_ioloop=self._loop,
        )

    def _set_up(self, channel: Any) -> None:
        def start_over(*_: object) -> None:
            self._forget()
            if channel.connection.is_open:
                channel.connection.close()

        def ready(_: object) -> None:
            self._channel, self._published = channel, 0
            self._probing = False
            self._events.connected()

        channel.add_on_close_callback(start_over)
        channel.add_on_return_callback(start_over)
        channel.queue_declare(self._queue, durable=True, callback=lambda _: None)
        channel.confirm_delivery(self._settled, callback=ready)

    def _forget(self) -> None:
        ids, self._channel, self._ids = self._ids, None, {}
        self._events.answered(ids.values(), False)

    def _lost(self, *_: object) -> None:
        self._forget()
        self._loop.call_later(RECONNECT_S, self._connect)
