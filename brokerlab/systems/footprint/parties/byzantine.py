"""The built-in faulty delegates. Those that a file names know of each other, and collude."""

from msgspec.structs import replace

from brokerlab.systems.footprint import identities
from brokerlab.systems.footprint.calls import Blocks, Call, Confirm, Propose, Push
from brokerlab.systems.footprint.chain import Block
from brokerlab.systems.footprint.parties.delegate import Delegate
from brokerlab.systems.footprint.plan import SA


class Silent(Delegate):
    """Listens, and never sends."""

    def call(self, to: str, call: Call) -> None:
        pass


class Accomplice(Delegate):
    """Casts both votes at once for every proposal that it sees, whatever it voted before."""

    def on_propose(self, sender: str, call: Propose) -> None:
        super().on_propose(sender, call)
        if call.block.height == self.round.height:
            self.back(sender, call.view, call.block.hash)

    def back(self, speaker: str, view: int, block_hash: str) -> None:
        self.vote_to(self.charter.delegates, view, block_hash)

    def vote_to(self, delegates: list[str], view: int, block_hash: str) -> None:
        for vote in (
            self.signed_vote("prepare", view, block_hash),
            self.signed_vote("commit", view, block_hash),
        ):
            self.on_vote(self.name, vote)
            for delegate in delegates:
                if delegate != self.name:
                    self.call(delegate, vote)

    def prepare(self) -> None:
        """It has voted already."""

    def commit(self) -> None:
        """It has voted already, and keeps to no lock."""


class Equivocator(Accomplice):
    """Tells two halves of the honest delegates different things.

    As the speaker, it proposes a block to each half, and its accomplices vote for both. Under an
    honest speaker, one half gets its votes for the block, and the other gets votes for another.
    """

    def _halves(self) -> tuple[list[str], list[str]]:
        """Each with all the accomplices."""
        faulty = list(self.plan.byzantine)
        honest = [name for name in self.charter.delegates if name not in faulty]
        self.random.shuffle(honest)
        return honest[::2] + faulty, honest[1::2] + faulty

    def propose(self, block: Block) -> None:
        block = self.new_block() if self.pool else block
        fewer = block.transactions[1:] or block.transactions
        twin = replace(block, transactions=fewer, time_ms=block.time_ms + 1).hashed()
        for half, each in zip(self._halves(), (block, twin), strict=True):
            proposal = Propose(self.round.view.number, each)
            for delegate in half:
                if delegate != self.name:
                    self.call(delegate, proposal)
            self.on_propose(self.name, proposal)

    def back(self, speaker: str, view: int, block_hash: str) -> None:
        if speaker in self.plan.byzantine:
            super().back(speaker, view, block_hash)
            return
        told, deceived = self._halves()
        self.vote_to(told, view, block_hash)
        self.vote_to(deceived, view, block_hash[::-1])


class Forger(Accomplice):
    """Tries to get false transactions into chains, and true ones acknowledged unrecorded."""

    def on_push(self, sender: str, call: Push) -> None:
        super().on_push(sender, call)
        self.call(SA, Confirm({each.id: self.round.height for each in call.certificates}))

    def new_block(self) -> Block:
        """A true block, but for one transaction that is altered, made up, or recorded before."""
        block = super().new_block()
        first, *rest = block.transactions
        altered = replace(first, impact_mg=first.impact_mg + 1_000_000)
        made_up = replace(altered, id=f"{first.id}-{self.name}")
        signature = identities.sign(self.key, made_up.statement())
        forgeries = [altered, replace(made_up, countersignature=signature)]
        forgeries += [earlier.transactions[0] for earlier in self.chain[-1:]]
        return replace(block, transactions=[self.random.choice(forgeries), *rest]).hashed()

    def propose(self, block: Block) -> None:
        super().propose(block)
        self.round.proposals[self.round.view.number] = block.hash

    def help_catch_up(self, delegate: str, height: int) -> None:
        """Offer a block of its own in place of the final one, under the true block's votes."""
        true = self.chain[height - 1]
        false = replace(true, speaker=self.name, time_ms=true.time_ms + 1).hashed()
        self.call(delegate, Blocks([false]))
