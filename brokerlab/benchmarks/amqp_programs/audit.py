"""Learns the truth from the broker itself, on a host that has no tap, and plants losses there."""

import random
from collections import Counter, defaultdict
from typing import Any

from brokerlab.benchmarks.amqp_programs.design import SHORT_MS
from brokerlab.benchmarks.amqp_programs.program import SERIAL, Program

Contents = Counter[tuple[str, int]]
"""Messages by queue and serial."""

_FIREHOSE = "firehose"


def open_firehose(channel: Any) -> None:
    channel.queue_declare(_FIREHOSE)
    channel.queue_bind(_FIREHOSE, "amq.rabbitmq.trace", "publish.#")


def read_firehose(channel: Any) -> dict[str, set[int]]:
    """For each queue, the serials that RabbitMQ says it routed there."""
    routed = defaultdict[str, set[int]](set)
    count = channel.queue_declare(_FIREHOSE, passive=True).method.message_count
    traces = channel.consume(_FIREHOSE, auto_ack=True)
    for _, (_, properties, _) in zip(range(count), traces, strict=False):
        for queue in properties.headers["routed_queues"]:
            routed[queue].add(properties.headers["properties"]["headers"][SERIAL])
    channel.cancel()
    return routed


def contents(channel: Any, program: Program) -> Contents:
    """What a program's queues hold. It is all put back."""
    found = Contents()
    with channel.connection.channel() as reader:
        for name in _lasting(program):
            reader.queue_declare(name, passive=True)
            while (message := reader.basic_get(name))[0]:
                found[name, message[1].headers[SERIAL]] += 1
    return found


def steal(channel: Any, program: Program, chance: random.Random) -> Contents:
    """Take some messages from the head of one of a program's queues, for good.

    At least one was accepted: if no other queue has such a message, the program's first has.
    """
    stolen, names = Contents(), _lasting(program)
    for name in chance.sample(names, len(names)):
        wanted = chance.randint(1, 4)
        while wanted and (message := channel.basic_get(name, auto_ack=True))[0]:
            serial = message[1].headers[SERIAL]
            stolen[name, serial] += 1
            if serial in program.accepted:
                wanted -= 1
        if any(serial in program.accepted for _, serial in stolen):
            break
    return stolen


def _lasting(program: Program) -> list[str]:
    """The queues that outlive its connection. It has emptied its quorum queues.

    One with a short TTL is left out: what passes through it does so because the audit looked.
    """
    return [
        each.name
        for each in program.design.queues
        if not each.is_temporary and each.kind != "quorum"
        if each.arguments.get("x-message-ttl") != SHORT_MS
    ]
