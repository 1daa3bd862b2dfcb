"""The rival's frontend: HAProxy on a host of its own, at the cluster's address."""

import contextlib
from pathlib import Path

from brokerlab.brokers import haproxy
from brokerlab.formats import files
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.host import requirements
from brokerlab.testbed.host.processes import tool_version

PROXY = "p1"


class Proxy(Frontend):
    def __init__(self, context: Context, brokers: Brokers) -> None:
        super().__init__(context)
        requirements.demand(requirements.PROXY)
        self._brokers = brokers

    @property
    def _stats(self) -> Path:
        return self.context.private / "haproxy.sock"

    def versions(self) -> dict[str, str]:
        return {"haproxy": tool_version("haproxy", "-v")}

    def wait(self) -> None:
        # It starts last, as an operator would start it: it takes a broker to be up until a
        # check says otherwise, which with default settings is seconds away.
        context = self.context
        context.progress("starting HAProxy")
        path = context.network.logs / "haproxy.cfg"
        files.write_file(path, self._config())
        argv = ["haproxy", "-db", "-f", str(path.absolute())]
        process = context.network.start(PROXY, argv, name="haproxy", urgent=True)
        context.processes[PROXY].append(process)
        context.wait_until(lambda: self.serving() == context.topology.brokers, "HAProxy")

    def _config(self) -> str:
        topology, settings, tls = self.context.topology, self._brokers.settings, self.context.tls
        return haproxy.config(
            self._brokers.kind,
            {host: topology.address(host) for host in topology.brokers},
            self._stats,
            weights=settings.weights,
            policy=settings.policy,
            tuning=settings.tuning,
            round_trip_s=max(topology.round_trip_s(PROXY, host) for host in topology.brokers),
            ca=tls.ca if tls else None,
        )

    def serving(self) -> list[str]:
        return haproxy.servers_up(self._ask("show stat"))

    def broker_of(self, client: str) -> str | None:
        address = self.context.topology.address(client)
        return next(iter(haproxy.servers_of(self._ask("show sess"), address)), None)

    def _ask(self, command: str) -> str:
        with contextlib.suppress(OSError):  # It is starting, or a fault has hit it.
            return haproxy.ask(self._stats, command)
        return ""
