"""Adopting, loading, comparing, merging and saving copies of real Mosquitto brokers."""

import io
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from paho.mqtt.subscribeoptions import SubscribeOptions

from brokerlab.brokers.definitions import Login
from brokerlab.formats.errors import BadInput
from brokerlab.listeners.mqtt import saved_messages
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.mqtt import codec
from tests.listeners.mqtt.pair import APP, LISTENER
from tests.listeners.mqtt.rig import LIMITED, V3, V5, properties

pytestmark = pytest.mark.root
HOUR = 3600
WITH_AND_WITHOUT_DATABASE = pytest.mark.parametrize("persistence", ["true", "false"])


def away(pair, client_id, topic, qos=1, **options):
    pair.connect(None, client_id, keep=HOUR, **options).listen(topic, qos).leave()


def send(pair, topic, payloads, qos=1, **more):
    publisher = pair.connect()
    for payload in payloads:
        publisher.send(topic, payload, qos, **more)
    publisher.leave()
    pair.settle()


def collect(pair, client_id, **options):
    client = pair.connect(None, client_id, keep=HOUR, **options)
    assert client.resumed
    got = client.rest()
    client.leave()
    return got


def retained(pair, topics="#"):
    client = pair.connect().listen(topics)
    got = sorted(client.rest())
    client.leave()
    return got


def direct(pair, broker, client_id=None, **options):
    """A client at a broker's own address, which no listener sees."""
    return pair.connect(None, client_id, tcp=pair.brokers[broker].socket(), **options)


def move_to_a_rejoined_copy(pair):
    pair.rejoin("b2" if pair.primary == "b1" else "b1")
    assert pair.compare() == []
    pair.fail_over()


@pytest.mark.parametrize("survivor", ["b1", "b2"])
@pytest.mark.parametrize("how", [None, signal.SIGTERM, signal.SIGKILL])
def test_after_any_restart_a_copy_holds_and_donates_what_was_saved(start, survivor, how):
    pair = start(queue_qos0_messages="true")
    away(pair, "away", "data")
    holding = pair.connect(None, "holding", version=V3, keep=HOUR, manual_ack=True)
    holding.listen("data", 1)
    send(pair, "data", "ab")
    send(pair, "data", "0", qos=0)
    send(pair, "state", "r", retain=True)
    pair.until(lambda: len(holding.got) == 3)
    holding.ack(holding.got[0].mid, 1)
    pair.quiet()
    assert pair.compare(1) == []
    for name, broker in pair.brokers.items():
        pair.stop_listener(name)
        if how:
            broker.stop(how)
            broker.start()
    pair.reset()
    pair.primary = survivor
    pair.adopt(survivor)
    move_to_a_rejoined_copy(pair)
    send(pair, "data", "c")
    assert collect(pair, "away") == ["a", "b", "0", "c"]
    assert collect(pair, "holding", version=V3) == ["b", "c"]
    assert retained(pair) == ["r"]


def test_sessions_that_no_listener_saw_are_donated_and_keep_their_acl(start):
    pair = start(adopt=False)
    options = SubscribeOptions(2, noLocal=True)
    identified = properties("SUBSCRIBE", SubscriptionIdentifier=7)
    old = pair.connect(None, "old", keep=HOUR)
    old.listen("/a/+", 0, options=options, properties=identified).leave()
    away(pair, "limited", "#", version=V3, login=LIMITED)
    send(pair, "/a/b", "1", qos=2, properties=properties("PUBLISH", ContentType="x"))
    pair.adopt("b1")
    pair.rejoin("b2")
    send(pair, "/a/c", "2")
    send(pair, "open/x", "3")
    assert pair.compare() == []
    pair.fail_over()
    old = pair.connect(None, "old", keep=HOUR)
    old.send("/a/own", "own")
    pair.quiet()
    first, second = sorted(old.got, key=lambda message: message.payload)
    assert (first.qos, first.properties.ContentType, second.qos) == (2, "x", 1)
    assert (
        first.properties.SubscriptionIdentifier == second.properties.SubscriptionIdentifier == [7]
    )
    assert collect(pair, "limited", version=V3, login=LIMITED) == ["3"]


