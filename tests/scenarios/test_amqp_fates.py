"""The fate of each message in each queue, for programs whose packets are made by hand."""

from collections import Counter

import pytest
from pika import frame

from brokerlab.scenarios.checkers.fates.account import NO_QUEUE, Fate
from brokerlab.scenarios.checkers.fates.amqp.routing import topic_matches
from tests.scenarios.amqp_wire import Basic, Exchange, Queue, Wire, spec

A, B, C = BODIES = [b"a", b"b", b"c"]
TO_DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path, never_recovered="any")


def send(program, bodies=BODIES, **how):
    for body in bodies:
        program.publish(body, **how)


def test_each_queue_of_a_fanout_owes_the_message_and_a_fault_ends_no_binding(wire):
    program = wire.connect()
    program.exchange("orders", "fanout")
    for queue in "mail", "billing":
        program.declare(queue).bind(queue, "orders")
    program.publish(A, exchange="orders", message_id="order-1")
    program.consume("mail")
    program.deliver(A, "mail", message_id="order-1")
    wire.strike(program).publish(B, exchange="orders")
    assert wire.fates({"mail": [B]}) == {"mail": {"settled": 1, "left": 1}, "billing": {"lost": 2}}
    assert (wire.result["verdict"], wire.result["messages"]["lost"]) == ("fail", 2)
    assert [wire.ledger.message_id(row) for row in (0, 1)] == ["order-1", "3e23e8160039594"]


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("a.*", ["a.b", "a."], ["a", "a.b.c"]),
        ("a.#", ["a", "a.b.c"], ["b.a", ""]),
        ("#.c.#", ["c", "a.c.c.d"], ["cc"]),
        ("*", ["a"], ["", "a.b"]),
        ("#", ["", "a.b"], []),
        ("a*", ["a*"], ["ab"]),
    ],
)
def test_topic_patterns(pattern, matched, unmatched):
    assert [key for key in matched + unmatched if topic_matches(pattern, key)] == matched


def test_routes_lead_through_headers_exchanges_alternates_and_copies(wire):
    program = wire.connect()
    program.exchange("front", "direct", **{"alternate-exchange": "amq.fanout"})
    program.ask(Exchange.Bind(0, "amq.headers", "front", "k"), Exchange.BindOk())
    program.declare("all").bind("all", "amq.headers", arguments={"size": 1, "kind": "x"})
    program.declare("any").bind("any", "amq.headers", "", {"x-match": "any", "size": 1, "a": 2})
    program.declare("rest").bind("rest", "amq.fanout")
    program.publish(A, exchange="front", key="k", headers={"size": 1, "kind": "x"})
    program.publish(B, exchange="front", key="other", headers={"size": 1, "BCC": ["k"]})
    program.publish(C, exchange="front", key="other")
    program.publish(b"d", exchange="front", key="k")
    lost = {"all": 1, "any": 2, "rest": 1}
    assert wire.fates() == {q: {"lost": n} for q, n in lost.items()} | {NO_QUEUE: {"unroutable": 1}}


def test_definitions_and_policies_count_as_declared_and_leave_no_secret(wire):
    dead = {"message-ttl": 5, "dead-letter-exchange": "amq.fanout", "federation-upstream": "Hush"}
    wire.define(
        vhosts=[{"name": "shop"}],
        users=[{"name": "Hush", "password": "Hush"}],
        queues=[{"name": name, "vhost": vhost} for name in ("q", "d") for vhost in ("/", "shop")],
        bindings=[{"vhost": "shop", "source": "amq.fanout", "destination": "d"}],
        policies=[
            {"vhost": "shop", "name": "p", "pattern": "^q", "priority": 1, "definition": dead},
            {"vhost": "shop", "name": "low", "pattern": "q", "definition": {"message-ttl": 9999}},
        ],
    )
    wire.connect(vhost="shop").publish(b"Hush", headers={"Hush": "Hush"})
    assert wire.fates() == {"q (vhost shop)": {"dead_lettered": 1}, "d (vhost shop)": {"lost": 1}}
    assert "Hush" not in (wire.folder / "history.jsonl").read_text()


@pytest.mark.parametrize("arrives", [True, False])
def test_behind_a_plugins_exchange_a_missing_message_is_unknown(wire, arrives):
    program = wire.connect()
    program.exchange("later", "x-delayed-message")
    program.declare().bind("q", "later")
    program.publish(A, exchange="later")
    assert wire.fates({"q": [A] * arrives}) == {"q": {"left" if arrives else "unknown": 1}}
    assert wire.result["verdict"] == ("pass" if arrives else "unknown")


