"""How many of each queue's messages met each fate."""

from typing import cast

import numpy as np

from brokerlab.scenarios.checkers.fates.account import NO_QUEUE, Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import Queue


def queues(history: History, ledger: Ledger) -> list[Queue] | None:
    """In the order of their names. None if the history does not show where messages went."""
    if not ledger.shows_losses:
        return None
    cells = ledger.debts.queue * len(Fate) + ledger.debts.fate
    table = np.bincount(cells, minlength=len(ledger.queues) * len(Fate)).reshape(-1, len(Fate))
    missing = {Fate.LOST, Fate.VANISHED, Fate.MISSED}
    unmeasured = set() if (ledger.confirmed < NEVER).any() else {Fate.LOST}
    if history.run.v == 1:
        unmeasured |= {Fate.VANISHED, Fate.MISSED}
    if ledger.is_blind or not ledger.is_final:
        unmeasured |= {Fate.LEFT, *missing}
    found = []
    for name, counts in sorted(zip(ledger.queues, table.tolist(), strict=True)):
        if name == NO_QUEUE and not any(counts):
            continue
        doubted = unmeasured | missing if counts[Fate.UNKNOWN] else unmeasured
        fates = {f.key: counts[f] if counts[f] or f not in doubted else None for f in Fate}
        found.append(cast(Queue, {"name": name, **fates}))
    return found
