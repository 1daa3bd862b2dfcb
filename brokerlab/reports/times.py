"""The times of a run that are worth a distribution."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from brokerlab.reports.system import SystemReport
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import section
from brokerlab.scenarios.run_folder import Run


def of_run(run: Run, systems: Sequence[SystemReport]) -> dict[str, ArrayLike]:
    """In milliseconds, by their label. What never ended is infinite."""
    ledger, faults = run.ledger, run.result["faults"]
    outages = (math.inf if fault["never_recovered"] else fault["outage_ms"] for fault in faults)
    found: dict[str, ArrayLike] = {
        "confirm latency (ms)": (ledger.confirmed - ledger.due)[ledger.confirmed < NEVER] / 1e6,
        "end-to-end latency (ms)": (ledger.consumed - ledger.due)[ledger.consumed < NEVER] / 1e6,
        "reconnect time (ms)": list(_reconnects_ms(run.history)),
        "outage (ms)": [ms for ms in outages if ms is not None],
    }
    for system in systems:
        if section(run.result, system.key) is not None:
            found |= system.times(run)
    return {label: times for label, times in found.items() if np.size(times)}


def _reconnects_ms(history: History) -> Iterator[float]:
    """From each loss of a connection under load to the client's next one.

    The tap sees each connection of a user's program as a client, so those have none.
    """
    for client in history.clients.values():
        if client.wire:
            continue
        starts = np.array([*sorted(each.t for each in client.connected), math.inf])
        for lost in client.disconnected:
            back = starts[np.searchsorted(starts, lost.t)]
            was_due_back = back < math.inf or not (client.excused or client.left < history.stop)
            if history.zero <= lost.t <= history.stop and was_due_back:
                yield float(back - lost.t) / 1e6
