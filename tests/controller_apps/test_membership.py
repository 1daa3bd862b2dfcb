"""Who serves, as transcripts of what the probes and the listeners say."""

import pytest

from brokerlab.controller_apps.membership.roster import LISTENER_SILENT_S
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.errors import BadInput
from tests.controller_apps.story import RISE_S, Story, begun


def test_a_new_cluster_starts_with_no_donor():
    assert [event["donor"] for event in begun().events("broker-joining")] == [None] * 3


def test_a_broker_that_was_never_heard_does_not_serve():
    story = Story("none")
    story.troubles["b2"] = UNKNOWN
    assert story.wait(10) == ["b1", "b3"]


def test_not_knowing_evicts_nobody():
    story = begun()
    story.troubles = dict.fromkeys(story.troubles, UNKNOWN)
    assert story.wait(60) == ["b1", "b2", "b3"]


@pytest.mark.parametrize(("lag_ms", "donor"), [(100, "b3"), (5000, "b2")])
def test_a_returning_broker_first_copies_the_least_busy_one_that_keeps_up(lag_ms, donor):
    story = begun()
    story.say("b3", lag_ms=lag_ms)
    story.clients, story.stuck = {"b2": 5}, {"b1"}
    assert story.fail("b1") == ["b2", "b3"]
    story.mend("b1")
    assert story.wait(10) == ["b2", "b3"]
    assert story.members.view().members["b1"].join.donor == donor
    story.stuck = set()
    assert story.wait() == ["b1", "b2", "b3"]


def test_a_join_starts_over_when_its_donor_dies():
    story = begun()
    story.stuck = {"b1"}
    story.fail("b1")
    story.mend("b1")
    story.wait(2)
    story.fail("b2")
    story.wait(2)
    assert story.events("broker-join-failed") == [{"broker": "b1", "cause": "donor"}]
    assert story.members.view().members["b1"].join.donor == "b3"


def test_clients_are_held_until_the_listener_has_applied_the_failover():
    story = begun()
    story.stuck = {"b2"}
    story.fail("b1")
    story.wait()
    assert [story.members.holding(name) for name in ("b2", "b3")] == [True, False]


def test_the_wait_doubles_with_each_relapse_up_to_its_limit_and_is_forgiven():
    story, waits = begun(replication="none"), []
    for calm_s in (0, 0, 0, 0, 60):
        story.wait(calm_s)
        story.fail("b1")
        story.mend("b1")
        waits.append(round(story.seconds_until_serving("b1")))
    assert waits == [1, 2, 4, 4, 1]


def test_a_flapping_broker_is_not_kept_waiting_when_no_other_serves():
    story = begun(replication="none", brokers=1)
    for _ in range(4):
        story.fail("b1")
        story.mend("b1")
        assert round(story.seconds_until_serving("b1")) == RISE_S


def test_the_last_broker_in_sync_is_never_evicted_for_lag():
    story = begun(brokers=2)
    story.say("b2", copy_state="stale", reason="its spool is full")
    assert story.wait() == ["b1"]
    story.troubles["b2"] = "silent"
    story.listeners["b1"].break_copy("it missed packets")
    assert story.wait(10) == ["b1"]
    assert "its spool is full" in story.warnings[0]
    assert story.warnings[1:] == [
        "b1 has the clients, so its copy stands, although it missed packets"
    ]


def test_the_last_broker_stays_when_it_seems_frozen():
    story = begun(replication="none", brokers=2)
    story.clients = {"b1": 1}
    assert story.fail("b1", "b2", cause="frozen") == ["b1"]


def test_a_broker_whose_listener_falls_silent_is_evicted():
    story = begun()
    story.mute = {"b2"}
    assert "b2" in story.wait(LISTENER_SILENT_S - 0.5)
    assert story.wait(1) == ["b1", "b3"]
    assert story.events("broker-evicted") == [{"broker": "b2", "cause": "listener"}]


def test_a_stale_broker_alone_waits_to_be_promoted():
    story = begun(brokers=2)
    story.fail("b1")
    story.fail("b2")
    story.mend("b1")
    assert story.wait(10) == []
    assert "`brokerlab promote b1`" in story.warnings[-1]
    story.members.promote("b1", story.now)
    assert story.wait() == ["b1"]


def test_of_brokers_that_fail_together_the_one_with_clients_is_the_truth():
    story = begun(brokers=2)
    story.clients = {"b1": 3}
    story.fail("b1", "b2")
    story.mend("b1", "b2")
    assert story.wait(5) == ["b1", "b2"]
    joins = [(event["broker"], event["donor"]) for event in story.events("broker-joining")]
    assert joins[2:] == [("b1", None), ("b2", "b1")]


def test_a_drained_broker_keeps_its_clients_for_the_grace_and_stays_out_until_added():
    story = begun(policy="round-robin")
    story.members.drain("b1", 5, False, story.now)
    assert "b1" in story.wait(4)
    assert story.members.taking_clients() == ["b2", "b3"]
    assert story.wait(60) == ["b2", "b3"]
    story.members.add("b1", None, None, story.now)
    assert story.wait() == ["b1", "b2", "b3"]


def test_the_next_master_continues_from_the_note():
    first = begun()
    first.members.drain("b3", 0, False, first.now)
    first.members.add("b9", "10.0.0.9", 7, first.now)
    first.fail("b1")
    second = Story(first_epoch=1000)
    assert second.members.recall(first.members.note(), 0)
    assert second.members.records == first.members.records
    assert second.members.epoch > first.members.epoch
    assert not second.members.recall(begun().members.note(), 0), "an older note"
    assert not second.members.recall(second.members.note(), 0), "its own note"


def test_a_master_continues_from_a_rival_of_its_own_generation():
    rival, winner = begun(), Story()
    rival.members.drain("b3", 0, False, rival.now)
    assert winner.members.recall(rival.members.note(), 0)
    assert winner.members.records == rival.members.records
    assert winner.members.epoch > rival.members.epoch


@pytest.mark.parametrize(
    ("command", "arguments", "complaint"),
    [
        ("drain", ("b2", 0, False), "only broker that serves"),
        ("remove", ("b2", False), "only broker that serves"),
        ("drain", ("b7", 0, False), "there is no broker 'b7'"),
        ("add", ("b7", None, None), "give its address"),
        ("add", ("b7", "10.0.0.2", None), "already the address of b2"),
        ("add", ("b7", "10.0.0.100", None), "already the address of the virtual IP"),
        ("add", ("b2", "10.0.0.7", None), "remove it first"),
        ("promote", ("b1",), "b2 is serving"),
    ],
)
def test_a_command_that_would_do_harm_is_refused(command, arguments, complaint):
    story = begun(brokers=2)
    story.fail("b1")
    with pytest.raises(BadInput, match=complaint):
        getattr(story.members, command)(*arguments, story.now)
    assert story.wait() == ["b2"]
