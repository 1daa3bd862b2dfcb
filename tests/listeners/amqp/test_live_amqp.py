"""AMQP as programs use it, through the virtual IP, on the newest RabbitMQ with
`replication: mirror`, and on the oldest with `forward`."""

import contextlib
import datetime
import decimal
import os
import socket

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

from tests.listeners.amqp.rig import GUEST, deliveries, fill, numbers, running, sync, wait

pytestmark = pytest.mark.root


@pytest.fixture(scope="module", params=["newest", "oldest"])
def shared(request, tmp_path_factory):
    oldest = request.param == "oldest"
    brokers, replication = (2, "forward") if oldest else (3, "mirror")
    with running(tmp_path_factory.mktemp("lab"), brokers, oldest, replication=replication) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.test():
        yield shared


def test_every_property_and_size_arrives_unchanged_and_is_settled(rig):
    queue, channel = rig.name(), rig.channel("b1")
    headers = {
        "text": "é",
        "bytes": b"\xff\x00",
        "big": 2**40,
        "flag": True,
        "none": None,
        "price": decimal.Decimal("1.25"),
        "when": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
        "nested": {"list": [1, "two", {"three": 3}]},
    }
    properties = pika.BasicProperties(
        *("text/plain", "gzip", headers, 2, 3, "id", "back", "600000", "m1", 5, "type"),
        *(rig.lab.login.user, "app"),
    )
    bodies = [b"", b"\xce" * 7, os.urandom(300_000), os.urandom(3 << 20)]
    channel.queue_declare(queue, durable=True)
    for body in bodies:
        channel.basic_publish("", queue, body, properties)
    rig.everywhere(queue, bodies)
    original = [vars(found) for _, found, _ in rig.read("b1", queue)]
    assert [vars(found) for _, found, _ in rig.read("b2", queue)] == original
    deliveries(channel, queue, len(bodies), auto_ack=True)
    rig.everywhere(queue, [])


def test_exchanges_route_alike_until_they_are_unbound_or_deleted(rig):
    channel, queue = rig.channel("b2"), rig.name()
    names = {kind: rig.name(kind) for kind in ("direct", "fanout", "topic", "headers")}
    channel.queue_declare(queue, durable=True)
    for kind, name in names.items():
        channel.exchange_declare(name, kind)
    channel.queue_bind(queue, names["direct"], "key")
    channel.queue_bind(queue, names["headers"], "", {"x-match": "any", "a": 1})
    channel.queue_bind(queue, names["topic"], "a.*")
    channel.exchange_bind(names["topic"], names["fanout"])

    def publish_to_all():
        for key, headers in (("key", {"a": 1}), ("a.b", None)):
            for kind in ("direct", "fanout", "headers"):
                properties = pika.BasicProperties(headers=headers)
                channel.basic_publish(names[kind], key, kind.encode(), properties)

    publish_to_all()
    rig.everywhere(queue, [b"direct", b"headers", b"fanout"])
    channel.queue_purge(queue)
    channel.exchange_unbind(names["topic"], names["fanout"])
    channel.queue_unbind(queue, names["direct"], "key")
    publish_to_all()
    channel.exchange_delete(names["headers"])
    channel.exchange_declare(names["headers"], "fanout")
    publish_to_all()
    rig.everywhere(queue, [b"headers"])
    channel.queue_delete(queue)
    rig.everywhere(queue, None)


def test_each_way_of_settling_leaves_the_copies_alike(rig):
    channel, queue, dead = rig.channel("b1"), rig.name(), rig.name()
    fill(channel, dead, [])
    routing = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    fill(channel, queue, numbers(10), **routing)
    tags = [channel.basic_get(queue)[0].delivery_tag for _ in range(8)]
    rig.everywhere(queue, numbers(8, 10))
    channel.basic_ack(tags[1], multiple=True)
    channel.basic_ack(tags[4])
    channel.basic_reject(tags[5], requeue=False)
    channel.basic_nack(tags[3], multiple=True, requeue=True)
    channel.basic_nack(tags[7], requeue=False)
    sync(channel)
    rig.everywhere(queue, [b"2", b"3", b"8", b"9"])
    rig.everywhere(dead, [b"5", b"7"])
    channel.basic_recover(requeue=True)
    assert channel.basic_get(queue, auto_ack=True)[2] == b"2"
    assert channel.basic_get(dead, auto_ack=True)[2] == b"5"
    rig.everywhere(queue, [b"3", b"6", b"8", b"9"])
    rig.everywhere(dead, [b"7"])


