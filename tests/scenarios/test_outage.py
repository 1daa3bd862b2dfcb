import pytest

from tests.scenarios.script import CONSUMER, PUBLISHER, Script

UNANSWERED = {"confirm": None, "deliver": None}


@pytest.fixture
def run(tmp_path):
    script = Script(tmp_path)
    script.flow(0, 1000)
    return script


def outages(run):
    return [fault["outage_ms"] for fault in run.end(3000)["faults"]]


def about(*milliseconds):
    return pytest.approx(list(milliseconds), abs=0.01)


def test_a_fault_that_stalls_nobody_costs_nothing(run):
    run.fault(1000, target="b2")
    run.flow(1005, 2000)
    assert outages(run) == [0]


def test_a_slow_publisher_waiting_for_its_next_turn_is_not_stalled(run):
    run.fault(1000, target="b2")
    run.flow(1900, 3000, step=300)
    assert outages(run) == [0]


def test_a_publisher_is_out_until_a_message_sent_after_the_fault_is_confirmed(run):
    run.send(999, confirm=5)  # its confirm was already on the way, and proves nothing
    run.fault(1000)
    run.flow(1005, 1030, **UNANSWERED)
    run.drop(PUBLISHER, 1030, back=1040)
    run.flow(1041, 2000)
    assert outages(run) == about(42)


def test_a_connection_that_survives_a_leaderless_queue_is_still_out(run):
    run.fault(1000)
    for ms in range(1005, 1500, 10):
        run.send(ms, confirm=1500 - ms, deliver=1500.5 - ms)
    run.flow(1505, 2000)
    assert outages(run) == about(500)


def test_a_full_window_that_holds_back_new_messages_is_a_stall(run):
    run.send(999, confirm=701, deliver=701)
    run.fault(1000)
    run.flow(1700, 2000)
    assert outages(run) == about(701)


def test_the_worst_client_sets_the_outage_and_a_bound_catches_it(tmp_path):
    run = Script(tmp_path, outage="0.2s")
    run.flow(0, 1000)
    run.fault(1000)
    run.drop(PUBLISHER, 1010, back=1020)
    run.drop(CONSUMER, 1250, back=1300)
    run.flow(1020, 2000, deliver=300)
    result = run.end()
    assert (result["faults"][0]["outage_ms"], result["faults"][0]["worst_client"]) == (300, "h2")
    assert result["reasons"] == [
        "outage: 300 ms after link-down of b1 at 1.0 s; expected at most 200 ms"
    ]


def test_a_consumer_that_stays_connected_is_out_until_it_gets_something(run):
    run.fault(1000)
    run.flow(1005, 2000, deliver=400)
    assert outages(run) == about(405)


def test_consumers_that_take_turns_are_not_stalled(tmp_path):
    run = Script(tmp_path)
    run.client(2, "consumer", "h2")
    run.fault(1000, target="b2")
    for turn in range(25):
        run.send(5 + 100 * turn, to=1 + turn % 2)
    assert outages(run) == [0]


@pytest.mark.parametrize("told", [True, False])
def test_a_publisher_that_never_recovers_fails_the_run(run, told):
    run.fault(1000)
    if told:
        run.drop(PUBLISHER, 1001)
    else:
        run.flow(1005, 2000, **UNANSWERED)
    result = run.end()
    assert result["faults"][0]["outage_ms"] is None
    assert result["reasons"] == [
        "the publisher on h1 never recovered from link-down of b1 at 1.0 s"
    ]


@pytest.mark.parametrize("told", [True, False])
def test_a_consumer_that_never_recovers_fails_the_run(run, told):
    run.fault(1000)
    if told:
        run.drop(CONSUMER, 1020)
    run.flow(1005, 2000, to=99)
    assert run.end()["reasons"] == [
        "the consumer on h2 never recovered from link-down of b1 at 1.0 s"
    ]


@pytest.mark.parametrize("target", ["h1", "h1-s1", "s1-h1"])
def test_a_client_whose_own_link_stays_cut_could_not_recover(run, target):
    run.fault(1000, target=target)
    run.flow(1005, 2000, **UNANSWERED)
    result = run.end()
    assert (result["verdict"], result["faults"][0]["outage_ms"]) == ("pass", 0)
    assert "h1 was cut off" in result["warnings"][0]


def test_a_client_whose_own_link_heals_must_recover(run):
    run.fault(1000, target="h1-s1")
    run.at(1500, "heal", number=1)
    run.flow(1005, 2000, **UNANSWERED)
    assert "never recovered" in run.end()["reasons"][0]


def test_a_reset_that_comes_later_counts_from_the_last_completed_operation(run):
    run.fault(1000, do="kill", target="listener-of:b1")
    run.flow(1005, 1500)
    run.drop(PUBLISHER, 1500, back=1530)
    run.flow(1535, 2000)
    assert outages(run) == about(40)


def test_each_fault_has_its_own_outage(run):
    run.fault(1000)
    run.send(1005, **UNANSWERED)
    run.drop(PUBLISHER, 1010, back=1015)
    run.flow(1019, 1500)
    run.fault(1500, number=2)
    run.flow(1505, 2000)
    run.fault(2000, target="b2", number=3)
    run.drop(PUBLISHER, 2050, back=2060)
    run.flow(2069, 2500)
    assert outages(run) == about(20, 0, 70)


def test_a_fault_after_the_last_message_is_over_when_the_client_is_back(run):
    run.fault(1500)
    run.drop(PUBLISHER, 1510, back=1525)
    assert outages(run) == about(25)


def test_a_consumer_still_out_when_a_second_fault_comes_is_timed_to_its_return(run):
    run.fault(1000)
    run.fault(1100, target="b2", number=2)
    run.drop(CONSUMER, 1300, back=1320)
    run.flow(1005, 2000, deliver=400)
    assert outages(run) == about(320, 220)


def test_a_bound_with_no_client_to_measure_it_is_unknown(tmp_path):
    run = Script(tmp_path, consumer=False, outage="1s")
    run.send(0, to=99)
    run.at(500, "client-left", client=PUBLISHER)
    run.fault(1000)
    result = run.end()
    assert result["verdict"] == "unknown"
    assert "no client was there" in result["reasons"][0]
