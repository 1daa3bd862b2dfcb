"""The ledger's authorities beside the thesis: the time of each step, and its queueing model."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from random import Random
from statistics import fmean
from typing import Any

import msgspec

from brokerlab.nodes.simulator import Medium
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.systems.footprint import calls, identities
from brokerlab.systems.footprint.events import UsersReady
from brokerlab.systems.footprint.journal import Asked
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.parties.table import machine_of
from brokerlab.systems.footprint.parties.users import Users
from brokerlab.systems.footprint.plan import CA, PCA, SA, USERS, Market
from brokerlab.systems.footprint.progress import Progress
from brokerlab.systems.footprint.settings import Rules
from brokerlab.systems.footprint.simulator import LedgerSimulator

PUBLISHED_S = {
    "certificate verification": 0.128,
    "certificate generation": 0.396,
    "product creation": 0.347,
    "product acquisition": 0.342,
    "score updating": 0.299,
}
"""Table 3.16."""
_STEPS = {
    "check": "certificate verification",
    "register": "certificate generation",
    "production": "product creation",
    "purchase": "product acquisition",
    "transmit": "score updating",
    "confirm": "score updating",
}
"""By the kind of call to the CA or the SA, and by the kind of activity at the PCA."""
SERVICE_S = {CA: 0.342, PCA: 0.345, SA: 0.299}
ARRIVALS_PER_S = 0.2
CLAIMED_UTILISATION = 0.4

STEPS_METHOD = (
    "The authorities' own code, in CPU time, for one request at a time and with no cached "
    "signature: decoding, checking, signing and encoding, without the network or the disk. "
    "The thesis's times come from another machine and another certificate library."
)
QUEUES_METHOD = (
    "The thesis's model is three M/M/1 queues in a row. Beside it, the real authorities run in the "
    "simulator with Poisson arrivals, and each is held for an exponential time with the thesis's "
    "mean. Its stated rate of 0.2 a second gives 7% utilisation; the 40% of its text needs the "
    "second rate."
)
_QUEUED = {CA: calls.Check, PCA: calls.Checked, SA: calls.Transmit}
"""The call with which an activity joins each authority's queue."""


class _Bench(LedgerSimulator):
    """One delegate that never waits, users that never ask twice, and parties with `mixins`."""

    def __init__(self, market: Market, seed: int, mixins: Mapping[str, type[Party]]) -> None:
        plan = Rules(delegates=1, interval=0, timeout=600).plan_for(market, seed, "authorities")
        super().__init__(msgspec.structs.replace(plan, retry_s=1e6), Medium(delay=0, jitter=0))
        self._mixins = mixins

    def make_party(self, name: str, random: Random) -> Party:
        machine = machine_of(name, self.plan)
        if name in self._mixins:
            machine = type(name, (self._mixins[name], machine), {})
        return machine(name, random, self.plan, self.journals[name], self.log)

    def perform(self, duration_s: float) -> None:
        self.wait(lambda: bool(self.events(UsersReady)), 1)
        self.trade(duration_s)
        self.run(self.now + duration_s)
        Progress(self).wind_down(self.wait)


def step_times(activities: int) -> Section:
    spent_s: defaultdict[str, float] = defaultdict(float)

    def asked() -> Iterator[str]:
        """The kinds of the activities so far, latest first."""
        journal = reversed(bench.journals[USERS])
        return (_STEPS[record.request.kind] for record in journal if isinstance(record, Asked))

    class Timed(Party):
        def receive(self, now: float, sender: str, kind: str, fields: dict[str, Any]) -> None:
            for cached in identities.has_signed, identities.has_issued, identities.subject_of:
                cached.cache_clear()
            began = time.process_time()
            super().receive(now, sender, kind, fields)
            took_s = time.process_time() - began
            spent_s[next(asked()) if self.name == PCA else _STEPS[kind]] += took_s

    market = Market(activities // 2, activities // 2, rate=1)
    bench = _Bench(market, 1, dict.fromkeys(SERVICE_S, Timed))
    bench.perform(activities)
    counts = Counter(asked())
    rows = [
        [step, 1000 * published_s, 1000 * spent_s[step] / counts.get(step, activities)]
        for step, published_s in PUBLISHED_S.items()
    ]
    table = Table("Each step", ["step", "table 3.16 (ms)", "here (ms)"], rows)
    return Section("The authorities' steps", STEPS_METHOD, tables=[table])


class _Poisson(Users):
    def gap_s(self) -> float:
        return self.random.expovariate(self.plan.market.rate)


class _Server(Party):
    """An authority that serves one activity at a time, in the order of their arrival."""

    def start(self) -> None:
        super().start()
        self.busy_s = 0.0
        self.stays_s: list[float] = []
        self._queue: deque[tuple[float, str, calls.Call]] = deque()

    def take(self, sender: str, call: calls.Call) -> None:
        if not isinstance(call, _QUEUED[self.name]):
            super().take(sender, call)
            return
        self._queue.append((self.now, sender, call))
        if len(self._queue) == 1:
            self._begin()

    def _begin(self) -> None:
        service_s = self.random.expovariate(1 / SERVICE_S[self.name])
        self.busy_s += service_s
        self.after(service_s, "finish")

    def finish(self) -> None:
        arrived, sender, call = self._queue.popleft()
        self.stays_s.append(self.now - arrived)
        super().take(sender, call)
        if self._queue:
            self._begin()


def queues(seeds: int, duration_s: float) -> Section:
    rows = []
    mixins: dict[str, type[Party]] = {USERS: _Poisson, **dict.fromkeys(SERVICE_S, _Server)}
    for rate in ARRIVALS_PER_S, round(CLAIMED_UTILISATION / SERVICE_S[CA], 2):
        servers = defaultdict(list)
        for seed in range(seeds):
            bench = _Bench(Market(20, 20, rate), seed, mixins)
            bench.perform(duration_s)
            for name in SERVICE_S:
                server = bench.hosts[name].node
                assert isinstance(server, _Server)
                servers[name].append((server.busy_s / duration_s, fmean(server.stays_s)))
        for name, service_s in SERVICE_S.items():
            busy, stay_s = map(fmean, zip(*servers[name], strict=True))
            load = rate * service_s
            rows.append([rate, name, 100 * load, 100 * busy, service_s / (1 - load), stay_s])
    header = ["arrivals a second", "authority", "busy, model (%)", "simulated (%)"]
    header += ["stay, model (s)", "simulated (s)"]
    return Section("The queueing model", QUEUES_METHOD, tables=[Table("Queues", header, rows, 2)])