def test_a_qos_2_publish_that_awaited_its_release_is_donated_after_a_restart(start):
    pair = start()
    away(pair, "reader", "data")
    pair.stop_listener("b1")
    with pair.brokers["b1"].socket() as tcp:
        login = codec.Login(b"writer", b"app", b"secret")
        tcp.sendall(codec.connect(codec.Connect(login, clean=False, expiry_s=HOUR)))
        tcp.recv(100)
        tcp.sendall(codec.publish(codec.Content(b"data", b"promised", 2), 1))
        assert tcp.recv(100)[0] >> 4 == codec.PUBREC
    pair.adopt("b1")
    move_to_a_rejoined_copy(pair)
    assert collect(pair, "reader") == ["promised"]


@WITH_AND_WITHOUT_DATABASE
@pytest.mark.parametrize("clean_start", [False, True])
def test_a_rejoin_carries_queued_qos_0_and_costs_the_donor_none(start, persistence, clean_start):
    pair = start(queue_qos0_messages="true", persistence=persistence)
    away(pair, "early", "data", clean_start=clean_start)
    send(pair, "data", "11", qos=0)
    away(pair, "late", "data", clean_start=clean_start)
    send(pair, "data", "12", qos=0)
    pair.rejoin("b2")
    assert pair.compare() == []
    assert direct(pair, "b1", "late", keep=HOUR).rest() == ["1", "2"]
    pair.fail_over()
    assert collect(pair, "early") == ["1", "1", "1", "2"]
    assert collect(pair, "late") == ["1", "2"]


@WITH_AND_WITHOUT_DATABASE
@pytest.mark.parametrize("clean_start", [False, True])
def test_a_shared_group_gets_each_message_once_through_a_rejoin(start, persistence, clean_start):
    pair = start(persistence=persistence)
    for worker in "ab":
        away(pair, worker, "$share/g/work", clean_start=clean_start)
    send(pair, "work", map(str, range(11)))
    pair.rejoin("b2")
    send(pair, "work", map(str, range(11, 20)))
    got = collect(pair, "a")
    assert pair.compare() == []
    pair.fail_over()
    assert sorted(map(int, got + collect(pair, "a") + collect(pair, "b"))) == list(range(20))


def test_a_failover_keeps_what_a_shared_groups_members_had_not_acknowledged(start):
    pair = start()
    pair.connect(None, "a", keep=HOUR, manual_ack=True).listen("$share/g/work", 1)
    others = [pair.connect(None, "b", keep=HOUR), pair.connect()]
    for client in others:
        client.listen("$share/g/work", 1)
    send(pair, "work", map(str, range(12)))
    got = [payload for client in others for payload in client.rest()]
    assert (len(got), pair.compare()) == (8, [])
    pair.fail_over()
    assert sorted(map(int, got + collect(pair, "a") + collect(pair, "b"))) == list(range(12))


@pytest.mark.parametrize("rounds", [0, 4], ids=["predicted", "read"])
def test_equal_messages_of_a_shared_group_are_settled_one_at_a_time(start, rounds):
    pair = start()
    for worker in "ab":
        away(pair, worker, "$share/g/work")
    send(pair, "work", "xxxx")
    assert pair.compare(rounds) == []
    got = collect(pair, "a")
    pair.fail_over()
    assert got + collect(pair, "a") + collect(pair, "b") == list("xxxx")


def test_what_came_at_qos_0_through_one_of_two_filters_does_not_come_again(start):
    pair = start()
    options = {"version": V3, "keep": HOUR, "manual_ack": True}
    pair.connect(None, "reader", **options).listen("data/+", 0).listen("data/#", 1).leave()
    send(pair, "data/x", ["same"])
    reader = pair.connect(None, "reader", **options)
    send(pair, "data/x", ["same", "other"])
    pair.quiet()
    assert [message.qos for message in reader.got] == [1, 0, 0]
    pair.fail_over()
    assert collect(pair, "reader", version=V3) == ["same"]


