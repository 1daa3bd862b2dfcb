"""The lab's listeners, one beside each broker."""

import time

from brokerlab.brokers import mosquitto
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.testbed.components.component import BROKERLAB, Component
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.host.processes import Died
from brokerlab.topologies.topology import VIRTUAL_IP

_PEER_PORT = 6656


class Listeners(Component):
    def config(self, broker: str) -> ListenerConfig:
        lab, topology, controllers = self.lab, self.lab.topology, self.lab.part(Controllers)
        return ListenerConfig.model_validate(
            {
                "broker": broker,
                "brokers": {
                    name: {
                        "address": topology.address(name),
                        "listener": f"{topology.side_address(name)}:{_PEER_PORT}",
                    }
                    for name in topology.brokers
                },
                "virtual_ip": VIRTUAL_IP,
                "protocol": lab.cluster.kind.protocol,
                "interface": topology.uplink(broker).near.interface,
                "replication": lab.cluster.replication,
                "controllers": [controllers.config(name).listeners for name in controllers.names],
                "credentials": lab.credentials,
                "login": {"user": lab.login.user, "password": lab.login.password},
                "state": lab.private / f"listener-{broker}",
                "definitions": lab.cluster.definitions,
                "backlog_limit": mosquitto.queue_limit(lab.cluster.config),
                "events": lab.history,
                "status_interval": "200ms",
            }
        )

    def start(self) -> None:
        for broker in self.lab.topology.brokers:
            name = f"listener-{broker}"
            argv = [*BROKERLAB, "listener", str(self.write_config(name, self.config(broker)))]
            process = self.lab.network.start(broker, argv, name=name)
            self.lab.victims[f"listener-of:{broker}"].append(process)

    def settle(self, timeout_s: float) -> None:
        since = time.monotonic_ns()

        def busy() -> list[str]:
            statuses = self.lab.journal.seen("listener-status")
            idle = {event["broker"]: event["idle"] for event in statuses if event["t"] > since}
            return [
                broker
                for broker in self.lab.serving()
                if not (idle.get(broker) or self.lab.is_struck(f"listener-of:{broker}"))
            ]

        try:
            self.lab.wait_until(lambda: not busy(), "idle listeners", timeout_s)
        except Died:
            raise
        except CannotRun:
            self.lab.events.warn(
                f"the listeners of {', '.join(busy())} were still busy after {timeout_s:g} s"
            )
