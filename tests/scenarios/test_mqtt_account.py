"""The fates of MQTT messages, from packets through the tap to the ledger."""

import pytest

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.mqtt import MqttConnected
from brokerlab.protocols.mqtt import codec
from brokerlab.scenarios.history import History
from tests.scenarios.mqtt_wire import Wire

DAY = 86_400


@pytest.fixture
def wire(tmp_path):
    return Wire(tmp_path)


def away(wire, topics="t", expiry_s=DAY, client_id="s"):
    """Make a persistent session and leave it. Returns a publisher."""
    wire.connect(client_id, expiry_s).subscribe(topics).leave()
    return wire.connect("p")


def test_each_matching_session_owes_a_message(wire):
    away(wire, "+", client_id="plus")
    away(wire, "t/#", client_id="hash")
    publisher = away(wire, "$x/#", client_id="dollar")
    publisher.publish(b"1")
    publisher.publish(b"2", topic=b"$y")
    wire.drain("plus", b"1")
    wire.drain("hash")
    assert wire.fates() == {"left": 1, "lost": 1, "unroutable": 1}
    assert wire.ledger.queues[wire.ledger.debts.queue[1]] == "hash"


def test_a_publish_that_races_with_a_subscribe_is_not_owed_but_the_next_is(wire):
    subscriber, publisher = wire.connect("s"), wire.connect("p")
    granted = subscriber.ask("t")
    publisher.publish(b"1")
    subscriber.get(granted)
    publisher.publish(b"2")
    subscriber.leave()
    assert wire.fates() == {"lost": 1, "unroutable": 1}


def test_a_publish_behind_its_own_subscribe_is_no_race(wire):
    client = wire.connect("s")
    granted, number = client.ask("t"), client.start(b"1")
    client.get(granted + codec.answer(codec.PUBACK, number))
    client.leave()
    assert wire.fates() == {"lost": 1}


def test_no_local_qos_0_and_an_unsubscribe_owe_nothing(wire):
    own = wire.connect("own").subscribe("t", options=codec.NO_LOCAL)
    weak = wire.connect("weak").subscribe("t", qos=0)
    wire.connect("former").subscribe("t").unsubscribe("t")
    own.publish(b"1")
    weak.leave()
    wire.tick(5000)
    assert wire.fates() == {}


def test_what_an_acl_denies_is_not_owed_and_no_login_is_recorded(tmp_path):
    wire = Wire(tmp_path, acl="user ann\ntopic read #\ntopic deny t\npattern write %c/#\n")
    subscriber = wire.connect("s", user=b"ann").subscribe("#")
    wire.connect("p", user=b"brokerlab").publish(b"unreadable")
    publisher = wire.connect("q", user=b"ann")
    publisher.publish(b"unwritable", topic=b"u")
    publisher.publish(b"owed", topic=b"q/1")
    subscriber.leave()
    assert wire.fates() == {"unroutable": 2, "lost": 1}
    history = (tmp_path / "history.jsonl").read_text()
    assert "hunter2" not in history
    assert '"ann"' not in history


def test_a_subscription_that_a_fault_erased_still_owes(wire):
    away(wire).publish(b"1")
    wire.fault()
    publisher = wire.connect("p")
    publisher.publish(b"2")
    subscriber = wire.connect("s", DAY, resumed=False).subscribe("t")
    publisher.publish(b"3")
    subscriber.receive(b"3")
    subscriber.leave()
    wire.connect("s", clean=True)  # A later clean start excuses nothing.
    assert wire.fates() == {"lost": 2, "settled": 1}


@pytest.mark.parametrize(("is_fault", "fates"), [(True, {"missed": 2}), (False, {"unroutable": 2})])
def test_a_clean_session_misses_only_what_a_fault_keeps_it_from(wire, is_fault, fates):
    subscriber = wire.connect().subscribe("t")
    if is_fault:
        wire.fault()
    subscriber.break_off()
    publisher = wire.connect("p")
    publisher.publish(b"1", b"2")
    subscriber = wire.connect().subscribe("t")
    publisher.publish(b"3")
    subscriber.receive(b"3")
    assert wire.fates() == fates | {"settled": 1}


