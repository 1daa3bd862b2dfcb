"""All producers and consumers, as one party: they register, trade, and ask until answered."""

import math
from dataclasses import dataclass
from itertools import islice

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from brokerlab.systems.footprint import calls, events, identities
from brokerlab.systems.footprint.chain import Request
from brokerlab.systems.footprint.journal import Asked, Declined, Enrolled, Record, Settled
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.plan import CA, PCA

BATCH = 500
"""The most requests in one message, and in one round of repeats."""
GATHER_S = 0.02
"""Activities that fall due within this time share a message."""
_ROUNDING_S = 1e-6


@dataclass
class Trader:
    identity: str
    role: str
    key: Ed25519PrivateKey
    certificate: str = ""


class Users(Party):
    """The load is open: activities fall due at the market's rate, answered or not."""

    def set_up(self) -> None:
        market, secret = self.plan.market, self.plan.secret
        roles = ["producer"] * market.producers + ["consumer"] * market.consumers
        self._traders: list[Trader] = []
        self._numbers: dict[str, list[int]] = {"producer": [], "consumer": []}
        for number, role in enumerate(roles):
            identity = identities.real_identity(secret, number)
            self._add(Trader(identity, role, identities.private_key(secret, identity)))
        self._unregistered = {trader.identity: trader for trader in self._traders}
        self._count = 0
        self._due: float | None = None
        self._waiting: dict[str, tuple[float, Asked]] = {}
        """Each with the time at which it was last sent, oldest first."""
        self._on_sale: dict[str, Asked] = {}

    def apply(self, record: Record) -> None:
        match record:
            case Enrolled(identity, certificate):
                self._unregistered.pop(identity).certificate = certificate
                if not self._unregistered:
                    self._add_impostors()
            case Asked(request):
                self._count += 1
                self._waiting[request.id] = self.now, record
                self._on_sale.pop(request.product, None)
            case Settled(certificate):
                _, asked = self._waiting.pop(certificate.id)
                if certificate.kind == "production":
                    self._on_sale[certificate.id] = asked
            case Declined(activity):
                del self._waiting[activity]

    def _add_impostors(self) -> None:
        """Each takes a user's pseudonym, with a key of its own and a certificate that it made."""
        for number in range(self.plan.market.impostors):
            victim = self._traders[number]
            key = identities.private_key(self.plan.secret, f"impostor {number}")
            subject = identities.subject_of(victim.certificate)
            forged = identities.issue(
                key, subject._replace(key=key.public_key().public_bytes_raw())
            )
            self._add(Trader("", victim.role, key, forged))

    def _add(self, trader: Trader) -> None:
        self._numbers[trader.role].append(len(self._traders))
        self._traders.append(trader)

    def start(self) -> None:
        self.register()
        self.repeat()
        super().start()

    def register(self) -> None:
        if not self._unregistered:
            self.note(events.UsersReady())
            self.cancel("register")
            return
        batch = islice(self._unregistered.values(), BATCH)
        requests = [
            identities.signing_request(each.key, each.identity, each.role) for each in batch
        ]
        self.call(CA, calls.Register(requests))
        self.after(self.plan.retry_s, "register")

    def on_issued(self, sender: str, call: calls.Issued) -> None:
        if new := [identity for identity in call.certificates if identity in self._unregistered]:
            for identity in new:
                self.remember(Enrolled(identity, call.certificates[identity]))
            self.register()

    def follow_plan(self) -> None:
        """Report the activities that have fallen due. Those due while it was off are left out."""
        start, stop = self.plan.start, (self.plan.stop or math.inf) - _ROUNDING_S
        if start is None:
            return
        if self._due is None:
            self._due = max(start, self.now) if self._count else start
        batch: list[Asked] = []
        while self._due <= self.now and self._due < stop and len(batch) < BATCH:
            batch.append(self._ask())
            self._due += self.gap_s()
        self._report(batch)
        if self._due < stop:
            self.timers["follow_plan"] = max(self._due, self.now + GATHER_S)
        else:
            self.note(events.TradeStopped())
            self.cancel("follow_plan")

    def gap_s(self) -> float:
        return 1 / self.plan.market.rate

    def _ask(self) -> Asked:
        number, request = self._choose(f"a{self._count + 1}")
        trader = self._traders[number]
        request = replace(request, user=identities.subject_of(trader.certificate).name)
        request = replace(request, signature=identities.sign(trader.key, request.claim()))
        self.note(events.ActivityReported(request.id, request.signature))
        self.remember(asked := Asked(request, number))
        return asked

    def _choose(self, activity: str) -> tuple[int, Request]:
        """Who does what. Half of the time, the oldest product on sale is bought or withdrawn."""
        if not self._on_sale or self.random.random() < 0.5:
            category = self.random.choice(list(self.charter.impacts))
            return self._any("producer"), Request(activity, "production", "", activity, category)
        product = next(iter(self._on_sale.values()))
        if self.random.random() < self.plan.market.withdrawn:
            return product.trader, replace(product.request, id=activity, kind="withdrawal")
        return self._any("consumer"), replace(product.request, id=activity, kind="purchase")

    def _any(self, role: str) -> int:
        return self.random.choice(self._numbers[role])

    def repeat(self) -> None:
        long_ago = self.now - self.plan.retry_s
        oldest = islice(self._waiting.values(), BATCH)
        overdue = [asked for sent, asked in oldest if sent <= long_ago]
        for asked in overdue:
            del self._waiting[asked.request.id]
            self._waiting[asked.request.id] = self.now, asked
        self._report(overdue)
        self.after(self.plan.retry_s / 4, "repeat")

    def _report(self, batch: list[Asked]) -> None:
        if batch:
            requests = [(each.request, self._traders[each.trader].certificate) for each in batch]
            self.call(PCA, calls.Report(requests))

    def on_answer(self, sender: str, call: calls.Answer) -> None:
        for certificate, height in call.recorded:
            if certificate.id in self._waiting:
                self.note(events.ActivityAcknowledged(certificate.id, height))
                self.remember(Settled(certificate, height))
        for activity, cause in call.refused.items():
            if activity in self._waiting:
                self.note(events.ActivityRefused(activity, cause))
                self.remember(Declined(activity, cause))
