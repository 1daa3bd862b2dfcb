"""The three authorities.

None repeats a message by itself. A user asks until it is answered, and each repeat takes the
request on from wherever it had got to. Whatever was decided is in a journal, so it counts once.
"""

import contextlib
import uuid
from collections import Counter

import msgspec
from msgspec.structs import replace

from brokerlab.systems.footprint import calls, identities
from brokerlab.systems.footprint.chain import Certificate, Request
from brokerlab.systems.footprint.events import ScoresChanged, UserRegistered, UserRevoked
from brokerlab.systems.footprint.journal import (
    Accepted,
    Banned,
    Declined,
    Enrolled,
    Record,
    Settled,
)
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.plan import CA, DELEGATES, PCA, SA, USERS

_ROLE_FOR = {"production": "producer", "withdrawal": "producer", "purchase": "consumer"}


class CertificationAuthority(Party):
    """Registers, verifies and revokes. It alone can tell whose pseudonym is whose."""

    def set_up(self) -> None:
        self._issued: dict[str, str] = {}
        """Certificates, by real identity."""
        self._revoked: set[str] = set()

    def apply(self, record: Record) -> None:
        match record:
            case Enrolled(identity, certificate):
                self._issued[identity] = certificate
            case Banned(user):
                self._revoked.add(user)

    def on_register(self, sender: str, call: calls.Register) -> None:
        issued = {}
        for request in call.requests:
            with contextlib.suppress(ValueError):  # A bad request gets no certificate.
                applicant = identities.applicant_of(request)
                issued[applicant.name] = self._enrol(applicant)
        self.call(USERS, calls.Issued(issued))

    def _enrol(self, applicant: identities.Subject) -> str:
        """One identity gets one certificate, however often it asks."""
        if applicant.role not in _ROLE_FOR.values():
            raise ValueError("a user is a producer or a consumer")
        if applicant.name not in self._issued:
            user = self._pseudonym(applicant.name)
            certificate = identities.issue(self.key, applicant._replace(name=user))
            self.note(UserRegistered(user, certificate))
            self.remember(Enrolled(applicant.name, certificate))
        return self._issued[applicant.name]

    def _pseudonym(self, identity: str) -> str:
        drawn = identities.derive(self.plan.secret, "pseudonym", identity)
        return str(uuid.UUID(bytes=drawn[:16], version=4))

    def on_check(self, sender: str, call: calls.Check) -> None:
        objections = {key: self._objection(shown) for key, shown in call.certificates.items()}
        self.call(PCA, calls.Checked(objections))

    def _objection(self, certificate: str) -> str | None:
        if not identities.has_issued(self.charter.certificates[CA], certificate):
            return "forged"
        return "revoked" if identities.subject_of(certificate).name in self._revoked else None

    def follow_plan(self) -> None:
        """Revoke the certificates whose time has come."""
        if self.plan.start is None:
            return
        for second, identity in enumerate(self.plan.banned(), 1):
            if self.now < self.plan.start + second:
                self.timers["follow_plan"] = self.plan.start + second
                return
            if (user := self._pseudonym(identity)) not in self._revoked:
                self.note(UserRevoked(user))
                self.remember(Banned(user))


