"""An honest delegate: dBFT, with its commit phase, view changes and catching up.

At each height, the view's speaker proposes a block and each delegate votes to prepare it. One that
sees a quorum prepare locks that block and votes to commit it. A quorum of commits makes it final.

In dBFT 2.0 a delegate that has committed takes no part in later views, so commits that split across
views stop the ledger for good. Here it goes on, bound by its lock: it prepares no other block,
unless it is shown that a quorum prepared that one in a later view. If a block is final anywhere,
every quorum has an honest member that is locked on it, so no such later quorum can form.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from brokerlab.systems.footprint import identities
from brokerlab.systems.footprint.calls import Blocks, Call, Confirm, Propose, Push, Status, Vote
from brokerlab.systems.footprint.chain import GENESIS, Block, Certificate, Phase, Proof, ballot
from brokerlab.systems.footprint.events import BlockAppended, ViewChanged
from brokerlab.systems.footprint.journal import Appended, Promised, Record
from brokerlab.systems.footprint.parties.party import Party
from brokerlab.systems.footprint.plan import DELEGATES, SA

CATCH_UP_TRANSACTIONS = 2000
"""About so many go into one message to a delegate that is behind."""


@dataclass
class View:
    number: int = 0
    began: float | None = None
    """When it first had something to decide."""
    prepared: str | None = None
    committed: bool = False
    sent: list[Call] = field(default_factory=list)


@dataclass
class Round:
    """What a delegate knows of the open height."""

    height: int = 1
    previous: str = GENESIS
    view: View = field(default_factory=View)
    lock: Block | None = None
    """The block that a quorum prepared in the latest view known, with their votes."""
    blocks: dict[str, Block] = field(default_factory=dict)
    """The valid ones, by hash."""
    proposals: dict[int, str] = field(default_factory=dict)
    """The hash of the first of each view."""
    votes: dict[tuple[Phase, int, str], dict[str, str]] = field(default_factory=dict)
    """Signatures, by phase, view and hash."""
    wanted: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """The latest view that each delegate has asked for."""
    early: list[tuple[str, Call]] = field(default_factory=list)
    """Messages about the next height."""

    @property
    def locked_view(self) -> int:
        return self.lock.proof.view if self.lock and self.lock.proof else -1


class Delegate(Party):
    """Handlers only take note of a message. `act` then does whatever has become possible."""

    def set_up(self) -> None:
        self.chain: list[Block] = []
        self.heights: dict[str, int] = {}
        """Where each recorded activity is."""
        self.pool: dict[str, Certificate] = {}
        self.round = Round()

    def apply(self, record: Record) -> None:
        match record:
            case Appended(block):
                self.chain.append(block)
                for certificate in block.transactions:
                    self.heights[certificate.id] = block.height
                    self.pool.pop(certificate.id, None)
                self.round = Round(block.height + 1, block.hash)
            case Promised(view, prepared, lock):
                self.round.view.number, self.round.view.prepared = view, prepared
                self.round.wanted[self.name] = max(view, self.round.wanted[self.name])
                self.round.lock = lock
                if lock:
                    self.round.blocks[lock.hash] = lock

    def start(self) -> None:
        if prepared := self.round.view.prepared:
            self.vote("prepare", prepared)
        self.beat()
        self.act()

    def take(self, sender: str, call: Call) -> None:
        super().take(sender, call)
        self.act()

    # Messages and timers

    def on_push(self, sender: str, call: Push) -> None:
        for certificate in call.certificates:
            if certificate.id not in self.pool and self._is_new_and_genuine(certificate):
                self.pool[certificate.id] = certificate
        self._confirm(call.certificates)

    def on_propose(self, sender: str, call: Propose) -> None:
        if not self._is_about_now(call.block.height, sender, call):
            return
        if sender == self.charter.speaker(self.round.height, call.view) and self.learn(call.block):
            self.round.proposals.setdefault(call.view, call.block.hash)

    def on_vote(self, sender: str, vote: Vote) -> None:
        if not self._is_about_now(vote.height, sender, vote):
            return
        voted = ballot(vote.phase, vote.height, vote.view, vote.hash)
        if identities.has_signed(self.charter.certificates[sender], voted, vote.signature):
            signatures = self.round.votes.setdefault((vote.phase, vote.view, vote.hash), {})
            signatures[sender] = vote.signature

    def on_status(self, sender: str, status: Status) -> None:
        if status.height < self.round.height:
            self.help_catch_up(sender, status.height)
        elif status.height == self.round.height:
            self.round.wanted[sender] = max(status.wanted_view, self.round.wanted[sender])
            if status.lock:
                self.learn(status.lock)
            elif status.locked_view < self.round.locked_view:
                self.call(sender, replace(self._status(), lock=self.round.lock))

    def on_blocks(self, sender: str, call: Blocks) -> None:
        before = self.round.height
        for block in call.blocks:
            if self.is_valid(block) and block.is_proven("commit", self.charter):
                self._append(block, caught_up=True)
        if self.round.height > before:
            self.call(sender, self._status())

    def help_catch_up(self, delegate: str, height: int) -> None:
        blocks, size = [], 0
        for block in islice(self.chain, max(height - 1, 0), None):
            blocks.append(block)
            size += len(block.transactions)
            if size >= CATCH_UP_TRANSACTIONS:
                break
        self.call(delegate, Blocks(blocks))

    def beat(self) -> None:
        """Say where it stands, and repeat this view's messages, since any may have been lost."""
        self.call(DELEGATES, self._status())
        for call in self.round.view.sent:
            if isinstance(call, Propose):
                self._propose_again(call)
            else:
                self.call(DELEGATES, call)
        self.after(self.charter.timeout_s / 2, "beat")

    def _propose_again(self, call: Propose) -> None:
        """Blocks are large: repeating them to all would choke a network that is already slow."""
        voters = self.round.votes.get(("prepare", call.view, call.block.hash), {})
        for delegate in self.charter.receivers(self.name, DELEGATES):
            if delegate not in voters:
                self.call(delegate, call)

    def time_out(self) -> None:
        self._ask_for_view(self.round.view.number + 1)
        self.act()

    # The protocol

    def act(self) -> None:
        while True:
            self._follow_views()
            self._start_clock()
            self._speak()
            self.prepare()
            self.commit()
            if not (final := self.proven("commit")):
                return
            self._append(final, caught_up=False)

    def _follow_views(self) -> None:
        """Join f + 1 that ask for a later view, and enter one that a quorum has asked for."""
        self._ask_for_view(self._wanted_by(self.charter.witnesses))
        self._enter(self._wanted_by(self.charter.quorum))

    def _wanted_by(self, count: int) -> int:
        views = sorted(self.round.wanted.values(), reverse=True)
        return views[count - 1] if len(views) >= count else 0

    def _ask_for_view(self, view: int) -> None:
        if view > self.round.wanted[self.name]:
            self.round.wanted[self.name] = view
            self.call(DELEGATES, self._status())

    def _enter(self, view: int) -> None:
        if view > self.round.view.number:
            self._ask_for_view(view)
            self.round.view = View(view)
            self.cancel("time_out")
            self.note(ViewChanged(self.name, self.round.height, view))

    def _start_clock(self) -> None:
        """Each view waits longer than the last, so that one outlasts any delay."""
        view = self.round.view
        if view.began is None and (self.pool or self.round.blocks):
            view.began = self.now
            self.after(self.charter.timeout_s * (view.number + 1), "time_out")

    def _speak(self) -> None:
        view, charter = self.round.view, self.charter
        if self.name != charter.speaker(self.round.height, view.number):
            return
        if view.began is None or view.prepared or view.number in self.round.proposals:
            return
        closes = view.began + charter.interval_s
        if view.number == 0 and self.now < closes and len(self.pool) < charter.block:
            self.timers["act"] = closes
        elif self.round.lock or self.pool:
            self.propose(self.round.lock or self.new_block())

    def new_block(self) -> Block:
        transactions = list(islice(self.pool.values(), self.charter.block))
        height, previous = self.round.height, self.round.previous
        return Block(height, "", previous, transactions, self.name, round(self.now * 1000)).hashed()

    def propose(self, block: Block) -> None:
        self._broadcast(Propose(self.round.view.number, block))

    def prepare(self) -> None:
        view, lock = self.round.view, self.round.lock
        proposed = self.round.proposals.get(view.number)
        if proposed and not view.prepared and (not lock or lock.hash == proposed):
            self.remember(Promised(view.number, proposed, lock))
            self.vote("prepare", proposed)

    def commit(self) -> None:
        if prepared := self.proven("prepare"):
            self._lock(prepared)
        view, lock = self.round.view, self.round.lock
        if lock and self.round.locked_view == view.number and not view.committed:
            view.committed = True
            self.remember(Promised(view.number, view.prepared, lock))
            self.vote("commit", lock.hash)

    def vote(self, phase: Phase, block_hash: str) -> None:
        self._broadcast(self.signed_vote(phase, self.round.view.number, block_hash))

    def signed_vote(self, phase: Phase, view: int, block_hash: str) -> Vote:
        signature = identities.sign(self.key, ballot(phase, self.round.height, view, block_hash))
        return Vote(phase, self.round.height, view, block_hash, signature)

    def proven(self, phase: Phase) -> Block | None:
        """The known block that a quorum voted for in the latest view, with those votes."""
        votes, blocks, quorum = self.round.votes, self.round.blocks, self.charter.quorum
        won = [
            (view, block_hash)
            for (voted, view, block_hash), signatures in votes.items()
            if voted == phase and len(signatures) >= quorum and block_hash in blocks
        ]
        if not won:
            return None
        view, block_hash = max(won)
        return replace(blocks[block_hash], proof=Proof(view, dict(votes[phase, view, block_hash])))

    def learn(self, block: Block) -> bool:
        """Keep a block if it is valid, and lock it if it comes with a later proof."""
        if not self.is_valid(block):
            return False
        self.round.blocks[block.hash] = block
        if block.is_proven("prepare", self.charter):
            self._lock(block)
        return True

    def _lock(self, block: Block) -> None:
        if block.proof and block.proof.view > self.round.locked_view:
            self.round.lock = block
            self._enter(block.proof.view)

    def is_valid(self, block: Block) -> bool:
        transactions = block.transactions
        return (
            (block.height, block.previous) == (self.round.height, self.round.previous)
            and 0 < len(transactions) <= self.charter.block
            and len({each.id for each in transactions}) == len(transactions)
            and block.hash == block.digest()
            and all(map(self._is_new_and_genuine, transactions))
        )

    def _is_new_and_genuine(self, certificate: Certificate) -> bool:
        if certificate.id in self.heights:
            return False
        return self.pool.get(certificate.id) == certificate or certificate.is_genuine(self.charter)

    def _append(self, block: Block, *, caught_up: bool) -> None:
        early = self.round.early
        self.note(BlockAppended(self.name, block.height, block.hash, caught_up))
        self.remember(Appended(block))
        self.cancel("time_out")
        self._confirm(block.transactions)
        for sender, call in early:
            super().take(sender, call)

    def _confirm(self, certificates: list[Certificate]) -> None:
        if final := {c.id: self.heights[c.id] for c in certificates if c.id in self.heights}:
            self.call(SA, Confirm(final))

    def _is_about_now(self, height: int, sender: str, call: Call) -> bool:
        if height == self.round.height + 1 and (sender, call) not in self.round.early:
            self.round.early.append((sender, call))
        return height == self.round.height

    def _broadcast(self, call: Call) -> None:
        self.round.view.sent.append(call)
        self.call(DELEGATES, call)
        super().take(self.name, call)

    def _status(self) -> Status:
        return Status(self.round.height, self.round.wanted[self.name], self.round.locked_view)