def test_a_consumer_that_dies_gives_back_what_it_held(rig):
    channel, queue = rig.channel("b1"), rig.name()
    fill(channel, queue, numbers(20))
    channel.basic_qos(prefetch_count=5)
    got = deliveries(channel, queue, 5)
    channel.basic_ack(got[2][0].delivery_tag)
    wait(channel, lambda: len(got) == 6)
    rig.everywhere(queue, numbers(6, 20))
    channel.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)
    rig.lab.wait_until(lambda: len(rig.read("b1", queue)) == 19, "the requeue")
    rig.everywhere(queue, [body for body in numbers(20) if body != b"2"])


def test_identical_bodies_are_counted(rig):
    queue = rig.name()
    fill(rig.channel("b1"), queue, [b"same"] * 30)
    rig.lab.settle()
    consumer = rig.channel("b2")
    for _ in range(12):
        consumer.basic_get(queue, auto_ack=True)
    rig.everywhere(queue, [b"same"] * 18)


def test_a_late_settlement_does_not_remove_a_later_identical_message(rig):
    first, second, queue = rig.channel("b1"), rig.channel("b2"), rig.name()
    fill(first, queue, [b"same"] * 3)
    rig.lab.settle()
    # Both consumers get all three before b2's listener hears of b1's.
    fault = rig.lab.inject("freeze", "listener-of:b2")
    for channel in (first, second):
        for _ in range(3):
            channel.basic_get(queue, auto_ack=True)
    second.basic_publish("", queue, b"same")
    fault.heal()
    rig.everywhere(queue, [b"same"])
    assert not rig.events("listener-state")


def test_priorities_and_length_limits_hold_on_the_copies(rig):
    channel, ranked, short = rig.channel("b1"), rig.name(), rig.name()
    fill(channel, ranked, [], **{"x-max-priority": 5})
    fill(channel, short, [], **{"x-max-length": 2, "x-overflow": "reject-publish"})
    fault = rig.lab.inject("freeze", "listener-of:b2")  # so that it replays all in one batch
    for number in range(6):
        channel.basic_publish("", ranked, b"%d" % number, pika.BasicProperties(priority=number))
        channel.basic_publish("", short, b"%d" % number)
        if number < 4:
            channel.basic_get(short, auto_ack=True)
        if number % 2 == 0:
            channel.basic_get(ranked, auto_ack=True)
    fault.heal()
    rig.everywhere(ranked, [b"5", b"3", b"1"])
    rig.everywhere(short, [b"4", b"5"])


def test_a_message_that_expires_into_another_queue_is_settled_there(rig):
    channel, waiting, due = rig.channel("b1"), rig.name(), rig.name()
    fill(channel, due, [])
    routing = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": due}
    fill(channel, waiting, numbers(5), **routing, **{"x-message-ttl": 100})
    deliveries(channel, due, 5, auto_ack=True)
    rig.everywhere(waiting, [])
    rig.everywhere(due, [])


def test_a_transaction_counts_only_once_committed(rig):
    channel, queue = rig.channel("b1", confirm=False), rig.name()
    fill(channel, queue, [b"old"])
    sync(channel)
    channel.tx_select()
    tag = channel.basic_get(queue)[0].delivery_tag
    channel.basic_ack(tag)
    channel.basic_publish("", queue, b"dropped")
    channel.tx_rollback()
    channel.basic_publish("", queue, b"kept")
    channel.basic_ack(tag)
    channel.tx_commit()
    channel.basic_publish("", queue, b"with a bad one")
    channel.basic_publish("missing", queue, b"bad")
    with pytest.raises(ChannelClosedByBroker):
        channel.tx_commit()
    rig.everywhere(queue, [b"kept"])


