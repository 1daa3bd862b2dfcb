"""Failing over and catching up, with two brokers, so that the donor is always serving."""

import contextlib
import os
import threading

import pika
import pytest

from brokerlab.testbed.components.rabbitmq import RabbitMQ
from tests.listeners.amqp.rig import broker_of, deliveries, fill, numbers, running, sync, wait

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("lab"), 2) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.test():
        yield shared


@contextlib.contextmanager
def publishing(channel, queue, body):
    """Publish confirmed messages until the block ends, and list them."""
    sent, stop = [], threading.Event()

    def run():
        while not stop.wait(0.005):
            channel.basic_publish("", queue, body(len(sent)))
            sent.append(body(len(sent)))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def test_a_lagging_listener_marks_what_was_delivered_and_returned_meanwhile(rig):
    channel, queue = rig.channel("b1"), rig.name()
    fill(channel, queue, numbers(3))
    rig.lab.settle()
    frozen = rig.lab.inject("freeze", "listener-of:b2")
    for _ in range(2):
        channel.basic_get(queue)
    channel.close()
    frozen.heal()
    rig.lab.settle()
    copy = [(body, method.redelivered) for method, _, body in rig.read("b2", queue)]
    assert copy == [(b"0", True), (b"1", True), (b"2", False)]


def test_a_retry_that_was_acked_while_the_listener_lagged_does_not_come_again(rig):
    channel, work, delay, second = rig.channel("b1"), rig.name(), rig.name(), rig.name()
    to = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work}
    fill(channel, second, [], **to, **{"x-message-ttl": 200})
    fill(channel, delay, [], **to | {"x-dead-letter-routing-key": second, "x-message-ttl": 300})
    fill(channel, work, [], **to | {"x-dead-letter-routing-key": delay})
    rig.lab.settle()
    frozen = rig.lab.inject("freeze", "listener-of:b2")
    channel.basic_publish("", work, b"retried twice")
    got = deliveries(channel, work, 1)
    for count in (2, 3):
        channel.basic_reject(got[-1][0].delivery_tag, requeue=False)
        wait(channel, lambda count=count: len(got) == count)
    channel.basic_ack(got[-1][0].delivery_tag)
    sync(channel)
    rig.fail("link-down", "b1")
    frozen.heal()
    channel = rig.channel("b2")
    assert [channel.basic_get(queue)[2] for queue in (delay, second, work)] == [None] * 3


def test_a_client_fails_over_to_what_it_had_not_settled(rig):
    channel, queue, mine = rig.channel("b1"), rig.name(), rig.name()
    channel.queue_declare(mine, exclusive=True)
    unnamed = channel.queue_declare("").method.queue
    channel.basic_publish("", unnamed, b"before")
    fill(channel, queue, numbers(10))
    tags = [channel.basic_get(queue)[0].delivery_tag for _ in range(5)]
    channel.basic_ack(tags[2], multiple=True)
    sync(channel)
    rig.fail("link-down", "b1")
    channel = rig.channel("b2")
    channel.queue_declare(mine, exclusive=True)
    got = deliveries(channel, queue, 7)
    assert [body for _, body in got] == numbers(3, 10)
    assert [method.redelivered for method, _ in got[:3]] == [True, True, False]
    channel.basic_publish("", unnamed, b"after")
    alias = rig.warned(f"{unnamed!r} is called")[0]["text"].split("'")[3]
    rig.everywhere(alias, [b"before", b"after"])
    with rig.direct("b2") as connection:
        connection.channel().queue_delete(alias)


@pytest.mark.parametrize(
    ("do", "target"), [("link-down", "b1"), ("kill", "b1"), ("kill", "listener-of:b1")]
)
def test_a_broker_returns_with_exactly_what_the_other_holds(rig, do, target):
    channel, topic = rig.channel("b2"), rig.name("x")
    backlog, held, doomed, live, mine = (rig.name() for _ in range(5))
    channel.exchange_declare(topic, "topic")
    for queue in (backlog, held, doomed, live):
        fill(channel, queue, [b"settled meanwhile"])
    channel.queue_bind(backlog, topic, "old.#")
    rig.lab.settle()
    fault = rig.fail(do, target)

    for queue in (backlog, held, live):
        channel.basic_get(queue, auto_ack=True)
    channel.queue_delete(doomed)
    channel.queue_unbind(backlog, topic, "old.#")
    channel.queue_bind(backlog, topic, "new.#")
    channel.queue_declare(mine, exclusive=True)
    properties = pika.BasicProperties(headers={"n": 1}, user_id=rig.lab.login.user)
    big = os.urandom(300_000)
    for body in (b"twin", b"twin", big):
        channel.basic_publish(topic, "new.key", body, properties)
    channel.basic_publish("seeded", "", b"seed")
    fill(channel, held, numbers(6))
    tags = [channel.basic_get(held)[0].delivery_tag for _ in range(3)]
    with publishing(rig.channel("b2"), live, lambda number: b"%d" % number) as sent:
        rig.heal(fault)

    channel.basic_ack(tags[1])
    channel.basic_publish(topic, "old.key", b"unbound")
    channel.basic_publish(topic, "new.key", b"after")
    channel.basic_recover(requeue=True)
    rig.everywhere(live, sent)
    rig.everywhere(backlog, [b"twin", b"twin", big, b"after"])
    rig.everywhere(held, [b"0", *numbers(2, 6)])
    rig.everywhere(doomed, None)
    rig.everywhere(mine, "locked")
    rig.everywhere("seeded", [b"seed"])
    channel.queue_purge("seeded")
    method, found, _ = rig.read("b1", backlog)[0]
    assert (method.exchange, method.routing_key, vars(found)) == (
        topic,
        "new.key",
        vars(properties),
    )