@pytest.mark.parametrize("exchange", ["amq.direct", "made-elsewhere"])
def test_a_route_that_the_wire_never_showed_keeps_the_run_from_passing(wire, exchange):
    wire.connect().declare().publish(A, exchange=exchange)
    result = wire.end({"q": [A]})
    assert result["verdict"] == "unknown"
    assert "the tap did not see" in result["reasons"][0]


@pytest.mark.parametrize(
    ("fault", "found", "expected"),
    [
        (False, [], {NO_QUEUE: {"unroutable": 1}}),
        (False, [A], {"q": {"left": 1}}),
        (True, [], {"q": {"unknown": 1}}),
    ],
)
def test_a_publish_that_races_a_bind_is_owed_only_if_it_arrived(wire, fault, found, expected):
    binder, publisher = wire.connect().declare(), wire.connect()
    binder.say(0, Queue.Bind(0, "q", "amq.fanout"))
    publisher.publish(A, exchange="amq.fanout")
    binder.say(1, Queue.BindOk())
    if fault:
        wire.strike(publisher)
    assert wire.fates({"q": found}) == expected


@pytest.mark.parametrize("nowait", [True, False])
def test_a_publish_behind_a_bind_on_its_own_channel_is_owed(wire, nowait):
    program = wire.connect().declare()
    program.publish(A, None, exchange="amq.fanout")
    program.say(0, Queue.Bind(0, "q", "amq.fanout", nowait=nowait))
    program.publish(B, None, exchange="amq.fanout")
    if not nowait:
        program.say(1, Queue.BindOk())
    program.say(1, Basic.Ack(2, multiple=True))
    assert wire.fates() == {"q": {"lost": 1}, NO_QUEUE: {"unroutable": 1}}


def test_only_what_was_committed_is_owed_or_settled(wire):
    program = wire.connect(confirms=False).declare()
    program.ask(spec.Tx.Select(), spec.Tx.SelectOk())
    program.publish(A)
    program.ask(spec.Tx.Rollback(), spec.Tx.RollbackOk())
    send(program, [B, C])
    program.ask(spec.Tx.Commit(), spec.Tx.CommitOk())
    program.consume(no_ack=False)
    program.deliver(B)
    program.ack()
    program.ask(spec.Tx.Commit(), spec.Tx.CommitOk())
    program.deliver(C)
    program.ack()
    program.close()
    assert wire.fates() == {"q": {"settled": 1, "lost": 1}}


def retry_service(wire):
    program = wire.connect()
    program.declare("q", dead_letter_exchange="", dead_letter_routing_key="retry")
    program.declare("retry", message_ttl=50, dead_letter_exchange="", dead_letter_routing_key="q")
    program.consume(no_ack=False)
    return program


def test_a_retry_loop_makes_no_duplicates_and_can_lose_in_its_waiting_queue(wire):
    program = retry_service(wire)
    send(program, [A, B])
    for _ in range(2):
        program.deliver(A)
        program.reject()
        wire.ms += 60
    program.deliver(A)
    program.ack()
    program.deliver(B)
    program.reject()
    wire.strike(program)
    assert wire.fates() == {
        "q": {"dead_lettered": 3, "settled": 1},
        "retry": {"dead_lettered": 2, "lost": 1},
    }
    assert [wire.result["messages"][key] for key in ("lost", "duplicated")] == [1, 0]


def test_a_reject_that_the_broker_never_heard_sends_nothing_on(wire):
    program = retry_service(wire)
    program.publish(A)
    program.deliver(A)
    program.reject()
    program = wire.strike(program)
    program.consume()
    program.deliver(A, again=True)
    assert wire.fates() == {"q": {"settled": 1}}
    assert wire.result["messages"]["duplicated"] == 1