@pytest.mark.parametrize("name", ["", "named"])
def test_a_remote_call_finds_its_reply_queue_on_another_broker(rig, name):
    server, caller, requests = rig.channel("b1"), rig.channel("b2"), rig.name()
    fill(server, requests, [])
    replies = caller.queue_declare(name and rig.name(), exclusive=True).method.queue
    rig.lab.settle()

    def answer(channel, method, properties, body):
        channel.basic_publish("", properties.reply_to, body * 2)
        channel.basic_ack(method.delivery_tag)

    server.basic_consume(requests, answer)
    got = deliveries(caller, replies, 0, auto_ack=True)
    caller.basic_publish("", requests, b"x", pika.BasicProperties(reply_to=replies))
    wait(server, lambda: caller.connection.process_data_events(0) or got)
    assert got[0][1] == b"xx"
    rig.everywhere(requests, [])


def test_direct_reply_to_is_warned_of_and_stalls_nothing(rig):
    channel, requests = rig.channel("b1"), rig.name()
    fill(channel, requests, [])
    got = deliveries(channel, "amq.rabbitmq.reply-to", 0, auto_ack=True)
    for body in (b"1", b"2"):
        properties = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
        channel.basic_publish("", requests, body, properties)
    channel.basic_publish("", channel.basic_get(requests, auto_ack=True)[1].reply_to, b"answer")
    wait(channel, lambda: got)
    rig.everywhere(requests, [b"2"])
    rig.warned("direct reply-to")


def test_exclusive_and_auto_delete_queues_end_everywhere(rig):
    owner, mine, fleeting = rig.channel("b1"), rig.name(), rig.name()
    owner.queue_declare(mine, exclusive=True)
    owner.queue_declare(fleeting, durable=True, auto_delete=True)
    rig.everywhere(mine, "locked")
    other = rig.channel("b2")
    tags = [channel.basic_consume(fleeting, print) for channel in (owner, other)]
    rig.lab.settle()  # or, with `forward`, b1 may not yet know of the other consumer
    owner.basic_cancel(tags[0])
    rig.everywhere(fleeting, [])
    other.basic_cancel(tags[1])
    rig.everywhere(fleeting, None)
    owner.connection.close()
    rig.everywhere(mine, None)


def test_a_queue_that_expires_when_idle_lives_while_it_is_consumed_elsewhere(rig):
    channel, used, clock = rig.channel("b1"), rig.name(), rig.name()
    fill(channel, used, [], **{"x-expires": 2500})
    channel.basic_consume(used, print)
    fill(channel, clock, [b"tick"], **{"x-message-ttl": 2700})
    wait(channel, lambda: not channel.queue_declare(clock, passive=True).method.message_count)
    rig.everywhere(used, [])


def test_what_the_origin_refuses_is_not_done_elsewhere(rig):
    admin, guarded, exchange = rig.channel("b1"), rig.name(), rig.name("open")
    fill(admin, guarded, [b"stays"])
    admin.exchange_declare(exchange, "fanout")
    admin.queue_bind(guarded, exchange)
    connection = rig.connect("b1", **GUEST)
    impostor = pika.BasicProperties(user_id=rig.lab.login.user)
    attempts = [
        lambda c: c.basic_publish("", guarded, b"no right"),
        lambda c: c.basic_publish(exchange, "", b"another's name", impostor),
        lambda c: c.basic_publish(exchange, "", b"bad", pika.BasicProperties(expiration="soon")),
        lambda c: c.queue_delete(guarded),
        lambda c: c._impl.queue_delete(guarded),  # with nowait
        lambda c: c._impl.queue_declare("closed", durable=True),
        lambda c: c._impl.queue_declare("missing", passive=True, callback=print),
        lambda c: c.basic_ack(99),
    ]
    for attempt in attempts:
        channel = connection.channel()
        with pytest.raises(ChannelClosedByBroker):
            attempt(channel)
            channel.basic_publish(exchange, "", b"behind a refusal")
            sync(channel)
    channel = connection.channel()
    channel.basic_publish(exchange, "", b"allowed")
    sync(channel)
    rig.everywhere(guarded, [b"stays", b"allowed"])
    rig.everywhere("closed", None)


