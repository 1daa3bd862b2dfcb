import random

import networkx as nx
import pytest

from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.checkers.reach import isolated
from tests.scenarios.script import CONSUMER, DRAIN, PUBLISHER, Script, ns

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
    assert outages(run) == about(37)


def test_a_connection_that_survives_a_leaderless_queue_is_still_out(run):
    run.fault(1000)
    for ms in range(1005, 1500, 10):
        run.send(ms, confirm=1500 - ms, deliver=1500.5 - ms)
    run.flow(1505, 2000)
    assert outages(run) == about(495)


def test_a_full_window_that_holds_back_new_messages_is_a_stall(run):
    run.send(999, confirm=701, deliver=701)
    run.fault(1000)
    run.flow(1700, 2000)
    assert outages(run) == about(700)


def test_the_worst_client_sets_the_outage_and_a_bound_catches_it(tmp_path):
    run = Script(tmp_path, outage="0.2s")
    run.flow(0, 1000)
    run.fault(1000)
    run.drop(PUBLISHER, 1010, back=1020)
    run.drop(CONSUMER, 1250, back=1300)
    run.flow(1020, 2000, deliver=300)
    result = run.end()
    assert (round(result["faults"][0]["outage_ms"]), result["faults"][0]["worst_client"]) == (
        320,
        "h2",
    )
    assert result["reasons"] == [
        "outage: 320 ms after link-down of b1 at 1.0 s; expected at most 200 ms"
    ]


def test_a_consumer_that_stays_connected_is_out_until_it_gets_something(run):
    run.fault(1000)
    run.flow(1005, 2000, deliver=400)
    assert outages(run) == about(399)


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
    assert (result["verdict"], result["faults"][0]["outage_ms"]) == ("pass", None)
    assert "h1 was cut off" in result["warnings"][0]


def test_a_client_whose_own_link_heals_must_recover(run):
    run.fault(1000, target="h1-s1")
    run.at(1500, "heal", number=1)
    run.flow(1005, 2000, **UNANSWERED)
    assert "never recovered" in run.end()["reasons"][0]


def test_a_reset_that_comes_later_counts_too(run):
    run.fault(1000, do="kill", target="listener-of:b1")
    run.flow(1005, 1500)
    run.drop(PUBLISHER, 1500, back=1530)
    run.flow(1535, 2000)
    assert outages(run) == about(30)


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
    assert outages(run) == about(15, 0, 10)


def test_a_fault_after_the_last_message_is_over_when_the_client_is_back(run):
    run.fault(1500)
    run.drop(PUBLISHER, 1510, back=1525)
    assert outages(run) == about(15)


def test_a_consumer_still_out_when_a_second_fault_comes_counts_for_both(run):
    run.fault(1000)
    run.fault(1100, target="b2", number=2)
    run.drop(CONSUMER, 1300, back=1320)
    run.flow(1005, 2000, deliver=400)
    assert outages(run) == about(405, 305)


def test_a_bound_with_no_client_to_measure_it_is_unknown(tmp_path):
    run = Script(tmp_path, consumer=False, outage="1s")
    run.send(0, to=99)
    run.at(500, "client-left", client=PUBLISHER)
    run.fault(1000)
    result = run.end()
    assert result["verdict"] == "unknown"
    assert "no client was there" in result["reasons"][0]


def test_a_publisher_that_gives_up_with_a_goodbye_has_not_recovered(run):
    run.fault(1000)
    run.flow(1005, 2000, **UNANSWERED)
    run.at(2500, "closed", client=PUBLISHER)
    assert "never recovered" in run.end(3000)["reasons"][0]


def test_an_outage_that_never_ends_breaks_a_bound_on_outage(tmp_path):
    run = Script(tmp_path, outage="1min", never_recovered="any")
    run.flow(0, 1000)
    run.fault(1000)
    run.drop(PUBLISHER, 1001)
    (reason,) = run.end()["reasons"]
    assert reason.startswith("outage: endless, since the publisher on h1 never recovered")


def test_a_slow_publishers_idle_time_is_no_part_of_its_outage(run):
    run.fault(1000, do="kill", target="b2")
    run.drop(PUBLISHER, 1001, back=1301)
    run.send(2900)
    assert outages(run) == about(300)


def test_a_stall_when_the_fault_heals_counts_for_it(run):
    run.fault(1000, target="b2")
    run.flow(1000, 1500)
    run.at(1500, "heal", number=1)
    run.send(1500, confirm=80, deliver=80)
    assert outages(run) == about(80)


