"""Notices a program that reaches a broker or proxy from that server's own host, unseen by a tap."""

from collections.abc import Iterable
from ipaddress import IPv4Address

from brokerlab.formats.events.verdict import LoopbackUsed
from brokerlab.listeners.capture.raw_socket import Capture
from brokerlab.scenarios.workloads.base import Activity, Stage


class LoopbackWatch(Activity):
    """The lab's own programs use 127.0.0.1, and a command is given the host's address."""

    def __init__(self, stage: Stage, hosts: Iterable[str]) -> None:
        self._stage = stage
        self._captures = {}
        for host in hosts:
            with stage.lab.inside(host):
                address = IPv4Address(stage.topology.address(host))
                self._captures[host] = Capture("lo", address, stage.lab.port)

    def stop(self) -> None:
        for host, capture in self._captures.items():
            if capture.read(1):
                self._stage.events.write(LoopbackUsed(host))
            capture.close()
