"""What the ledger holds: attribute certificates, in blocks that a quorum has signed."""

import hashlib
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from brokerlab.systems.footprint.identities import has_signed
from brokerlab.systems.footprint.plan import PCA, Charter

VERSION = 1
"""Of blocks, messages and journals."""
GENESIS = "0" * 64
"""The `previous` of the block at height 1."""

Phase = Literal["prepare", "commit"]


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An activity as its user reports it. Fields have defaults, so that a forgery can be read."""

    id: str
    kind: Literal["production", "purchase", "withdrawal"] = "production"
    user: str = ""
    """The pseudonym in its identity certificate."""
    product: str = ""
    """The id of the product's production."""
    category: str = ""
    signature: str = ""

    def claim(self) -> bytes:
        """What the user signs."""
        return msgspec.json.encode([self.id, self.kind, self.user, self.product, self.category])


class Certificate(Request, frozen=True):
    """An attribute certificate, which is one transaction: a request that the PCA has accepted."""

    producer: str = ""
    impact_mg: int = 0
    countersignature: str = ""

    def statement(self) -> bytes:
        """What the PCA signs."""
        return self.claim() + msgspec.json.encode([self.signature, self.producer, self.impact_mg])

    def is_genuine(self, charter: Charter) -> bool:
        return has_signed(charter.certificates[PCA], self.statement(), self.countersignature)


class Proof(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Delegates' votes for one block, in one phase of one view."""

    view: int
    signatures: dict[str, str]


class Block(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    height: int
    hash: str
    previous: str
    transactions: list[Certificate]
    speaker: str = ""
    time_ms: int = 0
    proof: Proof | None = None
    """Of the commit phase for a final block, and of the prepare phase for a locked one."""
    version: int = VERSION

    def digest(self) -> str:
        """What its `hash` should be."""
        content = replace(self, hash="", proof=None)
        return hashlib.sha256(msgspec.json.encode(content)).hexdigest()

    def hashed(self) -> Self:
        return replace(self, hash=self.digest())

    def is_proven(self, phase: Phase, charter: Charter) -> bool:
        """Whether its proof holds a quorum's votes of this phase."""
        if not self.proof:
            return False
        voted = ballot(phase, self.height, self.proof.view, self.hash)
        signers = [
            name
            for name, signature in self.proof.signatures.items()
            if name in charter.delegates
            and has_signed(charter.certificates[name], voted, signature)
        ]
        return len(signers) >= charter.quorum


def ballot(phase: Phase, height: int, view: int, block_hash: str) -> bytes:
    """What a delegate signs to vote."""
    return f"{phase} {height} {view} {block_hash}".encode()
