"""The lab's listeners, one beside each broker."""

import re
import time

from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events.listener import ListenerStatus
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import BROKERLAB, Component
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.context import Context
from brokerlab.testbed.host.processes import Died, run_tool
from brokerlab.topologies.topology import VIRTUAL_IP

_PEER_PORT = 6656
_KERNEL_TABLE = re.compile(" brokerlab_(chain|admission)_")


class Listeners(Component):
    def __init__(self, context: Context, brokers: Brokers, controllers: VirtualIp) -> None:
        super().__init__(context)
        self._brokers = brokers
        self._controllers = controllers

    def config(self, broker: str) -> ListenerConfig:
        context, topology, controllers = self.context, self.context.topology, self._controllers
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
                "interface": topology.uplink(broker).near.interface,
                "replication": self._brokers.settings.replication,
                "controllers": [controllers.config(name).listeners for name in controllers.names],
                "credentials": context.credentials,
                "login": {"user": context.login.user, "password": context.login.password},
                "state": context.storage / f"listener-{broker}",
                "events": context.history,
                "status_interval": "200ms",
                **self._brokers.listener_settings(broker),
            }
        )

    def start(self) -> None:
        self.context.on_power_off.append(self._drop_kernel_tables)
        for broker in self.context.topology.brokers:
            name = f"listener-{broker}"
            argv = [*BROKERLAB, "listener", str(self.write_config(name, self.config(broker)))]
            process = self.context.network.start(broker, argv, name=name)
            self.context.processes[f"listener-of:{broker}"].append(process)

    def _drop_kernel_tables(self, host: str) -> None:
        """A listener's nftables rules outlive it, but not its host."""
        if host in self.context.topology.brokers:
            with self.context.inside(host):
                tables = run_tool("nft", "list", "tables").splitlines()
                script = [f"delete {table}\n" for table in tables if _KERNEL_TABLE.search(table)]
                run_tool("nft", "-f", "-", stdin="".join(script))

    def settle(self, timeout_s: float) -> None:
        self._wait_until_idle(timeout_s)
        if self._brokers.settings.replication == "forward":
            self._wait_until_idle(timeout_s)  # one may have been idle before another's packets came

    def _wait_until_idle(self, timeout_s: float) -> None:
        since = time.monotonic_ns()
        try:
            self.context.wait_until(lambda: not self._busy(since), "idle listeners", timeout_s)
        except Died:
            raise
        except CannotRun:
            busy = ", ".join(self._busy(since))
            self.context.events.warn(
                f"the listeners of {busy} were still busy after {timeout_s:g} s"
            )

    def _busy(self, since: int) -> list[str]:
        """The serving brokers whose listeners run, and have not reported idle since then."""
        statuses = self.context.journal.events(ListenerStatus)
        idle = {status.broker: status.idle for status in statuses if status.t > since}
        return [
            broker
            for broker in self._controllers.serving()
            if not (idle.get(broker) or self.context.is_down(f"listener-of:{broker}"))
        ]
