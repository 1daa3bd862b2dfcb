"""Which copy is the truth after faults. tests/simulation tries the same at random."""

from pathlib import Path

import pytest

from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import Found
from brokerlab.controller_apps.openflow.tables import Tables
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.control import Evidence
from brokerlab.formats.errors import BadInput
from brokerlab.listeners.jobs import Adopt, Load, Merge, Save
from tests.controller_apps.story import Story, begun

NOTE_1 = Path(__file__).parents[1] / "release_1" / "switch_note.hex"


def lose_all_memory(story):
    """The switch's machine reboots, with the controller."""
    story.members = Membership(story.config, story.members.epoch + 1000, story.now, story.out)
    for listener in story.listeners.values():
        listener.done.clear()


def power_cut(story):
    lose_all_memory(story)
    for listener in story.listeners.values():
        listener.process += 1
        listener.restart()


def jobs(story, name):
    kinds = Adopt, Load, Merge, Save
    return [type(job) for job in story.listeners[name].done if isinstance(job, kinds)]


def test_after_a_power_cut_the_broker_that_had_the_clients_is_copied():
    story = begun()
    story.fail("b1")
    story.mend("b1")
    story.wait(3)
    power_cut(story)
    assert story.wait(3) == ["b1", "b2", "b3"]
    assert [jobs(story, name) for name in story.listeners] == [[Load], [Adopt], [Load]]


def test_a_cluster_whose_listeners_are_slow_to_boot_is_not_taken_for_a_new_one():
    story = begun(brokers=2)
    story.fail("b2")
    story.wait(3)
    power_cut(story)
    story.mend("b2")
    story.mute = {"b1", "b2"}
    story.wait(10)
    story.mute = {"b1"}
    assert story.wait(10) == []
    story.mute = set()
    assert story.wait(3) == ["b1", "b2"]
    assert [jobs(story, name) for name in story.listeners] == [[Adopt], [Load]]


def test_a_cluster_that_a_replaced_host_began_anew_merges_the_old_one_once():
    story = begun(brokers=2)
    story.fail("b1")
    story.wait(3)
    story.listeners["b1"].disk = Evidence()
    power_cut(story)
    story.mend("b1")
    story.mute = {"b2"}
    assert story.wait(5) == ["b1"]
    story.mute = set()
    assert story.wait(5) == ["b1", "b2"]
    assert [*jobs(story, "b1"), *jobs(story, "b2")].count(Merge) == 1


def test_brokers_that_all_had_clients_are_merged():
    story = begun(brokers=2, policy="round-robin")
    power_cut(story)
    assert story.wait(3) == ["b1", "b2"]
    assert [jobs(story, name) for name in story.listeners] == [[Adopt, Merge], [Adopt, Load]]


def test_a_listener_that_never_heard_of_its_eviction_is_not_believed():
    story = begun(brokers=2)
    story.deaf = {"b1"}
    story.fail("b1")
    story.wait()
    lose_all_memory(story)
    story.mend("b1")
    story.deaf, story.mute = set(), {"b2"}
    assert story.wait(10) == []
    story.mute = set()
    assert story.wait(3) == ["b1", "b2"]
    assert jobs(story, "b1") == [Load]


def test_the_last_holder_serves_without_those_that_it_outlived():
    story = begun(brokers=2)
    story.fail("b1")
    story.wait()
    story.deaf = story.mute = {"b1"}
    power_cut(story)
    assert story.wait(2) == ["b2"]


def test_a_copy_that_promote_overrode_is_saved_before_it_is_wiped():
    story = begun(brokers=2)
    story.fail("b1")
    story.fail("b2")
    story.deaf = story.mute = {"b2"}
    story.mend("b1")
    story.wait(5)
    story.members.promote("b1", story.now)
    story.wait()
    story.listeners["b2"].done.clear()
    story.deaf = story.mute = set()
    story.mend("b2")
    assert story.wait(3) == ["b1", "b2"]
    assert jobs(story, "b2") == [Save, Load]


def test_an_origin_that_lost_its_state_folder_is_not_trusted():
    story = begun(brokers=2)
    story.fail("b2")
    story.fail("b1")
    story.listeners["b1"].disk = Evidence()
    story.listeners["b1"].restart()
    story.mend("b1", "b2")
    assert story.wait(10) == []


