import random

import pytest

from brokerlab.formats import operations
from tests.scenarios.script import CONSUMER, DRAIN, PUBLISHER, Script, ns


@pytest.fixture
def run(tmp_path):
    script = Script(tmp_path)
    script.flow(0, 100)
    return script


def failing(result):
    assert result["verdict"] == "fail"
    (reason,) = result["reasons"]
    return reason


def test_a_clean_run_passes(run):
    result = run.end(1000)
    assert (result["verdict"], result["reasons"], result["warnings"]) == ("pass", [], [])
    assert {k: v for k, v in result["messages"].items() if v} == dict.fromkeys(
        ["sent", "confirmed", "received"], 10
    )
    assert result["throughput_per_s"] == 10


def test_a_confirmed_message_that_never_arrives_is_lost(run):
    run.send(100, deliver=None)
    assert failing(run.end()).startswith("lost: 1 ")


def test_a_message_found_by_the_drain_is_received_and_never_a_duplicate(run):
    run.deliver(3000, run.send(100, deliver=None), to=DRAIN)
    run.deliver(3001, 0, to=DRAIN)
    messages = run.end()["messages"]
    assert (messages["received"], messages["lost"], messages["duplicated"]) == (11, 0, 0)


def test_unanswered_and_refused_messages_are_neither_confirmed_nor_lost(run):
    run.send(100, confirm=None)
    run.send(110, confirm=None, deliver=None)
    run.recorder.refused(ns(121), PUBLISHER, run.send(120, confirm=None, deliver=None))
    result = run.end()
    counts = [result["messages"][k] for k in ("sent", "confirmed", "refused", "indeterminate")]
    assert counts == [13, 10, 1, 2]
    assert (result["messages"]["received"], result["verdict"]) == (11, "pass")


def test_duplicates_are_counted_and_fail_only_past_a_bound(tmp_path):
    for bound, verdict in ({}, "pass"), ({"duplicated": 2}, "pass"), ({"duplicated": 1}, "fail"):
        run = Script(tmp_path / str(bound), **bound)
        run.flow(0, 100)
        run.deliver(200, 3)
        run.deliver(200, 3)
        result = run.end()
        assert (result["messages"]["duplicated"], result["messages"]["reordered"]) == (2, 0)
        assert result["verdict"] == verdict


def test_every_altered_byte_makes_a_message_unexpected(run):
    body = operations.body(PUBLISHER, run.send(100, deliver=None), b"reading")
    for index in range(len(body)):
        altered = bytearray(body)
        altered[index] ^= 1
        run.recorder.received(ns(101), CONSUMER, bytes(altered))
    messages = run.end()["messages"]
    assert (messages["unexpected"], messages["lost"]) == (len(body), 1)


@pytest.mark.parametrize(
    "body", [b"", b"hi", operations.body(0, 10), operations.body(2**32 - 1, 0)]
)
def test_a_message_that_nobody_sent_is_unexpected_once_however_many_copies_it_has(run, body):
    run.recorder.received(ns(200), CONSUMER, body)
    run.recorder.received(ns(3000), DRAIN, body)
    assert failing(run.end()).startswith("unexpected: 1 ")


def test_order_is_judged_per_publisher(tmp_path):
    run = Script(tmp_path, reordered=0)
    run.client(2, "publisher", "h1")
    for ms in range(3):
        run.send(ms, deliver=None)
        run.send(ms, deliver=None, publisher=2)
    for ms, (publisher, seq) in enumerate([(2, 0), (2, 1), (0, 1), (2, 2), (0, 0), (0, 2)], 10):
        run.deliver(ms, seq, publisher)
    assert failing(run.end()).startswith("reordered: 1 ")


