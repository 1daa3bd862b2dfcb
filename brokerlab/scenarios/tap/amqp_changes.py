"""Turns the AMQP methods that declare, bind, purge and delete into the history's events."""

from typing import Any

from brokerlab.formats.events import amqp
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, EXCHANGE_AUTO_DELETE
from brokerlab.protocols.amqp.codec import M
from brokerlab.scenarios.tap.amqp_arguments import binding, settings, table, text

METHODS = {
    *(M.QUEUE_DECLARE, M.QUEUE_BIND, M.QUEUE_UNBIND, M.QUEUE_PURGE, M.QUEUE_DELETE),
    *(M.EXCHANGE_DECLARE, M.EXCHANGE_BIND, M.EXCHANGE_UNBIND, M.EXCHANGE_DELETE),
}


def change(vhost: str, payload: bytes, count: int | None) -> amqp.Change:
    """The event for one of METHODS. Raises Malformed if its arguments cannot be read."""
    method, fields = codec.decode(payload)
    name = text(fields[1])
    if method == M.QUEUE_DECLARE:
        auto_delete = bool(fields[2] & AUTO_DELETE)
        return amqp.QueueDeclared(name, auto_delete, settings(table(fields[3])), vhost=vhost)
    if method == M.EXCHANGE_DECLARE:
        auto_delete, own = bool(fields[3] & EXCHANGE_AUTO_DELETE), settings(table(fields[4]), "")
        return amqp.ExchangeDeclared(name, text(fields[2]), auto_delete, own, vhost=vhost)
    if method == M.QUEUE_PURGE:
        return amqp.QueuePurged(name, count, vhost=vhost)
    if method == M.QUEUE_DELETE:
        return amqp.QueueDeleted(name, count, vhost=vhost)
    if method == M.EXCHANGE_DELETE:
        return amqp.ExchangeDeleted(name, vhost=vhost)
    found = _binding(fields, to_queue=method in (M.QUEUE_BIND, M.QUEUE_UNBIND))
    if method in (M.QUEUE_BIND, M.EXCHANGE_BIND):
        return amqp.Bound(found, vhost=vhost)
    return amqp.Unbound(found, vhost=vhost)


def _binding(fields: list[Any], *, to_queue: bool) -> amqp.Binding:
    destination, source, key = map(text, fields[1:4])
    return binding(source, destination, to_queue, key, table(fields[-1]))
