"""Losses that could pass for an overflow, for another queue's, or for an equal message."""

from collections import Counter

import pytest

from tests.scenarios.amqp_wire import Basic, Queue, Wire

A = b"a"
TO_DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
LIMITS = [{"max_length": 2}, {"max_length_bytes": 2}]
EQUAL, DISTINCT = [A] * 6, [bytes([letter]) for letter in b"abcdef"]


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path, never_recovered="any")


def get(program, body):
    program.delivered += 1
    program.say(0, Basic.Get(queue="q"))
    program.say(1, Basic.GetOk(program.delivered, False, "", "q", 0), body)


def publish(program, bodies):
    for body in bodies:
        program.wire.ms += 5
        program.publish(body)
    program.wire.ms += 5


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("bodies", [EQUAL, DISTINCT])
@pytest.mark.parametrize(("later", "lost"), [(1, 1), (2, 0)])
def test_a_returned_message_is_dropped_only_if_its_queue_fills_again(
    wire, limit, bodies, later, lost
):
    program = wire.connect().declare(**limit)
    publish(program, bodies[:3])
    for body in bodies[1:3]:
        get(program, body)
    program.ack()
    program.say(0, Basic.Reject(1, requeue=True))
    publish(program, bodies[3 : 3 + later])
    fates = wire.fates({"q": bodies[3 : 3 + later]})
    assert fates == {"q": +Counter(dropped=2 - lost, lost=lost, settled=1, left=later)}


@pytest.mark.parametrize("limit", LIMITS)
def test_messages_that_a_consumer_holds_do_not_fill_a_queue(wire, limit):
    program = wire.connect().declare(**limit)
    for body in DISTINCT[:3]:
        publish(program, [body])
        get(program, body)
    program.say(0, Basic.Reject(1, requeue=True))
    wire.ms += 5
    program.say(0, Basic.Ack(3, multiple=True))
    assert wire.fates() == {"q": {"lost": 1, "settled": 2}}


@pytest.mark.parametrize("limit", LIMITS)
def test_one_overflow_explains_one_of_the_messages_that_were_passed_over(wire, limit):
    program = wire.connect().declare(queue_type="quorum", **limit)
    publish(program, DISTINCT[:1])
    for body in DISTINCT[1:3]:
        publish(program, [body])
        get(program, body)
        program.ack()
    publish(program, DISTINCT[3:4])
    get(program, DISTINCT[3])
    program.reject(requeue=True)
    publish(program, DISTINCT[4:5])
    assert wire.fates({"q": DISTINCT[4:5]}) == {
        "q": {"dropped": 1, "lost": 1, "settled": 2, "left": 1}
    }


@pytest.mark.parametrize(
    ("ttl", "later", "fate"), [("1", 1, "unknown"), ("1", 2, "dropped"), ("60000", 1, "dropped")]
)
def test_one_that_expired_behind_a_held_message_may_have_made_room(wire, ttl, later, fate):
    program = wire.connect().declare(max_length=2)
    publish(program, [b"held"])
    get(program, b"held")
    program.publish(b"timed", expiration=ttl)
    wire.ms += 20
    program.reject(requeue=True)
    publish(program, DISTINCT[:later])
    wire.strike(program)
    assert wire.fates({"q": DISTINCT[:later]})["q"][fate] == 1


def test_of_equal_bodies_before_a_purge_the_oldest_is_the_one_that_expired(wire):
    program = wire.connect().declare("dead").declare(**TO_DEAD)
    for ttl in None, "40", None, None, "40":
        program.publish(A, expiration=ttl)
    wire.ms += 3000
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(2))
    assert wire.fates({"dead": [A]}) == {
        "q": {"lost": 2, "dead_lettered": 1, "purged": 2},
        "dead": {"left": 1},
    }


@pytest.mark.parametrize(
    "how",
    [
        lambda n: {"key": f"sensor.{n}"},
        lambda n: {"headers": {"x-request-id": n}},
        lambda n: {"timestamp": 1000 + n},
    ],
    ids=["routing key", "header", "timestamp"],
)
@pytest.mark.parametrize(
    ("second", "fates", "repeats"),
    [
        ([0], {"settled": 1, "lost": 1}, 1),
        ([0, 1], {"settled": 2}, 1),
        ([1], {"settled": 2}, 0),
        ([7], {"settled": 2}, 0),  # changed on the way
    ],
)
def test_an_unflagged_repeat_is_known_by_what_else_it_carries(wire, how, second, fates, repeats):
    program = wire.connect().declare()
    program.bind("q", "amq.fanout")
    for number in range(2):
        program.publish(A, exchange="amq.fanout", **how(number))
    program.consume()
    program.deliver(A, **how(0))
    program = wire.strike(program)
    program.consume()
    for number in second:
        program.deliver(A, **how(number))
    assert wire.fates() == {"q": fates}
    assert wire.result["messages"]["duplicated"] == repeats


def test_a_retry_that_takes_an_equal_messages_routing_key_is_no_repeat(wire):
    program = wire.connect().declare(dead_letter_exchange="", dead_letter_routing_key="q")
    program.bind("q", "amq.fanout")
    program.publish(A)
    program.publish(A, exchange="amq.fanout", key="other")
    program.consume(no_ack=False)
    program.deliver(A)
    program.ack()
    program.deliver(A, key="other")
    program.reject()
    program.deliver(A)
    program.ack()
    assert wire.fates() == {"q": {"settled": 2, "dead_lettered": 1}}
    assert wire.result["messages"]["duplicated"] == 0


def test_equal_messages_that_are_rejected_out_of_order_are_no_repeats(wire):
    program = wire.connect().declare("dead").declare(max_priority=5, **TO_DEAD)
    for priority in 1, 1, 2, 2:
        program.publish(A, priority=priority)
    program.consume(no_ack=False)
    for priority in 2, 2, 1:
        program.deliver(A, priority=priority)
        program.reject()
    program.deliver(A, priority=1)
    program.ack()
    program.consume("dead")
    for priority in 2, 2, 1:
        program.deliver(A, "dead", priority=priority, headers={"x-death": [{"reason": "rejected"}]})
    assert wire.fates() == {"q": {"dead_lettered": 3, "settled": 1}, "dead": {"settled": 3}}
    assert wire.result["messages"]["duplicated"] == 0


def test_a_returned_equal_body_that_a_fault_took_was_not_dropped(wire):
    program = wire.connect().declare(max_length=2)
    publish(program, EQUAL[:5])
    program.consume(no_ack=False)
    for _ in range(2):
        program.deliver(A)
    program.ack()
    program.close()
    program = wire.connect()
    publish(program, [A])
    wire.strike(program)
    assert wire.fates({"q": [A]}) == {"q": {"dropped": 3, "settled": 1, "left": 1, "lost": 1}}
