from typing import get_args

import pytest

import brokerlab
from brokerlab.brokers import installs
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.errors import BadInput
from brokerlab.systems.table import load_scenario
from brokerlab.testbed.cluster import BROKERS, Cluster
from brokerlab.testbed.faults import kinds
from brokerlab.testbed.modes import MODES


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"polcy": "primary"}, "did you mean 'policy'?"),
        ({"mode": "haproxy"}, "give it `brokers: 3`"),
        ({"replication": "quorum"}, "give it `brokers: 3`"),
        ({"mode": "haproxy", "policy": "bandwidth"}, "HAProxy has no such policy"),
        ({"tls": True}, "`replication: mirror` cannot carry TLS"),
        ({"tls": True, "replication": "forward"}, "`replication: forward` cannot carry TLS"),
        ({"tls": True, "mode": "none"}, "`mode: none` cannot carry TLS"),
        ({"tls": True, "mode": "single", "config": {"listeners.ssl.1": "1"}}, "the lab must set"),
        ({"tls": True, "replication": "none", "ports": [5672]}, "with 5671 first"),
        ({"weights": {"b3": 2}}, "no broker is named 'b3'"),
        ({"config": {"listeners.tcp.default": "1"}}, "the lab must set"),
        ({"config": {"heartbeat": "5\nloopback_users = none"}}, "cannot hold"),
        ({"plugins": ["a]. os:cmd(x)"]}, "plugins"),
        ({"definitions": "/nowhere.json"}, "No such file"),
        ({"rabbitmq": "/nowhere"}, "holds no RabbitMQ"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(settings, message):
    with pytest.raises(BadInput) as refusal:
        brokerlab.Lab(brokerlab.star(), **settings)
    assert message in str(refusal.value)


def test_a_key_with_no_effect_in_its_mode_is_noticed():
    assert Cluster(mode="haproxy", replication="none", tuning="default").idle_keys() == [
        "replication"
    ]
    assert Cluster(replication="none", tuning="default").idle_keys() == ["tuning"]


@pytest.mark.parametrize(
    ("do", "target"),
    [
        ("link-down", "s1-H1"),
        ("blackhole", "broker-of: h2"),
        ("freeze", "listener-of:b1"),
        ("kill", "active-controller"),
    ],
)
def test_targets_are_taken_as_people_type_them(do, target):
    assert kinds.check(do, target, brokerlab.star(), Cluster()) == kinds.KINDS[do].apply


@pytest.mark.parametrize(
    ("do", "target", "settings", "message"),
    [
        ("link-dwn", "b1", {}, "did you mean 'link-down'?"),
        ("kill", "b7", {}, "no node or link is named 'b7'"),
        ("kill", "h1-s1", {}, "h1-s1 is a link"),
        ("kill", "broker-of:b1", {}, "takes a client"),
        ("kill", "listener-of:b1", {"replication": "none"}, "needs listeners"),
        ("kill", "active-controller", {"mode": "single"}, "needs `mode: sdc`"),
        ("kill", "b2", {"mode": "single"}, "no node or link is named 'b2'"),
    ],
)
def test_a_fault_that_cannot_be_applied_is_refused(do, target, settings, message):
    with pytest.raises(Misplaced) as refusal:
        kinds.check(do, target, brokerlab.star(), Cluster(**settings))
    assert message in str(refusal.value)


def test_a_script_gives_settings_as_the_numbers_and_truth_values_that_a_file_has():
    lab = brokerlab.Lab(brokerlab.star(), config={"heartbeat": 10, "a.b": True, "c": 0.5})
    assert lab.cluster.config == {"heartbeat": "10", "a.b": "true", "c": "0.5"}


@pytest.mark.parametrize(("key", "table"), [("mode", MODES), ("broker", BROKERS)])
def test_every_mode_and_broker_of_the_schema_has_its_class(key, table):
    assert set(get_args(Cluster.model_fields[key].annotation)) == set(table)


@pytest.mark.skipif(not installs.installed(), reason="needs RabbitMQ")
def test_a_file_with_a_setting_that_the_broker_ignores_is_bad_input(tmp_path):
    (tmp_path / "s.yaml").write_text("topology: {}\ncluster:\n  config:\n    hipe_compile: true\n")
    with pytest.raises(BadInput, match=r"s.yaml:4: cluster.config.hipe_compile: .* ignores"):
        load_scenario(tmp_path / "s.yaml", ())