def test_a_standby_that_cannot_apply_gets_no_client_and_keeps_no_one_out():
    story = begun(brokers=2)
    story.say("b2", obstacle="a memory alarm")
    story.stuck = {"b2"}
    story.fail("b1", cause="port-down")
    assert (story.members.taking_clients(), story.members.expects_service()) == ([], False)
    assert "b2 lacks nothing" in story.warnings[-1]
    with pytest.raises(BadInput, match="once this is mended: a memory alarm"):
        story.members.promote("b2", story.now)
    story.mend("b1")
    story.wait(2)
    assert story.members.taking_clients() == ["b1"]
    assert not story.members.holding("b1")


def test_a_primary_keeps_its_clients_through_an_alarm_that_is_short_or_that_all_have():
    story = begun(brokers=2)
    for _ in range(3):
        story.say("b1", obstacle="a memory alarm")
        story.wait(2)
        story.say("b1", obstacle="")
        story.wait(0.1)
    for name in ("b1", "b2"):
        story.say(name, obstacle="a memory alarm")
    story.wait(10)
    story.say("b2", obstacle="")
    story.wait(2)
    assert (story.events("broker-evicted"), story.members.taking_clients()) == ([], ["b1"])


def test_a_primary_whose_alarm_lasts_gives_way_to_a_standby_without_one():
    story = begun(brokers=2)
    story.say("b1", obstacle="a disk alarm")
    story.wait(3.5)
    assert story.events("broker-evicted") == [{"broker": "b1", "cause": "blocked"}]
    assert story.members.taking_clients() == ["b2"]


def test_a_primary_that_went_unprobed_gets_no_new_client_until_its_listener_has_spoken():
    story = begun(brokers=2)
    story.mute = {"b1"}
    story.fail("b1", "b2", cause=UNKNOWN)
    story.mend("b1", "b2")
    story.wait(1)
    assert story.members.holding("b1")
    story.mute = set()
    story.wait(0.1)
    assert not story.members.holding("b1")


def test_an_evicted_standby_is_bypassed_only_once_its_removal_is_on_disk():
    story = begun(brokers=2)
    story.deaf = {"b1"}
    story.fail("b2")
    assert story.members.chain() == ["b1", "b2"]
    story.deaf = set()
    story.wait(0.1)
    assert story.members.chain() == ["b1"]
    assert story.listeners["b1"].disk.holders.in_sync == {"b1"}


def test_a_new_broker_that_brings_messages_is_copied_and_not_wiped():
    story = Story(brokers=2)
    story.say("b2", had_messages=True)
    assert story.wait(3) == ["b1", "b2"]
    assert (story.members.taking_clients(), jobs(story, "b1")[-1]) == (["b2"], Load)
    assert Load not in jobs(story, "b2")


def test_members_of_the_first_release_are_all_merged_when_no_switch_remembers():
    story = Story(brokers=2)
    for listener in story.listeners.values():
        listener.disk = Evidence(is_member=True)
        listener.restart()
    story.mute = {"b2"}
    assert story.wait(10) == []
    story.mute = set()
    assert story.wait(3) == ["b1", "b2"]
    assert jobs(story, "b1") == [Adopt, Merge]


def test_the_first_releases_note_is_read_whole():
    """It was left after b1 died, with b9 added and drained."""
    tables = Tables.starting_at(200)
    found = Found(0, tables.notes, 1, {"reg0": 2}, {}, bytes.fromhex(NOTE_1.read_text()), 0)
    story = Story(brokers=2, first_epoch=1 << 30)
    assert story.members.recall(tables.read_note(2, [found]), 0)
    b1, b2, b9 = story.members.records.values()
    assert (b1.standing, b1.cause, b2.standing) == ("out", "refused", "serving")
    assert (b9.address, b9.weight, b9.added, b9.drained) == ("10.0.0.9", 7, True, True)
    for listener in story.listeners.values():
        listener.disk = Evidence(is_member=True)
        listener.restart()
    assert story.wait(5) == ["b1", "b2"]
    assert (jobs(story, "b1"), jobs(story, "b2")) == ([Save, Load], [Adopt])


def test_a_newer_releases_note_is_not_guessed_at():
    story = Story()
    assert not story.members.recall(begun().members.note() | {"version": 3}, 0)
    assert "version 3" in story.warnings[0]