def test_a_client_with_two_filters_for_a_message_has_it_once_after_a_failover(start):
    pair = start()
    reader = pair.connect(None, "reader", version=V3, keep=HOUR, manual_ack=True)
    reader.listen("data/+", 1).listen("data/#", 1)
    send(pair, "data/x", "abab")
    pair.fail_over()
    assert collect(pair, "reader", version=V3) == list("abab")


def test_a_message_is_not_repeated_for_an_option_that_mosquitto_kept_from_before(start):
    pair = start()
    reader = pair.connect(None, "reader", keep=HOUR)
    reader.listen("data", 0, options=SubscribeOptions(1, retainAsPublished=True)).listen("data", 1)
    send(pair, "data", "a", retain=True)
    assert reader.rest() == ["a"]
    pair.fail_over()
    assert collect(pair, "reader") == []


def test_a_message_is_not_repeated_for_an_equal_one_that_was_refused_in_silence(start):
    pair = start()
    reader = pair.connect(None, "reader", keep=HOUR).listen("data", 1)
    pair.connect(version=V3, login=LIMITED).send("data", "a")
    pair.settle()
    send(pair, "data", "a")
    assert reader.rest() == ["a"]
    pair.fail_over()
    assert collect(pair, "reader") == []


def _consume(pair, broker):
    assert direct(pair, broker, "reader", keep=HOUR).rest()
    pair.clients[-1].leave()


FAULTS = {
    "lacks messages": lambda pair: _consume(pair, "b2"),
    "lacks messages for": lambda pair: direct(pair, "b1").send("data", "unseen"),
    "lacks the session": lambda pair: direct(pair, "b2", "reader").leave(),
    "keeps a session": lambda pair: direct(pair, "b1", "reader").leave(),
    "lacks retained": lambda pair: direct(pair, "b2").send("state", "", retain=True),
    "were replaced": lambda pair: direct(pair, "b1").send("state", "new", retain=True),
}


@WITH_AND_WITHOUT_DATABASE
def test_comparison_finds_every_kind_of_difference_and_a_rejoin_mends_it(start, persistence):
    pair = start(persistence=persistence)
    for reason, fault in FAULTS.items():
        away(pair, "reader", "data")
        send(pair, "data", "ab")
        send(pair, "state", "r", retain=True)
        assert pair.compare() == []
        fault(pair)
        assert reason in pair.compare()[0]
        pair.rejoin("b2")


def test_comparison_finds_what_a_connected_clients_copy_lacks(start):
    pair = start()
    reader = pair.connect(None, "reader", keep=HOUR, clean_start=True, manual_ack=True)
    reader.listen("data", 1)
    send(pair, "data", "ab")
    _consume(pair, "b2")
    assert "lacks messages" in pair.compare()[0]
    pair.rejoin("b2")
    reader.leave()
    pair.connect(None, "reader", keep=HOUR)
    pair.quiet()
    direct(pair, "b2", "reader", keep=HOUR).stop_listening("data")
    assert "lacks a subscription" in pair.compare()[0]


def test_comparison_removes_what_was_settled_unseen(start):
    pair = start()
    away(pair, "reader", "data")
    send(pair, "data", "aab")
    _consume(pair, "b1")
    send(pair, "data", "ac")
    assert pair.compare() == []
    pair.fail_over()
    assert collect(pair, "reader") == ["a", "c"]


def test_what_brokers_drop_by_themselves_raises_no_alarm_and_stays_dropped(start):
    pair = start(max_queued_messages="5", max_inflight_messages="2")
    away(pair, "limited", "#", version=V3, login=LIMITED)
    away(pair, "full", "data")
    slow = pair.connect(None, "slow", version=V3, keep=HOUR, manual_ack=True).listen("data", 1)
    pair.connect(version=V3, login=LIMITED).send("data", "denied")
    send(pair, "state", "r", retain=True)
    pair.connect(None, "retained", keep=HOUR, manual_ack=True).listen("state", 1)
    send(pair, "data", "0123456789")
    assert pair.compare() == []
    slow.leave()
    move_to_a_rejoined_copy(pair)
    assert collect(pair, "limited", version=V3, login=LIMITED) == []
    assert collect(pair, "full") == list("01234")
    assert collect(pair, "slow", version=V3) == list("0123456")
    assert collect(pair, "retained") == ["r"]


