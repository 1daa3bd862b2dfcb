"""The conventional rival's front: HAProxy on a host of its own, at the cluster's address."""

import contextlib
from pathlib import Path

from brokerlab.brokers import haproxy
from brokerlab.testbed.components.component import START_TIMEOUT_S, Frontend
from brokerlab.testbed.components.settings import PROXY
from brokerlab.testbed.host import sudo_user


class Proxy(Frontend):
    @property
    def _stats(self) -> Path:
        return self.lab.private / "haproxy.sock"

    def wait(self) -> None:
        # It starts last, as an operator would start it: it takes a broker to be up until a
        # check says otherwise, which with default settings is seconds away.
        lab, cluster = self.lab, self.lab.cluster
        lab.progress("starting HAProxy")
        addresses = {host: lab.topology.address(host) for host in lab.topology.brokers}
        tuned, patient = cluster.tuning != "default", cluster.tuning == "patient"
        round_trip_s = max(lab.topology.round_trip_s(PROXY, host) for host in addresses)
        text = haproxy.config(
            addresses,
            cluster.weights,
            cluster.policy,
            tuned,
            self._stats,
            round_trip_s,
            cluster.kind,
            patient=patient,
        )
        path = lab.network.logs / "haproxy.cfg"
        with path.open("x") as file:
            file.write(text)
        sudo_user.give(path)
        argv = ["haproxy", "-db", "-f", str(path.absolute())]
        lab.victims[PROXY].append(lab.network.start(PROXY, argv, name="haproxy", urgent=True))
        lab.wait_until(lambda: len(self.serving()) == len(addresses), "HAProxy", START_TIMEOUT_S)

    def serving(self) -> list[str]:
        return haproxy.servers_up(self._ask("show stat"))

    def broker_of(self, client: str) -> str | None:
        address = self.lab.topology.address(client)
        return next(iter(haproxy.servers_of(self._ask("show sess"), address)), None)

    def _ask(self, command: str) -> str:
        with contextlib.suppress(OSError):  # It is starting, or a fault has hit it.
            return haproxy.ask(self._stats, command)
        return ""