@pytest.mark.parametrize(
    ("ttl", "fault", "fate"),
    [
        (100, None, "expired"),
        (100, {"target": "b1"}, "unknown"),
        (100, {"target": "b2"}, "expired"),
        (100, {"target": "h2"}, "expired"),
        (5, {"target": "b1"}, "expired"),
        (60_000, {"target": "b1"}, "lost"),
    ],
)
@pytest.mark.parametrize("own_ttl", [True, False])
def test_a_ttl_explains_a_missing_message_unless_a_fault_can(wire, ttl, fault, fate, own_ttl):
    program = wire.connect().declare(**{} if own_ttl else {"message_ttl": ttl})
    program.publish(A, expiration=str(ttl) if own_ttl else None)
    if fault:
        wire.fault(50, **fault)
    assert wire.fates() == {"q": {fate: 1}}
    assert wire.result["verdict"] == {"expired": "pass", "lost": "fail"}.get(fate, "unknown")


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 2}])
@pytest.mark.parametrize("bodies", [BODIES, [A] * 3])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_limit_explains_only_as_many_as_overflowed(wire, limit, bodies, lost):
    send(wire.connect().declare(**limit), bodies)
    fates = wire.fates({"q": bodies[1 + lost :]})["q"]
    assert (fates["dropped"], fates["lost"], fates["left"]) == (1, lost, 2 - lost)


def test_what_overflows_or_is_returned_too_often_moves_to_the_dead_letter_queue(wire):
    program = wire.connect().declare("dead").declare(max_length=2, **TO_DEAD)
    program.declare("few", queue_type="quorum", delivery_limit=1, **TO_DEAD)
    send(program)
    program.publish(b"poison", key="few")
    program.consume("few", no_ack=False)
    for again in False, True:
        program.deliver(b"poison", "few", again)
        program.reject(requeue=True)
    assert wire.fates({"q": [B, C], "dead": [A]}) == {
        "q": {"dead_lettered": 1, "left": 2},
        "few": {"dead_lettered": 1},
        "dead": {"left": 1, "lost": 1},
    }


@pytest.mark.parametrize("count", [3, 1])
@pytest.mark.parametrize("method", ["Purge", "Delete"])
def test_a_purge_explains_only_as_many_as_the_broker_counted(wire, method, count):
    program = wire.connect().declare()
    send(program)
    program.ask(getattr(Queue, method)(queue="q"), getattr(Queue, f"{method}Ok")(count))
    fates = wire.fates()["q"]
    assert (fates["purged"], fates["lost"]) == (count, 3 - count)


@pytest.mark.parametrize("kind", [{"exclusive": True}, {"auto_delete": True}])
def test_a_temporary_queue_ends_with_its_consumer_even_by_a_fault(wire, kind):
    program = wire.connect().declare(**kind)
    program.consume()
    send(program)
    program.deliver(B)  # so the first cannot have been waiting still
    wire.strike(program).publish(b"late")
    assert wire.fates() == {
        "q": {"lost": 1, "settled": 1, "purged": 1},
        NO_QUEUE: {"unroutable": 1},
    }


@pytest.mark.parametrize(("expires", "fate"), [(100, "purged"), (60_000, "lost")])
def test_an_unused_queue_expires_with_its_messages(wire, expires, fate):
    wire.connect().declare(expires=expires).publish(A)
    assert wire.fates() == {"q": {fate: 1}}


def test_a_repeat_of_an_equal_body_hides_no_loss(wire):
    program = wire.connect().declare()
    send(program, [A] * 4)
    program.consume(no_ack=False)
    for _ in range(2):
        program.deliver(A)
        program.reject(requeue=True)
        program.deliver(A, again=True)
        program.ack()
    assert wire.fates() == {"q": {"settled": 2, "lost": 2}}
    assert wire.result["messages"]["duplicated"] == 0


@pytest.mark.parametrize(("later", "verdict"), [(1, "unknown"), (2, "pass")])
def test_an_equal_body_that_may_repeat_one_acked_at_a_fault_is_unknown(wire, later, verdict):
    program = wire.connect().declare()
    send(program, [A, A])
    program.consume(no_ack=False)
    program.deliver(A)
    program.ack()
    program = wire.strike(program)
    program.consume()
    for again in [True, False][:later]:
        program.deliver(A, again=again)
    assert wire.end()["verdict"] == verdict


def test_of_equal_bodies_those_that_a_fault_could_take_are_the_lost_ones(wire):
    program = wire.connect().declare()
    send(program, [A, A])
    send(wire.strike(program), [A, A])
    assert wire.fates({"q": [A, A]}) == {"q": {"lost": 2, "left": 2}}
    assert wire.ledger.received.tolist() == [False, False, True, True]