def test_a_clean_session_that_leaves_loses_only_what_was_passed_over(wire):
    subscriber = wire.connect("s").subscribe("t")
    wire.connect("p").publish(b"1", b"2", b"3")
    subscriber.receive(b"2", acks=False)
    subscriber.leave()
    assert wire.fates() == {"lost": 1, "purged": 2}


@pytest.mark.parametrize(("waits_ms", "fate"), [(100, "purged"), (1500, "lost")])
def test_a_message_gets_a_second_to_come_from_another_broker(tmp_path, waits_ms, fate):
    wire = Wire(tmp_path, brokers=2)
    subscriber = wire.connect("s").subscribe("t")
    wire.connect("p").publish(b"1")
    wire.tick(waits_ms)
    subscriber.leave()
    assert wire.fates() == {fate: 1}


@pytest.mark.parametrize(
    ("expiry_s", "target", "fate"),
    [(2, None, "expired"), (9, None, "lost"), (2, "b1", "unknown"), (2, "h1", "expired")],
)
@pytest.mark.parametrize("expires", ["message", "session"])
def test_an_expiry_explains_a_message_only_if_it_ran_out_unaided(
    wire, expires, expiry_s, target, fate
):
    if expires == "message":
        away(wire).publish(b"1", expiry_s=expiry_s)
    else:
        away(wire, expiry_s=expiry_s).publish(b"1")
    if target:
        wire.fault(target)
    wire.tick(5000)
    wire.drain("s", resumed=expires == "message")
    assert wire.fates() == {fate: 1}
    assert bool(wire.ledger.doubts) == (fate == "unknown")


def test_a_full_queue_drops_the_newest_and_no_others(tmp_path):
    wire = Wire(tmp_path, queued_messages=3)
    away(wire).publish(b"1", b"2", b"3", b"4", b"5")
    wire.drain("s", b"1", b"3")
    assert wire.fates() == {"left": 2, "lost": 1, "dropped": 2}


def test_a_repeat_of_an_equal_body_hides_no_loss(wire):
    away(wire).publish(b"=", b"=", b"=")
    first = wire.connect("s", DAY, resumed=True)
    acknowledged = first.receive(b"=")
    first.receive(b"=", acks=False)
    first.break_off()
    second = wire.connect("s", DAY, resumed=True)
    second.receive(b"=", again=acknowledged)
    second.receive(b"=", again=acknowledged + 1)
    wire.drain("s")
    assert wire.fates() == {"settled": 2, "lost": 1}
    assert wire.ledger.delivery_is_duplicate.sum() == 2


def test_an_expired_message_does_not_take_the_delivery_of_its_equal(wire):
    publisher = away(wire)
    publisher.publish(b"=", expiry_s=1)
    wire.tick(3000)
    publisher.publish(b"=")
    wire.drain("s", b"=")
    assert wire.fates() == {"expired": 1, "left": 1}


def test_the_copies_for_overlapping_filters_are_no_duplicates_and_hide_no_loss(wire):
    subscriber = wire.connect("s").subscribe("t").subscribe("#")
    wire.connect("p").publish(b"=", b"=")
    subscriber.receive(b"=", b"=")
    subscriber.leave()
    assert wire.fates() == {"settled": 1, "lost": 1}
    assert not wire.ledger.delivery_is_duplicate.any()


def test_a_group_is_owed_each_message_once(wire):
    members = [wire.connect(name).subscribe("$share/g/t") for name in "ab"]
    wire.connect("p").publish(b"1", b"2", b"3")
    for member, body in zip(members, (b"1", b"3"), strict=True):
        member.receive(body)
        member.leave()
    assert wire.fates() == {"settled": 2, "lost": 1}
    assert wire.ledger.queues == ["$share/g/t"]


@pytest.mark.parametrize(("resumed", "fate"), [(True, "settled"), (False, "lost")])
def test_a_qos_2_delivery_that_was_never_released_needs_its_session(wire, resumed, fate):
    subscriber = wire.connect("s", DAY).subscribe("t", qos=2)
    wire.connect("p").publish(b"1")
    subscriber.receive(b"1", qos=2)
    subscriber.break_off()
    wire.drain("s", resumed=resumed)
    assert wire.fates() == {fate: 1}


