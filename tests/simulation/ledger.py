"""The clients' own account of their messages, and the contract's clauses as checks on it."""


class Violation(AssertionError):
    pass


class Ledger:
    def __init__(self, world):
        self._world = world
        self.owed = set()
        """Confirmed, and no consumer has begun to settle it."""
        self.durable = set()
        """A lone broker would keep these through a restart."""
        self.settled = set()
        self._acked = set()
        self.confirms = 0
        self.merged, self.may_repeat = set(), False

    def fail(self, clause, text):
        raise Violation(f"clause {clause}, at {self._world.clock.now:.3f} s: {text}")

    def confirmed(self, message):
        """No confirm without a copy."""
        self.confirms += 1
        for host in self._world.standbys_in_sync():
            if message not in host.seen:
                self.fail(1, f"{message} was confirmed, and never reached {host.name}")
        if message not in self._acked:
            self.owed.add(message)
        self.excuse()

    def acking(self, message):
        self._acked.add(message)
        self.owed.discard(message)

    def delivered(self, message):
        """Settled stays settled."""
        if message in self.settled and not (self.may_repeat or message in self.merged):
            self.fail(8, f"{message} was settled, and came again")

    def excuse(self):
        """What a lone broker loses in a restart may go once every holder has restarted."""
        holders = self._world.holding_hosts()
        for message in self.owed - self.durable:
            if not any(host.holds_unrestarted(message) for host in holders):
                self.owed.discard(message)

    def serves(self, host):
        """Only a complete copy serves. What a restart took may wait in a reserve meanwhile."""
        owed = self.owed & self.durable if self._world.awaits_reserves() else self.owed
        if lacking := [message for message in owed if not host.holds(message)]:
            self.fail(2, f"{host.name} took a client without {sorted(lacking)}")

    def wiping(self, host):
        """No last copy is destroyed."""
        others = [other for other in self._world.brokers if other is not host]
        for message in self.owed & host.broker.messages - host.saved:
            if not any(other.holds(message) for other in others):
                self.fail(4, f"{host.name} is wiped, and had the last copy of {message}")

    def is_everywhere(self):
        return all(host.holds(message) for host in self._world.brokers for message in self.owed)