def test_comparison_under_load_raises_no_alarm_and_drops_nothing(start):
    pair = start()
    away(pair, "away", "data/#")
    away(pair, "worker", "$share/g/data/#")
    reader = pair.connect(None, "reader", keep=HOUR).listen("data/#")
    member = pair.connect(None, "member", keep=HOUR).listen("$share/g/data/#", 1)
    writer, sent = pair.connect(version=V3), []
    with ThreadPoolExecutor() as pool:
        comparing = pool.submit(pair.compare, 10)
        while not comparing.done():
            for qos, payload in (1, "same"), (2, str(len(sent))), (1, str(len(sent))):
                last = writer.publish(f"data/{qos}", payload, qos, retain=qos == 2)
                sent.append(payload)
            pair.until(last.is_published)
    assert comparing.result() == []
    assert sorted(reader.rest()) == sorted(sent)
    shared = member.rest()
    assert pair.compare(6) == []
    pair.fail_over()
    assert sorted(collect(pair, "away")) == sorted(sent)
    assert collect(pair, "reader") == []
    assert sorted(shared + collect(pair, "member") + collect(pair, "worker")) == sorted(sent)


def test_a_merge_adds_what_only_the_peer_has_and_removes_nothing(start):
    pair = start(adopt=False)
    for broker, payloads in ("b1", "aab"), ("b2", "bcc"):
        pair.primary = broker
        for client_id in "both", broker:
            away(pair, client_id, "data")
        send(pair, "data", payloads)
        send(pair, f"state/{broker}", [broker], retain=True)
        away(pair, "both", f"only/{broker}", manual_ack=True)
    for name in pair.brokers:
        pair.adopt(name)
    assert pair.merge("b1", "b2") == 4
    assert pair.merge("b1", "b2") == 0
    pair.stop_listener("b2")
    pair.brokers["b1"].stop()
    pair.brokers["b1"].start()
    pair.primary = "b1"
    pair.adopt("b1")
    move_to_a_rejoined_copy(pair)
    send(pair, "only/b2", "z")
    got = ["".join(collect(pair, client_id)) for client_id in ("both", "b1", "b2")]
    assert got == ["aabccz", "aab", "bcc"]
    assert retained(pair) == ["b1", "b2"]


@pytest.mark.parametrize("witness", ["b1", "b2"])
@pytest.mark.parametrize("behind", ["b1", "b2"])
def test_a_merge_keeps_the_newer_retained_message_if_a_listener_saw_both(start, witness, behind):
    pair = start()
    for topic in "replaced", "deleted", "kept":
        direct(pair, "b1").send(topic, f"old {topic}", retain=True)
        direct(pair, "b2").send(topic, f"old {topic}", retain=True)
    assert pair.compare(1) == []  # each saves, and its listener reads
    for topic, payload in ("replaced", "between"), ("replaced", "new"), ("deleted", ""):
        send(pair, topic, [payload], retain=True)
    order = pair.listeners[witness].order
    for name in pair.brokers:
        pair.stop_listener(name)
    pair.reset()
    pair.brokers[behind].stop()
    pair.brokers[behind].start()
    for name in pair.brokers:
        pair.adopt(name, order if name == witness else None)
    pair.merge("b1", "b2")
    assert retained(pair) == ["new", "old kept"]


