"""Matches deliveries to the publishes of users' programs in a history of the first release.

Its tap recorded bodies and no routes. Equal bodies are counted, and a delivery is put down to a
confirmed publish if one is still owed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from brokerlab.formats.events.messages import Confirmed, Digested, Foreign, Received
from brokerlab.scenarios.history import History, Ints

Columns = dict[str, Ints]
_Publish = tuple[int, int, int]  # time, publisher, sequence number


@dataclass(slots=True)
class _EqualBodies:
    """The publishes of one body. Those still owed are in two lists, the earliest last."""

    confirmed: list[_Publish] = field(default_factory=list)
    others: list[_Publish] = field(default_factory=list)
    taken: int = 0
    latest: _Publish | None = None

    def take(self, t: int) -> bool:
        for owed in self.confirmed, self.others:
            if owed and (owed[-1][0] <= t or not self.latest):
                self.latest = owed.pop()
                self.taken += 1
                return True
        return False


def deliveries(history: History) -> tuple[Columns, Columns]:
    """Those of known messages, with the columns of `received`; and the rest, of `foreign`."""
    received, foreign = history.columns(Received), history.columns(Foreign)
    if not (bodies := _bodies(history)):
        return received, foreign
    matches, unmatched = [], []
    seen = Counter[tuple[str, int]]()
    order = np.argsort(foreign["t"], kind="stable")
    columns = (foreign[name][order].tolist() for name in ("t", "checksum", "consumer"))
    for index, t, digest, consumer in zip(order.tolist(), *columns, strict=True):
        if not (equal := bodies.get(digest)):
            unmatched.append(index)
            continue
        place = history.clients[consumer].queue, digest
        seen[place] += 1
        # A message that an exchange also routed to another queue is no duplicate.
        if equal.take(t) or seen[place] > equal.taken:
            assert equal.latest
            matches.append((t, *equal.latest[1:], consumer))
    found = np.array(matches, np.int64).reshape(-1, 4).T
    joined = {
        name: np.concatenate([received[name], column])
        for name, column in zip(("t", "publisher", "seq", "consumer"), found, strict=True)
    }
    order = np.argsort(joined["t"], kind="stable")
    return (
        {name: column[order] for name, column in joined.items()},
        {name: column[unmatched] for name, column in foreign.items()},
    )


def _bodies(history: History) -> dict[int, _EqualBodies]:
    digests, answers = history.columns(Digested), history.columns(Confirmed)
    if not len(digests["t"]):
        return {}
    sent, answered = ((table["publisher"] << 32) + table["seq"] for table in (digests, answers))
    confirmed = np.isin(sent, answered)
    order = np.argsort(digests["t"], kind="stable")[::-1]
    columns = (digests[name][order].tolist() for name in ("checksum", "t", "publisher", "seq"))
    bodies: defaultdict[int, _EqualBodies] = defaultdict(_EqualBodies)
    for is_confirmed, digest, t, publisher, seq in zip(confirmed[order], *columns, strict=True):
        equal = bodies[digest]
        (equal.confirmed if is_confirmed else equal.others).append((t, publisher, seq))
    return bodies