def test_without_confirms_a_message_vanishes_and_an_unheard_one_is_unroutable(wire):
    program = wire.connect(confirms=False).declare()
    program.publish(A)
    program.publish(B, exchange="amq.topic", key="worker.heartbeat")
    assert wire.fates() == {"q": {"vanished": 1}, NO_QUEUE: {"unroutable": 1}}
    assert (wire.result["verdict"], wire.result["messages"]["vanished"]) == ("pass", 1)


def test_direct_replies_and_a_brokers_own_messages_are_expected(wire):
    program, replies = wire.connect().declare(), "amq.rabbitmq.reply-to"
    program.consume(replies)
    program.consume()
    program.publish(A, key=f"{replies}.g1h2")
    program.deliver(A, replies, key=f"{replies}.g1h2")
    program.deliver(b"a log line", exchange="amq.rabbitmq.log")
    assert wire.fates() == {replies: {"settled": 1}}
    assert wire.result["verdict"] == "pass"


@pytest.mark.parametrize(("count", "fates"), [(3, {"purged": 3}), (2, {"purged": 2, "lost": 1})])
@pytest.mark.parametrize("limit", [{}, {"max_length": 9}, {"message_ttl": 60_000}])
def test_an_expired_message_behind_a_live_one_is_in_a_purges_count(wire, count, fates, limit):
    program = wire.connect().declare(**limit)
    program.publish(b"at the head", expiration="5")
    send(program, [A, B])
    program.publish(C, expiration="5")
    wire.ms += 2000
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(count))
    assert wire.fates() == {"q": fates | {"expired": 1}}


def test_equal_bodies_each_reach_the_delivery_limit(wire):
    program = wire.connect().declare(queue_type="quorum", delivery_limit=1)
    send(program, [A, A])
    program.consume(no_ack=False)
    for again in False, True, False, True:
        program.deliver(A, again=again)
        program.reject(requeue=True)
    assert wire.fates() == {"q": {"dropped": 2}}


@pytest.mark.parametrize(("fault", "fate"), [(False, "unknown"), (True, "lost")])
@pytest.mark.parametrize("why", ["held by a get", "declared out of sight"])
def test_a_missing_message_that_the_broker_may_account_for_is_unknown(wire, why, fault, fate):
    program = wire.connect()
    if why == "held by a get":
        program.declare().publish(A)
        program.say(0, Basic.Get(queue="q"))
        program.say(1, Basic.GetOk(1, False, "", "q", 0), A)
    else:
        program.ask(Queue.Declare(queue="q", passive=True), Queue.DeclareOk("q", 0, 0))
        program.publish(A)
    if fault:
        wire.strike(program)
    assert wire.fates() == {"q": {fate: 1}}


def test_a_repeat_that_is_rejected_may_turn_up_in_the_dead_letter_queue(wire):
    program = wire.connect().declare("dead").declare(**TO_DEAD)
    program.publish(A)
    program.consume(no_ack=False)
    program.deliver(A)
    program.ack()
    program.deliver(A, again=True)
    program.reject()
    assert wire.fates({"dead": [A]}) == {"q": {"settled": 1}, "dead": {"left": 1}}
    assert (wire.result["verdict"], wire.result["messages"]["duplicated"]) == ("pass", 1)


def test_routing_by_a_header_whose_value_was_not_recorded_is_unknown(wire, monkeypatch):
    monkeypatch.setattr("brokerlab.scenarios.tap.amqp_messages._VALUES_PER_HEADER", 1)
    program = wire.connect().declare()
    program.bind("q", "amq.headers", arguments={"customer": 2})
    for number, body in enumerate([A, B]):
        program.publish(body, exchange="amq.headers", headers={"customer": number})
    assert wire.fates() == {"q": {"unknown": 1}, NO_QUEUE: {"unroutable": 1}}


def test_a_publish_that_one_queue_refuses_still_fills_another(wire):
    program = wire.connect().declare(max_length=1)
    program.publish(A)
    program.publish(B, Basic.Nack)
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.fates()["q"]["lost"] == 0


def test_an_equal_body_that_expired_is_not_matched_in_place_of_one_that_survived_a_fault(wire):
    program = wire.connect().declare()
    program.publish(A)
    program.publish(A, expiration="5")
    wire.fault(100)
    assert wire.fates({"q": [A]}) == {"q": {"left": 1, "expired": 1}}


