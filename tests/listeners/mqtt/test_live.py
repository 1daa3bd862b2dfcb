"""paho clients on three real Mosquitto brokers, each client on the broker that a test chooses."""

import random
import time

import pytest
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from brokerlab.brokers.definitions import Login
from brokerlab.protocols.mqtt import codec
from tests.listeners.mqtt.rig import LIMITED, V3, V5, name, properties, running

pytestmark = pytest.mark.root
versions = pytest.mark.parametrize("version", [V3, V5], ids=["3.1.1", "5"])
HOUR = 3600


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("mqtt"), 3) as rig:
        yield rig


@pytest.fixture
def rig(cluster):
    cluster.start_afresh()
    return cluster


def everywhere(rig, topic, **options):
    return [rig.connect(broker, **options).listen(topic) for broker in rig.brokers]


def rests(rig, clients):
    rig.quiet()
    return [[message.payload.decode() for message in client.got] for client in clients]


@versions
def test_every_subscriber_gets_every_message_once_and_in_order(rig, version):
    root = name()
    subscribers = everywhere(rig, f"{root}/+/#", version=version)
    for broker in rig.brokers:
        publisher = rig.connect(broker, version=version)
        for qos in (0, 1, 2):
            for number in range(3):
                publisher.send(f"{root}/{broker}/{qos}", f"same {number // 2}", qos)
    rig.quiet()
    for subscriber in subscribers:
        for broker in rig.brokers:
            got = [(m.qos, m.payload) for m in subscriber.got if f"/{broker}/" in m.topic]
            assert got == [(qos, b"same %d" % (n // 2)) for qos in (0, 1, 2) for n in range(3)]
    assert rig.warnings() == []


def test_properties_aliases_and_large_payloads_arrive_unchanged(rig):
    topic, payload = name(), random.Random(1).randbytes(300_000)
    subscriber, publisher = rig.connect("b2").listen(topic), rig.connect("b1")
    given = {
        "ContentType": "text/é",
        "CorrelationData": b"\0\xff",
        "ResponseTopic": "replies",
        "UserProperty": [("a", "1"), ("b", ""), ("a", "2")],
    }
    first = properties("PUBLISH", **given, TopicAlias=3, MessageExpiryInterval=500)
    publisher.send(topic, payload, properties=first)
    publisher.send("", b"", properties=properties("PUBLISH", TopicAlias=3))
    rig.quiet()
    assert [(m.topic, m.payload) for m in subscriber.got] == [(topic, payload), (topic, b"")]
    arrived = subscriber.got[0].properties
    assert {key: getattr(arrived, key) for key in given} == given
    assert 450 < arrived.MessageExpiryInterval <= 500


def test_a_retained_message_is_set_and_deleted_on_every_broker(rig):
    root = name()
    rig.connect("b1").send(f"{root}/a", "old", retain=True)
    rig.connect("b2").send(f"{root}/a", "new", retain=True)
    rig.connect("b2").send(f"{root}/b", "gone", 0, retain=True)
    rig.round_trip()
    rig.connect("b3", version=V3).send(f"{root}/b", "", retain=True)
    rig.quiet()
    assert rests(rig, everywhere(rig, f"{root}/#")) == [["new"]] * 3


def test_brokers_agree_on_what_is_retained_when_their_clients_race(rig):
    root, chance = name(), random.Random(3)
    first, second = rig.connect("b1"), rig.connect("b2")
    for number in range(150):
        first.send(f"{root}/{number}", "old", retain=True)
        time.sleep(chance.uniform(0, 0.005))  # aims at the moment when `old` is replayed
        second.send(f"{root}/{number}", "new", retain=True)
    rig.quiet()
    assert rests(rig, everywhere(rig, f"{root}/#")) == [["new"] * 150] * 3


@versions
def test_logins_and_acls_hold_on_every_broker(rig, version):
    refused = rig.connect("b1", version=version, login=Login("limited", "wrong"))
    assert refused.connack[1].is_failure
    subscribers, own = everywhere(rig, "+/acl/#"), everywhere(rig, "own/#")
    client = rig.connect("b1", "me", version=version, login=LIMITED)
    for topic in "notices/acl", "open/acl", "own/other/x", "own/me/x":
        for qos in (0, 1, 2):
            client.send(topic, topic, qos)
    assert rests(rig, subscribers) == [["open/acl"] * 3] * 3
    assert rests(rig, own) == [["own/me/x"] * 3] * 3
    assert rig.warnings() == []


@versions
def test_a_session_follows_its_client_with_just_what_it_has_not_acknowledged(rig, version):
    root, client_id = name(), name("c")
    options = {"version": version, "keep": HOUR}
    client = rig.connect("b1", client_id, manual_ack=True, **options)
    client.listen(f"{root}/a", 1).listen(f"{root}/dropped").stop_listening(f"{root}/dropped")
    rig.quiet()
    publisher = rig.connect("b2")
    for payload in "same", "same", "same", "kept":
        publisher.send(f"{root}/a", payload)
    rig.until(lambda: len(client.got) == 4)
    for message in client.got[:2]:
        client.ack(message.mid, 1)
    client.leave()
    publisher.send(f"{root}/a", "missed", 2)
    publisher.send(f"{root}/dropped", "unwanted")
    rig.quiet()
    for broker, expected in ("b3", ["same", "kept", "missed"]), ("b2", []), ("b1", []):
        client = rig.connect(broker, client_id, **options)
        assert client.resumed
        assert client.rest() == expected
        client.leave()
        rig.quiet()
    rig.connect("b2", client_id, version=version).leave()
    rig.quiet()
    assert not rig.connect("b3", client_id, **options).resumed


def test_overlapping_filters_and_no_local_queue_as_on_one_broker(rig):
    topic = name()
    old = rig.connect("b1", f"{topic}-old", version=V3, keep=HOUR).listen(topic)
    old.listen(f"{topic}/#").leave()
    new = rig.connect("b1", f"{topic}-new", keep=HOUR)
    new.listen(topic, 0, options=SubscribeOptions(1, noLocal=True)).send(topic, "own")
    new.leave()
    rig.quiet()
    assert rig.connect("b2", f"{topic}-old", version=V3, keep=HOUR).rest() == ["own"]
    assert rig.connect("b2", f"{topic}-new", keep=HOUR).rest() == []


@pytest.mark.parametrize("keep", [0, HOUR])
def test_one_connection_has_a_client_id_and_no_stand_in_takes_it(rig, keep):
    topic, client_id = name(), name("c")
    watchers, clients = everywhere(rig, topic), []
    will = {"topic": topic, "payload": "will", "qos": 1}
    for broker in "b1", "b2", "b2", "b3", "b1":
        clients.append(rig.connect(broker, client_id, keep=keep, will=will))
        clients[-1].send(topic, "hello")
        rig.until(lambda: all(client.ended for client in clients[:-1]), "the takeover")
        rig.settle()  # a client must not reach a broker just as its own stand-in logs in there
    # Mosquitto publishes a will at a takeover only if the session ends with it.
    expected = ["hello"] * 5 + ["will"] * (0 if keep else 4)
    assert list(map(sorted, rests(rig, watchers))) == [expected] * 3
    assert not clients[-1].ended


@versions
def test_a_will_reaches_each_subscriber_once_unless_its_client_says_goodbye(rig, version):
    topic = name()
    watchers = everywhere(rig, topic, keep=HOUR)
    rig.connect("b1", version=version, will={"topic": topic, "payload": "left"}).leave()
    rig.connect("b2", version=version, will={"topic": topic, "payload": "died", "qos": 1}).die()
    rig.until(lambda: all(watcher.got for watcher in watchers))
    assert rests(rig, watchers) == [["died"]] * 3


def test_a_will_waits_for_its_delay_and_follows_a_brokers_own_hang_up(rig):
    topic = name()
    watchers = everywhere(rig, topic, client_id=None, keep=HOUR)

    def will(payload, delay_s=0):
        terms = properties("WILLMESSAGE", WillDelayInterval=delay_s)
        return {"topic": topic, "payload": payload, "qos": 1, "properties": terms}

    asked = ReasonCode(codec.DISCONNECT, identifier=codec.WITH_WILL)
    rig.connect("b1", will=will("asked")).leave(reasoncode=asked)
    rig.connect("b1", keep=HOUR, will=will("late", 1)).die()
    invalid = codec.subscribe(codec.Subscription(b"#/no", 0), 1)
    rig.connect("b3", will=will("thrown out")).tcp.sendall(invalid)
    rig.until(lambda: all(len(watcher.got) >= 3 for watcher in watchers))
    assert list(map(sorted, rests(rig, watchers))) == [["asked", "late", "thrown out"]] * 3
    # One that acknowledged a will before the other brokers had it does not get it again there.
    watchers[2].leave()
    rig.quiet()
    assert rig.connect("b1", watchers[2]._client_id.decode(), keep=HOUR).rest() == []


def test_bytes_that_are_no_mqtt_harm_only_their_own_connection(rig):
    topic, chance = name(), random.Random(2)
    subscriber = rig.connect("b2").listen(topic)
    content = codec.Content(topic.encode(), b"after", 1)
    for bad in (
        b"\x30\xff\xff\xff\xff\xff",
        codec.publish(content._replace(topic=b"a/#"), 1) + codec.publish(content, 2),
        codec.publish(content._replace(properties=b"\x03\x00\x01\xff"), 1),
        *(chance.randbytes(200) for _ in range(3)),
    ):
        client = rig.connect("b1")
        client.tcp.sendall(bad)
        client.die()  # or the broker may wait for the rest of a packet
        with rig.socket("b1") as tcp:
            tcp.sendall(bad)
    rig.connect("b1").send(topic, "good")
    assert subscriber.rest() == ["good"]
    assert rig.lab.serving() == rig.brokers


def test_a_shared_subscription_loses_nothing_to_a_stand_in(rig):
    topic = name()
    here, there = (rig.connect(b, keep=HOUR).listen(f"$share/g/{topic}") for b in ("b1", "b2"))
    publisher = rig.connect("b1")
    for number in range(4):
        publisher.send(topic, number)
    assert rests(rig, [here, there]) == [["0", "1", "2", "3"]] * 2


@pytest.mark.parametrize("do", ["kill", "link-down"])
def test_a_failover_keeps_the_session_and_publishes_no_will(rig, do):
    topic, client_id = name(), name("c")
    watcher = rig.connect("b2").listen(f"{topic}/will")
    will = {"topic": f"{topic}/will", "payload": "will", "qos": 1, "retain": True}
    client = rig.connect("b1", client_id, keep=HOUR, will=will, manual_ack=True).listen(topic, 1)
    publisher = rig.connect("b1", will=will)
    publisher.send(topic, "done")
    publisher.send(topic, "held")
    rig.until(lambda: len(client.got) == 2)
    client.ack(client.got[0].mid, 1)
    rig.quiet()
    fault = rig.fail(do, "b1")
    rig.until(lambda: client.ended and publisher.ended)
    rig.connect("b3").send(topic, "missed")
    client = rig.connect("b2", client_id, keep=HOUR)
    assert client.resumed
    assert client.rest() == ["held", "missed"]
    rig.heal(fault)
    # A will that waits out its doubt is as late as any could be.
    marker = {"topic": f"{topic}/will", "payload": "marker"}
    rig.connect("b3", will=marker).tcp.sendall(codec.subscribe(codec.Subscription(b"#/no", 0), 1))
    rig.until(lambda: watcher.got)
    assert watcher.rest() == ["marker"]
    assert rests(rig, everywhere(rig, f"{topic}/#")) == [[]] * 3


@pytest.mark.parametrize("target", ["b1", "listener-of:b1"])
def test_a_broker_that_returns_holds_what_the_others_do_and_nothing_older(rig, target):
    root = name()
    ids = {role: f"{root}-{role}" for role in ("away", "holding", "wiped", "limited")}
    publisher = rig.connect("b2")
    for role in "away", "wiped":
        rig.connect("b1", ids[role], keep=HOUR).listen(f"{root}/data").leave()
    limited = rig.connect("b3", ids["limited"], version=V3, keep=HOUR, login=LIMITED)
    limited.listen(f"{root}/data").listen(f"open/{root}").leave()
    holding = rig.connect("b2", ids["holding"], keep=HOUR, manual_ack=True)
    holding.listen(f"{root}/data", 1)
    rig.quiet()
    publisher.send(f"{root}/data", "before")
    publisher.send(f"{root}/state/old", "old", retain=True)
    rig.quiet()
    fault = rig.lab.inject("link-down" if target == "b1" else "kill", target)
    rig.until(lambda: "b1" not in rig.lab.serving())

    holding.ack(holding.got[0].mid, 1)
    rig.connect("b3", ids["wiped"]).leave()
    publisher.send(f"{root}/state/old", "", retain=True)
    publisher.send(f"{root}/state/new", "new", retain=True)
    publisher.send(f"{root}/data", "during", 2, properties=properties("PUBLISH", ContentType="x"))
    publisher.send(f"open/{root}", "open")
    rig.connect("b3", version=V3, login=LIMITED).send(f"{root}/data", "denied")
    rig.heal(fault)
    publisher.send(f"{root}/data", "after")
    rig.quiet()

    away = rig.connect("b1", ids["away"], keep=HOUR)
    rig.quiet()
    sent = sorted(away.got, key=lambda m: m.mid)  # paho hands QoS 2 over only at its PUBREL
    assert [(m.payload, m.qos) for m in sent] == [(b"before", 1), (b"during", 2), (b"after", 1)]
    assert sent[1].properties.ContentType == "x"
    assert rig.connect("b1", ids["holding"], keep=HOUR).rest() == ["during", "after"]
    limited = rig.connect("b1", ids["limited"], version=V3, keep=HOUR, login=LIMITED)
    assert limited.rest() == ["open"]
    assert not rig.connect("b1", ids["wiped"], keep=HOUR).resumed
    assert rig.connect("b1").listen(f"{root}/state/#").rest() == ["new"]
