"""Outage and recovery of users' programs, whose wishes only their traffic shows."""

import pytest
from pika.spec import Basic

from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import History
from brokerlab.scenarios.judge import judge
from tests.scenarios.amqp_wire import Wire
from tests.scenarios.script import CONSUMER, DRAIN, PUBLISHER, Script, ns

UNANSWERED = {"confirm": None, "deliver": None}


class Programs(Script):
    """The clients in `programs` are judged as a tap's. Their messages need no routes."""

    programs = (PUBLISHER, CONSUMER, 2)
    polling = ()
    handling_ms = 0

    def ledger(self):
        self.recorder.flush()
        return Ledger(History.read(self.folder))

    def judge(self):
        ledger, history = self.ledger(), History.read(self.folder)
        ledger.delivery_settled = ledger.delivery_time + self.handling_ms * 10**6
        for number, client in history.clients.items():
            client.wire, client.polling = number in self.programs, number in self.polling
        return judge(history, ledger)

    def outcome(self, ms=9000):
        result = self.end(ms)
        outage_ms = result["faults"][0]["outage_ms"]
        return result["verdict"], outage_ms and round(outage_ms)

    def visit(self, ms):
        """One message on a connection of its own."""
        self.at(ms + 3, "answered", host="h1", started=ns(ms))
        self.at(ms + 4, "connected", client=PUBLISHER, server="b1")
        self.send(ms + 4, to=DRAIN)
        self.at(ms + 6, "closed", client=PUBLISHER)

    def command_ends(self, ms, code=1, background=False):
        self.at(ms, "command-ended", name="command", host="h1", background=background, code=code)

    def refused(self, ms):
        self.at(ms + 1, "attempt-failed", host="h1", started=ns(ms), cause="refused")


@pytest.fixture
def run(tmp_path):
    return Programs(tmp_path)


@pytest.fixture
def visitor(tmp_path):
    run = Programs(tmp_path, consumer=False)
    run.at(0, "closed", client=PUBLISHER)
    return run


def test_connections_that_fail_to_open_are_an_outage(visitor):
    for ms in range(100, 2000, 100):
        visitor.visit(ms)
    visitor.fault(1950, do="kill", target="c1")
    for ms in range(2000, 6001, 100):
        visitor.refused(ms)
    visitor.visit(6100)
    assert visitor.outcome() == ("pass", 4001)


def test_the_wait_before_a_retry_is_part_of_the_outage(visitor):
    for ms in range(100, 2000, 100):
        visitor.visit(ms)
    visitor.fault(1950)
    visitor.refused(2000)
    visitor.visit(5000)
    assert visitor.outcome() == ("pass", 3003)


def test_the_rest_between_a_programs_visits_is_not(visitor):
    for ms in range(100, 5000, 1000):
        visitor.visit(ms)
    visitor.fault(5000)
    visitor.refused(5100)
    visitor.visit(6100)
    assert visitor.outcome() == ("pass", 1)


def test_a_request_that_hangs_is_an_outage(visitor):
    visitor.visit(100)
    visitor.fault(1000)
    visitor.at(3000, "answered", host="h1", started=ns(1100))
    visitor.visit(3100)
    assert visitor.outcome() == ("pass", 1900)


@pytest.mark.parametrize(
    ("attempts", "verdict"), [([1100], "fail"), ([8000, 8999], "fail"), ([8999], "pass")]
)
def test_a_program_that_never_gets_in_again_fails_unless_just_stopped(visitor, attempts, verdict):
    visitor.visit(100)
    visitor.fault(1000)
    for ms in attempts:
        visitor.refused(ms)
    assert visitor.outcome(9000)[0] == verdict


def test_a_publisher_with_nothing_to_send_is_idle_until_it_comes_back(run):
    run.flow(0, 300)
    run.fault(3000, target="b2")
    run.drop(PUBLISHER, 3020, back=5000)
    run.flow(5000, 5100)
    assert run.outcome() == ("pass", 0)


def test_a_publisher_with_nothing_to_send_need_not_come_back(run):
    run.flow(0, 300)
    run.fault(3000, target="b2")
    run.drop(PUBLISHER, 3020)
    assert run.outcome()[0] == "pass"