def test_a_publish_that_is_sent_again_is_one_message(wire):
    publisher = away(wire)
    publisher.start(b"1")
    publisher.break_off()
    wire.connect("p").publish(b"1")
    wire.drain("s")
    assert wire.fates() == {"lost": 1}
    assert len(wire.ledger.sent) == 1


def test_a_qos_0_publish_that_never_turns_up_has_vanished(wire):
    subscriber = wire.connect("s").subscribe("t")
    wire.connect("p").publish(b"1", b"2", qos=0)
    subscriber.receive(b"2", qos=0)
    wire.tick(500)
    subscriber.leave()
    assert wire.fates() == {"vanished": 1, "settled": 1}


def test_only_what_nobody_sent_is_unexpected(wire):
    subscriber = wire.connect("s").subscribe("#").subscribe("$SYS/#")
    subscriber.receive(b"old", retain=True)
    subscriber.receive(b"7", topic=b"$SYS/broker/uptime")
    subscriber.receive(b"stranger")
    wire.fates()
    assert wire.ledger.unexpected == 1


def test_a_connection_that_cannot_be_read_makes_losses_unknown(wire):
    away(wire).publish(b"1")
    wire.connect("x").send(b"\xff" * 8)
    wire.drain("s")
    assert wire.fates() == {"unknown": 1}
    assert "could not read" in wire.ledger.doubts[0]


def test_a_filter_that_a_fault_erased_brings_no_second_copy(wire):
    subscriber = wire.connect("s", DAY).subscribe("t").subscribe("#")
    wire.fault()
    subscriber.break_off()
    subscriber = wire.connect("s", DAY, resumed=False).subscribe("t")
    wire.connect("p").publish(b"=", b"=")
    subscriber.receive(b"=", b"=")
    wire.drain("s")
    assert wire.fates() == {"settled": 2}


def test_what_the_next_clean_session_gets_was_not_missed(wire):
    subscriber = wire.connect("s").subscribe("t")
    wire.fault()
    subscriber.break_off()
    publisher, subscriber = wire.connect("p"), wire.connect("s")
    publisher.publish(b"missed", b"retained", retain=True)
    granted = subscriber.ask("t")
    publisher.publish(b"raced")
    subscriber.get(granted)
    subscriber.receive(b"retained", retain=True)
    subscriber.receive(b"raced")
    assert wire.fates() == {"missed": 1, "settled": 1}


@pytest.mark.parametrize(("held_ms", "fate"), [(1, "unknown"), (100, "lost")])
def test_a_delivery_that_a_fault_left_no_time_to_acknowledge_is_unknown(wire, held_ms, fate):
    subscriber = wire.connect("s", DAY).subscribe("t")
    wire.connect("p").publish(b"1")
    subscriber.receive(b"1", acks=False)
    wire.tick(held_ms)
    wire.fault()
    subscriber.break_off()
    wire.drain("s", resumed=False)
    assert wire.fates() == {fate: 1}


def test_every_unacknowledged_copy_takes_room_in_the_queue(tmp_path):
    wire = Wire(tmp_path, queued_messages=4)
    wire.connect("s", DAY).subscribe("t").subscribe("#").leave()
    wire.connect("p").publish(b"1", b"2", b"3")
    subscriber = wire.connect("s", DAY, resumed=True)
    subscriber.receive(b"1", b"1", b"2", b"2", acks=False)
    subscriber.leave()
    wire.connect("s", clean=True)
    assert wire.fates() == {"purged": 2, "dropped": 1}


@pytest.mark.parametrize("is_after_fault", [True, False])
def test_an_open_connection_is_taken_over_by_another_host_or_before_any_fault(wire, is_after_fault):
    if is_after_fault:
        wire.fault()
    other = EventLog(wire.folder / "history.jsonl", "another tap")
    ends = {}
    for number, client_id in enumerate(["moved", "left first", "same host"]):
        connection = wire.connect(client_id, DAY)
        if client_id == "left first":
            connection.break_off()
        login = MqttConnected(number, client_id, wire.tick(), False, DAY, True)
        (wire.log if client_id == "same host" else other).write(login, wire.tick())
        connection.break_off()
        ends[client_id] = "test", wire.tick(0)
    taken_over = ["moved"] if is_after_fault else ["moved", "same host"]
    assert History.read(wire.folder).takeovers == {ends[each] for each in taken_over}