@pytest.mark.parametrize("seed", range(10))
def test_counts_agree_with_a_plain_recount_of_a_random_history(tmp_path, seed):
    chance, run = random.Random(seed), Script(tmp_path)
    run.client(3, "publisher", "h1")
    run.client(4, "consumer", "h2")
    sent, confirmed = [], set()
    for ms in range(200):
        publisher, answered = chance.choice([0, 3]), chance.random() < 0.9
        seq = run.send(ms, confirm=1 if answered else None, deliver=None, publisher=publisher)
        sent.append((publisher, seq))
        confirmed |= {sent[-1]} if answered else set()
    seen, newest, duplicated, reordered = set(), {}, 0, 0
    for ms in range(300, 600):
        (publisher, seq), consumer = chance.choice(sent), chance.choice([1, 4])
        run.deliver(ms, seq, publisher, consumer)
        if (publisher, seq) in seen:
            duplicated += 1
            continue
        seen.add((publisher, seq))
        reordered += seq < newest.get((publisher, consumer), 0)
        newest[publisher, consumer] = max(seq, newest.get((publisher, consumer), 0))
    messages = run.end()["messages"]
    found = [messages[key] for key in ("received", "lost", "duplicated", "reordered")]
    assert found == [len(seen), len(confirmed - seen), duplicated, reordered]


def test_latency_runs_from_when_a_message_was_due(run):
    run.send(500, late=400)
    latency = run.end()["latency_ms"]
    assert latency["confirm"]["p50"] == pytest.approx(1, abs=0.01)
    assert latency["confirm"]["max"] == pytest.approx(401, abs=0.01)
    assert latency["end_to_end"]["max"] == pytest.approx(402, abs=0.01)


def test_what_was_not_measured_is_null(tmp_path):
    run = Script(tmp_path, consumer=False)
    run.deliver(3000, run.send(0, deliver=None), to=DRAIN)
    result = run.end()
    assert result["verdict"] == "pass"
    assert result["messages"]["duplicated"] is result["messages"]["reordered"] is None
    assert set(result["latency_ms"]["end_to_end"].values()) == {None}
    assert result["election"] is result["load"]["sustained"] is None


def test_a_run_that_confirmed_nothing_fails(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 100, confirm=None, deliver=None)
    assert "no message confirmed" in failing(run.end())


def test_a_client_that_never_got_in_fails_the_run(run):
    run.client(2, "consumer", "h2", server=None)
    run.at(5, "connect-failed", client=2, cause="403 ACCESS_REFUSED")
    assert failing(run.end()) == "the consumer on h2 never connected: 403 ACCESS_REFUSED"


def test_a_history_with_no_end_is_unknown_and_claims_no_loss(run):
    run.send(100, deliver=None)
    with (run.folder / "history.jsonl").open("a") as history:
        run.recorder.flush()
        history.write('{"t": 1, "ev')
    result = run.judge()
    assert (result["verdict"], result["exit_code"]) == ("unknown", 1)
    assert "cut short" in result["reasons"][0]
    assert (result["messages"]["sent"], result["messages"]["lost"]) == (11, None)


def test_repeats_are_set_against_what_was_in_flight(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 1000)
    run.fault(1000)
    run.drop(CONSUMER, 1020, back=1030)
    for seq in range(50, 100):
        run.deliver(1040, seq)
    run.flow(1050, 2000)
    (fault,) = run.end()["faults"]
    assert (fault["duplicated"], fault["in_flight"]) == (50, 10)


@pytest.mark.parametrize(("queue", "verdict", "lost"), [("q", "unknown", None), ("r", "fail", 1)])
def test_a_message_missing_from_a_queue_that_was_not_drained_is_unknown(run, queue, verdict, lost):
    run.send(100, deliver=None)
    run.at(2000, "drain-shared", queues=[queue])
    result = run.end()
    assert (result["verdict"], result["messages"]["lost"]) == (verdict, lost)


def test_a_drain_that_failed_proves_no_loss(run):
    run.send(100, deliver=None)
    result = run.end(failure="no answer")
    assert result["verdict"] == "unknown"
    assert any("drain did not finish (no answer)" in reason for reason in result["reasons"])
