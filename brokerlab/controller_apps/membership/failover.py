"""Moving the clients, and the duty for their messages, from one complete copy to another.

A broker is first *nominated*: it is listed among the origins, and gets no client yet. It is
*offered* clients once its own disk has that list and it has applied all that evicted brokers'
clients did. From then on it stands for those brokers, which may be wiped.
"""

from brokerlab.controller_apps.membership.roster import Roster

PREFERRED_S = 0.5
"""How long the preferred standby may take to apply a failover, before a quicker one is chosen."""
RECORD_S = 0.25
"""How long clients stall for a listener that does not record an eviction. The switches have."""


class Failover:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.has_one_primary = roster.config.policy == "primary"
        self._nominees: set[str] = set()
        """Only the master that nominated a broker knows that it has had no client."""
        self._leaving: dict[str, tuple[int, float]] = {}
        """Evicted brokers that are still in the chain, with the epoch and time of their removal."""
        self._served_at = roster.now

    @property
    def origins(self) -> frozenset[str]:
        """Those that may have had clients."""
        return self._roster.holders.origins - self._nominees

    @property
    def down_for_s(self) -> float:
        return self._roster.now - self._served_at

    def offered(self) -> list[str]:
        roster = self._roster
        return [name for name in roster.having("serving") if roster.records[name].offered]

    def step(self) -> None:
        roster = self._roster
        recovering = not self.origins.isdisjoint(roster.having("joining"))
        self.nominate([] if recovering else self._choose())
        self._offer()
        self._take_over()
        self._shorten_chain()
        if self.offered():
            self._served_at = roster.now

    def _choose(self) -> list[str]:
        """The brokers that should take new clients and may not yet."""
        roster = self._roster
        able = [name for name in roster.able() if not roster.records[name].drained]
        if not self.has_one_primary or not able:
            return able
        if roster.holders.unused:
            first = max(able, key=lambda name: roster.records[name].weight)
            roster.hand_over(roster.holders.origins, first)
            self._nominees.clear()
            return []
        if any(not roster.records[name].drained for name in self.offered()):
            return []
        overdue = self.down_for_s > PREFERRED_S

        def preference(name: str) -> tuple[bool, bool, int]:
            is_ready = overdue and roster.has_applied(name)
            return is_ready, name in roster.holders.origins, roster.records[name].weight

        return [max(able, key=preference)]

    def nominate(self, names: list[str]) -> None:
        """Make these the only nominees."""
        roster = self._roster
        if withdrawn := self._nominees - set(names):
            roster.hand_over(withdrawn, min(self.origins))
        self._nominees = set(names) - self.origins
        if not self._nominees <= roster.holders.origins:
            roster.add_origins(self._nominees)

    def _offer(self) -> None:
        roster = self._roster
        for name in roster.in_order(roster.holders.origins):
            record = roster.records[name]
            if record.offered or record.standing != "serving":
                continue
            is_ready = roster.is_complete(name) and roster.has_applied(name)
            if is_ready and roster.has_recorded(name, roster.holders.epoch):
                record.offered = True
                self._nominees.discard(name)
                roster.next_epoch()

    def _take_over(self) -> None:
        roster = self._roster
        if departed := self.origins - set(roster.having("serving")):
            for name in self.offered():
                if roster.is_complete(name) and roster.has_applied(name):
                    roster.hand_over(departed, name)
                    return

    def _shorten_chain(self) -> None:
        """An evicted broker's copy stays complete for as long as nothing can pass it by."""
        roster, in_sync = self._roster, self._roster.holders.in_sync
        self._leaving = {
            name: removal for name, removal in self._leaving.items() if roster.records[name].chained
        }
        if not any(map(roster.is_serving, roster.holders.origins)):
            if self._leaving:
                roster.change_holders(in_sync=in_sync | self._leaving.keys())
                self._leaving = {}
            return
        evicted = [name for name in roster.having("out") if roster.records[name].chained]
        if not in_sync.isdisjoint(evicted):
            roster.change_holders(in_sync=in_sync - set(evicted))
        if not evicted:
            return
        witnesses = [name for name in roster.having("serving") if roster.status(name)]
        for name in evicted:
            epoch, since = self._leaving.setdefault(name, (roster.holders.epoch, roster.now))
            is_recorded = all(roster.has_recorded(witness, epoch) for witness in witnesses)
            if self.offered() and (is_recorded or roster.now - since > RECORD_S):
                roster.bypass(name)

    def is_bypass_pending(self) -> bool:
        """Whether the chain still holds an evicted broker, so that no packet would get through."""
        return any(r.chained and r.standing == "out" for r in self._roster.records.values())