@pytest.mark.parametrize(("stall_ms", "outage_ms"), [(80, 0), (800, 800)])
def test_long_after_a_fault_only_a_long_stall_counts(run, stall_ms, outage_ms):
    run.fault(1000, target="b2")
    run.flow(1000, 2000)
    run.send(2000, confirm=stall_ms, deliver=stall_ms)
    assert outages(run) == about(outage_ms)


def test_one_hiccup_before_the_fault_hides_nothing(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 300)
    run.send(300, confirm=400, deliver=400)
    run.flow(700, 1000)
    run.fault(1000)
    run.send(1000, confirm=300, deliver=300)
    assert outages(run) == about(300)


@pytest.mark.parametrize("frozen_ms", [0, 3000])
@pytest.mark.parametrize("seed", range(5))
def test_the_stalls_of_a_lossy_link_are_told_from_a_faults(tmp_path, seed, frozen_ms):
    chance, run = random.Random(seed), Script(tmp_path, consumer=False)
    run.fault(8000, target="b2")
    for number in range(2, 22):
        run.client(number, "publisher", "h1")
        answered = 0
        for ms in range(50 * number, 18000, 1000):
            wait = chance.choices([650, 2400, 4300], [88, 9, 3])[0]
            frozen = 8000 < ms + wait < 8000 + frozen_ms
            answered = max(answered, 8000 + frozen_ms if frozen else ms + wait)
            run.send(ms, confirm=answered - ms, publisher=number, to=DRAIN)
    (fault,) = run.end(30000)["faults"]
    assert fault["outage_ms"] >= frozen_ms - 1 if frozen_ms else fault["outage_ms"] == 0


def test_a_later_cut_of_a_client_leaves_its_earlier_outage(run):
    run.fault(1000)
    run.send(1000, confirm=5000, deliver=5000)
    run.flow(6000, 7000)
    run.fault(7000, target="h1", number=2)
    run.flow(7000, 8000, **UNANSWERED)
    result = run.end(9000)
    assert [fault["outage_ms"] for fault in result["faults"]] == [pytest.approx(5000), None]
    assert result["verdict"] == "pass"


def test_a_client_that_is_cut_off_before_it_recovers_has_not_passed(run):
    run.fault(1000)
    run.drop(PUBLISHER, 1000)
    run.fault(4000, target="h1", number=2)
    result = run.end(9000)
    assert (result["verdict"], result["faults"][0]["outage_ms"]) == ("unknown", 3000)


def test_one_of_two_consumers_that_goes_silent_never_recovered(tmp_path):
    run = Script(tmp_path)
    run.client(2, "consumer", "h1")
    for turn in range(100):
        run.send(10 * turn, to=1 + turn % 2)
    run.fault(1000)
    run.flow(1000, 3000, to=2)
    assert run.end(3000)["reasons"] == [
        "the consumer on h2 never recovered from link-down of b1 at 1.0 s"
    ]


def test_a_publisher_that_is_only_refused_after_a_fault_never_recovered(run):
    run.fault(1000)
    for ms in range(1005, 2000, 10):
        run.recorder.refused(ns(ms + 1), PUBLISHER, run.send(ms, **UNANSWERED))
    assert "never recovered" in run.end()["reasons"][0]


def test_many_clients_give_a_distribution(tmp_path):
    run = Script(tmp_path, consumer=False)
    run.fault(1000)
    for number in range(100, 200):
        run.client(number, "publisher", "h1")
        if number >= 140:
            run.drop(number, 1000, back=1000 + 10 * (number - 139))
        run.send(2500, publisher=number, to=DRAIN)
    assert run.end(3000)["faults"][0]["client_outage_ms"] == {
        "clients": 100,
        "stalled": 60,
        "p50": 100,
        "p90": 500,
        "p99": 590,
        "max": 600,
    }


def test_a_killed_switch_cuts_off_the_clients_behind_it():
    network = nx.Graph([("h1", "s1"), ("s1", "s2"), ("h2", "s2"), ("b1", "s2")])
    nx.set_node_attributes(network, {"s1": "switch", "s2": "switch", "b1": "broker"}, "role")
    assert isolated(network, ["b1"], [FaultInjected(0, "kill", "s1", 0)]) == {"h1", "s1"}
    assert isolated(network, ["b1"], [FaultInjected(0, "kill", "b1", 0)]) == set()
