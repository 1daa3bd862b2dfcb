"""The deployment guide, with the changes that docs/mqtt.md makes to it."""

import re

import paho.mqtt.client as paho
import pytest

from tests.controller_apps.test_deployment import BROKERS, GUIDE, cabled, steps, until, wait_serving

pytestmark = pytest.mark.root
CONFIG = "/etc/mosquitto/conf.d/brokerlab.conf"


def changed_steps():
    page = GUIDE.with_name("mqtt.md").read_text()
    on_switch, on_brokers = re.findall(r"```sh\n# on .*?\n(.*?)```", page, re.S)
    for names, script in steps():
        before = on_switch if "brokerlab credentials" in script else ""
        yield names, before + re.sub(r"(.*rabbitmqctl.*\n)+", lambda _: on_brokers, script)


def test_the_guide_ends_in_a_session_that_survives_its_broker():
    with cabled() as machines:
        for name in BROKERS:
            machines[name].add_tool("systemctl", '[ "$1" = restart ] || echo "$3" >> units')
        for names, script in changed_steps():
            for name in names:
                machines[name].shell(script)
        for name in BROKERS:
            machines[name].shell("mosquitto_passwd -b /etc/mosquitto/passwords meter secret")
            machines[name].start("mosquitto", ["mosquitto", "-c", CONFIG])
        wait_serving(machines)
        got = []

        def connect(client_id):
            client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False)
            client.username_pw_set("meter", "secret")
            client.on_message = lambda _, __, message: got.append(message.payload)
            with machines["client"].inside():
                client.connect("192.0.2.100")
            return client

        def drive(client, condition):
            until(machines, lambda: client.loop(0.01) is not None and condition(), "the client")

        reader = connect("reader")
        reader.subscribe("readings/#", 1)
        drive(reader, reader.publish("other", "", 1).is_published)
        reader.disconnect()
        writer = connect("writer")
        drive(writer, writer.publish("readings/1", "kept", 1).is_published)
        machines["rabbit1"].shell("ip link set eth0 down")
        drive(writer, lambda: not writer.is_connected())
        reader = connect("reader")
        drive(reader, lambda: got)
        assert got == [b"kept"]
        reader.disconnect()
        machines["rabbit1"].shell("ip link set eth0 up")
        wait_serving(machines)