@pytest.mark.parametrize(("back", "outcome"), [(5000, ("pass", 2001)), (None, ("unknown", None))])
def test_a_publisher_that_is_reset_between_two_of_its_messages_is_out(run, back, outcome):
    run.flow(0, 3000, step=100)
    run.fault(2940, do="kill", target="b2")
    run.drop(PUBLISHER, 2950, back=back)
    if back:
        run.flow(back, 6000, step=100)
    assert run.outcome() == outcome


def test_one_pause_is_no_pace(run):
    run.flow(0, 30)
    run.flow(2000, 2030)
    run.fault(3000, target="b2")
    run.drop(PUBLISHER, 3020)
    assert run.outcome()[0] == "pass"


def test_a_message_in_flight_when_the_program_is_stopped_is_no_outage(run):
    run.fault(100, target="b2")
    run.flow(0, 3000)
    run.send(3000, **UNANSWERED)
    run.at(3200, "client-left", client=PUBLISHER)
    assert run.outcome() == ("pass", 0)


@pytest.mark.parametrize("work_waits", [True, False])
def test_a_consumer_must_come_back_only_if_it_has_work_waiting(run, work_waits):
    run.flow(0, 300)
    run.fault(1000)
    run.drop(CONSUMER, 1020)
    if work_waits:
        run.flow(2000, 2100, to=DRAIN)
    reason = "a program's consumer of q on h2 never recovered from link-down of b1 at 1.0 s"
    assert run.end(9000)["reasons"] == [reason] * work_waits


@pytest.mark.parametrize(("queue", "verdict"), [("q", "pass"), ("other", "fail")])
def test_only_a_new_consumer_of_the_same_queue_takes_the_work_up(run, queue, verdict):
    run.flow(0, 300)
    run.fault(1000)
    run.drop(CONSUMER, 1020)
    run.at(1500, "client", client=2, role="consumer", host="h2", queue=queue)
    run.at(1500, "connected", client=2, server="b2")
    run.flow(2000, 2100, to=2 if queue == "q" else DRAIN)
    assert run.end(9000)["verdict"] == verdict


def test_a_consumer_at_work_on_a_message_is_not_waiting(run):
    run.handling_ms = 999
    run.fault(500, target="b2")
    for turn in range(5):
        run.send(turn, deliver=2 + 999 * turn)
    run.at(5000, "closed", client=CONSUMER)
    assert run.outcome() == ("pass", 0)


def test_a_poller_that_rests_is_not_waiting(run):
    run.polling = (CONSUMER,)
    run.flow(0, 100)
    late = run.send(100, deliver=None)
    run.fault(1000)
    run.drop(CONSUMER, 1020, back=5000)
    run.deliver(5000, late)
    assert run.outcome() == ("pass", 0)


def test_a_poller_that_dies_in_its_stride_fails_the_run(run):
    run.polling = (CONSUMER,)
    run.flow(0, 1000, step=50)
    run.fault(960, do="kill")
    run.drop(CONSUMER, 970)
    run.flow(1000, 2000, step=50, to=DRAIN)
    assert run.outcome() == ("fail", None)


def subscriber_of_news(wire):
    """A publisher, and a subscriber with a queue of its own that has had one message."""
    publisher, subscriber = wire.connect(), wire.connect()
    publisher.exchange("news", "topic")
    subscriber.declare("mine", exclusive=True).bind("mine", "news", "sport.*")
    subscriber.consume("mine")
    publisher.publish(b"first", exchange="news", key="sport.golf")
    subscriber.deliver(b"first", "mine")
    return publisher, subscriber


@pytest.mark.parametrize(("key", "verdict"), [("sport.polo", "fail"), ("weather", "pass")])
def test_a_subscriber_whose_queue_ended_must_come_back_if_its_news_goes_on(tmp_path, key, verdict):
    wire = Wire(tmp_path)
    publisher, subscriber = subscriber_of_news(wire)
    publisher = wire.strike(publisher)
    subscriber.reset()
    wire.connect().close()
    publisher.publish(b"second", exchange="news", key=key)
    publisher.close()
    assert wire.end()["verdict"] == verdict


def test_a_subscriber_that_hangs_on_a_dead_connection_never_recovered(tmp_path):
    wire = Wire(tmp_path)
    publisher, _ = subscriber_of_news(wire)
    publisher = wire.strike(publisher, do="blackhole")
    publisher.publish(b"second", exchange="news", key="sport.polo")
    publisher.close()
    assert wire.end()["faults"][0]["never_recovered"] == 1


