"""Whether a publisher that the broker refuses is without service, or gets what it asked for."""

from functools import cached_property

import numpy as np

from brokerlab.scenarios.checkers.fates.mqtt import accounting as mqtt
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.checkers.outage.waits import Unsure
from brokerlab.scenarios.history import NEVER, Client, History, Ints

_MAY_BE_FULL = (
    "it had only refusals afterwards, from a queue that also refuses when it is full. "
    "Raise the queue's length limit, or let it publish until it has a confirm"
)
_WORKED_AT_FIRST = (
    "it had confirms afterwards, and then only refusals that no limit explains. "
    "Let it publish until it has a confirm again"
)


class Refusals:
    def __init__(self, history: History, ledger: Ledger) -> None:
        self._history, self._ledger = history, ledger
        self.denies_service = (ledger.refused < NEVER) & (ledger.confirmed == NEVER)
        """For each message, whether it was refused and had somewhere to go."""
        self.denies_service[ledger.refused_for_no_queue] = False
        if mqtt.applies_to(history):  # Mosquitto refuses only what its settings forbid.
            self.denies_service[:] = False

    def shut_out(self, client: Client) -> int | Unsure:
        """When the refusals began that followed a fault and that no confirm ended, or NEVER."""
        ledger, rows = self._ledger, self._ledger.messages_of(client.number)
        is_confirmed = ledger.confirmed[rows] < NEVER
        last_confirm = ledger.confirmed[rows][is_confirmed].max(initial=0)
        is_last = self.denies_service[rows] & (ledger.refused[rows] > last_confirm)
        last = rows.start + np.flatnonzero(is_last)
        if not len(last) or ledger.refused[last].min() < self._history.faults[0].t:
            return NEVER
        if client.wire and self._was_sent_another_way(client, int(last[-1])):
            return NEVER
        since = int(ledger.due[last].min())
        fault = self._history.faults_between(0, int(ledger.refused[last].min()))[-1]
        has_worked = (ledger.sent[rows][is_confirmed] > fault.applied).any()
        if np.isin(last, ledger.nacked_by_limit).all():
            return NEVER if has_worked else Unsure(max(since, fault.t), _MAY_BE_FULL)
        return Unsure(max(since, fault.t), _WORKED_AT_FIRST) if has_worked else since

    def _was_sent_another_way(self, client: Client, row: int) -> bool:
        """Whether another connection of the host had the same body confirmed afterwards."""
        ledger = self._ledger
        same = np.flatnonzero(ledger.digests == ledger.digests[row])
        later: Ints = same[ledger.sent[same] > ledger.refused[row]]
        senders = ledger.publishers(later[ledger.confirmed[later] < NEVER])
        return bool(np.isin(senders, self._programs_publishers.get(client.host, [])).any())

    @cached_property
    def _programs_publishers(self) -> dict[str, list[int]]:
        by_host: dict[str, list[int]] = {}
        for client in self._history.with_role("publisher"):
            if client.wire:
                by_host.setdefault(client.host, []).append(client.number)
        return by_host