class ProductionAuthority(Party):
    """The PCA: turns users' requests into attribute certificates, and answers them."""

    def set_up(self) -> None:
        self._accepted: dict[str, Certificate] = {}
        self._declined: dict[str, str] = {}
        self._heights: dict[str, int] = {}
        self._on_sale: dict[str, Certificate] = {}
        self._checking: dict[str, tuple[Request, str]] = {}
        self._trusts_sa = False

    def apply(self, record: Record) -> None:
        match record:
            case Accepted(certificate):
                self._accepted[certificate.id] = certificate
                if certificate.kind == "production":
                    self._on_sale[certificate.id] = certificate
                else:
                    self._on_sale.pop(certificate.product, None)
            case Declined(activity, cause):
                self._declined[activity] = cause
            case Settled(certificate, height):
                self._heights[certificate.id] = height

    def on_report(self, sender: str, call: calls.Report) -> None:
        shown = {} if self._trusts_sa else {SA: self.charter.certificates[SA]}
        for request, certificate in call.requests:
            if request.id not in self._accepted and request.id not in self._declined:
                self._checking[request.id] = request, certificate
                shown[request.id] = certificate
        if shown:
            self.call(CA, calls.Check(shown))
        self._pass_on([request.id for request, _ in call.requests])

    def on_checked(self, sender: str, call: calls.Checked) -> None:
        if SA in call.objections:
            self._trusts_sa = call.objections[SA] is None
        checked = [activity for activity in call.objections if activity in self._checking]
        for activity in checked:
            request, certificate = self._checking.pop(activity)
            if cause := call.objections[activity] or self._objection(request, certificate):
                self.remember(Declined(activity, cause))
            else:
                self.remember(Accepted(self._certify(request)))
        self._pass_on(checked)

    def on_confirm(self, sender: str, call: calls.Confirm) -> None:
        for activity, height in call.heights.items():
            if activity in self._accepted and activity not in self._heights:
                self.remember(Settled(self._accepted[activity], height))
        self._pass_on(list(call.heights))

    def _objection(self, request: Request, certificate: str) -> str | None:
        subject = identities.subject_of(certificate)
        is_signed = identities.has_signed(certificate, request.claim(), request.signature)
        if subject.name != request.user or not is_signed:
            return "forged"
        if subject.role != _ROLE_FOR[request.kind]:
            return "wrong role"
        if request.kind == "production":
            is_new = request.product == request.id and request.category in self.charter.impacts
            return None if is_new else "unknown product"
        product = self._on_sale.get(request.product)
        if not product or product.category != request.category:
            return "not on sale"
        if request.kind == "withdrawal" and product.user != request.user:
            return "not its producer"
        return None

    def _certify(self, request: Request) -> Certificate:
        draft = Certificate(
            **msgspec.structs.asdict(request),
            producer=self._on_sale.get(request.product, request).user,
            impact_mg=self.charter.impact_mg(request.kind, request.category),
        )
        return replace(draft, countersignature=identities.sign(self.key, draft.statement()))

    def _pass_on(self, activities: list[str]) -> None:
        """Answer those that have ended, and transmit those that the ledger may still lack."""
        accepted = [self._accepted[each] for each in activities if each in self._accepted]
        recorded = [(each, self._heights[each.id]) for each in accepted if each.id in self._heights]
        refused = {each: self._declined[each] for each in activities if each in self._declined}
        if recorded or refused:
            self.call(USERS, calls.Answer(recorded, refused))
        waiting = [each for each in accepted if each.id not in self._heights]
        if waiting and self._trusts_sa:
            self.call(SA, calls.Transmit(waiting))


class ScoringAuthority(Party):
    """Pushes certificates to the delegates, and scores each once f + 1 of them call it final."""

    def set_up(self) -> None:
        self.scores_mg: Counter[str] = Counter()
        self._heights: dict[str, int] = {}
        self._pushed: dict[str, tuple[Certificate, dict[str, int]]] = {}
        """Each with the height that each delegate has confirmed."""

    def apply(self, record: Record) -> None:
        if isinstance(record, Settled):
            self._heights[record.certificate.id] = record.height
            self.scores_mg[record.certificate.user] += record.certificate.impact_mg

    def on_transmit(self, sender: str, call: calls.Transmit) -> None:
        genuine = [each for each in call.certificates if each.is_genuine(self.charter)]
        self._confirm([each for each in genuine if each.id in self._heights])
        if waiting := [each for each in genuine if each.id not in self._heights]:
            for certificate in waiting:
                self._pushed.setdefault(certificate.id, (certificate, {}))
            self.call(DELEGATES, calls.Push(waiting))

    def on_confirm(self, delegate: str, call: calls.Confirm) -> None:
        final = []
        for activity, height in call.heights.items():
            if activity not in self._pushed:
                continue
            certificate, confirmed = self._pushed[activity]
            confirmed[delegate] = height
            if list(confirmed.values()).count(height) >= self.charter.witnesses:
                del self._pushed[activity]
                self.remember(Settled(certificate, height))
                final.append(certificate)
        if final:
            scores = {each.user: self.scores_mg[each.user] for each in final}
            self.note(ScoresChanged([each.id for each in final], scores))
            self._confirm(final)

    def _confirm(self, final: list[Certificate]) -> None:
        if final:
            self.call(PCA, calls.Confirm({each.id: self._heights[each.id] for each in final}))
