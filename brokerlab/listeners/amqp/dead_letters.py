"""The queues that dead-lettering takes a message through, and how it looks in each."""

from typing import NamedTuple

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message, dropped_from


class Stop(NamedTuple):
    queue: Queue
    message: Message


def next_stops(catalog: Catalog, queue: Queue, message: Message) -> list[Stop]:
    """Where a message may go if this queue dead-letters it."""
    settings = catalog.settings(queue)
    key = settings.dead_letter_key or message.routing_key
    dead = Message(settings.dead_letter_exchange or b"", key, message.properties, message.body)
    return [Stop(target, dead) for target in catalog.dead_letter_targets(queue, key)]


def later_stops(catalog: Catalog, queue: Queue, message: Message) -> list[Stop]:
    """Where it may go if this queue dead-letters it, and each that drops messages does so too."""
    found, waiting = dict[Queue, Stop](), next_stops(catalog, queue, message)
    while waiting:
        if (stop := waiting.pop()).queue != queue and stop.queue not in found:
            found[stop.queue] = stop
            if catalog.settings(stop.queue).drops:
                waiting += next_stops(catalog, *stop)
    return list(found.values())


def upstream_first(catalog: Catalog, queues: list[Queue], sources: set[Queue]) -> list[list[Queue]]:
    """The queues in layers, each behind those of the `sources` that may dead-letter into it.

    Sources that lead in a circle come twice, as a message may be anywhere on it.
    """
    targets = {queue: catalog.dead_letter_targets(queue) - {queue} for queue in sources}
    layers, waiting = [], [queue for queue in queues if queue in sources]
    while waiting:
        fed = {target for queue in waiting for target in targets[queue]}
        if fed.issuperset(waiting):
            waiting.sort(key=lambda queue: not catalog.settings(queue).drops)
            layers += [waiting, waiting]
            break
        layers.append([queue for queue in waiting if queue not in fed])
        waiting = [queue for queue in waiting if queue in fed]
    return [*layers, [queue for queue in queues if queue not in sources]]


def earlier_stops(catalog: Catalog, queue: Queue, message: Message) -> list[Stop]:
    """The queues that passed it on to this one by themselves, the nearest first.

    A client may have written `x-death`, so only a queue that does lead here counts.
    """
    named = [
        Stop(Queue(queue.vhost, name), Message(b"", key, message.properties, message.body))
        for name, key in dropped_from(message.properties)
    ]
    found, reached = [], {queue}
    while nearest := [
        stop
        for stop in named
        if stop.queue not in reached
        and reached & catalog.dead_letter_targets(stop.queue, stop.message.routing_key)
    ]:
        found += nearest
        reached.update(stop.queue for stop in nearest)
    return found
