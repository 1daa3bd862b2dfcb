"""Small simulated ledgers for the tests."""

from brokerlab.nodes.simulator import Medium
from brokerlab.systems.footprint import chain_files, events
from brokerlab.systems.footprint.audit import Audit
from brokerlab.systems.footprint.plan import Market
from brokerlab.systems.footprint.progress import Progress
from brokerlab.systems.footprint.settings import Rules
from brokerlab.systems.footprint.simulator import LedgerSimulator
from brokerlab.testbed.faults.settings import Settings

MARKET = Market(producers=2, consumers=3, rate=10, withdrawn=0.2)


class Ledger(LedgerSimulator):
    """Its users have registered. It loses each message for which `drops` is true."""

    def __init__(self, market=MARKET, **rules):
        super().__init__(Rules(**rules).plan_for(market, 1, "tests"), Medium())
        self.drops = lambda sender, receiver, kind, fields: False
        self.progress = Progress(self)
        assert self.wait(lambda: self.events(events.UsersReady), 1)

    def transmit(self, receivers, delivery):
        sender, kind, fields = delivery
        super().transmit(
            [r for r in receivers if not self.drops(sender, r, kind, fields)], delivery
        )

    def party(self, name):
        return self.hosts[name].node

    def pass_time(self, seconds):
        self.run(self.now + seconds)

    def crash(self, *names):
        self.strike("kill", list(names), Settings())()

    def finish(self):
        """The names of the checks that fail, once all has been answered that will be."""
        self.drops = lambda *message: False
        self.progress.wind_down(self.wait)
        chains = self.chains()
        self.log.append(chain_files.describe(chains))
        self.audit = Audit(self, chains)
        failed = {finding.text.partition(":")[0] for finding in self.audit.findings()}
        return failed | ({"unanswered"} if self.progress.unanswered() else set())