def test_a_queue_found_empty_before_a_fault_did_not_have_what_raced_its_bind(wire):
    binder, publisher = wire.connect().declare(), wire.connect()
    binder.say(0, Queue.Bind(0, "q", "amq.fanout"))
    publisher.publish(A, exchange="amq.fanout")
    binder.say(1, Queue.BindOk())
    binder.ask(Basic.Get(queue="q"), Basic.GetEmpty())
    wire.strike(publisher)
    assert wire.fates() == {NO_QUEUE: {"unroutable": 1}}


@pytest.mark.parametrize("priorities", [{}, {"max_priority": 5}])
def test_a_limit_that_a_consumer_kept_the_queue_below_explains_nothing(wire, priorities):
    program = wire.connect().declare(max_length=2, **priorities)
    program.consume()
    program.publish(b"gone")
    program = wire.strike(program)
    program.consume()
    for body in BODIES:
        program.publish(body)
        program.deliver(body)
    assert wire.fates() == {"q": {"lost": 1, "settled": 3}}


def test_a_full_priority_queue_does_not_excuse_what_a_later_fault_took(wire):
    program = wire.connect().declare(max_length=2, max_priority=5)
    send(program)
    wire.strike(program)
    assert wire.fates() == {"q": {"unknown": 1, "lost": 2}}


def test_a_nacked_message_in_a_purges_count_hides_no_loss(wire):
    program = wire.connect().declare().declare("full", max_length=0, overflow="reject-publish")
    program.publish(A)
    program.publish(B, Basic.Nack, headers={"CC": ["full"]})
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.fates() == {"q": {"lost": 1, "purged": 1}}


def test_of_equal_bodies_the_purged_one_is_not_taken_to_have_been_dead_lettered(wire):
    program = wire.connect().declare("dead").declare(message_ttl=50, **TO_DEAD)
    program.publish(A)
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    program.publish(A)
    assert wire.fates({"dead": [A]}) == {
        "q": {"purged": 1, "dead_lettered": 1},
        "dead": {"left": 1},
    }


def test_a_stream_may_be_read_again_and_an_operators_lower_ttl_wins(wire):
    limit = {"pattern": "^q$", "definition": {"message-ttl": 5}}
    wire.define(
        parameters=[{"vhost": "/", "component": "operator_policy", "value": limit}], users=[]
    )
    program = wire.connect().declare(message_ttl=60_000).declare("log", queue_type="stream")
    program.publish(A, headers={"CC": ["log"]})
    program.consume("log")
    for _ in range(2):
        program.deliver(A, "log")
    assert wire.fates({"log": [A]}) == {"q": {"expired": 1}, "log": {"settled": 1}}
    assert wire.result["messages"]["duplicated"] == 0


@pytest.mark.parametrize(
    ("acks", "fault_ms", "outlives_it", "fate"),
    [
        (True, 3000, False, "lost"),
        (False, 3000, True, "purged"),
        (True, 9, False, "purged"),
        (True, 9, True, "lost"),
    ],
)
def test_a_queues_end_does_not_explain_what_an_idle_consumer_never_got(
    wire, acks, fault_ms, outlives_it, fate
):
    program = wire.connect().declare(exclusive=True)
    program.consume(no_ack=False)
    send(program, [A, B])
    program.deliver(A)
    if acks:
        program.ack()
    wire.fault(fault_ms)
    wire.ms = 4000
    if outlives_it:
        program.close()
    else:
        program.reset()
    assert wire.fates()["q"][fate] == 2 - acks
    blamed = [bool(each["fault"]) for each in wire.result["losses"]]
    assert blamed == [outlives_it] * (fate == "lost")


@pytest.mark.parametrize(("is_shared", "fate"), [(True, "purged"), (False, "lost")])
def test_a_consumer_that_a_shared_prefetch_keeps_waiting_is_not_idle(wire, is_shared, fate):
    program = wire.connect().declare(exclusive=True).declare("jobs")
    program.ask(Basic.Qos(prefetch_count=1, global_qos=is_shared), Basic.QosOk())
    for queue in "jobs", "q":
        program.consume(queue, no_ack=False)
    program.publish(A, key="jobs")
    program.deliver(A, "jobs")
    program.publish(B)
    wire.ms = 4000
    program.ack()
    program.close()
    assert wire.fates()["q"] == {fate: 1}


