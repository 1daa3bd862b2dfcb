"""Making Open vSwitch drop its datapath's cached flows, which OpenFlow has no message for.

When rules change, it rewrites the actions of the cached flows in place. Before 3.1.3 (and 3.0.5,
2.17.8), its userspace datapath may rewrite the wrong one of two that overlap. The other keeps its
old actions for as long as packets use it: it sends them to a dead host, or past a standby.

A cached flow is deleted instead if the rules have come to look at a bit that it ignores. So one
rule, which every packet is tried against and none matches, looks at another bit each time.
"""

from random import Random

from brokerlab.controller_apps.openflow.rules import IN_PORT, TAG, Add, Command, Remove, rule

_COOKIE = TAG | 1
_ABOVE_ALL = 65535
_BITS = 32


class CachePurge:
    def __init__(self, table: int, rng: Random) -> None:
        self._table = table
        self._bit = rng.randrange(_BITS)

    def commands(self) -> tuple[Command, ...]:
        """To be sent to a switch after the changes that its cache must follow."""
        self._bit = (self._bit + 1) % _BITS
        bait = rule(self._table, _ABOVE_ALL, in_port=IN_PORT, pkt_mark=(0, 1 << self._bit))
        return Remove(_COOKIE), Add(bait, _COOKIE)
