"""The CA, the PCA and the SA, and the checks that watch them, each with a planted fault."""

from base64 import b64decode
from collections import Counter

import pytest
from cryptography import x509
from msgspec.structs import replace

from brokerlab.formats.events.log import WarningEvent
from brokerlab.systems.footprint import calls, events, identities, journal
from brokerlab.systems.footprint.chain import Request
from brokerlab.systems.footprint.parties import authorities
from brokerlab.systems.footprint.parties.delegate import Delegate
from brokerlab.systems.footprint.plan import Market
from tests.systems.footprint.ledgers import Ledger

CA, PCA = authorities.CertificationAuthority, authorities.ProductionAuthority
SA = authorities.ScoringAuthority
ROGUES = Market(producers=2, consumers=2, rate=20, withdrawn=0.3, revoked=2, impostors=2)


def trading(market=ROGUES, crash=()):
    """Half of the answers to the PCA and the users are lost for a while, so requests repeat."""
    ledger = Ledger(market)
    ledger.drops = lambda sender, receiver, kind, _: (
        sender in ("pca", "sa") and kind in ("answer", "confirm") and 1 < ledger.now < 2.5
    )
    ledger.trade(4)
    ledger.pass_time(2.2)
    ledger.crash(*crash)
    ledger.pass_time(2)
    return ledger


def test_users_get_x509_certificates_under_pseudonyms():
    ledger = Ledger()
    root = x509.load_der_x509_certificate(b64decode(ledger.plan.charter.certificates["ca"]))
    registered = ledger.events(events.UserRegistered)
    assert len({event.user for event in registered}) == 5
    for event in registered:
        certificate = x509.load_der_x509_certificate(b64decode(event.certificate))
        certificate.verify_directly_issued_by(root)
        assert f"CN={event.user}" in certificate.subject.rfc4514_string()
        assert b"person-" not in b64decode(event.certificate)


def test_every_kind_of_activity_is_scored_by_the_table():
    ledger = trading()
    assert ledger.finish() == set()
    impacts, expected = ledger.plan.charter.impacts, Counter()
    for each in ledger.audit.transactions:
        production, use = impacts[each.category]
        expected[each.user] += {"production": production, "purchase": use, "withdrawal": 0}[
            each.kind
        ]
    assert {each.kind for each in ledger.audit.transactions} == {*authorities._ROLE_FOR}
    assert ledger.party("sa").scores_mg == expected
    assert {event.cause for event in ledger.events(events.ActivityRefused)} == {"forged", "revoked"}


@pytest.mark.parametrize("party", ["users", "ca", "pca", "sa"])
def test_a_killed_party_comes_back_with_its_state_and_repeats_count_once(party):
    ledger = trading(crash=[party])
    assert ledger.finish() == set()
    assert len(ledger.audit.transactions) == len(ledger.audit.acknowledged) > 20


def test_the_pca_refuses_what_its_user_may_not_do():
    ledger = Ledger()
    users, pca = ledger.party("users"), ledger.party("pca")
    maker, rival, buyer = users._traders[:3]

    def cause(trader, request, signer=None):
        request = replace(request, user=identities.subject_of(trader.certificate).name)
        request = replace(
            request, signature=identities.sign((signer or trader).key, request.claim())
        )
        users.call("pca", calls.Report([(request, trader.certificate)]))
        ledger.call("users", "follow_plan")
        ledger.pass_time(0.1)
        return pca._declined.get(request.id)

    assert cause(maker, Request("p", "production", "", "p", "car")) is None
    assert cause(buyer, Request("q", "production", "", "q", "car")) == "wrong role"
    assert cause(maker, Request("r", "production", "", "r", "moon")) == "unknown product"
    assert cause(maker, Request("s", "production", "", "s", "car"), signer=rival) == "forged"
    assert cause(rival, Request("t", "withdrawal", "", "p", "car")) == "not its producer"
    assert cause(buyer, Request("u", "purchase", "", "p", "bread")) == "not on sale"
    assert cause(buyer, Request("v", "purchase", "", "p", "car")) is None
    assert cause(buyer, Request("w", "purchase", "", "p", "car")) == "not on sale"


def test_a_call_outside_the_table_is_neither_sent_nor_taken():
    ledger = Ledger()
    with pytest.raises(ValueError, match="users may not send `transmit` to sa"):
        ledger.party("users").call("sa", calls.Transmit([]))
    ledger.party("ca").receive(1, "sa", "check", {"certificates": {}})
    ledger.party("d1").receive(1, "nobody", "status", {"height": 0, "wanted_view": 0, "lock": None})
    ledger.party("ca").receive(1, "pca", "check", {"certificates": 5})
    assert ledger.party("ca").outbox == ledger.party("d1").outbox == []
    assert len(ledger.events(WarningEvent)) == 3


def forgetting(machine):
    def start(self):
        self.set_up()

    return machine, "start", start


def objecting_to(cause):
    objection = CA._objection
    return CA, "_objection", lambda self, shown: cause if objection(self, shown) == cause else None


@pytest.mark.parametrize(
    ("check", "plant"),
    [
        ("revoked", objecting_to("forged")),
        ("forged", objecting_to("revoked")),
        ("scores", forgetting(SA)),
        ("repeated", (Delegate, "_is_new_and_genuine", lambda self, certificate: True)),
        ("identities", (CA, "_pseudonym", lambda self, identity: identity)),
    ],
)
def test_a_check_catches_its_planted_fault(monkeypatch, check, plant):
    monkeypatch.setattr(*plant)
    ledger = trading(crash=["sa"])
    if check == "repeated":
        ledger.party("sa").call("delegates", calls.Push(ledger.party("d1").chain[0].transactions))
        ledger.call("sa", "follow_plan")
        ledger.pass_time(2)
    assert check in ledger.finish()
    assert not any("person-" in finding.text for finding in ledger.audit.findings())


def test_a_product_that_is_sold_twice_is_caught(monkeypatch):
    monkeypatch.setattr(PCA, "_objection", lambda self, request, certificate: None)
    ledger = Ledger()
    users = ledger.party("users")
    users._choose = lambda activity: (2, Request(activity, "purchase", "", "a0", "car"))
    ledger.trade(0.2)
    assert ledger.finish() == {"products"}


def test_a_journal_that_a_kill_cut_short_loses_only_its_last_line(tmp_path):
    path = tmp_path / "journal"
    assert journal.recover(path) == []
    path.write_bytes(b'{"type":"Banned","user":"a"}\n{"type":"Bann')
    assert journal.recover(path) == [journal.Banned("a")]
    assert path.read_bytes().endswith(b'"a"}\n')
