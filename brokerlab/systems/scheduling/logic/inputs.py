"""The data on one worker, and the fetching of what it lacks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from brokerlab.systems.scheduling.logic.host import Host
from brokerlab.systems.scheduling.logic.routes import Routes
from brokerlab.systems.scheduling.model import Data

Arrival = Callable[[Data, bool], None]


class Inputs:
    def __init__(self, host: Host, routes: Routes) -> None:
        self._host, self._routes = host, routes
        self._fetched: set[tuple[int, int]] = set()
        self.awaited: dict[tuple[int, int], list[tuple[Data, Arrival]]] = {}
        """Who waits for each fetch that is under way."""

    def has(self, data: Data) -> bool:
        return not data.size or self._host.name in data.holders or data.id in self._fetched

    def get(self, data: Data, arrival: Arrival) -> None:
        """Fetch data that it lacks, from the nearest holder that answers."""
        waiting = self.awaited.setdefault(data.id, [])
        waiting.append((data, arrival))
        if len(waiting) == 1:
            here, time = self._host.name, self._routes.transfer_time
            self._try(data, sorted(data.holders, key=lambda holder: time(data.size, holder, here)))

    def forget(self, inputs: Iterable[Data]) -> None:
        self._fetched.difference_update(data.id for data in inputs)

    def _try(self, data: Data, holders: Sequence[str]) -> None:
        self._host.fetch(data, holders[0], partial(self._ended, data, holders))

    def _ended(self, data: Data, holders: Sequence[str], arrived: bool) -> None:
        host = self._host
        if arrived:
            self._fetched.add(data.id)
            index = host.recorder.index
            row = (host.clock.now, *data.id, index[host.name], index[holders[0]], data.size)
            host.recorder.fetched.append(row)
        elif len(holders) > 1:
            self._try(data, holders[1:])
            return
        for wanted, arrival in self.awaited.pop(data.id):
            if arrived or set(wanted.holders) <= set(data.holders):
                arrival(wanted, arrived)
            else:  # It joined this fetch, and knows of a holder that was not tried.
                self.get(wanted, arrival)
