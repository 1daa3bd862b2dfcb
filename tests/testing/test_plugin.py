"""The fixture, as a user's own test session meets it."""

import json
import subprocess
import sys

import pytest

DEFINITIONS = {
    "users": [{"name": "shop", "password": "secret", "tags": []}],
    "vhosts": [{"name": "sales"}],
    "permissions": [
        {"user": "shop", "vhost": "sales", "configure": "^orders$", "write": ".*", "read": ".*"}
    ],
}
TESTS = """
import pika, pytest
from brokerlab import BrokerlabError


def connect(url):
    parameters = pika.URLParameters(url)
    parameters.credentials = pika.PlainCredentials("shop", "secret")
    parameters.virtual_host = "sales"
    return pika.BlockingConnection(parameters)


def broker_of(connection):
    return connection._impl.server_properties["cluster_name"]


@pytest.mark.brokerlab(
    replication="none",
    definitions="definitions.json",
    probes={"silent_after": "3s", "frozen_after": "10s"},
)
def test_failover(brokerlab):
    for name, url in brokerlab.broker_urls.items():
        with connect(url) as connection:
            assert broker_of(connection) == name
            connection.channel().queue_declare("orders", durable=True)
            with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="ACCESS_REFUSED"):
                connection.channel().queue_declare("other", durable=True)
    stranded = connect(brokerlab.url)
    assert brokerlab.inject("link-down", "broker-of:h1").target == broker_of(stranded) == "b1"
    with pytest.raises(pika.exceptions.StreamLostError):
        stranded.sleep(30)
    assert broker_of(connect(brokerlab.url)) == "b2"
    with pytest.raises(BrokerlabError, match="no node or link is named 'b9'"):
        brokerlab.inject("kill", "b9")
    brokerlab.heal()
    assert brokerlab.serving() == ["b1", "b2"]


@pytest.mark.brokerlab(plugins=["rabbitmq_shovl"])
def test_typo(brokerlab):
    raise AssertionError("a lab started")
"""


@pytest.mark.root
def test_a_test_gets_a_working_url_and_breaks_things(tmp_path):
    (tmp_path / "definitions.json").write_text(json.dumps(DEFINITIONS))
    (tmp_path / "test_mine.py").write_text(TESTS)
    plugin = ["--disable-plugin-autoload", "-p", "brokerlab.testing.plugin"]
    argv = [sys.executable, "-m", "pytest", *plugin, f"--basetemp={tmp_path / 'labs'}"]
    output = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=240).stdout
    assert "test_mine.py .E " in output, output
    assert "has no 'rabbitmq_shovl'; did you mean 'rabbitmq_shovel'?" in output
