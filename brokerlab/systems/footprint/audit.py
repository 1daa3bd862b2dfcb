"""The ledger's checks, from a run's events and its saved chains. It trusts no party's own word."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from brokerlab.scenarios.checkers.findings import Finding, failure, unknown
from brokerlab.systems.footprint import chain_files, events
from brokerlab.systems.footprint.chain import GENESIS, Block, Certificate
from brokerlab.systems.footprint.identities import REAL_IDENTITY, has_signed

BOUNDED = ("forks", "lost", "repeated")
"""The checks that `expect` can bound."""
_NAMED = 3


def some(names: Collection[object]) -> str:
    """The first few, for a reason."""
    first = sorted(map(str, names), key=lambda name: (len(name), name))[:_NAMED]
    return REAL_IDENTITY.sub("<identity>", ", ".join(first)) + ", ..." * (len(names) > _NAMED)


class Audit:
    """`files` holds the content of each chain file that is there."""

    def __init__(self, source: events.Events, files: Mapping[str, bytes]) -> None:
        self._read, self._files = source.events, files
        self._founded = source.events(events.LedgerFounded)[0]
        self._saved = {
            name: height
            for event in source.events(events.ChainsSaved)
            for name, height in event.heights.items()
        }
        self.chains: dict[str, list[Block]] = {}
        """Those of the honest delegates."""
        self._unread: list[Finding] = []
        for name in self._founded.honest:
            self._take_chain(name)
        self.ledger = max(self.chains.values(), key=len, default=[])
        self.transactions = [each for block in self.ledger for each in block.transactions]
        self.acknowledged = {e.id: e.height for e in self._read(events.ActivityAcknowledged)}
        self._copies = {
            name: Counter(each.id for block in chain for each in block.transactions)
            for name, chain in self.chains.items()
        }
        self.forks, self.lost = self._find_forks(), self._find_lost()
        self.repeated = {
            activity
            for copies in self._copies.values()
            for activity in copies
            if copies[activity] > 1
        }
        self.scores_mg = {
            user: score
            for event in self._read(events.ScoresChanged)
            for user, score in event.scores_mg.items()
        }
        """The SA's table, as it last stood."""

    def _take_chain(self, name: str) -> None:
        file = chain_files.name_of(name)
        if name not in self._files:
            self._unread.append(unknown(f"{file} is missing, so that chain cannot be checked"))
            return
        try:
            self.chains[name] = chain_files.decode(self._files[name])
        except ValueError as error:
            self._unread.append(failure(f"{file}: {some([error])}"))

    def _find_forks(self) -> set[int]:
        """The heights at which honest delegates hold, or once held, different blocks."""
        blocks: defaultdict[int, set[str]] = defaultdict(set)
        for event in self._read(events.BlockAppended):
            if event.delegate in self._founded.honest:
                blocks[event.height].add(event.hash)
        for chain in self.chains.values():
            for height, block in enumerate(chain, 1):
                blocks[height] |= {block.hash, block.digest()}
        return {height for height, hashes in blocks.items() if len(hashes) > 1}

    def _find_lost(self) -> set[str]:
        """Those that no honest chain has, or that one lacks though it had reached their block."""
        lost = set()
        for activity, height in self.acknowledged.items():
            lacking = [name for name, copies in self._copies.items() if activity not in copies]
            is_nowhere = len(lacking) == len(self._founded.honest)
            if is_nowhere or any(self._saved.get(name, 0) >= height for name in lacking):
                lost.add(activity)
        return lost

    def findings(self, bounds: Mapping[str, float] = {}) -> Iterator[Finding]:
        yield from self._unread
        for name, chain in self.chains.items():
            if cause := self._damage(name, chain):
                yield failure(f"{chain_files.name_of(name)}: {cause}")
        forged, revoked = self._illegitimate()
        leaking = [
            chain_files.name_of(name)
            for name, content in self._files.items()
            if REAL_IDENTITY.search(content.decode(errors="replace"))
        ]
        for check, found, what in (
            ("forks", self.forks, "heights at which honest delegates differ"),
            ("lost", self.lost, "activities acknowledged and not recorded"),
            ("repeated", self.repeated, "activities recorded more than once"),
            ("forged", forged, "transactions that are not what a user asked and the PCA granted"),
            ("revoked", revoked, "activities recorded for users that were revoked before"),
            ("products", self._not_on_sale(), "purchases or withdrawals of what was not on sale"),
            ("scores", self._wrong_scores(), "users whose score is not a replay of the ledger"),
            ("identities", leaking, "chains that hold a user's real identity"),
        ):
            if len(found) > bounds.get(check, 0):
                yield failure(f"{check}: {what}: {len(found):,} ({some(found)})")

    def _damage(self, name: str, chain: list[Block]) -> str | None:
        previous = GENESIS
        for height, block in enumerate(chain, 1):
            if (block.height, block.previous) != (height, previous):
                return f"line {height} does not follow the block before it"
            if block.hash != block.digest():
                return f"block {height} does not match its hash"
            if not block.is_proven("commit", self._founded.charter):
                return f"block {height} lacks a quorum's commits"
            if len(block.transactions) > self._founded.charter.block:
                return f"block {height} has more transactions than `block` allows"
            previous = block.hash
        if len(chain) != self._saved.get(name):
            return f"has {len(chain):,} blocks, and the run saved {self._saved.get(name)}"
        return None

    def _illegitimate(self) -> tuple[set[str], set[str]]:
        """The forged transactions of any honest chain, and those of revoked users."""
        charter = self._founded.charter
        reports = self._read(events.ActivityReported)
        reported = {(event.id, event.signature): event.t for event in reversed(reports)}
        refused = {event.id for event in self._read(events.ActivityRefused)}
        users = {event.user: event.certificate for event in self._read(events.UserRegistered)}
        banned = {event.user: event.t for event in reversed(self._read(events.UserRevoked))}

        def is_legitimate(each: Certificate) -> bool:
            return (
                (each.id, each.signature) in reported
                and each.id not in refused
                and has_signed(users.get(each.user, ""), each.claim(), each.signature)
                and each.is_genuine(charter)
                and each.category in charter.impacts
                and each.impact_mg == charter.impact_mg(each.kind, each.category)
            )

        forged, revoked = set(), set()
        for each in {t for chain in self.chains.values() for b in chain for t in b.transactions}:
            if not is_legitimate(each):
                forged.add(each.id)
            elif each.user in banned and reported[each.id, each.signature] > banned[each.user]:
                revoked.add(each.id)
        return forged, revoked

    def _not_on_sale(self) -> set[str]:
        on_sale, found = set(), set()
        for each in self.transactions:
            if each.kind == "production":
                on_sale.add(each.id)
            elif each.product in on_sale:
                on_sale.remove(each.product)
            else:
                found.add(each.id)
        return found

    def _wrong_scores(self) -> set[str]:
        """The replay leaves out what the SA had yet to hear of: it may have died first."""
        if not self.chains:
            return set()
        heard = {each for event in self._read(events.ScoresChanged) for each in event.activities}
        replay: Counter[str] = Counter()
        for each in self.transactions:
            if each.id in heard or each.id in self.acknowledged:
                replay[each.user] += each.impact_mg
        users = replay.keys() | self.scores_mg.keys()
        return {user for user in users if replay[user] != self.scores_mg.get(user, 0)}
