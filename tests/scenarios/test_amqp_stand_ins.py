"""No other message takes a lost one's place: in a delivery of equal bodies, or in a count."""

import asyncio

import pytest
from pika import frame

from brokerlab.scenarios.clients.amqp import AmqpConnection
from tests.scenarios.amqp_wire import Basic, Queue, Wire, spec
from tests.scenarios.script import CONSUMER, ns

A, B = b"a", b"b"


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path, never_recovered="any")


def give_to_built_in(wire, body, again=False, **properties):
    """The frames pass through a built-in client's own connection."""

    async def deliver():
        connection = AmqpConnection(1)
        connection.on_delivery = lambda _, got: wire.recorder.received(
            ns(wire.ms), CONSUMER, got, connection.describe
        )
        frames = [
            frame.Method(1, Basic.Deliver("tag", 1, again, "", "q")),
            frame.Header(1, len(body), spec.BasicProperties(**properties)),
            frame.Body(1, body),
        ]
        connection.data_received(b"".join(each.marshal() for each in frames))

    wire.ms += 1
    asyncio.run(deliver())


@pytest.mark.parametrize(
    ("ids", "again", "verdict"),
    [(["1", "2"], True, "fail"), ([None, None], True, "unknown"), ([None, None], False, "pass")],
)
def test_a_repeat_to_a_built_in_consumer_hides_no_loss(tmp_path, ids, again, verdict):
    wire = Wire(tmp_path, consumer=True, never_recovered="any")
    program = wire.connect().declare()
    for name in ids:
        program.publish(A, message_id=name)
    give_to_built_in(wire, A, message_id=ids[0])
    wire.strike(program)
    wire.drop(CONSUMER, wire.ms, back=wire.ms + 0.5)
    give_to_built_in(wire, A, again, message_id=ids[0])
    assert wire.end()["verdict"] == verdict


@pytest.mark.parametrize(
    ("readers", "each_reads", "drained", "verdict"),
    [
        (2, 2, 2, "pass"),
        (1, 2, 0, "pass"),
        (2, 1, 1, "unknown"),
        (1, 1, 1, "unknown"),
        (1, 1, 0, "fail"),
    ],
)
def test_a_second_reading_of_a_stream_hides_no_loss(wire, readers, each_reads, drained, verdict):
    program = wire.connect().declare(queue_type="stream")
    for _ in range(2):
        program.publish(A)
    for _ in range(readers):
        reader = wire.connect()
        reader.consume()
        for _ in range(each_reads):
            reader.deliver(A)
    assert wire.end({"q": [A] * drained})["verdict"] == verdict


@pytest.mark.parametrize(("count", "verdict"), [(0, "fail"), (1, "unknown"), (2, "pass")])
@pytest.mark.parametrize("found_by", ["Purge", "Delete", "an equal body"])
def test_an_unanswered_publish_hides_no_loss(wire, found_by, count, verdict):
    program, is_equal = wire.connect().declare(), found_by == "an equal body"
    program.publish(A)
    program.publish(A if is_equal else B, answer=None)
    program = wire.strike(program)
    if not is_equal:
        program.ask(getattr(Queue, found_by)(queue="q"), getattr(Queue, f"{found_by}Ok")(count))
    assert wire.end({"q": [A] * count * is_equal})["verdict"] == verdict


def test_an_unanswered_publish_puts_no_doubt_on_what_no_fault_could_take(wire):
    program = wire.connect().declare()
    program.consume()
    program.publish(A)
    program.deliver(A)
    program.publish(A, answer=None)
    program = wire.strike(program)
    for _ in range(2):
        program.publish(A)
    assert wire.fates({"q": [A, A]}) == {"q": {"settled": 1, "left": 2}}


@pytest.mark.parametrize("is_purged", [True, False])
def test_a_message_that_is_sent_again_is_no_stand_in_for_itself(wire, is_purged):
    program = wire.connect().declare()
    program.publish(A, answer=None)
    program = wire.strike(program)
    program.publish(A)
    if is_purged:
        program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.end({"q": [] if is_purged else [A]})["verdict"] == "pass"


@pytest.mark.parametrize(("count", "verdict"), [(1, "unknown"), (2, "pass")])
def test_an_expired_message_in_a_count_after_a_fault_hides_no_loss(wire, count, verdict):
    program = wire.connect().declare()
    program.publish(A)
    program.publish(B, expiration="5")
    wire.ms = 2000
    wire.strike(program).ask(Queue.Purge(queue="q"), Queue.PurgeOk(count))
    assert wire.end()["verdict"] == verdict


def test_an_equal_body_that_seems_to_have_expired_hides_no_loss(wire):
    program = wire.connect().declare(message_ttl=1000)
    program.publish(A)
    program = wire.strike(program)
    program.publish(A)
    program.consume()
    program.deliver(A)
    assert wire.fates() == {"q": {"unknown": 1, "expired": 1}}


def test_an_equal_body_with_a_ttl_of_its_own_is_known_by_it(wire):
    program = wire.connect().declare()
    program.publish(A)
    program.publish(A, expiration="500")
    program.consume()
    program.deliver(A, expiration="500")
    assert wire.fates() == {"q": {"lost": 1, "settled": 1}}


@pytest.mark.parametrize("is_lost", [True, False])
def test_equal_bodies_in_a_retry_loop_are_known_by_how_they_came(wire, is_lost):
    """RabbitMQ drops the one that goes round by TTLs alone, and passes the rejected one on."""
    program = wire.connect()
    program.declare("q", dead_letter_exchange="", dead_letter_routing_key="wait")
    program.declare("wait", message_ttl=40, dead_letter_exchange="", dead_letter_routing_key="q")
    program.publish(A)
    program.publish(A, expiration="5")
    wire.ms += 10
    program.ask(Basic.Consume(queue="q", consumer_tag="q"), Basic.ConsumeOk("q"))
    program.deliver(A)
    program.ask(Basic.Cancel("q"), Basic.CancelOk("q"))
    program.reject()
    program.consume("wait", no_ack=False)
    for reason in "expired", "rejected":
        program.deliver(A, "wait", headers={"x-death": [{"reason": reason}]})
    program.reject()
    program.close()
    assert wire.fates({"q": [] if is_lost else [A]})["q"]["lost"] == is_lost


@pytest.mark.parametrize(("others", "verdict"), [([], "pass"), (["other"], "unknown")])
def test_a_refused_message_stands_in_only_if_another_queue_may_have_refused(wire, others, verdict):
    program = wire.connect()
    for name in "q", "other":
        program.declare(name, max_length=1, overflow="reject-publish")
    program.publish(A)
    program.publish(B, Basic.Nack, headers={"CC": others})
    wire.strike(program).ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.end()["verdict"] == verdict


def test_a_message_that_was_sent_again_is_not_lost_for_having_shed_its_headers(wire):
    program = wire.connect()
    program.declare("q", dead_letter_exchange="", dead_letter_routing_key="wait")
    program.declare("wait", message_ttl=40, dead_letter_exchange="", dead_letter_routing_key="q")
    program.publish(A, answer=None)
    program = wire.strike(program)
    program.publish(A)
    program.consume(no_ack=False)
    program.deliver(A)
    program.reject()
    wire.ms += 50
    program.deliver(A)
    program.ack()
    assert wire.end()["verdict"] == "pass"
