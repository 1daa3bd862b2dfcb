"""The lab's brokers, one on each broker host, whatever their kind."""

from brokerlab.testbed.components.component import START_TIMEOUT_S, Frontend


class Brokers(Frontend):
    """As a front, this is `mode: single`: clients go straight to the one broker."""

    @property
    def version(self) -> str:
        raise NotImplementedError

    def published(self, host: str) -> int | None:
        """How many messages a broker has been sent, if it says."""
        return None

    def is_joined(self) -> bool:
        """Whether the brokers have all the links among themselves that they are meant to."""
        return True

    def wait(self) -> None:
        for host in self.lab.topology.brokers:
            self.lab.progress(f"waiting for {self.lab.cluster.kind.title} {self.version} on {host}")
            self.wait_for_broker(host)

    def wait_for_broker(self, host: str) -> None:
        what = f"{self.lab.cluster.kind.title} on {host}"
        self.lab.wait_until(lambda: self.answers(host), what, START_TIMEOUT_S)

    def answers(self, host: str) -> bool:
        with self.lab.inside(host):
            return self.lab.cluster.kind.answers("127.0.0.1")

    def serving(self) -> list[str]:
        hosts = self.lab.topology.brokers
        return [host for host in hosts if not self.lab.is_struck(host) and self.answers(host)]

    def broker_of(self, client: str) -> str | None:
        return self.lab.topology.brokers[0] if self.lab.open_ports(client) else None
