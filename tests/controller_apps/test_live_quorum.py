"""The virtual IP before an ordinary RabbitMQ cluster."""

import ssl

import pika
import pytest

import brokerlab
from brokerlab.formats.channel import create_credentials
from tests.scenarios.patience import PROBES

TLS_PORT = 5671


@pytest.mark.root
def test_a_tls_client_loses_its_broker_and_finds_its_message_on_another(tmp_path):
    create_credentials(pem := tmp_path / "broker.pem")
    config = {f"ssl_options.{key}": str(pem) for key in ("certfile", "keyfile", "cacertfile")}
    config["listeners.ssl.default"] = str(TLS_PORT)
    context = ssl.create_default_context(cafile=pem)
    context.check_hostname = False
    settings = {"replication": "quorum", "ports": [5672, TLS_PORT], "config": config}
    with brokerlab.Lab(brokerlab.star(brokers=3), probes=PROBES, **settings) as lab:
        parameters = pika.URLParameters(lab.url)
        parameters.port, parameters.ssl_options = TLS_PORT, pika.SSLOptions(context)
        parameters.connection_attempts = 30  # a booting node opens this port after the plain one
        with lab.inside("h1"):
            channel = pika.BlockingConnection(parameters).channel()
        channel.queue_declare("orders", durable=True)
        channel.confirm_delivery()
        channel.basic_publish("", "orders", b"one")
        lab.inject("kill", "broker-of:h1")
        with pytest.raises(pika.exceptions.StreamLostError):
            channel.connection.sleep(60)
        with lab.inside("h1"), pika.BlockingConnection(parameters) as connection:
            deliveries = connection.channel().consume("orders", inactivity_timeout=60)
            assert next(deliveries)[2] == b"one"
        assert len({event["broker"] for event in lab.journal.seen("connection-opened")}) == 2
