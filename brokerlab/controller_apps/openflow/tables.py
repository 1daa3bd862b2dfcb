"""The flow tables, in the order in which a packet meets them, and the notes kept in the last."""

import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from brokerlab.controller_apps.openflow.rules import Found, Note, Rule, rule
from brokerlab.formats.controller_config import TABLES_USED

ENTRY = 0
"""Shared with other apps, which have the priorities between ours."""
ENTRY_PRIORITY = 40000
ROUTE_PRIORITY = 4
"""In the forwarding table: routes have this at most, and the chain's rules are above it."""


class Tables(NamedTuple):
    admit: int
    """Drops what comes from a port of unknown kind, and reports new hosts."""
    sort: int
    """Parts the virtual IP's traffic from the rest."""
    flags: int
    """Shows the controller where connections begin and end."""
    lookup: int
    """One rule for each direction of each connection, which only loads registers."""
    rewrite: int
    """Rewrites as the registers say, or asks the controller."""
    pick: int
    """Where the switch places connections: chooses a broker, and takes its acceptance."""
    remap: int
    """Chooses a port that is not `taken`, and learns the way to the broker."""
    taken: int
    """One rule for each port that the switch has chosen, which loads its client."""
    forward: int
    """Outputs by destination address, and leads tagged frames through the chain."""
    notes: int
    """Only the master's beats come here."""

    @classmethod
    def starting_at(cls, first: int) -> "Tables":
        return cls(*range(first, first + TABLES_USED))

    def note(self, number: int, content: object) -> Rule:
        return rule(self.notes, 1, Note(zlib.compress(json.dumps(content).encode())), reg0=number)

    def read_note(self, number: int, dump: Iterable[Found]) -> Any:
        for found in dump:
            if found.table == self.notes and found.match.get("reg0") == number:
                return json.loads(zlib.decompress(found.note))
        return None
