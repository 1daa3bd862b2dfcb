"""Runs a drawn program against a broker with pika, in two parts with a pause between them."""

import contextlib
import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

import pika
from pika.exceptions import NackError, UnroutableError

from brokerlab.benchmarks.amqp_programs.design import (
    KEYS,
    LONG_MS,
    SHORT_MS,
    Binding,
    Design,
    Queue,
    draw_headers,
)

SERIAL = "serial"
"""The header that numbers a program's messages, for the audit. The tap matches without it."""
_TTLS_OVER_S = 5 * SHORT_MS / 1000


@contextlib.contextmanager
def connect(url: str, vhost: str) -> Iterator[Any]:
    """A channel on a new connection."""
    address = url.replace("/%2F", f"/{quote(vhost, safe='')}")
    with pika.BlockingConnection(pika.URLParameters(f"{address}?heartbeat=0")) as connection:
        yield connection.channel()


class Program:
    def __init__(self, design: Design, chance: random.Random, url: str) -> None:
        self.design, self._chance, self._url = design, chance, url
        self.accepted: set[int] = set()
        """The serials of the messages that were confirmed, or sent with no wish to know."""
        self.server_named: dict[str, str] = {}
        self.forgotten: list[int] = []
        """The serials that it sent to a binding that a fault had erased."""
        self._sent = 0

    def first_part(self) -> None:
        """Declare, publish and consume. It leaves a backlog in its first queue, at least."""
        design, chance = self.design, self._chance
        with self._publishing() as channel:
            self._declare(channel)
            for _ in range(chance.randint(2, 4)):
                for _ in range(chance.randint(3, 10)):
                    self._publish_anywhere(channel)
                if not design.has_races:
                    self._await_routing(channel)
                self._act(channel)
            if design.has_races and design.assurance == "confirms" and chance.random() < 0.3:
                self._race(channel)
            for queue in design.queues:
                if queue.kind == "quorum":
                    self._consume(channel.connection, queue, ["requeue"], most=1000)
                elif queue.kind == "auto-delete":
                    channel.basic_cancel(channel.basic_consume(queue.name, lambda *_: None))
            for _ in range(3):
                self._publish(channel, "", design.queues[0].name)
            self._await_routing(channel)
        if design.has_races:
            time.sleep(_TTLS_OVER_S)

    def second_part(self, *, after_fault: bool) -> None:
        """Consume, purge or delete some of what is left."""
        design, chance = self.design, self._chance
        with self._publishing() as channel:
            queues = [queue for queue in design.queues if not queue.is_temporary]
            for queue in queues:
                self._declare_queue(channel, queue)
            if after_fault and not design.is_durable and chance.random() < 0.3:
                self.forgotten = [self._sent]
                self._publish(channel, "amq.direct", design.name)
            for queue in queues:
                action = chance.choice(["leave", "leave", "consume", "purge", "delete"])
                if action == "consume":
                    self._consume(channel.connection, queue, ["ack"], most=chance.randint(1, 30))
                elif action == "purge":
                    channel.queue_purge(queue.name)
                elif action == "delete" and queue.kind not in ("dead", "waiting"):
                    channel.queue_delete(queue.name)

    @contextlib.contextmanager
    def _publishing(self) -> Iterator[Any]:
        with connect(self._url, self.design.vhost) as channel:
            if self.design.assurance == "confirms":
                channel.confirm_delivery()
            elif self.design.assurance == "transactions":
                channel.tx_select()
            yield channel

    def _await_routing(self, channel: Any) -> None:
        """A broker answers a channel only once it has routed what that channel sent before."""
        channel.queue_declare(self.design.queues[0].name, passive=True)

    def _name(self, name: str) -> str:
        return self.server_named.get(name, name)

    def _declare(self, channel: Any) -> None:
        design = self.design
        for name, kind, arguments in design.exchanges:
            channel.exchange_declare(name, kind, durable=design.is_durable, arguments=arguments)
        for queue in design.queues:
            self._declare_queue(channel, queue)
        for binding in design.bindings:
            self._bind(channel, binding, undo=False)
        channel.queue_bind(design.queues[0].name, "amq.direct", design.name)

    def _declare_queue(self, channel: Any, queue: Queue) -> None:
        if queue.kind == "exclusive":
            answer = channel.queue_declare("", exclusive=True, arguments=queue.arguments)
            self.server_named[queue.name] = answer.method.queue
            return
        durable = self.design.is_durable or queue.kind == "quorum"
        auto_delete = queue.kind == "auto-delete"
        channel.queue_declare(
            queue.name, durable=durable, auto_delete=auto_delete, arguments=queue.arguments
        )

    def _bind(self, channel: Any, binding: Binding, *, undo: bool) -> None:
        if binding.to_queue:
            method = channel.queue_unbind if undo else channel.queue_bind
        else:
            method = channel.exchange_unbind if undo else channel.exchange_bind
        method(self._name(binding.destination), binding.source, binding.key, binding.arguments)

    def _publish_anywhere(self, channel: Any) -> None:
        design, chance = self.design, self._chance
        headers = draw_headers(chance)
        if chance.random() < 0.25:
            names = [self._name(q.name) for q in design.queues if q.kind not in ("dead", "waiting")]
            exchange, keys = "", names
        else:
            exchange, keys = chance.choice(design.exchanges).name, list(KEYS)
        if chance.random() < 0.15:
            headers[chance.choice(["CC", "BCC"])] = chance.choices(keys, k=2)
        expiration = chance.choices([None, SHORT_MS, LONG_MS], [18, design.has_races, 1])[0]
        mandatory = design.assurance == "confirms" and chance.random() < 0.2
        self._publish(channel, exchange, chance.choice(keys), headers, expiration, mandatory)

    def _publish(
        self,
        channel: Any,
        exchange: str,
        key: str,
        headers: dict[str, Any] | None = None,
        expiration: int | None = None,
        mandatory: bool = False,
    ) -> None:
        design, serial = self.design, self._sent
        self._sent += 1
        properties = pika.BasicProperties(
            delivery_mode=2 if design.is_durable else 1,
            headers=(headers or {}) | {SERIAL: serial},
            message_id=f"{design.name}-{serial}" if design.has_ids else None,
            expiration=str(expiration) if expiration else None,
        )
        body = f"{design.name} {'tick' if design.has_equal_bodies else serial}"
        with contextlib.suppress(NackError, UnroutableError):
            channel.basic_publish(exchange, key, body, properties, mandatory)
            if design.assurance == "transactions":
                if headers and self._chance.random() < 0.2:
                    channel.tx_rollback()
                    return
                channel.tx_commit()
            self.accepted.add(serial)

    def _act(self, channel: Any) -> None:
        design, chance = self.design, self._chance
        action, queue = chance.random(), chance.choice(design.queues)
        if action < 0.2:
            self._bind(channel, chance.choice(design.bindings), undo=chance.random() < 0.7)
        elif action < 0.3:
            channel.queue_purge(self._name(queue.name))
        elif queue.kind != "auto-delete":
            answers = ["ack", "ack", "reject", "requeue", "hold"]
            self._consume(channel.connection, queue, answers, most=chance.randint(1, 8))

    def _consume(self, connection: Any, queue: Queue, answers: list[str], most: int) -> None:
        """Take messages on a channel of their own, whose close returns those that it holds."""
        # Timing decides how many come, which must not change what the program does afterwards.
        name, chance = self._name(queue.name), random.Random(self._chance.random())
        must_poll = queue.kind == "quorum" or (queue.has_limit and not self.design.has_races)
        with connection.channel() as channel:
            if chance.random() < 0.5 or must_poll:
                deliveries = (channel.basic_get(name) for _ in range(most))
            else:
                channel.basic_qos(prefetch_count=chance.randint(1, 5))
                deliveries = channel.consume(name, inactivity_timeout=0.02)
            for _, (method, _, _) in zip(range(most), deliveries, strict=False):
                if not method:
                    break
                answer = chance.choice(answers)
                if answer == "ack":
                    channel.basic_ack(method.delivery_tag)
                elif answer != "hold":
                    channel.basic_nack(method.delivery_tag, requeue=answer == "requeue")

    def _race(self, channel: Any) -> None:
        """Publish while another connection binds a queue, and then empty that queue."""
        queue, key = Queue(f"{self.design.name}.race", "race", {}), f"{self.design.name}.race"
        self._declare_queue(channel, queue)
        with connect(self._url, self.design.vhost) as other, ThreadPoolExecutor(1) as pool:
            self._publish(channel, "amq.direct", key)
            binding = pool.submit(other.queue_bind, queue.name, "amq.direct", key)
            while not binding.done():
                self._publish(channel, "amq.direct", key)
            binding.result()
        self._publish(channel, "amq.direct", key)
        while channel.basic_get(queue.name, auto_ack=True)[0]:
            pass
