"""Settings are checked by the brokers that are installed here."""

import shutil

import pytest

from brokerlab.brokers import installs, mosquitto_check, rabbitmq_check
from brokerlab.formats.documents import Misplaced
from brokerlab.testbed.host.requirements import search_path

INSTALLS = installs.installed()
MOSQUITTO = shutil.which("mosquitto", path=search_path())
each_install = pytest.mark.parametrize("install", INSTALLS, ids=lambda each: each.version)


def policy(definition):
    return {"policies": [{"vhost": "/", "name": "p", "pattern": ".*", "definition": definition}]}


@each_install
def test_what_rabbitmq_can_use_is_accepted(install):
    config = {"heartbeat": "10", "management.tcp.port": "1", "cluster_partition_handling": "ignore"}
    definitions = policy({"message-ttl": 5}) | {
        "exchanges": [{"type": "topic"}, {"type": "x-consistent-hash"}],
        "parameters": [{"component": "vhost-limits"}],
        "queues": [{"name": "q", "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 3}}],
    }
    plugins = ["rabbitmq_management", "rabbitmq_consistent_hash_exchange"]
    assert rabbitmq_check.check(install, plugins, config, definitions) is None


@pytest.mark.parametrize("install", INSTALLS[:1], ids=lambda each: each.version)
@pytest.mark.parametrize(
    ("config", "definitions", "place", "cause"),
    [
        ({"hartbeat": "10"}, {}, ("config", "hartbeat"), "did you mean 'heartbeat'"),
        ({"channel_max": "5", "heartbeat": "soon"}, {}, ("config", "heartbeat"), "cannot load"),
        ({"management.tcp.port": "1"}, {}, ("config", "management.tcp.port"), "unless `plugins`"),
        ({}, {"exchanges": [{"type": "x-delayed"}]}, ("definitions",), "exchanges.0: .* no exch"),
        (
            {},
            {"queues": [{"name": "q", "arguments": {"x-queue-type": "stream", "x-overflow": ""}}]},
            ("definitions",),
            "queues.0: .* takes no x-overflow",
        ),
    ],
)
def test_what_rabbitmq_cannot_use_is_refused(install, config, definitions, place, cause):
    with pytest.raises(Misplaced, match=cause) as refusal:
        rabbitmq_check.check(install, [], config, definitions)
    assert refusal.value.place == place


@each_install
@pytest.mark.parametrize(
    ("config", "definitions", "gone_in"),
    [
        ({"cluster_partition_handling": "pause_minority"}, {}, (4, 2)),
        (
            {},
            policy({"ha-mode": "exactly", "ha-params": 2, "queue-master-locator": "random"}),
            (4,),
        ),
    ],
)
def test_a_setting_is_refused_from_the_release_that_dropped_it(
    install, config, definitions, gone_in
):
    if install.number < gone_in:
        assert rabbitmq_check.check(install, [], config, definitions) is None
        return
    with pytest.raises(Misplaced, match=install.version):
        rabbitmq_check.check(install, [], config, definitions)


@pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto")
@pytest.mark.parametrize(
    "setting", [{"max_conections": "5"}, {"log_type": "x"}, {"retry_interval": "5"}]
)
def test_what_mosquitto_cannot_use_is_refused(setting):
    with pytest.raises(Misplaced) as refusal:
        mosquitto_check.check(MOSQUITTO, {"max_connections": "5", **setting})
    assert refusal.value.place == ("config", *setting)