@pytest.mark.parametrize(
    ("handling_ms", "acks_again", "verdict"),
    [(5, False, "fail"), (5, True, "pass"), (900, False, "pass")],
)
def test_a_consumer_that_comes_back_must_answer_again(tmp_path, handling_ms, acks_again, verdict):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume(no_ack=False)
    for body in b"a", b"b":
        program.publish(body)
    program.deliver(b"a")
    wire.ms += handling_ms
    program.ack()
    wire.ms += 5
    program = wire.strike(program)
    program.consume(no_ack=False)
    program.deliver(b"b")
    if acks_again:
        program.ack()
    assert wire.end({"q": [] if acks_again else [b"b"]})["verdict"] == verdict


def test_a_publisher_that_is_a_little_late_for_its_beat_still_has_work(run):
    run.flow(0, 3000, step=100)
    run.fault(3010, do="kill", target="b2")
    run.drop(PUBLISHER, 3020)
    assert run.outcome()[0] == "unknown"


def test_three_messages_at_even_steps_are_a_pace(run):
    run.flow(0, 3000, step=1000)
    run.fault(2400, do="kill", target="b2")
    run.drop(PUBLISHER, 2410)
    assert run.outcome()[0] == "unknown"


def test_a_fault_on_another_clients_link_is_not_blamed(run):
    run.flow(0, 3000, step=500)
    run.fault(2600, do="kill", target="b2")
    run.drop(PUBLISHER, 2610)
    run.command_ends(2700)
    run.fault(2800, do="degrade", target="h2-s1", number=2)
    reason = "a program's publisher on h1 never recovered from kill of b2 at 2.6 s"
    assert run.end(9000)["reasons"][1:] == [reason]


@pytest.mark.parametrize(("window", "verdict"), [(0, "pass"), (1000, "fail")])
def test_a_consumer_without_acks_is_busy_while_its_buffer_is_full(tmp_path, window, verdict):
    wire = Wire(tmp_path)
    program = wire.connect().declare()
    program.consume()
    for body in b"a", b"b":
        program.publish(body)
    program.deliver(b"a")
    program.segment(0, window=window)
    wire.fault(100, target="b2")
    assert wire.end({"q": [b"b"]})["verdict"] == verdict


@pytest.mark.parametrize(
    ("fault_ms", "closed_ms", "verdict"),
    [(50, 200, "pass"), (50, 2000, "fail"), (3000, 2000, "pass")],
)
def test_a_consumer_that_leaves_unserved_fails_only_after_a_fault_and_a_real_wait(
    run, fault_ms, closed_ms, verdict
):
    run.fault(fault_ms, target="b2")
    run.send(100, deliver=4000, to=DRAIN)
    run.at(closed_ms, "closed", client=CONSUMER)
    assert run.outcome()[0] == verdict


def recovery(result):
    return next(each["verdict"] for each in result["checks"] if each["name"] == "never_recovered")


@pytest.mark.parametrize(
    ("commands", "verdict"),
    [
        ([(3000, 1, False)], "fail"),
        ([(9000, None, False)], "fail"),
        ([(1000, 0, False), (3000, 1, False)], "fail"),
        ([(3000, 0, False)], "unknown"),
        ([(9000, None, True)], "unknown"),
        ([(3000, 0, False), (3000, 1, False)], "unknown"),
    ],
)
def test_a_publisher_that_stops_at_a_break_has_died_only_if_its_command_failed(
    run, commands, verdict
):
    run.flow(0, 3000, step=100)
    run.fault(2940, do="kill", target="b2")
    run.drop(PUBLISHER, 2950)
    for command in commands:
        run.command_ends(*command)
    result = run.end(9000)
    assert recovery(result) == verdict
    assert result["faults"][0]["outage_ms"] is None
    assert ("may have died or have been done" in result["reasons"][-1]) == (verdict == "unknown")


def test_a_client_in_doubt_leaves_a_bound_on_outage_unknown_and_is_within_a_wider_one(tmp_path):
    for name, expect, verdict in (
        ("outage", {"never_recovered": "any", "outage": "5s"}, "unknown"),
        ("one", {"never_recovered": 1}, "pass"),
    ):
        run = Programs(tmp_path / name, **expect)
        run.flow(0, 3000, step=100)
        run.fault(2940, do="kill", target="b2")
        run.drop(PUBLISHER, 2950)
        assert run.outcome()[0] == verdict


