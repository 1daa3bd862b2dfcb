"""A program's packets, made by hand, through the tap and the checkers."""

import pytest

from brokerlab.formats import operations
from brokerlab.formats.events.clients import AttemptFailed
from brokerlab.scenarios.history import History
from tests.scenarios.amqp_wire import STANDBY, Basic, Queue, Wire, spec
from tests.scenarios.script import PUBLISHER


def counts(result, *names):
    return [result["messages"][name] for name in names]


def test_each_fate_of_a_message_is_counted(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume()
    for body in b"once", b"twice", b"left behind", b"lost":
        program.publish(body)
    program.publish(b"nacked", Basic.Nack)
    program.publish(b"unroutable", returned=True)
    program.publish(b"unanswered", None)
    for body in b"twice", b"once", b"twice", b"from nowhere":
        program.deliver(body)
    result = wire.end(left={"q": [b"left behind"]})
    assert result["messages"] == {
        "sent": 7,
        "confirmed": 4,
        "refused": 2,
        "indeterminate": 1,
        "received": 3,
        "lost": 1,
        "vanished": 0,
        "missed": 0,
        "duplicated": 1,
        "reordered": 1,
        "unexpected": 1,
    }


@pytest.mark.parametrize(("deliveries", "lost", "duplicated"), [(2, 1, 0), (3, 0, 0), (5, 0, 1)])
def test_equal_bodies_are_counted_and_not_merged(tmp_path, deliveries, lost, duplicated):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume()
    for answer in None, Basic.Ack, Basic.Ack, Basic.Ack:
        program.publish(b"ping", answer)
    for _ in range(deliveries):
        program.deliver(b"ping")
    assert counts(wire.end(), "sent", "lost", "duplicated") == [4, lost, duplicated]


def test_a_message_sent_again_after_a_reset_is_the_same_message(tmp_path):
    wire = Wire(tmp_path)
    first = wire.connect().declare()
    first.publish(b"1")
    wire.fault(100)
    wire.ms = 105
    first.publish(b"2", None)
    wire.ms = 140
    first.reset()
    second = wire.connect().declare()
    second.publish(b"2")
    back_ms = wire.ms
    second.publish(b"3")
    second.consume()
    for body in b"1", b"2", b"2", b"3":
        second.deliver(body)
    result = wire.end()
    assert counts(result, "sent", "confirmed", "lost", "duplicated") == [3, 3, 0, 1]
    assert result["warnings"] == []
    assert result["faults"][0]["outage_ms"] == pytest.approx(back_ms - 105, abs=0.2)


def test_publishing_without_confirms_is_warned_of_and_cannot_meet_a_bound_on_loss(tmp_path):
    wire = Wire(tmp_path, lost=0)
    wire.connect(confirms=False).declare().publish(b"hope", None)
    result = wire.end()
    assert counts(result, "sent", "indeterminate", "lost") == [1, 1, None]
    assert "publishes without confirms" in result["warnings"][0]
    assert result["verdict"] == "unknown"
    assert result["reasons"][0].startswith("lost: not measured, since no publish was confirmed")


@pytest.mark.parametrize("bounds", [{}, {"lost": "any", "never_recovered": "any"}])
def test_a_program_alone_is_held_to_the_defaults_unless_its_file_lifts_them(tmp_path, bounds):
    wire = Wire(tmp_path, **bounds)
    program = wire.connect().declare()
    program.publish(b"gone")
    wire.fault(100)
    wire.ms = 120
    program.publish(b"unanswered", None)
    program.reset()
    result = wire.end()
    said = result["warnings" if bounds else "reasons"]
    assert result["verdict"] == ("pass" if bounds else "fail")
    assert ["never recovered" in said[0], said[1].startswith("lost: 1 ")] == [True, True]


def test_a_consumer_that_exits_after_a_fault_was_not_out(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume()
    wire.fault(100)
    wire.ms = 200
    program.segment(0, flags="FA")
    result = wire.end()
    assert (result["reasons"], result["faults"][0]["never_recovered"]) == ([], 0)


def test_a_consumer_that_gives_up_waiting_and_comes_back_was_out(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume()
    wire.fault(100)
    wire.ms = 2100
    program.segment(0, flags="FA")
    wire.connect().consume()
    assert wire.end()["faults"][0]["outage_ms"] == pytest.approx(wire.ms - 100, abs=0.01)


def test_a_program_receives_a_built_in_publishers_messages(tmp_path):
    wire = Wire(tmp_path, kind="publisher")
    program = wire.connect().declare()
    program.consume()
    wire.flow(0, 30, deliver=None)
    wire.ms = 30
    for seq in 0, 2:
        program.deliver(operations.body(PUBLISHER, seq))
    assert counts(wire.end(), "received", "lost", "unexpected") == [2, 1, 0]


@pytest.mark.parametrize("options", [{"to": "10.0.0.77"}, {"product": "brokerlab"}])
def test_other_servers_and_built_in_clients_are_left_out(tmp_path, options):
    wire = Wire(tmp_path)
    wire.connect(**options).publish(b"elsewhere")
    assert counts(wire.end(), "sent") == [None]


def test_a_message_left_at_a_brokers_own_address_is_unknown(tmp_path):
    wire = Wire(tmp_path)
    wire.connect(to=STANDBY).declare().publish(b"out of the drain's reach")
    result = wire.end()
    assert (result["verdict"], result["messages"]["lost"]) == ("unknown", None)
    assert any("b2's own address" in reason for reason in result["reasons"])


@pytest.mark.parametrize(("seen", "cause"), [(False, "packets were missed"), (True, "a frame")])
def test_a_connection_that_cannot_be_read_gives_unknown_and_no_loss(tmp_path, seen, cause):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.publish(b"perhaps consumed")
    program.segment(0, b"not a frame of AMQP", seen=seen)
    program.segment(1)
    result = wire.end()
    assert (result["verdict"], result["messages"]["lost"]) == ("unknown", None)
    assert any(cause in reason for reason in result["reasons"])


def test_what_was_sent_behind_a_request_or_a_reset_is_not_unexpected(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.say(0, Queue.Declare(queue="other"))
    program.publish(b"behind a request", None)
    program.reset()
    program.publish(b"queued on its link", None)
    result = wire.end(left={"q": [b"behind a request", b"queued on its link"]})
    assert counts(result, "sent", "received", "unexpected") == [2, 2, 0]


def test_a_connection_fails_only_if_it_ends_while_the_program_waits(tmp_path):
    wire = Wire(tmp_path)
    wire.connect().reset()
    asking = wire.connect()
    asking.say(0, Queue.Declare(queue="q"))
    asked_ms = wire.ms
    asking.reset()
    wire.end()
    history = History.read(tmp_path)
    (failure,) = history.events(AttemptFailed)
    assert history.offset_ms(failure.started) == pytest.approx(asked_ms)


def test_deliveries_of_one_packet_keep_their_order_however_they_are_acked(tmp_path):
    wire, bodies = Wire(tmp_path), [b"%d" % number for number in range(20)]
    program = wire.connect().declare()
    program.consume(no_ack=False)
    for body in bodies:
        program.publish(body)
    for body in bodies:
        program.deliver(body)
        wire.ms -= 0.1
    for tag in range(20, 0, -1):
        program.say(0, Basic.Ack(tag))
    assert counts(wire.end(), "received", "reordered") == [20, 0]


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_publisher_that_was_saying_goodbye_when_it_was_reset_has_finished(tmp_path, is_answered):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.publish(b"last", Basic.Ack if is_answered else None)
    program.say(0, spec.Connection.Close(200, "", 0, 0), channel=0)
    program.reset()
    wire.end()
    (publisher,) = History.read(tmp_path).with_role("publisher")
    assert bool(publisher.disconnected) != is_answered