@WITH_AND_WITHOUT_DATABASE
def test_retained_messages_under_a_dollar_are_copied_and_compared(start, persistence):
    pair = start(adopt=False, persistence=persistence)
    for broker in pair.brokers.values():
        broker.stop()
        acl = broker.folder / "acl"
        acl.write_text(f"pattern readwrite $both/#\n{acl.read_text()}topic readwrite $app/#\n")
        broker.start()
    pair.adopt("b1")
    send(pair, "$both/x", "r", retain=True)
    pair.adopt("b1")
    pair.rejoin("b2")
    assert pair.compare() == []
    direct(pair, "b2").send("$both/x", "", retain=True)
    assert pair.compare()[0] == "it lacks retained messages"
    move_to_a_rejoined_copy(pair)
    assert retained(pair, "$both/#") == ["r"]
    if persistence == "true":
        send(pair, "$app/x", "r", retain=True)
        with pytest.raises(Diverged, match=r"`topic readwrite \$app/#`"):
            pair.rejoin("b1")


@pytest.mark.parametrize(
    "lines",
    [
        "mount_point site/\n",
        "use_username_as_clientid true\n",
        "connection out\naddress 127.0.0.3:{port}\ntopic # out\nstart_type lazy\n",
    ],
    ids=lambda lines: lines.split()[0],
)
def test_a_broker_whose_config_cannot_be_replicated_stays_out(start, lines):
    pair = start()
    broker, key = pair.brokers["b2"], lines.split()[0]
    pair.stop_listener("b2")
    broker.stop()
    (more := broker.folder / "more").mkdir()
    (more / "site.conf").write_text("# mount_point no\n" + lines.format(port=broker.port))
    with (broker.folder / "conf").open("a") as config:
        config.write(f"use_username_as_clientid false\ninclude_dir {more}\n")
    broker.start()
    for join in pair.adopt, pair.rejoin:
        with pytest.raises(Diverged, match=f"site.conf:2: with `{key}`"):
            join("b2")


def test_user_names_as_client_ids_are_found_without_the_config_too(start):
    pair = start(adopt=False, use_username_as_clientid="true")
    pair.listener_keys = {"database": None, "pid_file": None}
    with pytest.raises(Diverged, match="use_username_as_clientid"):
        pair.adopt("b1")


def test_a_backlog_that_cannot_be_read_whole_is_not_donated_in_part(start):
    pair = start(adopt=False)
    pair.listener_keys = {"backlog_limit": 3}
    pair.adopt("b1")
    reader = pair.connect(None, "reader", keep=HOUR, clean_start=True, manual_ack=True)
    reader.listen("data", 1)
    send(pair, "data", "abcde")
    with pytest.raises(Diverged, match="all that client 'reader' is owed"):
        pair.rejoin("b2")
    reader.leave()
    move_to_a_rejoined_copy(pair)
    assert collect(pair, "reader") == list("abcde")


def test_the_wills_that_mosquitto_publishes_as_it_stops_do_not_follow_a_failover(start):
    pair = start()
    away(pair, "watcher", "status/#")
    will = {"topic": "status/x", "payload": "gone", "qos": 1, "retain": True}
    client = pair.connect(None, "live", keepalive=600, will=will)
    pair.brokers["b1"].stop(signal.SIGTERM)
    pair.until(lambda: client.ended)
    pair.fail_over()
    pair.connect(None, "live", keepalive=600, will=will).leave()
    pair.brokers["b1"].start()
    assert direct(pair, "b1", "watcher", keep=HOUR, manual_ack=True).rest() == ["gone"]
    assert (collect(pair, "watcher"), retained(pair)) == ([], [])
    move_to_a_rejoined_copy(pair)
    assert (collect(pair, "watcher"), retained(pair)) == ([], [])


def test_a_qos_2_publisher_that_resumes_with_a_release_loses_and_repeats_nothing(start):
    pair = start()
    away(pair, "reader", "data", 2)
    login = codec.Login(b"writer", b"app", b"secret")
    hello = codec.connect(codec.Connect(login, clean=False, expiry_s=HOUR))

    def talk(*packets):
        with pair.socket() as tcp:
            for packet in hello, *packets:
                tcp.sendall(packet)
                assert tcp.recv(100)
            pair.fail_over()

    def publish(payload):
        return codec.publish(codec.Content(b"data", payload, 2), 1)

    release = codec.answer(codec.PUBREL, 1)
    talk(publish(b"a"))
    pair.rejoin("b1")
    talk(release, publish(b"a"), release, publish(b"b"))
    assert collect(pair, "reader") == ["a", "a", "b"]


