"""Settling copies that expire later, or earlier, than their originals."""

import asyncio
import time

import pytest

from brokerlab.listeners.amqp import ack_replay
from tests.listeners.amqp.model import Client, Listener, deaths, leads_to

RETRIED = deaths("wait")


def retry_loop():
    return Listener(work=leads_to("wait"), wait=leads_to("work", 500))


def retry(client, body, rounds=1):
    """Returns the tag of the last delivery."""
    client.publish("work", body)
    tag = client.gets(body)
    for _ in range(rounds):
        client.reject(tag)
        tag = client.gets(body, RETRIED)
    return tag


@pytest.mark.parametrize("rounds", [1, 4])
@pytest.mark.parametrize("bodies", [(b"a", b"b", b"c"), (b"same",) * 3])
def test_a_failover_keeps_only_the_retries_that_were_not_acked(rounds, bodies):
    client = Client(listener := retry_loop(), broker=1)
    acked, unsettled, waiting = bodies
    client.ack(retry(client, acked, rounds))
    retry(client, unsettled, rounds)
    client.reject(retry(client, waiting, rounds))
    client.loses_its_broker()
    left = asyncio.run(listener.fail_over())
    assert sorted(body for some in left.values() for body in some) == [unsettled, waiting]


@pytest.mark.parametrize("body", [b"before", b"another"])
def test_retries_are_followed_at_the_next_broker_after_a_failover(body):
    first = Client(listener := retry_loop(), broker=1)
    first.ack(retry(first, b"before"))
    first.loses_its_broker()
    second = Client(listener, broker=2)
    second.ack(retry(second, body))
    assert asyncio.run(listener.fail_over()) == {}


def test_retries_are_followed_before_the_listener_hears_of_the_failover():
    listener = retry_loop()
    for broker in (1, 2):
        client = Client(listener, broker)
        client.ack(retry(client, b"%d" % broker))
    assert asyncio.run(listener.fail_over()) == {}


def test_a_dead_letter_that_two_brokers_deliver_does_not_take_its_twin_along():
    listener = retry_loop()
    clients = [Client(listener, broker) for broker in (1, 2)]
    clients[0].publish("wait", b"same")
    asyncio.run(listener.replay())
    listener.broker.expire("wait")
    for client in clients:
        client.ack(client.gets(b"same", RETRIED))
    clients[0].publish("wait", b"same")
    assert asyncio.run(listener.fail_over()) == {"wait": [b"same"]}


def test_a_copy_is_followed_through_a_chain_of_delays():
    listener = Listener(work={}, long=leads_to("short", 8000), short=leads_to("work", 4000))
    client = Client(listener, broker=1)
    for body in (b"done", b"not due"):
        client.publish("long", body)
    client.ack(client.gets(b"done", deaths("short", "long")))
    assert asyncio.run(listener.fail_over()) == {"long": [b"not due"]}


def test_a_queue_that_only_a_header_names_is_left_alone():
    listener = Listener(work={}, other={"x-message-ttl": 500})
    client = Client(listener, broker=1)
    client.publish("other", b"same")
    client.ack(client.gets(b"same", deaths("other")))
    assert asyncio.run(listener.fail_over()) == {"other": [b"same"]}


def test_a_copy_is_not_given_up_while_replay_stands_still_and_its_consumer_works(monkeypatch):
    monkeypatch.setattr(ack_replay, "LATE_S", 0)
    client = Client(listener := retry_loop(), broker=1)

    async def run():
        tag = retry(client, b"slow")
        await listener.replay()
        await listener.ack_replay.upkeep(time.monotonic() + 60, up_to_date=True)
        client.ack(tag)
        await listener.replay()

    asyncio.run(run())
    assert listener.broker.bodies() == {}
    assert listener.ack_replay.is_idle


def test_a_later_round_does_not_take_the_copy_from_an_earlier_one():
    client = Client(listener := retry_loop(), broker=1)

    async def run():
        client.reject(retry(client, b"same"))
        await listener.replay()
        listener.broker.expire("wait")
        client.ack(client.gets(b"same", RETRIED))
        await listener.replay()
        assert listener.broker.bodies() == {"wait": [b"same"]}
        return await listener.fail_over()

    assert asyncio.run(run()) == {}


def test_a_copy_that_expired_before_its_original_was_acked_leaves_the_dead_letter_queue():
    client = Client(listener := Listener(work=leads_to("dead", 500), dead={}), broker=1)

    async def run():
        for body in (b"expired", b"acked", b"unsettled"):
            client.publish("work", body)
        await listener.replay()
        listener.broker.expire("work")
        client.ack(client.gets(b"acked"))
        client.gets(b"unsettled")
        return await listener.fail_over()

    assert asyncio.run(run()) == {"dead": [b"expired", b"unsettled"]}
