"""Fetches in the simulator: a round trip, then a flow, which a fault may stall or end."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from brokerlab.systems.scheduling.settings import SchedulingSettings
from brokerlab.systems.scheduling.simulator.kernel import Kernel, Process
from brokerlab.systems.scheduling.simulator.network import Network
from brokerlab.systems.scheduling.simulator.sharing import SharedLinks


@dataclass(eq=False, slots=True)
class Transfer:
    holder: str
    to: str
    size: float
    """What is left of it."""
    fetcher: Process
    done: Callable[[bool], None]


class Transfers:
    def __init__(
        self,
        kernel: Kernel,
        network: Network,
        hosts: Mapping[str, Process],
        timeout_s: float,
        settings: SchedulingSettings,
    ) -> None:
        self._kernel, self._network, self._hosts = kernel, network, hosts
        self._timeout_s, self._settings = timeout_s, settings
        self.flowing = SharedLinks[Transfer](kernel, partial(self._end, arrived=True))
        self._stalled: dict[Transfer, float] = {}
        """With the time at which each is given up."""
        self._starting: dict[Transfer, None] = {}
        self._connected: set[tuple[str, str]] = set()

    def start(self, transfer: Transfer) -> None:
        there = self._network.way(transfer.to, transfer.holder)
        back = self._network.way(transfer.holder, transfer.to)
        wait = round_trip = there.delay + back.delay if there and back else 0
        if self._settings.slow_start and back:
            wait += back.slow_start_s(transfer.size, round_trip)
            if (pair := (transfer.to, transfer.holder)) not in self._connected:
                self._connected.add(pair)
                wait += round_trip
        self._starting[transfer] = None
        self._kernel.at(self._kernel.now + wait, self._begin, transfer)

    def _begin(self, transfer: Transfer) -> None:
        if transfer in self._starting:
            del self._starting[transfer]
            self._flow(transfer)

    def update(self, reset: str | None = None) -> None:
        """The network or a host has changed. The transfers from and to `reset` fail."""
        self._connected = {pair for pair in self._connected if reset not in pair}
        for transfer in [each for each in self._starting if reset in (each.holder, each.to)]:
            del self._starting[transfer]
            self._end(transfer, arrived=False)
        moving = self.flowing.take_all()
        for transfer, left in moving:
            transfer.size = left
        for transfer in [*(transfer for transfer, _ in moving), *self._stalled]:
            if reset in (transfer.holder, transfer.to):
                self._end(transfer, arrived=False)
            else:
                self._flow(transfer)

    def _flow(self, transfer: Transfer) -> None:
        holder = self._hosts[transfer.holder]
        way = self._network.way(transfer.holder, transfer.to)
        if not transfer.fetcher.is_alive or (way and not holder.is_alive):
            self._end(transfer, arrived=False)
        elif not (way and holder.is_awake):
            if transfer not in self._stalled:
                self._stalled[transfer] = self._kernel.now + self._timeout_s
                self._kernel.at(self._stalled[transfer], self._give_up, transfer)
        elif way.capacities or way.cap < math.inf:
            self._stalled.pop(transfer, None)
            links, cap = (
                (way.capacities, way.cap) if self._settings.share_links else ({}, way.rate_alone)
            )
            self.flowing.add(transfer, transfer.size, links, cap)
        else:
            self._end(transfer, arrived=True)

    def _give_up(self, transfer: Transfer) -> None:
        if self._stalled.get(transfer, math.inf) <= self._kernel.now:
            self._end(transfer, arrived=False)

    def _end(self, transfer: Transfer, arrived: bool) -> None:
        self._stalled.pop(transfer, None)
        self._kernel.plan(self._kernel.now, transfer.fetcher, transfer.done, arrived)