LIMITED = {"max_length": 1, "overflow": "reject-publish"}
NACK, ACK = {"answer": Basic.Nack}, {}
RETURNED, NOWHERE = {"returned": True}, {"returned": True, "key": "nowhere"}


@pytest.mark.parametrize(
    ("queue", "after_fault", "verdict"),
    [
        ({}, [NACK], "fail"),
        ({}, [NACK, NACK], "fail"),
        ({}, [RETURNED], "fail"),
        ({}, [NACK, ACK], "pass"),
        ({}, [NOWHERE] * 3, "pass"),
        ({}, [ACK, NACK], "unknown"),
        (LIMITED, [NACK], "unknown"),
        (LIMITED, [ACK, NACK, NACK, NACK], "pass"),
    ],
)
def test_a_refusal_is_no_recovery(tmp_path, queue, after_fault, verdict):
    wire = Wire(tmp_path, lost="any")
    program = wire.connect().declare(**queue)
    program.publish(b"refused", **NACK)
    program.publish(b"confirmed")
    wire.ms += 1000
    program = wire.strike(program)
    for number, answer in enumerate(after_fault):
        program.publish(b"%d" % number, **answer)
        program.close()
        program = wire.connect(server="b2")
    wire.fault(3000, target="b2", do="drain", number=2)
    assert recovery(wire.end()) == verdict


@pytest.mark.parametrize(("body", "verdict"), [(b"order", "pass"), (b"another", "fail")])
def test_a_refused_message_may_be_sent_again_on_another_connection(tmp_path, body, verdict):
    wire = Wire(tmp_path, lost="any")
    first, second = wire.connect().declare(), wire.connect()
    wire.fault(wire.ms + 1)
    wire.ms += 20
    first.publish(b"order", **NACK)
    second.publish(body)
    assert recovery(wire.end()) == verdict


@pytest.mark.parametrize(
    ("manner", "has_noticed", "verdict"),
    [
        ("no acks", False, "unknown"),
        ("holds one", False, "unknown"),
        ("has acked", False, "fail"),
        ("no acks", True, "fail"),
        ("holds one", True, "fail"),
    ],
)
def test_a_consumer_that_has_not_noticed_its_break_may_still_be_busy(
    tmp_path, manner, has_noticed, verdict
):
    wire = Wire(tmp_path, lost="any")
    publisher, consumer = wire.connect().declare(), wire.connect()
    consumer.consume(no_ack=manner == "no acks")
    publisher.publish(b"a")
    consumer.deliver(b"a")
    if manner == "has acked":
        consumer.ack()
    wire.ms += 100
    wire.strike(consumer).publish(b"b")
    if not has_noticed:
        wire.at(5000, "break-unnoticed", host="h1")
    assert recovery(wire.end({"q": [b"b"]})) == verdict


@pytest.mark.parametrize(("client_id", "verdict"), [("q", "pass"), ("another", "fail")])
def test_an_mqtt_session_may_come_back_on_another_host(run, client_id, verdict):
    run.flow(0, 300)
    run.fault(1000)
    run.drop(CONSUMER, 1020)
    run.client(2, "consumer", "h1", ms=1500)
    run.flow(2000, 2100, to=2)
    run.at(9000, "drained", emptied=["b2"], wanted=1)
    ledger = run.ledger()
    login = {"started": 0, "clean": False, "expiry_s": 9, "resumed": True}
    run.at(1500, "mqtt-connected", connection=1, client_id=client_id, **login)
    run.ledger = lambda: ledger
    assert recovery(run.end(9000)) == verdict


@pytest.mark.parametrize(
    ("is_answered_late", "gets_in", "outcome"),
    [(False, True, ("pass", 1800)), (True, True, ("pass", 1800)), (False, False, ("fail", None))],
)
def test_a_connect_that_is_given_up_in_silence_is_an_outage_until_one_works(
    tmp_path, is_answered_late, gets_in, outcome
):
    wire = Wire(tmp_path, lost="any")
    first = wire.connect().declare()
    first.publish(b"before")
    first.close()
    wire.fault(1000, do="kill", target="c1")
    for wire.ms in 1100, 1700, 2300:
        abandoned = wire.connect(answered=False)
        if is_answered_late:
            wire.ms += 590
            abandoned.segment(1, flags="SA")
            abandoned.segment(0, flags="R")
    wire.ms = 2900
    if gets_in:
        wire.connect().publish(b"after")
    result = wire.end()
    outage_ms = result["faults"][0]["outage_ms"]
    assert (result["verdict"], outage_ms and round(outage_ms, -1)) == outcome


