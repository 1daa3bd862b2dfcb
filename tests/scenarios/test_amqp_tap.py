"""A program's packets, made by hand, through the observer and the checkers."""

import pytest
from pika import frame, spec
from scapy.layers.inet import IP, TCP

from brokerlab.formats import operations
from brokerlab.scenarios.tap.amqp import Observer
from tests.scenarios.script import DRAIN, PUBLISHER, Script, ns

CLUSTER, HOST = "10.0.0.100", "10.0.0.1"
Basic, Connection = spec.Basic, spec.Connection


class Wire(Script):
    def __init__(self, folder, **options):
        super().__init__(folder, **{"kind": "command", "consumer": False} | options)
        self.observer = Observer("h1", CLUSTER, 5672, range(10, 20), self.recorder)
        self.ms, self.port = 0, 40_000

    def connect(self, **options):
        self.port += 1
        return Program(self, **options)

    def end(self, left=()):
        self.observer.finish(ns(5000))
        for body in left:
            self.recorder.received(ns(5001), DRAIN, body)
        return super().end(5000)


class Program:
    """One connection with one channel. Each packet takes a tenth of a millisecond."""

    def __init__(self, wire, *, confirms=True, to=CLUSTER, product="mine"):
        self.wire, self.ends, self.next = wire, [(HOST, wire.port), (to, 5672)], [1000, 5000]
        self.published = self.delivered = 0
        self.segment(0, flags="S")
        self.segment(1, flags="SA")
        self.segment(0, frame.ProtocolHeader().marshal())
        self.say(0, Connection.StartOk({"product": product}, response="\0a\0b"), channel=0)
        self.ask(Connection.Open("/"), Connection.OpenOk(), channel=0)
        self.ask(spec.Channel.Open(), spec.Channel.OpenOk())
        if confirms:
            self.ask(spec.Confirm.Select(), spec.Confirm.SelectOk())

    def segment(self, side, data=b"", flags="A", seen=True):
        (source, sport), (target, dport) = self.ends[side], self.ends[1 - side]
        tcp = TCP(sport=sport, dport=dport, seq=self.next[side], ack=self.next[1 - side])
        tcp.flags = flags
        self.next[side] += len(data) + ("S" in flags)
        self.wire.ms += 0.1
        if seen:
            packet = bytes(IP(src=source, dst=target) / tcp / data)
            self.wire.observer.packet(ns(self.wire.ms), packet)

    def say(self, side, method, body=None, channel=1):
        frames = [frame.Method(channel, method)]
        if body is not None:
            frames += [frame.Header(1, len(body), spec.BasicProperties()), frame.Body(1, body)]
        self.segment(side, b"".join(each.marshal() for each in frames))

    def ask(self, request, answer, channel=1):
        self.say(0, request, channel=channel)
        self.say(1, answer, channel=channel)

    def publish(self, body, answer=Basic.Ack, returned=False):
        self.say(0, Basic.Publish(routing_key="q", mandatory=returned), body)
        self.published += 1
        if returned:
            self.say(1, Basic.Return(312, "NO_ROUTE", "", "q"), body)
        if answer:
            self.say(1, answer(self.published))

    def consume(self, queue="q"):
        self.ask(Basic.Consume(queue=queue, consumer_tag=queue), Basic.ConsumeOk(queue))

    def deliver(self, body, queue="q"):
        self.delivered += 1
        self.say(1, Basic.Deliver(queue, self.delivered, False, "", "q"), body)

    def reset(self):
        """As the controller does it: a byte outside the window, and then the reset."""
        self.next[1] += 1 << 30
        self.segment(1, b"?")
        self.next[1] -= (1 << 30) + 1
        self.segment(1, flags="R")


def counts(result, *names):
    return [result["messages"][name] for name in names]


def test_each_fate_of_a_message_is_counted(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect()
    program.consume()
    for body in b"once", b"twice", b"left behind", b"lost":
        program.publish(body)
    program.publish(b"nacked", Basic.Nack)
    program.publish(b"unroutable", returned=True)
    program.publish(b"unanswered", None)
    for body in b"twice", b"once", b"twice", b"from nowhere":
        program.deliver(body)
    result = wire.end(left=[b"left behind"])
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
    program = wire.connect()
    program.consume()
    for answer in None, Basic.Ack, Basic.Ack, Basic.Ack:
        program.publish(b"ping", answer)
    for _ in range(deliveries):
        program.deliver(b"ping")
    assert counts(wire.end(), "sent", "lost", "duplicated") == [4, lost, duplicated]


def test_one_message_in_two_queues_is_no_duplicate(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect()
    program.publish(b"news")
    for queue in "a", "b":
        program.consume(queue)
        program.deliver(b"news", queue)
    assert counts(wire.end(), "received", "lost", "duplicated") == [1, 0, 0]


def test_a_message_sent_again_after_a_reset_is_the_same_message(tmp_path):
    wire = Wire(tmp_path)
    first = wire.connect()
    first.publish(b"1")
    wire.fault(100)
    wire.ms = 105
    first.publish(b"2", None)
    wire.ms = 140
    first.reset()
    second = wire.connect()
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
    wire.connect(confirms=False).publish(b"hope", None)
    result = wire.end()
    assert counts(result, "sent", "indeterminate", "lost") == [1, 1, None]
    assert "publishes without confirms" in result["warnings"][0]
    assert result["verdict"] == "unknown"
    assert result["reasons"][0].startswith("lost: not measured, since no publish was confirmed")


@pytest.mark.parametrize("bounds", [{}, {"lost": "any", "never_recovered": "any"}])
def test_a_program_alone_is_held_to_the_defaults_unless_its_file_lifts_them(tmp_path, bounds):
    wire = Wire(tmp_path, **bounds)
    program = wire.connect()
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
    program = wire.connect()
    program.consume()
    wire.fault(100)
    wire.ms = 200
    program.segment(0, flags="FA")
    result = wire.end()
    assert (result["reasons"], result["faults"][0]["never_recovered"]) == ([], 0)


def test_a_consumer_that_gives_up_waiting_and_comes_back_was_out(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect()
    program.consume()
    wire.fault(100)
    wire.ms = 2100
    program.segment(0, flags="FA")
    wire.connect().consume()
    assert wire.end()["faults"][0]["outage_ms"] == pytest.approx(wire.ms - 100, abs=0.01)


def test_a_program_receives_a_built_in_publishers_messages(tmp_path):
    wire = Wire(tmp_path, kind="publisher")
    program = wire.connect()
    program.consume()
    wire.flow(0, 30, deliver=None)
    for seq in 0, 2:
        program.deliver(operations.body(PUBLISHER, seq))
    assert counts(wire.end(), "received", "lost", "unexpected") == [2, 1, 0]


@pytest.mark.parametrize("options", [{"to": "10.0.0.2"}, {"product": "brokerlab"}])
def test_a_brokers_own_address_and_built_in_clients_are_left_out(tmp_path, options):
    wire = Wire(tmp_path)
    wire.connect(**options).publish(b"elsewhere")
    assert counts(wire.end(), "sent") == [None]


def test_a_hole_in_the_capture_is_never_silent(tmp_path):
    wire = Wire(tmp_path)
    program = wire.connect()
    program.segment(0, b"unseen", seen=False)
    program.segment(1)
    assert "part of a connection was missed" in wire.end()["warnings"][0]