def test_vhosts_and_channels_are_kept_apart(rig):
    queue, connection = rig.name(), rig.connect("b1", vhost="other", **GUEST)
    fill(rig.channel("b1"), queue, [b"root"])
    channels = [connection.channel() for _ in range(40)]
    for channel, body in zip(channels, numbers(40), strict=True):
        fill(channel, queue, [body])
        sync(channel)
    rig.everywhere(queue, numbers(40), vhost="other")
    rig.everywhere(queue, [b"root"])


def test_malformed_bytes_harm_only_their_own_connection(rig):
    channel, queue, victim = rig.channel("b1"), rig.name(), rig.channel("b1")
    fill(channel, queue, [b"before"])
    with rig.lab.inside("h2"), socket.create_connection((rig.lab.address, 5672)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert raw.recv(4) == b"AMQP"
    victim.connection._impl._transport._sock.sendall(b"\x03\x00\x01\x00\x00\x00\x02oops")
    with pytest.raises(AMQPConnectionError):
        sync(victim)
    channel.basic_publish("", queue, b"after")
    rig.everywhere(queue, [b"before", b"after"])
    rig.warned("is not replicated")


def test_a_copy_that_refuses_what_the_origin_accepted_catches_up_anew(shared):
    with shared.test() as rig:
        channel, queue = rig.channel("b1"), rig.name()
        with rig.direct("b2") as connection:
            fill(connection.channel(), queue, [b"planted"], **{"x-max-length": 9})
            fill(channel, queue, [b"true"])
        rig.lab.wait_for("broker-evicted", after=rig.since, broker="b2", cause="stale")
        rig.wait_serving()
        rig.everywhere(queue, [b"true"])
        rig.warned("inequivalent arg")
        rig.since = rig.events("broker-serving")[-1]["t"]


@pytest.mark.parametrize("leaving", ["close", "vanish"])
def test_what_a_leaving_consumer_held_is_settled_by_the_next(rig, leaving):
    first, second, queue = rig.channel("b1"), rig.channel("b1"), rig.name()
    fill(first, queue, numbers(50))
    deliveries(first, queue, 50)
    got = deliveries(second, queue, 0, auto_ack=True)
    raw = first.connection._impl._transport._sock
    if leaving == "close":  # with its channel still open, as most clients but pika do
        raw.sendall(pika.frame.Method(0, pika.spec.Connection.Close(200, "", 0, 0)).marshal())
    else:
        raw.shutdown(socket.SHUT_WR)
    wait(second, lambda: len(got) == 50)
    rig.everywhere(queue, [])
    if leaving == "close":  # or pika, which did not send it, waits for the broker to hang up
        raw.shutdown(socket.SHUT_WR)


def test_what_a_lost_broker_had_not_forwarded_comes_back_with_it(rig):
    if rig.lab.cluster.replication != "forward":
        pytest.skip("under mirror, nothing is confirmed before a standby has it")
    channel, queue, quorum = rig.channel("b1"), rig.name(), rig.name()
    fill(channel, queue, [b"seen"])
    fill(channel, quorum, numbers(40), **{"x-queue-type": "quorum", "x-delivery-limit": 0})
    rig.lab.settle()
    frozen = rig.lab.inject("freeze", "listener-of:b1")
    fill(channel, queue, [b"unseen"])
    fault = rig.fail("link-down", "b1")
    frozen.heal()
    rig.everywhere(queue, [b"seen"])
    rig.heal(fault)
    rig.everywhere(queue, [b"seen", b"unseen"])
    rig.everywhere(quorum, numbers(40))
