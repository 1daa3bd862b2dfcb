"""When a view may be told to the listeners.

Not before a switch has answered a barrier behind it, which shows that this controller is master.
If the chain has grown, every switch with a serving broker must have answered too, since a
listener that reads the view relies on seeing each packet from then on.
"""

from collections.abc import Collection, Iterable

from brokerlab.controller_apps.openflow.rules import Barrier, Outbox
from brokerlab.formats.control import View

CACHE_LAG_S = 0.05
"""Open vSwitch answers a barrier before its datapath's cache has followed the new rules."""


class ViewBarrier:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self.published: View | None = None
        self._proposed: View | None = None
        self._chain: frozenset[str] = frozenset()
        self._number = 0
        self._answered = False
        self._held: dict[int, frozenset[str]] = {}
        """The members that each switch is known to route through."""
        self._inherited: frozenset[str] = frozenset()
        self._cached_until = float("-inf")

    def inherit(self, chain: Iterable[str]) -> None:
        """Take the last master's word for the switches that have not connected."""
        self._inherited = frozenset(chain)

    def switch_up(self, dpid: int) -> None:
        self._held[dpid], self._proposed = frozenset(), None

    def chain_sent(self, chain: Collection[str], switches: Iterable[int]) -> None:
        """A member that leaves is no longer held, though it may be back before the next view."""
        self._proposed = None
        for dpid in switches:
            self._held[dpid] = self._held[dpid].intersection(chain)

    def is_behind(self, epoch: int, chain: Collection[str]) -> bool:
        return self._proposed is None or self._proposed.epoch < epoch or self._chain != set(chain)

    def propose(self, view: View, chain: Iterable[str], switches: Iterable[int]) -> None:
        self._proposed, self._chain, self._answered = view, frozenset(chain), False
        self._number = (self._number + 1) % 2**31
        for dpid in switches:
            self._out.tell(dpid, Barrier(self._number))

    def answered(self, dpid: int, number: int, now: float) -> None:
        if self._proposed and number == self._number:
            if self._chain - self._held[dpid]:
                self._cached_until = now + CACHE_LAG_S
            self._answered, self._held[dpid] = True, self._chain

    def publish(self, homes: Iterable[int], now: float) -> None:
        """`homes` are the switches of the brokers that serve."""
        held = all(self._chain <= self._held.get(dpid, self._inherited) for dpid in homes)
        if self._proposed and self._answered and held and now >= self._cached_until:
            self.published = self._proposed
