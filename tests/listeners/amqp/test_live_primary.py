"""Under `primary`: what only the broker knows, copies that differ, and what a rejoin carries."""

import os
import time

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker

import brokerlab
from brokerlab.listeners.amqp.saved_messages import republish
from tests.listeners.amqp.differential.runs import leftovers, run_programs
from tests.listeners.amqp.rig import GUEST, IDLE_MS, deliveries, fill, numbers, running, sync, wait

pytestmark = pytest.mark.root

QUORUM = {"x-queue-type": "quorum"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    stamps = {"message_interceptors.incoming.set_header_timestamp.overwrite": "true"}
    with running(tmp_path_factory.mktemp("lab"), 2, policy="primary", config=stamps) as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.test():
        yield shared


@pytest.fixture(scope="module")
def on_a_plain_broker(tmp_path_factory):
    topology, folder = brokerlab.star(clients=1, brokers=1), tmp_path_factory.mktemp("plain")
    with brokerlab.Lab(topology, mode="single", folder=folder / "run") as lab, lab.inside("h1"):
        programs = run_programs(lab.url, rejoin=lambda: None, fail_over=lambda: None)
        return [program.log for program in programs], leftovers(programs, lab.url)


def test_generated_programs_do_and_leave_what_they_would_on_one_broker(on_a_plain_broker, rig):
    logs, left = on_a_plain_broker
    faults = [rig.fail("link-down", rig.roles()[2])]

    def fail_over():
        rig.lab.settle()
        faults.append(rig.fail("link-down", rig.roles()[1]))

    with rig.lab.inside("h1"):
        programs = run_programs(rig.lab.url, lambda: rig.heal(faults[-1]), fail_over)
        for program, log in zip(programs, logs, strict=True):
            assert program.log == log, program.dead
        rig.lab.settle()
        for broker in rig.brokers:
            assert leftovers(programs, rig.lab.broker_urls[broker], keep=True) == left, broker
        leftovers(programs, rig.lab.url)
    assert not [e for e in rig.events("listener-state") if "its copy of" in e["reason"]]


def test_changes_made_past_the_virtual_ip_reach_the_standby_without_a_rejoin(rig):
    channel, primary, standby = rig.roles()
    queue, made, stray, idle = rig.name(), rig.name(), rig.name(), rig.name("idle")
    fill(channel, queue, [])
    channel.queue_bind(queue, "amq.direct", "kept", {"n": 1})
    fill(channel, idle, numbers(3))
    deliveries(channel, idle, 3)
    expired = time.monotonic() + IDLE_MS / 1000 + 0.2  # by then, an unused copy would have
    rig.lab.settle()
    with rig.direct(standby) as connection:
        direct = connection.channel()
        direct.queue_unbind(queue, "amq.direct", "kept", {"n": 1})
        direct.queue_bind(queue, "amq.direct", "stray", {"n": 1})
        direct.queue_declare(stray, durable=True)
    rig.manage(primary, "PUT", f"queues/%2F/{made}", {"durable": True})
    rule = {"pattern": "^nothing$", "definition": {"message-ttl": 5}, "apply-to": "queues"}
    rig.manage(primary, "PUT", "policies/%2F/wanted", rule)
    rig.manage(standby, "PUT", "policies/%2F/unwanted", rule)

    def definitions(broker):
        found = rig.manage(broker, "GET", "definitions")
        return [sorted(map(str, found[kind])) for kind in ("queues", "bindings", "policies")]

    def alike():
        time.sleep(0.3)
        return definitions(standby) == expected

    expected = definitions(primary)
    rig.lab.wait_until(alike, "the same definitions")
    channel.basic_publish("amq.direct", "kept", b"routed")
    channel.basic_publish("amq.direct", "stray", b"unrouted")
    rig.everywhere(queue, [b"routed"])
    channel.connection.sleep(max(0, expired - time.monotonic()))
    assert rig.total(standby, idle) == 3
    channel.queue_delete(idle)


def test_a_standby_that_lacks_messages_is_found_and_what_it_is_asked_back_is_supplied(rig):
    channel, _, standby = rig.roles()
    waiting, taken = rig.name(), rig.name()
    for queue in (waiting, taken):
        fill(channel, queue, numbers(2))
    rig.lab.settle()
    with rig.direct(standby) as connection:
        connection.channel().queue_purge(taken)
        channel.basic_nack([channel.basic_get(taken) for _ in "ab"][-1][0].delivery_tag, True)
        sync(channel)
        rig.everywhere(taken, numbers(2))
        connection.channel().queue_purge(waiting)
    rig.await_rejoin(standby, f"{waiting!r} lacks 2")
    rig.everywhere(waiting, numbers(2))


def test_limits_by_policy_logins_and_topic_rights_are_those_of_the_origin(rig):
    channel, primary, standby = rig.roles()
    short, queue = rig.name("short"), rig.name()
    moving = rig.channel(user="moving", password="secret")
    for broker in (primary, standby):
        rig.manage(broker, "PUT", "users/moving", {"password": "another", "tags": ""})
    fill(channel, queue, [])
    channel.exchange_declare("open-topic", "topic")
    channel.queue_bind(queue, "open-topic", "#")
    moving.basic_publish("open-topic", "any", b"old password")
    with pytest.raises(ChannelClosedByBroker):
        moving.basic_publish("", queue, b"still no right")
    fill(channel, short, [])
    limited = rig.channel(confirm=False, **GUEST)
    frozen = rig.lab.inject("freeze", f"listener-of:{standby}")  # so that it replays one batch
    for body in numbers(6):
        channel.basic_publish("", short, body)
        if body < b"4":
            channel.basic_get(short, auto_ack=True)
    for key in ("ok", "ok", "ok", "barred"):
        limited.basic_publish(
            "open-topic", key, key.encode(), pika.BasicProperties(delivery_mode=2)
        )
    with pytest.raises(ChannelClosedByBroker):
        sync(limited)
    frozen.heal()
    rig.everywhere(short, [b"4", b"5"])
    rig.everywhere(queue, [b"old password", b"ok", b"ok", b"ok"])
    assert not rig.events("listener-state")


def test_an_unread_durable_server_named_queue_resets_its_client_alone(rig):
    bystander, refused = rig.channel(), rig.channel()
    deliveries(bystander, "amq.rabbitmq.reply-to", 0, auto_ack=True)
    read, unread = (
        one.queue_declare("", durable=True).method.queue for one in (bystander, refused)
    )
    deliveries(bystander, read, 0, auto_ack=True)
    bystander.basic_publish("", read, b"reply")
    with pytest.raises(AMQPConnectionError):
        refused.basic_publish("", unread, b"for later")
        wait(refused, lambda: False)
    rig.warned("durable server-named queue")
    for queue in (read, unread):
        bystander.queue_delete(queue)
    assert not [e for e in rig.events("warning") if "direct reply-to" in e["text"]]


def test_a_stream_is_shown_as_unreplicated_and_harms_nothing(rig):
    channel, *_ = rig.roles()
    channel.basic_publish("", "log", b"entry")
    channel.basic_qos(prefetch_count=1)
    [(method, _)] = deliveries(channel, "log", 1, arguments={"x-stream-offset": "first"})
    channel.basic_ack(method.delivery_tag)
    channel.queue_declare("amq.rabbitmq.reply-to")
    rig.warned("log")


def test_a_rejoin_costs_the_donor_nothing_and_carries_every_kind_of_queue(rig):
    channel, primary, standby = rig.roles()
    kinds = {
        rig.name(): QUORUM | {"x-delivery-limit": 0},
        rig.name(): QUORUM | {"x-single-active-consumer": True},
        rig.name(): {"x-max-priority": 9},
    }
    later, due, exchange = rig.name(), rig.name(), rig.name("x")
    fault = rig.fail("link-down", standby)
    fill(channel, due, [])
    channel.queue_bind(due, "amq.direct", later)
    delay = {"x-message-ttl": 6000, "x-dead-letter-exchange": "amq.direct"}
    published = time.monotonic()
    fill(channel, later, numbers(3), **delay)
    channel.exchange_declare(exchange, "direct")
    for queue, arguments in kinds.items():
        fill(channel, queue, [], **arguments)
        channel.queue_bind(queue, exchange, queue)
        for number, body in enumerate(numbers(40)):
            channel.basic_publish(exchange, queue, body, pika.BasicProperties(priority=number % 9))
    safe = rig.channel(vhost="safe")
    fill(safe, "by-default", numbers(3))
    guest = rig.channel(**GUEST)
    channel.exchange_declare("open-signed", "fanout")
    channel.queue_bind("seeded", "open-signed")
    guest.basic_publish("open-signed", "", b"signed", pika.BasicProperties(user_id="limited"))
    channel.basic_publish("amq.match", "", b"once", pika.BasicProperties(headers={"n": 1}))
    channel.basic_publish("amq.match", "", b"never", pika.BasicProperties(headers={"n": 2}))
    channel.connection.sleep(2)  # so that a TTL that began anew would show
    rig.heal(fault)

    for queue in kinds:
        got = []
        channel.basic_consume(queue, lambda _, *delivery, got=got: got.append(delivery))
        wait(channel, lambda got=got: len(got) == 40)
        assert sorted(body for *_, body in got) == sorted(numbers(40))
        assert {method.exchange for method, *_ in got} == {exchange}
        assert not any("x-delivery-count" in found.headers for _, found, _ in got)
    channel.basic_ack(0, multiple=True)
    rig.everywhere("matched", [b"once"])
    rig.everywhere("by-default", numbers(3), vhost="safe")
    assert rig.read(standby, "seeded")[0][1].user_id == "limited"
    deliveries(channel, due, 3, auto_ack=True)
    assert time.monotonic() - published >= 5.5
    rig.lab.settle()
    states = len(rig.events("listener-state"))
    rig.fail("link-down", primary)
    channel = rig.channel()
    left = [
        channel.queue_declare(q, passive=True).method.message_count for q in (*kinds, later, due)
    ]
    assert left == [0] * 5
    assert not [e for e in rig.events("listener-state")[states:] if e["broker"] == standby]


def test_saved_messages_are_published_again_through_the_virtual_ip(rig):
    channel, queue = rig.channel(), rig.name()
    lines = [
        f'{{"kind":"amqp-queue","version":1,"vhost":"/","name":"{queue}","flags":2,"arguments":""}}',
        '{"kind":"amqp-message","exchange":"gone","routing_key":"a2V5","properties":"AAA=","body":"aGk="}',
    ]
    with rig.lab.inside("h1"):
        assert republish(lines, rig.lab.url) == 1
    rig.everywhere(queue, [b"hi"])
    assert channel.basic_get(queue)[0].routing_key == "key"


@pytest.mark.skipif("AMQP_PROGRAMS" not in os.environ, reason="waits for two comparisons to fail")
def test_a_steady_publisher_past_the_virtual_ip_costs_the_standby_one_rejoin(rig):
    channel, primary, standby = rig.roles()
    queue = rig.name()
    fill(channel, queue, [])
    with rig.direct(primary) as connection:
        shovel = connection.channel()

        def is_shown():
            shovel.basic_publish("", queue, b"unseen")
            connection.sleep(0.1)
            return [e for e in rig.events("warning") if "past the virtual IP" in e["text"]]

        rig.lab.wait_until(is_shown, "the warning")
    assert len(rig.events("broker-evicted")) == 1
    channel.queue_delete(queue)
    rig.since = rig.lab.wait_for("broker-serving", after=rig.since, broker=standby)["t"]
