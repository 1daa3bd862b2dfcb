"""The rival as its operator would set it up, and TLS in the modes that carry it."""

import json
import socket
import ssl

import pika
import pytest

import brokerlab
from brokerlab.testbed.components.rabbitmq import RabbitMQ

pytestmark = pytest.mark.root


def declare(lab, queue):
    parameters = pika.URLParameters(lab.url)
    trust = ssl.create_default_context(cafile=lab.variables["BROKERLAB_CA"])
    parameters.ssl_options = pika.SSLOptions(trust, lab.address)
    with lab.inside("h1"), pika.BlockingConnection(parameters) as connection:
        connection.channel().queue_declare(queue, durable=True)


def assert_an_alarm_blocks_publishers_until_its_last_heal(lab, brokers):
    parameters, news = pika.URLParameters(lab.url), []
    parameters.ssl_options = pika.SSLOptions(
        ssl.create_default_context(cafile=lab.tls.ca), lab.address
    )
    with lab.inside("h1"), pika.BlockingConnection(parameters) as connection:
        connection.add_on_connection_blocked_callback(lambda *_: news.append("blocked"))
        connection.add_on_connection_unblocked_callback(lambda *_: news.append("unblocked"))
        channel = connection.channel()
        first, second = lab.inject("alarm", "b1"), lab.inject("alarm", "b1")
        channel.basic_publish("", "typed", b"waits")
        lab.wait_until(lambda: connection.process_data_events() or news, "the block")
        first.heal()
        assert brokers.evaluate("b1", "length(rabbit_alarm:get_alarms()).", 30) == "1"
        second.heal()
        lab.wait_until(lambda: connection.process_data_events() or news[1:], "its end")
    assert news == ["blocked", "unblocked"]


def test_queues_have_all_their_replicas_however_they_were_declared(tmp_path):
    queue = {"vhost": "/", "durable": True, "auto_delete": False}
    queues = [
        queue | {"name": "typed", "arguments": {"x-queue-type": "quorum"}},
        queue | {"name": "untyped", "arguments": {}},
    ]
    (tmp_path / "definitions.json").write_text(json.dumps({"queues": queues}))
    settings = {"mode": "haproxy", "tls": True, "definitions": tmp_path / "definitions.json"}
    with brokerlab.Lab(brokerlab.star(clients=1, brokers=3), **settings) as lab:
        brokers = lab.component(RabbitMQ)
        assert lab.url.startswith("amqps://")
        declare(lab, "untyped")
        cut = lab.inject("link-down", "b3")
        lab.wait_until(lambda: brokers.evaluate("b1", "nodes().") == "[rabbit@b2]", "b3's loss")
        declare(lab, "while-cut-off")
        cut.heal()
        lab.wait_until(lambda: lab.steer_to("whole", "b3"), "every replica to run")
        assert_an_alarm_blocks_publishers_until_its_last_heal(lab, brokers)
        listed = brokers.control("b1", "list_queues", "name", "online")
    assert {each["name"]: len(each["online"]) for each in listed} == {
        "typed": 3,
        "untyped": 3,
        "while-cut-off": 3,
    }


@pytest.mark.parametrize("settings", [{"mode": "haproxy"}, {"replication": "none"}])
def test_a_failover_works_over_tls_and_leaves_no_key_behind(tmp_path, settings):
    star = brokerlab.star(clients=1)
    with brokerlab.Lab(star, folder=tmp_path, broker="mosquitto", tls=True, **settings) as lab:
        kind = lab.cluster.kind
        assert lab.url.startswith("mqtts://")
        with lab.inside("h1"), socket.create_connection((lab.address, lab.port)):
            lab.inject("freeze", "b1")
            lab.wait_until(lambda: lab.serving() == ["b2"], "the frozen broker to be found")
        with lab.inside("h1"):
            assert kind.answers(lab.address, 5, lab.tls.ca)
            assert not kind.answers(lab.topology.address("b2"))
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert kept and not any(b"PRIVATE KEY" in content for content in kept)
