"""The lab's Mosquitto brokers. Behind HAProxy they are bridged, which is all they can do alone."""

import contextlib
import re
import subprocess
import time
from functools import cached_property
from typing import TYPE_CHECKING

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from brokerlab.brokers import mosquitto
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import START_TIMEOUT_S
from brokerlab.testbed.host import requirements

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

_ANSWER_S = 1.0


class Mosquittos(Brokers):
    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        requirements.demand(requirements.MOSQUITTO)
        if int(self.version.partition(".")[0]) < 2:
            raise CannotRun(f"Mosquitto {self.version} is older than 2.0")
        # Bridges must form a tree, or messages loop. Its root is the last to be given clients.
        *others, self._hub = lab.topology.brokers
        self._spokes = others if lab.cluster.mode == "haproxy" else []

    @cached_property
    def version(self) -> str:
        usage = subprocess.run(["mosquitto", "-h"], capture_output=True, text=True).stdout
        return str(re.findall(r"\d+(?:\.\d+)+", usage)[0])

    def start(self) -> None:
        lab, cluster = self.lab, self.lab.cluster
        for host in lab.topology.brokers:
            hub = lab.topology.address(self._hub) if host in self._spokes else None
            files = cluster.password_file, cluster.acl_file
            node = mosquitto.Node(host, lab.private / host, lab.login, cluster.config, *files, hub)
            node.write()
            lab.victims[host].append(lab.network.start(host, node.argv, name=host))

    def wait(self) -> None:
        super().wait()
        self.lab.wait_until(self.is_joined, "the bridges", START_TIMEOUT_S)

    def is_joined(self) -> bool:
        states = (
            self._retained(host, mosquitto.BRIDGE_STATE.format(host)) for host in self._spokes
        )
        return all(state == b"1" for state in states)

    def _retained(self, host: str, topic: str) -> bytes | None:
        found: list[bytes] = []
        client = Client(CallbackAPIVersion.VERSION2)
        client.username_pw_set(self.lab.login.user, self.lab.login.password)
        client.on_message = lambda _, __, message: found.append(bytes(message.payload))
        deadline = time.monotonic() + _ANSWER_S
        with self.lab.inside(host), contextlib.suppress(OSError):
            client.connect("127.0.0.1", mosquitto.PORT)
            client.subscribe(topic)
            while not found and time.monotonic() < deadline and not client.loop(0.1):
                pass
            client.disconnect()
        return next(iter(found), None)