def test_paho_loses_no_message_that_gets_the_id_of_one_that_it_has_not_released(start):
    pair = start()
    reader = pair.connect(None, "reader", keep=HOUR).listen("data", 2)
    send(pair, "data", ["settled"], 2)
    pair.quiet()
    pair.rejoin("b2")  # which numbers its deliveries from 1 again
    pair.clients.remove(reader)
    send(pair, "data", ["held", "next", "last"], 2)
    while not reader._in_messages:
        reader.loop_read()
    assert list(reader._in_messages) == [2]
    pair.fail_over()
    resumed = pair.connect(None, "reader", keep=HOUR, unreleased=reader._in_messages)
    pair.quiet()
    got = [(message.mid, message.payload) for message in resumed.got]
    assert got == [(1, b"held"), (2, b"next"), (3, b"last")]


@pytest.mark.parametrize("topics", ["data", "$share/g/data"])
def test_a_lagging_listener_does_not_keep_a_settled_message_for_a_later_equal_one(start, topics):
    pair = start()
    publisher = pair.connect()
    with pair.lagging("b2"):
        reader = pair.connect(None, "reader", keep=HOUR).listen(topics, 1)
        publisher.send("data", "same", 1)
        pair.round_trip()
        assert len(reader.got) == 1
        reader.leave()
        publisher.send("data", "same", 1)
    pair.fail_over()
    pair.abandon_clients()
    assert collect(pair, "reader") == ["same"]


def test_saved_messages_can_be_published_again(start):
    pair = start(adopt=False)
    for broker in "b2", "b1":
        pair.primary = broker
        for client_id in "xy":
            away(pair, client_id, "data")
        send(pair, "state/newer", [broker], retain=True)
    send(
        pair,
        "data",
        [b"\xc3\xa9", "b"],
        properties=properties("PUBLISH", MessageExpiryInterval=999),
    )
    send(pair, "state/only", "r", retain=True)
    pair.adopt("b1")
    file = io.BytesIO()
    assert pair.run(pair.listeners["b1"].replica.save_messages(file)) == 4
    lines, target = file.getvalue().splitlines(), pair.brokers["b2"]
    url = f"mqtt://{APP.user}:{APP.password}@{target.address}:{target.port}"
    with pytest.raises(BadInput, match="line 5"):
        saved_messages.republish([*lines, b"{}"], url)
    assert saved_messages.republish(lines, url) == 3
    pair.primary = "b2"
    assert (collect(pair, "x"), retained(pair)) == (["é", "b"], ["b2", "r"])


@pytest.mark.parametrize("version", [V3, V5])
def test_a_changed_password_costs_no_message_and_opens_no_acl(start, version):
    pair = start()
    away(pair, "away", "open/old", login=LIMITED, version=version)
    away(pair, "reader", "#")
    writer = pair.connect(login=LIMITED, version=version)
    writer.send("open/old", "before")
    pair.settle()
    changed = Login(LIMITED.user, "changed")
    pair.brokers["b2"].set_logins(LISTENER, APP, changed)
    pair.brokers["b2"].process.send_signal(signal.SIGHUP)
    pair.until(lambda: not direct(pair, "b2", login=changed).connack[1].is_failure)
    writer.send("open/x", "after")
    writer.send("notices/x", "denied")
    assert pair.compare() == []
    assert direct(pair, "b2", "reader", keep=HOUR).rest() == ["before", "after"]
    pair.clients[-1].leave()
    move_to_a_rejoined_copy(pair)
    assert collect(pair, "away", login=changed, version=version) == ["before"]


