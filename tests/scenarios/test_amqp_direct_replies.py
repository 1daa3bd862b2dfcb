"""A direct reply that never came is lost if its own caller was there to take it."""

import pytest

from tests.scenarios.amqp_wire import Wire

REPLIES = "amq.rabbitmq.reply-to"


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path, never_recovered="any")


def caller(wire, **options):
    program = wire.connect(**options)
    program.consume(REPLIES)
    return program


def server(wire, **options):
    program = wire.connect(**options).declare()
    program.consume()
    return program


def serve(server, address, body=b"ping"):
    server.deliver(body, reply_to=f"{REPLIES}.{address}")
    server.publish(b"pong", key=f"{REPLIES}.{address}")


def call(caller, server, address, *, arrives, body=b"ping"):
    caller.publish(body, reply_to=REPLIES)
    serve(server, address, body)
    if arrives:
        caller.deliver(b"pong", REPLIES, key=f"{REPLIES}.{address}")


@pytest.mark.parametrize(("waits_ms", "fate"), [(2000, "lost"), (500, "unknown"), (0, "purged")])
def test_a_reply_is_lost_if_its_caller_waited(wire, waits_ms, fate):
    own = caller(wire)
    call(own, server(wire), "one", arrives=False)
    wire.ms += waits_ms
    own.close()
    assert wire.fates()[REPLIES] == {fate: 1}


@pytest.mark.parametrize("had_a_reply", [True, False])
def test_a_reply_is_lost_after_a_fault_and_after_other_callers_left(wire, had_a_reply):
    first, serving = caller(wire), server(wire)
    call(first, serving, "one", arrives=True)
    wire.strike(first)
    serving.reset()
    second, serving = caller(wire, server="b2"), server(wire, server="b2")
    if had_a_reply:
        call(second, serving, "two", arrives=True)
    call(second, serving, "two", arrives=False)
    assert wire.fates()[REPLIES] == {"settled": 1 + had_a_reply, "lost": 1}
    assert wire.result["verdict"] == "fail"


def test_equal_replies_are_told_apart_by_their_callers(wire):
    leaves, stays, serving = caller(wire), caller(wire), server(wire)
    leaves.publish(b"other", reply_to=REPLIES)
    leaves.close()
    serve(serving, "left", b"other")
    call(stays, serving, "stays", arrives=True)
    assert wire.fates()[REPLIES] == {"purged": 1, "settled": 1}


@pytest.mark.parametrize("address", ["old", "the standby's own"])
def test_a_caller_that_asks_again_after_a_failover_has_lost_nothing(wire, address):
    old, serving = caller(wire), server(wire)
    call(old, serving, "old", arrives=True)
    old.publish(b"ping", reply_to=REPLIES)
    wire.strike(old)
    serving.reset()
    new, serving = caller(wire, server="b2"), server(wire, server="b2")
    new.publish(b"ping", reply_to=REPLIES)
    serve(serving, address)
    serve(serving, "new")
    new.deliver(b"pong", REPLIES, key=f"{REPLIES}.new")
    assert wire.fates()[REPLIES] == {"settled": 2, "purged": 1}
    assert wire.result["verdict"] == "pass"


@pytest.mark.parametrize(
    ("target", "then", "fate"),
    [
        ("b2", "heartbeat", "lost"),
        ("b1", "reset", "purged"),
        ("h1-s1", None, "purged"),
        ("b2", None, "unknown"),
    ],
)
def test_a_caller_that_waits_through_a_fault(wire, target, then, fate):
    own, serving = caller(wire), server(wire)
    own.publish(b"ping", reply_to=REPLIES)
    wire.fault(100, target=target)
    wire.ms = 200
    serve(serving, "one")
    wire.ms = 3000
    if then:
        getattr(own, then)()
    assert wire.fates()[REPLIES] == {fate: 1}
