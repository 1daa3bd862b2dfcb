"""The base class of a lab's brokers, one on each broker host. Each product is a subclass."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from brokerlab.brokers.kinds import Kind
from brokerlab.testbed.components.component import Component, Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.settings import ClusterSettings


class Brokers(Component):
    kind: ClassVar[Kind]

    def __init__(
        self,
        context: Context,
        settings: ClusterSettings,
        *,
        joined: bool,
        has_listeners: bool = False,
    ) -> None:
        """Brokers that are `joined` share messages by their own means: a cluster, or bridges."""
        super().__init__(context)
        self.settings = settings
        self.joined = joined
        self.has_listeners = has_listeners

    @classmethod
    def check_installed(cls, settings: ClusterSettings, *, is_clustered: bool) -> None:
        """Raise Misplaced for a setting that this machine's broker would ignore or refuse."""

    @staticmethod
    def weakening(settings: Mapping[str, str]) -> list[str]:
        """The keys that let a broker drop what it would keep with the lab's defaults."""
        raise NotImplementedError

    @property
    def version(self) -> str:
        raise NotImplementedError

    def versions(self) -> dict[str, str]:
        return {self.settings.broker: self.version}

    @property
    def port(self) -> int:
        """The port that clients connect to."""
        return self.kind.client_port(self.settings.tls)

    def listener_settings(self, host: str) -> dict[str, object]:
        """The keys of a listener's config that depend on the broker."""
        return {"protocol": self.kind.protocol}

    def published(self, host: str) -> int | None:
        """How many messages a broker has been sent, if it says."""
        return None

    def set_alarm(self, host: str, is_on: bool) -> bool:
        """Raise or clear a broker's memory alarm. Returns whether it was there to do so."""
        raise NotImplementedError

    def place_leaders(self, allowed: Sequence[str]) -> bool:
        """Start moving queue leaders to these brokers, and return whether all are there."""
        return True

    def wait(self) -> None:
        for host in self.context.topology.brokers:
            self.context.progress(f"waiting for {self.kind.title} {self.version} on {host}")
            self.wait_for_broker(host)

    def wait_for_broker(self, host: str) -> None:
        self.context.wait_until(lambda: self.answers(host), f"{self.kind.title} on {host}")

    def answers(self, host: str) -> bool:
        tls = self.context.tls
        with self.context.inside(host):
            return self.kind.answers("127.0.0.1", ca=tls.ca if tls else None)


class Direct(Frontend):
    """The frontend of a lab with one broker: clients connect straight to it."""

    def __init__(self, context: Context, brokers: Brokers) -> None:
        super().__init__(context)
        self._brokers = brokers
        self._host = context.topology.brokers[0]

    @property
    def address(self) -> str:
        return self.context.topology.address(self._host)

    def serving(self) -> list[str]:
        if self.context.is_down(self._host) or not self._brokers.answers(self._host):
            return []
        return [self._host]

    def broker_of(self, client: str) -> str | None:
        return self._host if self.open_ports(client) else None