def test_a_rejoin_keeps_what_is_left_of_an_expiry(start):
    pair = start()
    away(pair, "reader", "data")
    for payload, expiry_s in ("short", 1), ("long", HOUR):
        terms = properties("PUBLISH", MessageExpiryInterval=expiry_s)
        send(pair, "data", [payload], properties=terms, retain=True)
    sent = time.monotonic()
    pair.until(lambda: time.monotonic() > sent + 2, "the short one's end")
    move_to_a_rejoined_copy(pair)
    reader = pair.connect(None, "reader", keep=HOUR).listen("data", 1)
    pair.quiet()
    assert [message.payload for message in reader.got] == [b"long"] * 2
    assert all(0 < each.properties.MessageExpiryInterval < HOUR for each in reader.got)


@WITH_AND_WITHOUT_DATABASE
def test_more_retained_messages_than_a_session_can_queue_are_all_copied(start, persistence):
    pair = start(max_queued_messages="10", persistence=persistence, adopt=False)
    count = codec.MAX_ID + 100 if persistence == "true" else 2500
    with pair.brokers["b1"].socket() as tcp:
        tcp.sendall(codec.connect(codec.Connect(codec.Login(b"w", b"app", b"secret"))))
        for number in range(count):
            tcp.sendall(codec.publish(codec.Content(b"r/%d" % number, b"x", 0, True), 0))
        tcp.sendall(codec.disconnect())
        while tcp.recv(100):
            pass
    pair.adopt("b1")
    pair.rejoin("b2")
    assert pair.run(pair.listeners["b2"].replica.save_messages(io.BytesIO())) == count


def test_a_broker_that_cannot_save_is_an_obstacle_and_still_donates(start):
    pair = start()
    away(pair, "reader", "data")
    send(pair, "data", "a")
    blocker = pair.brokers["b1"].folder / "mosquitto.db.new"
    blocker.mkdir()
    replica = pair.listeners["b1"].replica
    pair.until(lambda: pair.compare(1) or replica.obstacle())
    assert "cannot save" in replica.obstacle()
    pair.rejoin("b2")
    blocker.rmdir()
    assert (pair.compare(), replica.obstacle()) == ([], "")
    pair.fail_over()
    assert collect(pair, "reader") == ["a"]


def test_after_a_failover_only_a_client_that_stays_away_has_its_will_published(start):
    pair = start()
    away(pair, "watcher", "status/#")

    def connect(client_id, payload):
        will = {"topic": "status/x", "payload": payload, "qos": 1}
        return pair.connect(None, client_id, keepalive=600, will=will)

    for client_id, payload in ("dead", "dead"), ("live", "live"), ("", "nameless"):
        connect(client_id, payload)
    pair.fail_over()
    for client_id, payload in ("live", "live"), ("", "nameless"):
        connect(client_id, payload).leave()
    watcher = pair.connect(None, "watcher", keep=HOUR)
    assert watcher.rest() == []
    pair.skipped_s = 900
    pair.until(lambda: watcher.got)
    assert watcher.rest() == ["dead"]


def test_a_client_that_returns_to_another_broker_calls_its_delayed_will_off(start):
    pair = start()
    away(pair, "watcher", "status/#")
    delayed = properties("WILLMESSAGE", WillDelayInterval=600)
    for client_id in "back", "gone":
        will = {"topic": "status/x", "payload": client_id, "qos": 1, "properties": delayed}
        pair.connect(None, client_id, keep=HOUR, will=will).die()
    pair.connect("b2", "back", keep=HOUR)
    watcher = pair.connect("b2", "watcher", keep=HOUR)
    assert watcher.rest() == []
    pair.skipped_s = 600
    pair.until(lambda: watcher.got)
    assert watcher.rest() == ["gone"]


def test_a_state_folder_of_the_first_release_opens_whole(start):
    pair = start(adopt=False)
    broker = pair.brokers["b1"]
    broker.stop()
    fixture = Path(__file__).parents[2] / "release_1" / "mqtt_listener"
    shutil.copytree(fixture, broker.folder, dirs_exist_ok=True)
    broker.start()
    pair.adopt("b1")
    move_to_a_rejoined_copy(pair)
    send(pair, "work", "w")
    assert collect(pair, "meter", version=V3, login=LIMITED) == ["one", "two"]
    assert collect(pair, "worker") == ["w"]
    assert retained(pair) == ["kept"]
