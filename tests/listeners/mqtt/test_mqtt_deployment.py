"""The deployment guide, with the changes that docs/mqtt.md makes to it."""

import re

import paho.mqtt.client as paho
import pytest

from tests.controller_apps.test_deployment import BROKERS, GUIDE, cabled, steps, until, wait_serving

pytestmark = pytest.mark.root
START = '[ "$1" = restart ] || echo "$3" >> units'
"""In place of systemctl. The test starts Mosquitto itself, once it has added a client."""
PATIENT = (
    "sed -i 's/silent_after: .*}/silent_after: 3s, frozen_after: 10s}/' "
    "examples/deployment/controller.yaml\n"
)
"""The test cuts a link itself, on a machine that may be busy."""


def changed_steps():
    page = GUIDE.with_name("mqtt.md").read_text()
    on_switch, on_brokers = re.findall(r"```sh\n# on .*?\n(.*?)```", page, re.S)
    for names, script in steps():
        if "brokerlab credentials" in script:
            script = on_switch + PATIENT + script
        elif "brokerlab listener" in script:
            script = on_brokers
        yield names, script.replace("/run/mosquitto", "/var/lib/run")  # a machine shares /run


def test_the_guide_ends_in_a_session_that_survives_its_broker():
    with cabled() as machines:
        for name in BROKERS:
            machines[name].add_tool("systemctl", START)
            machines[name].shell(
                "install -d -o mosquitto /var/lib/mosquitto /var/lib/run\n"
                "sed -i '/^log_dest/d; s,/run/mosquitto,/var/lib/run,' /etc/mosquitto/*.conf"
            )
        for names, script in changed_steps():
            for name in names:
                machines[name].shell(script)
        for name in BROKERS:
            machines[name].shell(
                "mosquitto_passwd -b /etc/mosquitto/passwords meter secret\n"
                "printf 'user meter\\ntopic readings/#\\n' >> /etc/mosquitto/acl"
            )
            machines[name].start("mosquitto", ["mosquitto", "-c", "/etc/mosquitto/mosquitto.conf"])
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
        retained = writer.publish("readings/2", "retained", 1, retain=True)
        drive(writer, retained.is_published)
        machines["rabbit1"].shell("ip link set eth0 down")
        drive(writer, lambda: not writer.is_connected())
        machines["rabbit1"].shell("ip link set eth0 up")
        wait_serving(machines)
        machines["switch"].shell("brokerlab drain rabbit2")
        reader = connect("reader")
        reader.subscribe("readings/2")
        drive(reader, lambda: len(got) == 3)
        assert got == [b"kept", b"retained", b"retained"]
        reader.disconnect()
        for name in BROKERS:
            assert "database" not in (machines[name].home / "brokerlab-listener.log").read_text()
