"""Reduces AMQP's arguments, headers and definitions to what routing needs, without secrets."""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from brokerlab.brokers.definitions import Definitions
from brokerlab.formats.events import amqp
from brokerlab.formats.events.log import Event
from brokerlab.protocols.amqp import codec

_SETTINGS = [field.encode_name for field in msgspec.structs.fields(amqp.Settings)]


def text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def table(encoded: bytes) -> dict[str, object]:
    return {text(name): _value(value) for name, value in codec.table(encoded).items()}


def _value(encoded: bytes) -> object:
    kind, data = encoded[:1], encoded[1:]
    if kind in b"bsIlLBui":
        return int.from_bytes(data, signed=kind not in b"Bui")
    if kind in b"fd":
        return struct.unpack(f"!{kind.decode()}", data)[0]
    if kind in b"Sx":
        return text(data[4:])
    if kind == b"A":
        return [_value(each) for each in codec.array(data[4:])]
    if kind == b"F":
        return table(data[4:])
    if kind == b"t":
        return data != b"\0"
    return None if kind == b"V" else encoded


def _hash(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # RabbitMQ compares numbers by value
    return hashlib.sha256(repr(value).encode()).hexdigest()[: amqp.HASH_DIGITS]


def hashed_headers(headers: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(_hash(name), _hash(value)) for name, value in headers.items()]


def settings(arguments: Mapping[str, object], prefix: str = "x-") -> amqp.Settings:
    """A queue's arguments have the prefix. An exchange's and a policy's keys have none."""
    known: dict[str, object] = {}
    for name in _SETTINGS:
        entry = {name: arguments.get(prefix + name)}
        try:
            msgspec.convert(entry, amqp.Settings)
        except msgspec.ValidationError:
            continue  # the broker refuses it, or ignores it for this type of queue
        known |= entry
    return msgspec.convert(known, amqp.Settings)


def binding(
    source: str, destination: str, to_queue: bool, key: str, arguments: Mapping[str, object]
) -> amqp.Binding:
    match = str(arguments.get("x-match", "all"))
    if match not in ("any", "all-with-x", "any-with-x"):
        match = "all"
    headers = tuple(
        _hash(name) + ("" if value is None else _hash(value))
        for name, value in sorted(arguments.items())
        if name != "x-match" and (match.endswith("-with-x") or not name.startswith("x-"))
    )
    every = _hash(sorted(arguments.items())) if arguments else ""
    return amqp.Binding(source, destination, to_queue, key, every, match, headers)


def from_definitions(definitions: Definitions) -> Iterator[Event]:
    """The events that a program would have caused by declaring the same, and the policies."""
    content: dict[str, Any] = definitions.model_dump()
    for each in content["vhosts"]:
        if kind := (each | (each.get("metadata") or {})).get("default_queue_type"):
            yield amqp.DefaultQueueType(each["name"], kind)
    for each in content["exchanges"]:
        kind, own = each.get("type", "direct"), settings(each.get("arguments") or {}, "")
        auto_delete = bool(each.get("auto_delete"))
        yield amqp.ExchangeDeclared(each["name"], kind, auto_delete, own, vhost=each["vhost"])
    for each in content["queues"]:
        own = settings({"x-queue-type": each.get("type")} | (each.get("arguments") or {}))
        auto_delete = bool(each.get("auto_delete"))
        yield amqp.QueueDeclared(each["name"], auto_delete, own, vhost=each["vhost"])
    for each in content["bindings"]:
        ends = each.get("source", ""), each.get("destination", "")
        to_queue, key = each.get("destination_type") != "exchange", each.get("routing_key", "")
        found = binding(*ends, to_queue, key, each.get("arguments") or {})
        yield amqp.Bound(found, vhost=each["vhost"])
    for each in content["policies"]:
        yield _policy(each["vhost"], each, is_operators=False)
    for each in content.get("parameters") or []:
        if each.get("component") == "operator_policy":
            yield _policy(each["vhost"], dict(each["value"]), is_operators=True)


def _policy(vhost: str, policy: dict[str, Any], *, is_operators: bool) -> amqp.Policy:
    pattern, apply_to = policy.get("pattern", ""), policy.get("apply-to", "all")
    own = settings(dict(policy.get("definition") or {}), "")
    return amqp.Policy(vhost, pattern, apply_to, int(policy.get("priority", 0)), is_operators, own)
