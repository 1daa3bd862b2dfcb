"""What a user chooses for a ledger and its trade, checked, and the plan that comes of it."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.documents import Misplaced, Model, blaming, suggestion
from brokerlab.formats.units import Seconds, Share
from brokerlab.scenarios.workloads.base import Activity, Stage, Workload
from brokerlab.systems.footprint import impacts, plan
from brokerlab.systems.footprint.placement import MAX_DELEGATES, delegates_of
from brokerlab.topologies.topology import Topology

MAX_BLOCK = 1000
MAX_USERS = 10_000

AnyCase = BeforeValidator(lambda word: str(word).lower())


class Trade(Workload):
    """Producers and consumers that report their activities to the PCA."""

    kind: Literal["trade"]
    producers: int = Field(default=20, ge=1, le=MAX_USERS)
    consumers: int = Field(default=200, ge=1, le=MAX_USERS)
    rate: float = Field(default=50, ge=0.001, le=10_000)
    """Activities a second, of all users together."""
    withdrawn: Share = 0.1
    """The share of products that are withdrawn, and not bought."""
    revoked: int = Field(default=0, ge=0)
    """Users that the CA bans, one each second. They go on trying."""
    impostors: int = Field(default=0, ge=0)
    """Further traders, each with a forged certificate in a user's name."""

    is_simulated: ClassVar = True

    @model_validator(mode="after")
    def _among_the_users(self) -> Self:
        for key in "revoked", "impostors":
            if getattr(self, key) > self.market.users:
                raise Misplaced((key,), f"there are only {self.market.users:,} users")
        return self

    @property
    def market(self) -> plan.Market:
        return plan.Market(**{key: getattr(self, key) for key in plan.Market.__struct_fields__})

    def check(self, topology: Topology) -> None:
        if not delegates_of(topology):
            raise Misplaced(("kind",), "`trade` needs a section like `footprint: {delegates: 4}`")

    def prepare(self, stage: Stage) -> Activity:
        """It has no program of its own: the ledger starts its users."""
        return Activity()


class Rules(Model):
    delegates: int = Field(default=4, ge=1, le=MAX_DELEGATES)
    block: int = Field(default=MAX_BLOCK, ge=1, le=MAX_BLOCK)
    """The most certificates in a block."""
    interval: Seconds = Field(default=0.5, le=600)
    """How long a block that is not full stays open."""
    timeout: Seconds = Field(default=1, ge=0.05, le=600)
    """How long the first view of a height lasts."""
    byzantine: dict[str, Annotated[plan.Behaviour, AnyCase]] = Field(default_factory=dict)
    impacts: Annotated[ConfigPath, AfterValidator(Path.absolute)] | None = None
    """A CSV file in place of the built-in table."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.timeout <= self.interval:
            key = "timeout" if "timeout" in self.model_fields_set else "interval"
            raise Misplaced((key,), "`timeout` must be longer than `interval`, or no view lasts")
        unnamed = self.names
        for name in self.byzantine:
            if name.lower() not in unnamed:
                hint = "it is given twice" if name.lower() in self.names else None
                cause = hint or f"no delegate is named {name!r}; {suggestion(name, self.names)}"
                raise Misplaced(("byzantine", name), cause)
            unnamed.remove(name.lower())
        with blaming("impacts"):
            _ = self._impacts
        return self

    @property
    def names(self) -> list[str]:
        return plan.delegate_names(self.delegates)

    @property
    def faulty(self) -> dict[str, plan.Behaviour]:
        return {name.lower(): behaviour for name, behaviour in self.byzantine.items()}

    @cached_property
    def _impacts(self) -> dict[str, plan.Impact]:
        return impacts.read_impacts(self.impacts or impacts.BUILT_IN)

    def plan_for(self, market: plan.Market, seed: int, secret: str) -> plan.Plan:
        certificates = plan.founding_certificates(secret, self.names)
        charter = plan.Charter(
            self.names, certificates, self._impacts, self.block, self.interval, self.timeout
        )
        return plan.Plan(charter, market, self.faulty, seed, secret)