@pytest.mark.parametrize("bodies", [(b"1", b"2", b"3"), (b"=", b"=", b"3")])
def test_deliveries_that_race_with_a_clean_takeover_are_not_lost(wire, bodies):
    old, publisher = wire.connect("s").subscribe("t"), wire.connect("p")
    publisher.publish(*bodies[:2])
    new = wire.begin_login("s")
    publisher.publish(bodies[2])
    old.receive(*bodies, acks=False)
    old.break_off()
    new.accept()
    assert wire.fates() == {"purged": 3}


@pytest.mark.parametrize(
    ("brokers", "acked_ms_before", "after", "fates"),
    [
        (2, 0, 2, {"settled": 2, "unknown": 1}),
        (2, 0, 3, {"settled": 3}),
        (2, 0, 1, {"settled": 1, "unknown": 1, "lost": 1}),
        (2, 100, 2, {"settled": 3}),
        (1, 100, 2, {"settled": 2, "unknown": 1}),
        (1, 3000, 2, {"settled": 3}),
    ],
)
def test_an_unmarked_repeat_of_an_equal_body_proves_no_delivery(
    tmp_path, brokers, acked_ms_before, after, fates
):
    wire = Wire(tmp_path, brokers, save_interval_s=1)
    away(wire).publish(b"=", b"=", b"=")
    first = wire.connect("s", DAY, resumed=True)
    first.receive(b"=")
    wire.tick(acked_ms_before)
    wire.fault(do="kill" if brokers == 1 else "link-down")
    first.break_off()
    wire.connect("s", DAY, resumed=True).receive(*[b"="] * after)
    wire.drain("s")
    assert wire.fates() == fates
    assert ["id in each body" in doubt for doubt in wire.ledger.doubts] == [True] * (
        "unknown" in fates
    )


@pytest.mark.parametrize(("copies", "is_lost"), [(4, False), (3, True)])
def test_equal_copies_for_a_member_and_for_its_group_share_one_full_queue(
    tmp_path, copies, is_lost
):
    wire = Wire(tmp_path, queued_messages=3, in_flight=1)
    member = wire.connect("s").subscribe("t").subscribe("$share/g/t")
    wire.connect("p").publish(*[b"="] * 6)
    member.receive(*[b"="] * copies)
    member.leave()
    assert ("lost" in wire.fates()) == is_lost


@pytest.mark.parametrize(
    ("is_released", "after", "fates"),
    [
        (True, [b"2"], {"settled": 2}),
        (False, [b"1", b"2"], {"settled": 2}),
        (False, [b"2", b"1"], {"settled": 1, "unknown": 1}),
        (False, [b"2"], {"lost": 1, "unknown": 1}),
    ],
)
def test_a_qos_2_id_that_a_fault_left_unreleased(wire, is_released, after, fates):
    first = wire.connect("s", DAY).subscribe("t", qos=2)
    wire.connect("p").publish(b"1", b"2")
    held = first.receive(b"1", qos=2)
    wire.fault()
    first.break_off()
    second = wire.connect("s", DAY, resumed=True).subscribe("t", qos=2)
    if is_released:
        second.release(held)
    for body in after:
        second.release(second.receive(body, qos=2))
    wire.drain("s")
    assert wire.fates() == fates
    assert len(wire.ledger.doubts) == ("unknown" in fates)


@pytest.mark.parametrize(("copies", "lost"), [(5, 0), (4, 1)])
def test_a_lost_message_does_not_take_the_second_copy_of_its_equal(wire, copies, lost):
    publisher = away(wire)
    publisher.publish(b"=")
    subscriber = wire.connect("s", DAY, resumed=True).subscribe("#")
    publisher.publish(b"=", b"=")
    subscriber.receive(*[b"="] * copies)
    subscriber.leave()
    wire.drain("s")
    assert wire.fates().get("lost", 0) == lost
