"""dBFT among the delegates: hard cases one by one, and then random schedules."""

import pytest

from brokerlab.systems.footprint import chain, events, schedules
from brokerlab.systems.footprint.parties import delegate
from brokerlab.systems.footprint.parties.delegate import Delegate
from brokerlab.systems.footprint.plan import Charter, Market
from tests.systems.footprint.ledgers import Ledger

DELEGATES = "d1", "d2", "d3", "d4"


def is_vote(phase, kind, fields):
    return kind == "vote" and fields["phase"] == phase


def take_out_the_commit_phase(monkeypatch):
    """dBFT 1.0: a quorum's prepare votes make a block final."""
    proven, ballot = Delegate.proven, chain.ballot
    for module in chain, delegate:
        monkeypatch.setattr(module, "ballot", lambda phase, *rest: ballot("", *rest))
    monkeypatch.setattr(Delegate, "commit", lambda self: None)
    monkeypatch.setattr(Delegate, "proven", lambda self, phase: proven(self, "prepare"))


def test_a_block_closes_when_it_is_full_or_after_the_interval():
    ledger = Ledger(Market(2, 3, rate=100), block=20)
    ledger.trade(0.45)
    start = ledger.now
    assert ledger.finish() == set()
    assert [len(block.transactions) for block in ledger.audit.ledger] == [20, 20, 5]
    times = [e.t / 1e9 - start for e in ledger.events(events.BlockAppended) if e.delegate == "d1"]
    assert times == pytest.approx([0.22, 0.42, 0.94], abs=0.04)


def test_a_dead_speaker_costs_one_timeout_and_catches_up_later():
    ledger = Ledger()
    ledger.inject("kill", ledger.progress.speaker())
    ledger.trade(3)
    start = ledger.now
    ledger.pass_time(3)
    assert ledger.events(events.BlockAppended)[0].t / 1e9 - start == pytest.approx(1, abs=0.05)
    ledger.heal("kill", "d1")
    assert ledger.finish() == set()
    assert ledger.audit.chains["d1"][-1].hash == ledger.audit.ledger[-1].hash
    assert any(e.caught_up for e in ledger.events(events.BlockAppended) if e.delegate == "d1")


def test_commits_that_split_across_views_do_not_lock_the_ledger():
    """dBFT 2.0 stops here for good: two delegates have committed, each in another view."""

    def split(sender, receiver, kind, fields):
        if kind == "status":
            return bool(fields["lock"])
        if is_vote("prepare", kind, fields):
            return receiver != {0: "d2", 1: "d3"}.get(fields["view"])
        return is_vote("commit", kind, fields)

    ledger = Ledger()
    ledger.drops = split
    ledger.trade(1)
    ledger.pass_time(2)
    d2, d3 = (ledger.party(name).round for name in ("d2", "d3"))
    assert (d2.locked_view, d3.locked_view) == (0, 1) and d2.lock.hash != d3.lock.hash
    ledger.inject("kill", "d1")  # Now every quorum needs them both.
    assert ledger.finish() == set()
    assert ledger.audit.ledger[0].hash == d3.lock.hash


def test_a_stalled_height_does_not_repeat_its_block_to_those_that_have_it():
    ledger, kinds = Ledger(), []
    ledger.drops = lambda sender, receiver, kind, fields: is_vote("commit", kind, fields)
    ledger.trade(0.1)
    ledger.pass_time(0.6)
    ledger.drops = lambda sender, receiver, kind, fields: (
        kinds.append("lock" if fields.get("lock") else kind) or kind == "vote"
    )
    ledger.pass_time(0.39)  # past a heartbeat, and short of the view's end
    assert "status" in kinds and {"lock", "propose"}.isdisjoint(kinds)


def one_delegate_gets_ahead(phase, crash=()):
    """Only d1 hears a phase's votes, and is then cut off while the others change the view."""
    ledger = Ledger()
    ledger.drops = lambda sender, receiver, kind, fields: (
        kind == "blocks" or (is_vote(phase, kind, fields) and receiver != "d1")
    )
    ledger.trade(3)
    ledger.pass_time(0.6)
    ledger.drops = lambda sender, receiver, kind, fields: (
        "d1" in (sender, receiver) or (kind == "vote" and fields["view"] == 0)
    )
    ledger.crash(*crash)
    ledger.pass_time(4)
    return ledger


def test_without_the_commit_phase_the_ledger_forks(monkeypatch):
    assert one_delegate_gets_ahead("prepare").finish() == set()
    take_out_the_commit_phase(monkeypatch)
    assert "forks" in one_delegate_gets_ahead("prepare").finish()


def test_a_delegate_remembers_what_it_committed(monkeypatch):
    assert one_delegate_gets_ahead("commit", crash=DELEGATES[1:]).finish() == set()

    def forgetful(self, record):
        self.apply(record) if isinstance(record, delegate.Promised) else remember(self, record)

    remember = Delegate.remember
    monkeypatch.setattr(Delegate, "remember", forgetful)
    assert "forks" in one_delegate_gets_ahead("commit", crash=DELEGATES[1:]).finish()


def with_faulty(*behaviours, delegates=4):
    ledger = Ledger(delegates=delegates, byzantine=dict(zip(DELEGATES, behaviours, strict=False)))
    ledger.trade(3)
    ledger.pass_time(3)
    return ledger


@pytest.mark.parametrize(
    ("behaviour", "breaks"), [("equivocate", "forks"), ("silent", "unanswered"), ("forge", "lost")]
)
def test_one_faulty_delegate_of_four_breaks_nothing_and_two_do(behaviour, breaks):
    assert with_faulty(behaviour).finish() == set()
    assert breaks in with_faulty(behaviour, behaviour).finish()


@pytest.mark.parametrize(("faulty", "delegates"), [(1, 3), (2, 6), (3, 7)])
def test_a_third_that_equivocate_fork_the_ledger(faulty, delegates):
    assert "forks" in with_faulty(*["equivocate"] * faulty, delegates=delegates).finish()


def test_a_forger_succeeds_against_each_guard_that_is_taken_out(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Delegate, "_is_new_and_genuine", lambda self, certificate: True)
        assert "forged" in with_faulty("forge").finish()
    with monkeypatch.context() as patch:
        patch.setattr(Charter, "witnesses", 1)
        ledger = Ledger(byzantine={"d1": "forge"})
        ledger.drops = lambda sender, receiver, kind, _: kind == "push" and receiver != "d1"
        ledger.trade(0.3)
        ledger.pass_time(1)
        assert "lost" in ledger.finish()
    with monkeypatch.context() as patch:
        patch.setattr(chain.Block, "is_proven", lambda self, phase, charter: bool(self.proof))
        assert "forks" in caught_up_by_a_forger().finish()
    assert caught_up_by_a_forger().finish() == set()


def caught_up_by_a_forger():
    ledger = Ledger(byzantine={"d2": "forge"})
    ledger.drops = lambda sender, receiver, kind, _: (
        receiver == "d3" and (sender, kind) != ("d2", "blocks")
    )
    ledger.trade(1)
    ledger.pass_time(2)
    return ledger


@pytest.mark.parametrize("seed", range(12))
def test_a_random_schedule_breaks_no_check(seed):
    outcome = schedules.judge(seed)
    assert outcome.breaches == [] and outcome.blocks > 0