@pytest.mark.parametrize(
    ("is_blocked", "ends_ms", "expected"),
    [
        (True, 3000, {"q": {"purged": 2}}),
        (False, 3000, {"q": {"dead_lettered": 1}, "dead": {"lost": 1}}),
        (False, 200, {"q": {"unknown": 1}}),
        (False, 45, {"q": {"unknown": 1}}),
        (False, 35, {"q": {"purged": 1}}),
    ],
)
def test_a_message_that_expired_at_the_head_has_moved_on_before_its_queue_ends(
    wire, is_blocked, ends_ms, expected
):
    program = wire.connect().declare("dead").declare(exclusive=True, **TO_DEAD)
    if is_blocked:
        program.publish(A)
    program.publish(B, expiration="40")
    wire.ms = ends_ms
    program.close()
    assert wire.fates() == expected


@pytest.mark.parametrize(("window", "fate"), [(0, "settled"), (1000, "lost")])
def test_what_a_slow_consumer_without_acks_had_coming_at_the_end_is_not_lost(wire, window, fate):
    program = wire.connect().declare()
    program.consume()
    send(program, [A, B])
    program.deliver(A)
    program.segment(0, window=window)
    assert wire.fates() == {"q": Counter(["settled", fate])}


def test_a_purges_count_goes_to_a_returned_message_before_a_refused_one(wire):
    program = wire.connect().declare(max_length=1, overflow="reject-publish")
    program.publish(A)
    program.consume(no_ack=False)
    program.deliver(A)
    program.reject(requeue=True)
    program.publish(B, answer=Basic.Nack)
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.fates() == {"q": {"purged": 1}}


@pytest.mark.parametrize(("together", "fate"), [(True, "purged"), (False, "unknown")])
def test_an_expired_message_that_is_returned_first_is_not_blocked(wire, together, fate):
    program = wire.connect().declare("dead").declare(exclusive=True, **TO_DEAD)
    program.publish(A)
    program.publish(B, expiration="5")
    program.consume(no_ack=False)
    for body in A, B:
        program.deliver(body)
    wire.ms += 10
    nacks = [Basic.Nack(2, multiple=True)] if together else [Basic.Nack(2), Basic.Nack(1)]
    program.segment(0, b"".join(frame.Method(1, nack).marshal() for nack in nacks))
    wire.ms += 100
    program.close()
    assert wire.fates() == {"q": Counter(["purged", fate])}


@pytest.mark.parametrize("purges_again", [True, False])
def test_a_purges_count_goes_to_a_returned_message_before_an_expired_one(wire, purges_again):
    program = wire.connect().declare()
    program.publish(A, expiration="5")
    program.publish(A)
    wire.ms += 100
    program.consume(no_ack=False)
    program.deliver(A)
    program.reject(requeue=True)
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    if purges_again:
        wire.ms += 2000
        program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(0))
    assert wire.fates() == {"q": {"expired": 1, "purged": 1}}


def test_an_unconfirmed_message_that_was_passed_over_has_expired_into_the_next_queue(wire):
    consumer = wire.connect().declare("dead").declare(exclusive=True, **TO_DEAD)
    publisher = wire.connect(confirms=False)
    publisher.publish(A, expiration="5")
    publisher.publish(B)
    wire.ms += 50
    consumer.consume()
    consumer.deliver(B)
    publisher.close()
    consumer.close()
    assert wire.fates() == {"q": {"dead_lettered": 1, "settled": 1}, "dead": {"vanished": 1}}


def test_of_equal_bodies_one_that_was_purged_before_it_could_move_on_did_not(wire):
    program = wire.connect().declare("dead").declare(message_ttl=50, **TO_DEAD)
    program.publish(A)
    wire.ms += 100
    program.publish(A)
    program.ask(Queue.Purge(queue="q"), Queue.PurgeOk(1))
    assert wire.fates({"dead": [A]}) == {
        "q": {"dead_lettered": 1, "purged": 1},
        "dead": {"left": 1},
    }
    debts = wire.ledger.debts
    assert debts.row[debts.fate == Fate.PURGED].tolist() == [1]


@pytest.mark.parametrize("confirms", [True, False])
def test_an_equal_body_that_had_expired_on_reaching_the_head_may_have_moved_on(wire, confirms):
    consumer = wire.connect().declare("dead").declare(exclusive=True, **TO_DEAD)
    publisher = wire.connect(confirms=confirms)
    publisher.publish(A)
    publisher.publish(A, expiration="40")
    wire.ms += 50
    consumer.consume()
    consumer.deliver(A)
    publisher.close()
    consumer.close()
    assert wire.fates() == {"q": {"settled": 1, "unknown": 1}}
