"""What the parties are told before a run: the public charter, and each one's part in the run."""

from random import Random
from typing import Literal, NamedTuple

import msgspec

from brokerlab.systems.footprint import identities

USERS, CA, PCA, SA = "users", "ca", "pca", "sa"
AUTHORITIES = CA, PCA, SA
DELEGATES = "delegates"
"""As a message's destination: every delegate but its sender."""

MG_PER_KG = 1_000_000

Behaviour = Literal["equivocate", "silent", "forge"]


class Impact(NamedTuple):
    """What one item of a category costs its producer and its buyer, in milligrams of CO2e."""

    production_mg: int
    use_mg: int


def delegate_names(count: int) -> list[str]:
    return [f"d{number}" for number in range(1, count + 1)]


def tolerated(delegates: int) -> int:
    """f: the most that may be faulty, which is under a third."""
    return (delegates - 1) // 3


class Charter(msgspec.Struct, frozen=True):
    """The ledger's rules and members. It holds nothing private."""

    delegates: list[str]
    certificates: dict[str, str]
    """Those of the authorities and the delegates."""
    impacts: dict[str, Impact]
    block: int
    interval_s: float
    timeout_s: float

    @property
    def quorum(self) -> int:
        """The fewest of which any two sets share an honest delegate: 2f + 1 of 3f + 1."""
        return (len(self.delegates) + tolerated(len(self.delegates))) // 2 + 1

    @property
    def witnesses(self) -> int:
        """f + 1: the fewest among which one is honest."""
        return tolerated(len(self.delegates)) + 1

    def speaker(self, height: int, view: int) -> str:
        """Heights go round the delegates and views go back, so a failed one is not tried twice."""
        return self.delegates[(height - 1 - view) % len(self.delegates)]

    def impact_mg(self, kind: str, category: str) -> int:
        impact = self.impacts[category]
        return {"production": impact.production_mg, "purchase": impact.use_mg}.get(kind, 0)

    def receivers(self, sender: str, to: str) -> list[str]:
        return [name for name in self.delegates if name != sender] if to == DELEGATES else [to]


class Market(msgspec.Struct, frozen=True):
    """The keys of the `trade` workload."""

    producers: int
    consumers: int
    rate: float
    withdrawn: float = 0
    revoked: int = 0
    impostors: int = 0

    @property
    def users(self) -> int:
        return self.producers + self.consumers


class Plan(msgspec.Struct, frozen=True):
    charter: Charter
    market: Market
    byzantine: dict[str, Behaviour]
    seed: int
    secret: str
    """Every private key and real identity derives from it."""
    retry_s: float = 1
    """How long a user waits for an answer before it asks again."""
    start: float | None = None
    """When the trade begins, once that is known."""
    stop: float | None = None

    @property
    def parties(self) -> list[str]:
        return [USERS, *AUTHORITIES, *self.charter.delegates]

    def banned(self) -> list[str]:
        """The real identities that the CA revokes, one each second of the trade."""
        users = Random(self.seed).sample(range(self.market.users), self.market.revoked)
        return [identities.real_identity(self.secret, user) for user in users]


def founding_certificates(secret: str, delegates: list[str]) -> dict[str, str]:
    """What the CA issues to itself, the other authorities and the delegates."""
    roles = {name: name for name in AUTHORITIES} | dict.fromkeys(delegates, "delegate")
    keys = {name: identities.private_key(secret, name) for name in roles}
    return {
        name: identities.issue(
            keys[CA], identities.Subject(name, role, keys[name].public_key().public_bytes_raw())
        )
        for name, role in roles.items()
    }
