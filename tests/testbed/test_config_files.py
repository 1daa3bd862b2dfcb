"""`cluster.config` as a user's own rabbitmq.conf or mosquitto.conf."""

import json
import warnings

import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.private_values import recordable
from brokerlab.scenarios.model.scenario import Scenario, ScenarioFile

RABBITMQ = """\ufeff# production\r
listeners.tcp.default = 5673
default_pass = 'hunter#2'
heartbeat = 10
heartbeat=30   # the last one counts
management.tcp.port = 15672
raft.data_dir = data
auth_backends.1 = ldap
channel_max = $(CHANNELS)
hipe_compile = false
include conf.d/*.conf
vm_memory_high_watermark.relative = 0.5
"""
MOSQUITTO = """
per_listener_settings true
listener 9001
protocol websockets
max_connections 3
listener 1883 0.0.0.0
allow_anonymous true # for the sensors
password_file /etc/mosquitto/passwd
psk_file keys
plugin /usr/lib/auth.so
auth_opt_pg_password hunter2
log_dest file /var/log/mosquitto.log
retry_interval 20
max_queued_messages 200
connection cloud
address broker.example.org:8883
remote_password hunter2
cleansession true
listener 8883
allow_anonymous false
"""


def load(tmp_path, content, broker="rabbitmq"):
    (tmp_path / "own.conf").write_text(content)
    (tmp_path / "s.yaml").write_text(
        f"topology: {{kind: star}}\ncluster: {{broker: {broker}, config: own.conf}}\n"
    )
    return ScenarioFile.load(tmp_path / "s.yaml").scenario


@pytest.mark.parametrize(
    ("broker", "content", "applied"),
    [
        ("rabbitmq", RABBITMQ, {"heartbeat": "30", "vm_memory_high_watermark.relative": "0.5"}),
        ("mosquitto", MOSQUITTO, {"allow_anonymous": "true", "max_queued_messages": "200"}),
    ],
    ids=["rabbitmq", "mosquitto"],
)
def test_each_key_is_applied_or_named_and_no_value_is_recorded(tmp_path, broker, content, applied):
    scenario = load(tmp_path, content, broker)
    assert scenario.cluster.broker_settings == applied
    keys = {line.replace("=", " ").split()[0] for line in content.splitlines()[1:]}
    assert [key for key in keys - applied.keys() if f"`{key}`" not in scenario.warnings[0]] == []
    with warnings.catch_warnings(action="error"):
        saved = recordable(scenario.resolved())
    assert "hunter" not in json.dumps([saved, scenario.warnings])
    assert Scenario.model_validate(saved).cluster.broker_settings == applied


def test_settings_that_let_a_broker_drop_messages_are_named(tmp_path):
    content = "persistence false\nmax_queued_messages 0\nmax_queued_bytes 9000\nsys_interval 5\n"
    (warning,) = load(tmp_path, content, "mosquitto").warnings
    assert warning.endswith("do not: `persistence`, `max_queued_bytes`")


@pytest.mark.parametrize(
    ("broker", "content", "message"),
    [
        ("rabbitmq", "[{rabbit, []}].", "own.conf:1: this looks like Erlang terms"),
        ("rabbitmq", "\ndefault_pass hunter2", "own.conf:2: a line of rabbitmq.conf is"),
        ("rabbitmq", "heartbeat =", "own.conf:1: heartbeat: rabbitmq.conf cannot hold an empty"),
        ("mosquitto", "heartbeat = 30", "own.conf:1: a line of mosquitto.conf is"),
        ("mosquitto", "#\npersistense true", "own.conf:2: persistense: Mosquitto cannot use"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, broker, content, message):
    with pytest.raises(BadInput) as refusal:
        load(tmp_path, content, broker)
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
