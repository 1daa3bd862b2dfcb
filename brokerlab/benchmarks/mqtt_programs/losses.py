"""Ways to make a program lose messages where no tap sees it. Each returns how many it lost.

The count is the broker's word: it is what a thief received in the subscriber's place, or what the
broker's own ACL discards.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from paho.mqtt.client import MQTTMessage

from brokerlab.benchmarks.mqtt_programs.client import FOR_EVER, V5, Client
from brokerlab.benchmarks.mqtt_programs.program import Program, Subscriber

VOID = "void"
"""The last level of the topics that the broker, unknown to the tap, keeps from a user."""

_ORDERS = "$plant/{}/orders"
_ORDER_FILTERS = (_ORDERS, "$plant/{}/#", "$plant/{}/+")


async def _subscribed(program: Program, subscriber: Subscriber) -> int:
    """Subscribe to the orders. Returns how many copies of each the broker will queue."""
    rng, client = program.rng, await program.online(subscriber)
    filters = rng.sample(_ORDER_FILTERS, rng.choice([1, 1, 2]))
    for topics in filters:
        await client.subscribe(topics.format(program.name), rng.choice([1, 2]))
        subscriber.filters.add(topics.format(program.name))
    return len(filters) if subscriber.version == V5 else 1


async def _publish(program: Program, topic: str = _ORDERS, qos: int | None = None) -> int:
    rng = program.rng
    expiry_s, number = rng.choice([0, 900]), rng.randint(1, 6)
    messages = program.messages(topic, number, qos or rng.choice([1, 2]), expiry_s=expiry_s)
    await program.publisher.publish(messages, aliases=rng.random() < 0.3)
    return number


async def _thief(
    program: Program, client_id: str, clean: bool, acks: Callable[[MQTTMessage], bool] | None = None
) -> Client:
    thief, setting = Client(client_id, V5, clean, acks), program.setting
    return await thief.connect(setting.unseen, setting.owner, 0 if clean else FOR_EVER)


async def _comes_back(program: Program, subscriber: Subscriber) -> None:
    """Half of the time. Otherwise it is for the drain to find what is missing."""
    if program.rng.random() < 0.5:
        await _subscribed_again(program, subscriber)


async def _subscribed_again(program: Program, subscriber: Subscriber) -> None:
    known = sorted(subscriber.filters)
    topics = program.rng.choice(
        [*known, _ORDERS.format(program.name)] if subscriber.client_id else known
    )
    client = await program.connect(subscriber)
    await client.subscribe(topics, 1)
    await _publish(program)
    await client.catch_up()
    await program.leave(subscriber)


async def steal(program: Program) -> int:
    """A thief resumes a session while its client is away, and takes some of its messages."""
    subscriber = program.new_subscriber(FOR_EVER)
    copies = await _subscribed(program, subscriber)
    await program.leave(subscriber)
    number = await _publish(program, qos=1)
    chosen = set(program.rng.sample(range(number), program.rng.randint(1, number)))
    seen = Counter[str]()

    def acks(message: MQTTMessage) -> bool:
        seen[message.topic] += 1
        return (seen[message.topic] - 1) // copies in chosen

    thief = await _thief(program, subscriber.client_id, False, acks)
    await thief.catch_up()
    await thief.disconnect()
    assert len(thief.received) == number * copies
    await _comes_back(program, subscriber)
    return len(chosen)


async def erase(program: Program) -> int:
    """A clean start by a stranger erases a session. Its subscriptions still owe what follows."""
    subscriber = program.new_subscriber(FOR_EVER)
    await _subscribed(program, subscriber)
    await program.leave(subscriber)
    lost = await _publish(program) if program.rng.random() < 0.7 else 0
    await (await _thief(program, subscriber.client_id, clean=True)).disconnect()
    lost += await _publish(program)
    await _comes_back(program, subscriber)
    return lost


async def discard(program: Program) -> int:
    """The broker silently keeps messages from a subscriber that is connected."""
    subscriber = program.new_subscriber(
        program.rng.choice([0, FOR_EVER]), program.setting.restricted
    )
    client = await program.online(subscriber)
    await client.subscribe(f"$plant/{program.name}/+", 1)
    lost = await _publish(program, "$plant/{}/" + VOID)
    if program.rng.random() < 0.5:
        await _publish(program)
    await client.catch_up()
    await program.leave(subscriber)
    return lost


async def join_group(program: Program) -> int:
    """A thief joins a shared group, and keeps its share."""
    group = "$share/workers/" + _ORDERS.format(program.name).removeprefix("$")
    members = [program.new_subscriber(0, program.setting.owner) for _ in range(2)]
    thief = await _thief(program, f"{program.name}-thief", clean=True)
    clients = [thief, *[await program.online(member) for member in members]]
    for client in clients:
        await client.subscribe(group, 1)
    for _ in clients:  # The members take turns, so the thief gets at least one.
        await _publish(program, _ORDERS.removeprefix("$"))
    for client in clients:
        await client.catch_up()
    await thief.disconnect()
    for member in members:
        await program.leave(member)
    return len(thief.received)


PLANTS: tuple[Callable[[Program], Awaitable[int]], ...] = (steal, erase, discard, join_group)


async def crash(program: Program, loses: bool, barrier: asyncio.Barrier) -> tuple[int, int]:
    """Live through the death of a broker that keeps nothing. Returns the lost and the missed.

    The broker is killed and started again between the two waits at the barrier.
    """
    rng = program.rng
    is_persistent = loses or rng.random() < 0.3
    subscriber = program.new_subscriber(FOR_EVER if is_persistent else 0)
    await _subscribed(program, subscriber)
    await _publish(program)
    await (await program.online(subscriber)).catch_up()
    queued = 0
    if loses and rng.random() < 0.5:
        await program.leave(subscriber)
        queued = await _publish(program)
    await barrier.wait()
    await barrier.wait()
    for client in filter(None, [subscriber.client, program.publisher]):
        await client.closed.wait()
    subscriber.client = None
    await program.connect_publisher(program.setting.owner)
    meanwhile = await _publish(program) if loses or not is_persistent else 0
    await _subscribed_again(program, subscriber)
    await program.publisher.disconnect()
    return (queued + meanwhile, 0) if is_persistent else (0, meanwhile)
