"""The lab's Mosquitto brokers. Behind HAProxy they are bridged, which is all they can do alone."""

import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from functools import cached_property

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from brokerlab.brokers import mosquitto, mosquitto_check
from brokerlab.brokers.kinds import Kind
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.context import Context
from brokerlab.testbed.host import requirements
from brokerlab.testbed.settings import ClusterSettings

_ANSWER_S = 1.0


class Mosquitto(Brokers):
    kind = Kind(
        title="Mosquitto",
        protocol="mqtt",
        port=mosquitto.PORT,
        tls_port=mosquitto.TLS_PORT,
        url_path="",
        library="paho-mqtt",
        config_file="mosquitto.conf",
        owned_settings=mosquitto.OWNED_SETTINGS,
        tls_settings=mosquitto.TLS_SETTINGS,
        own_keys=("password_file", "acl_file"),
        greeting=mosquitto.GREETING,
        answer=mosquitto.CONNACK,
        clusters=False,
        not_in_queue=("+", "#", "$"),
        qos_levels=(0, 1, 2),
        max_window=65_000,  # packet ids
    )

    def __init__(
        self,
        context: Context,
        settings: ClusterSettings,
        *,
        joined: bool,
        has_listeners: bool = False,
    ) -> None:
        super().__init__(context, settings, joined=joined, has_listeners=has_listeners)
        requirements.demand(requirements.MOSQUITTO)
        if int(self.version.partition(".")[0]) < 2:
            raise CannotRun(f"Mosquitto {self.version} is older than 2.0")
        # Bridges must form a tree, or messages loop. Its root is the last to be given clients.
        *others, self._hub = context.topology.brokers
        self._spokes = others if joined else []

    @classmethod
    def check_installed(cls, settings: ClusterSettings, *, is_clustered: bool) -> None:
        if program := shutil.which("mosquitto", path=requirements.search_path()):
            mosquitto_check.check(program, settings.broker_settings)

    @staticmethod
    def weakening(settings: Mapping[str, str]) -> list[str]:
        return mosquitto.weakening(settings)

    @cached_property
    def version(self) -> str:
        usage = subprocess.run(["mosquitto", "-h"], capture_output=True, text=True).stdout
        return str(re.findall(r"\d+(?:\.\d+)+", usage)[0])

    def listener_settings(self, host: str) -> dict[str, object]:
        own = mosquitto.listener_settings(
            self.settings.broker_settings, self.context.storage / host
        )
        return super().listener_settings(host) | own

    def start(self) -> None:
        context, settings = self.context, self.settings
        for host in context.topology.brokers:
            node = mosquitto.Node(
                host,
                context.storage / host,
                context.login,
                settings.broker_settings,
                passwords=settings.password_file,
                acl=settings.acl_file,
                hub=context.topology.address(self._hub) if host in self._spokes else None,
                tls=context.tls,
            )
            node.write()
            context.processes[host].append(context.network.start(host, node.argv, name=host))

    def wait(self) -> None:
        super().wait()
        self.context.wait_until(self.is_healthy, "the bridges")

    def is_healthy(self) -> bool:
        """Whether every bridge is up."""
        states = (
            self._retained(host, mosquitto.BRIDGE_STATE.format(host)) for host in self._spokes
        )
        return all(state == b"1" for state in states)

    def _retained(self, host: str, topic: str) -> bytes | None:
        found: list[bytes] = []
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(self.context.login.user, self.context.login.password)
        client.on_message = lambda _, __, message: found.append(bytes(message.payload))
        deadline = time.monotonic() + _ANSWER_S
        with self.context.inside(host), contextlib.suppress(OSError):
            client.connect("127.0.0.1", mosquitto.PORT)
            client.subscribe(topic)
            while not found and time.monotonic() < deadline and not client.loop(0.1):
                pass
            client.disconnect()
        return next(iter(found), None)