def test_a_rejoin_under_identical_messages_loses_none_and_keeps_none_twice(rig):
    channel, consumer = rig.channel("b2"), rig.channel("b2")
    idle, consumed, first, second, due = (rig.name() for _ in range(5))
    fault = rig.fail("link-down", "b1")
    to = {"x-dead-letter-exchange": "", "x-message-ttl": 100}
    fill(channel, due, [])
    fill(channel, second, [], **to, **{"x-dead-letter-routing-key": due})
    fill(channel, first, [], **to, **{"x-dead-letter-routing-key": second})
    fill(channel, idle, [b"same"] * 50)
    fill(channel, consumed, [])
    got = deliveries(consumer, consumed, 0, auto_ack=True)
    with (
        publishing(channel, idle, lambda _: b"same") as waiting,
        publishing(rig.channel("b2"), consumed, lambda _: b"same") as taken,
        publishing(rig.channel("b2"), first, lambda number: b"%d" % number) as delayed,
    ):
        fault.heal()
        wait(consumer, lambda: len(rig.lab.serving()) == 2, 90)
    wait(consumer, lambda: len(got) >= len(taken))
    expected = {idle: 50 + len(waiting), consumed: 0, first: 0, second: 0, due: len(delayed)}

    def is_exact():
        """A twin that was in flight whenever the donor looked goes once the queue is quiet."""
        assert [event["broker"] for event in rig.events("broker-evicted")] == ["b1"]
        rig.lab.settle()
        return all(
            rig.total(b, queue) == expected[queue] for b in rig.brokers for queue in expected
        )

    rig.lab.wait_until(is_exact, "equal copies")
    assert len(got) == len(taken)


def test_a_rejoin_leaves_a_working_consumer_its_order(rig):
    consumer, queue = rig.channel("b2"), rig.name()
    fill(consumer, queue, [])
    fault = rig.fail("link-down", "b1")
    got = deliveries(consumer, queue, 0, auto_ack=True)
    with publishing(rig.channel("b2"), queue, lambda number: b"%d" % number) as sent:
        fault.heal()
        wait(consumer, lambda: len(rig.lab.serving()) == 2, 90)
    wait(consumer, lambda: len(got) >= len(sent))
    assert [(method.redelivered, body) for method, body in got] == [(False, one) for one in sent]
    rig.everywhere(queue, [])


def test_copies_that_each_lack_the_others_messages_are_merged(rig):
    first, second, queue, only = rig.channel("b1"), rig.channel("b2"), rig.name(), rig.name()
    fill(first, queue, [b"both", b"twin", b"twin"])
    rig.lab.settle()
    for broker in rig.brokers:
        rig.lab.inject("freeze", f"listener-of:{broker}")
    fill(first, queue, [b"first", b"twin"])
    fill(second, queue, [b"second"])
    fill(second, only, [b"alone"], **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    for fault in [rig.lab.inject("kill", f"listener-of:{broker}") for broker in rig.brokers]:
        fault.heal()
    rig.lab.wait_until(lambda: rig.events("listener-merged"), "a merge")
    rig.wait_serving()
    expected = [b"both", b"first", b"second", *[b"twin"] * 3]
    assert [sorted(copy) for copy in rig.bodies(queue).values()] == [expected] * 2
    rig.everywhere(only, [b"alone"])


def test_the_last_broker_outlives_its_listener_and_still_donates(rig):
    channel, queue = rig.channel("b2"), rig.name()
    fault = rig.fail("link-down", "b1")
    fill(channel, queue, numbers(3))
    channel.basic_get(queue)
    rig.lab.settle()
    rig.lab.inject("kill", "listener-of:b2").heal()
    rig.warned("1 clients that it could not follow were reset")
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        wait(channel, lambda: False)
    assert broker_of(rig.connect()) == "b2"
    rig.heal(fault)
    rig.everywhere(queue, numbers(3))


def test_a_purge_reaches_the_messages_that_a_donor_holds(rig):
    channel, stalled = rig.channel("b1"), rig.channel("b1")
    purged, read_next, unread = rig.name(), rig.name(), rig.name()
    fault = rig.fail("link-down", "b2")
    for queue in (purged, read_next):
        fill(channel, queue, numbers(3))
    fill(channel, unread, [])
    deliveries(stalled, unread, 0, auto_ack=True)
    fill(channel, unread, [bytes(1 << 20)] * 3)  # the donor holds on until this consumer reads
    fault.heal()
    rig.lab.wait_until(lambda: not rig.depth("b1", read_next), "the donor's first pass")
    channel.queue_purge(purged)
    channel.basic_publish("", purged, b"later")
    assert rig.lab.serving() == ["b1"]
    wait(stalled, lambda: len(rig.lab.serving()) == 2, 90)
    rig.everywhere(purged, [b"later"])


def test_a_standby_with_an_alarm_is_taken_out_and_returns_whole(rig):
    channel, queue, body = rig.channel("b1"), rig.name(), os.urandom(1 << 20)
    fill(channel, queue, [])
    brokers = rig.lab.component(RabbitMQ)
    alarm = "{resource_limit, memory, node()}"
    assert brokers.evaluate("b2", f"rabbit_alarm:set_alarm({{{alarm}, []}}).") == "ok"
    try:
        rig.lab.wait_for("broker-evicted", after=rig.since, broker="b2", cause="blocked")
        fill(channel, queue, [body] * 12)
        assert rig.lab.serving() == ["b1"]
    finally:
        brokers.evaluate("b2", f"rabbit_alarm:clear_alarm({alarm}).")
    rig.wait_serving()
    rig.since = rig.events("broker-serving")[-1]["t"]
    rig.everywhere(queue, [body] * 12)
    channel.queue_delete(queue)