@pytest.mark.parametrize(
    ("bursts", "break_ms", "end_ms", "verdict"),
    [
        (3, 2800, 9000, "unknown"),
        (3, 4000, 9000, "pass"),
        (3, 2800, 3000, "pass"),
        (2, 1800, 9000, "pass"),
    ],
)
def test_a_publisher_may_die_between_two_of_its_bursts(run, bursts, break_ms, end_ms, verdict):
    for burst in range(bursts):
        run.flow(1000 * burst, 1000 * burst + 400, step=4)
    run.fault(break_ms - 10, do="kill", target="b2")
    run.drop(PUBLISHER, break_ms)
    assert run.outcome(end_ms)[0] == verdict


@pytest.mark.parametrize(("code", "verdict"), [(0, "unknown"), (1, "fail"), (None, "pass")])
def test_a_publisher_that_ends_the_run_by_exiting_at_its_break_has_missed_its_beat(
    run, code, verdict
):
    run.flow(0, 5000, step=1000)
    run.fault(4200, do="kill", target="b2")
    run.drop(PUBLISHER, 4210)
    run.command_ends(4300, code, background=code is None)
    assert recovery(run.end(4300)) == verdict


@pytest.mark.parametrize("to", ["key", "exchange"])
@pytest.mark.parametrize(("returning", "verdict"), [("orders", "pass"), ("audit", "unknown")])
def test_a_publisher_that_comes_back_is_told_from_another_on_its_host(
    tmp_path, to, returning, verdict
):
    wire = Wire(tmp_path, lost="any")
    idle, paced = wire.connect(), wire.connect()
    idle.declare("audit").declare("orders").publish(b"started", **{to: "audit"})
    for number in range(5):
        wire.ms += 100
        paced.publish(b"%d" % number, **{to: "orders"})
    wire.fault(wire.ms + 1)
    wire.ms += 20
    for program in (paced, idle) if returning == "orders" else (idle, paced):
        program.reset()
    wire.ms += 10
    wire.connect(server="b2").publish(b"back", **{to: returning})
    assert recovery(wire.end()) == verdict


@pytest.mark.parametrize(("ended_ms_ago", "verdict"), [(2, "pass"), (1500, "unknown")])
def test_a_nack_as_a_queue_ends_is_no_sign_of_a_fault(tmp_path, ended_ms_ago, verdict):
    """A Celery worker says goodbye through the exchange that it has just stopped listening to."""
    wire = Wire(tmp_path, lost="any")
    worker = wire.strike(wire.connect())
    worker.exchange("events", "fanout")
    worker.declare("mine", auto_delete=True).bind("mine", "events")
    worker.declare("theirs").bind("theirs", "events")
    worker.consume("mine")
    worker.publish(b"heartbeat", exchange="events")
    worker.deliver(b"heartbeat", "mine")
    worker.ask(Basic.Cancel("mine"), Basic.CancelOk("mine"))
    wire.ms += ended_ms_ago
    worker.publish(b"offline", exchange="events", **NACK)
    worker.close()
    assert recovery(wire.end()) == verdict


@pytest.mark.parametrize(
    ("healed", "back", "verdict", "outage_ms"),
    [(1500, 1600, "pass", 600), (1500, None, "fail", None), (None, None, "pass", None)],
)
def test_a_killed_command_is_out_until_it_works_again(tmp_path, healed, back, verdict, outage_ms):
    run = Programs(tmp_path, consumer=False)
    run.flow(0, 1000, to=DRAIN)
    hit = {"do": "kill", "target": "command:my-b1", "host": "h1"}
    run.at(999, "fault", number=1, applied=ns(1000), **hit)
    if healed:
        run.at(healed, "heal", number=1)
    if back:
        run.at(1000, "disconnected", client=PUBLISHER, cause="the program hung up", hung_up=True)
        run.at(back, "connected", client=PUBLISHER, server="b1")
        run.flow(back, 2000, to=DRAIN, confirm=0.1)
    run.at(2000 if back else 1000, "client-left", client=PUBLISHER)
    assert run.outcome(2000) == (verdict, outage_ms)
