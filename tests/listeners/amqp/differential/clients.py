"""One small interface over three client libraries.

A delivery is (tag, routing key, body, the publisher's headers, priority, message id).
"""

import contextlib
import json
import socket
import subprocess
import warnings
from pathlib import Path
from urllib.parse import urlsplit

import amqp
import pika

NODE_CLIENT = Path(__file__).with_name("amqplib_client.js")


def _delivery(tag, key, body, headers, priority, message_id):
    own = {name: value for name, value in (headers or {}).items() if name in ("n", "big", "deep")}
    text = body if isinstance(body, str) else bytes(body).decode()
    shown = text if len(text) < 50 else f"{len(text)} times {set(text)}"
    return tag, key, shown, json.dumps(own, sort_keys=True), priority, message_id


class _Python:
    """The calls that pika and py-amqp spell alike."""

    def declare_exchange(self, name, kind):
        self.channel.exchange_declare(name, kind, durable=True, auto_delete=False)

    def declare_queue(self, name, arguments):
        self.channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)

    def bind(self, target, source, key, arguments, to_exchange):
        call = self.channel.exchange_bind if to_exchange else self.channel.queue_bind
        call(target, source, key, arguments=arguments)

    def unbind(self, target, source, key, arguments, to_exchange):
        call = self.channel.exchange_unbind if to_exchange else self.channel.queue_unbind
        call(target, source, key, arguments=arguments)

    def purge(self, queue):
        self.channel.queue_purge(queue)

    def delete_queue(self, queue):
        self.channel.queue_delete(queue)

    def settle(self, tag, outcome):
        if outcome == "ack":
            self.channel.basic_ack(tag)
        else:
            self.channel.basic_reject(tag, requeue=outcome == "requeue")

    def get_all(self, queue):
        return list(iter(lambda: self._get(queue), None))

    def consume(self, queue):
        got, count = [], self.sync(queue)
        tag = self._consume(queue, got)
        while len(got) < count:
            self._wait()
        self._stop(tag)
        return got + self.get_all(queue)


class Pika(_Python):
    def __init__(self, url):
        with warnings.catch_warnings(action="ignore"):
            self.connection = pika.BlockingConnection(pika.URLParameters(url + "?heartbeat=0"))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def publish(self, exchange, key, body, properties):
        try:
            self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))
        except pika.exceptions.NackError:
            return False
        return True

    def sync(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    @staticmethod
    def _read(method, found, body):
        details = found.headers, found.priority, found.message_id
        return _delivery(method.delivery_tag, method.routing_key, body, *details)

    def _get(self, queue):
        got = self.channel.basic_get(queue)
        return got[0] and self._read(*got)

    def _consume(self, queue, got):
        return self.channel.basic_consume(queue, lambda _, *one: got.append(self._read(*one)))

    def _wait(self):
        self.connection.process_data_events(1)

    def _stop(self, tag):
        self.channel.basic_cancel(tag)

    def abandon(self):
        with contextlib.suppress(OSError, AttributeError):
            self.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)


class PyAmqp(_Python):
    def __init__(self, url):
        parts = urlsplit(url)
        host = f"{parts.hostname}:{parts.port or 5672}"
        self.connection = amqp.Connection(
            host, parts.username, parts.password, confirm_publish=True
        )
        self.connection.connect()
        self.channel = self.connection.channel()

    def publish(self, exchange, key, body, properties):
        renamed = {k.replace("headers", "application_headers"): v for k, v in properties.items()}
        try:
            self.channel.basic_publish(amqp.Message(body.encode(), **renamed), exchange, key)
        except amqp.exceptions.MessageNacked:
            return False
        return True

    def sync(self, queue):
        return self.channel.queue_declare(queue, passive=True).message_count

    @staticmethod
    def _read(message):
        details = map(message.properties.get, ("application_headers", "priority", "message_id"))
        key = message.delivery_info["routing_key"]
        return _delivery(message.delivery_tag, key, message.body, *details)

    def _get(self, queue):
        message = self.channel.basic_get(queue)
        return message and self._read(message)

    def _consume(self, queue, got):
        return self.channel.basic_consume(queue, callback=lambda one: got.append(self._read(one)))

    def _wait(self):
        self.connection.drain_events(timeout=30)

    def _stop(self, tag):
        self.channel.basic_cancel(tag)

    def abandon(self):
        self.connection.collect()


class Amqplib:
    """Node's amqplib, in a process that takes a call a line."""

    def __init__(self, url):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(["node", NODE_CLIENT], **pipes)
        self._call("connect", url)

    def _call(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def __getattr__(self, name):
        return lambda *arguments: self._call(name, *arguments)

    def get_all(self, queue):
        return [_delivery(*one) for one in self._call("get_all", queue)]

    def consume(self, queue):
        return [_delivery(*one) for one in self._call("consume", queue)]

    def abandon(self):
        self._process.kill()
        self._process.communicate()


CLIENTS = (Pika, PyAmqp, Amqplib)
