"""The file that `brokerlab controller` reads."""

import ast
import difflib
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from brokerlab.formats.channel import Address, ConfigPath
from brokerlab.formats.documents import Misplaced, Model, suggestion
from brokerlab.formats.handover_config import HandoverConfig
from brokerlab.formats.units import Seconds

POLICIES = ("primary", "round-robin", "least-connections", "bandwidth", "hash")
MAX_BROKERS = 16
MAX_REPLICAS = 5
"""The most brokers that listeners keep copies on."""
TABLES_USED = 10


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        raise ValueError(f"{name!r} is not a name; use up to 63 letters, digits, `.`, `_` and `-`")
    return name


def _policy(text: str, info: ValidationInfo) -> str:
    if text.lower() in POLICIES:
        return text.lower()
    file, _, name = text.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        hint = suggestion(text, POLICIES)
        raise ValueError(f"{text!r} is neither a built-in policy nor `file.py:Class`; {hint}")
    folder = Path((info.context or {}).get("folder", ""))
    path = _existing(folder / file).absolute()
    if not {name, "*"} & (names := _names_in(path)):
        nearest = difflib.get_close_matches(name, names, n=1)
        raise ValueError(
            f"{file} defines no {name}" + "".join(f"; did you mean {n!r}?" for n in nearest)
        )
    return f"{path}:{name}"


def _names_in(path: Path) -> set[str]:
    """The classes and imports of a user's file. Checking a config must not run it."""
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except SyntaxError as error:
        raise ValueError(f"{path}:{error.lineno}: not valid Python: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    nodes = list(ast.walk(tree))
    return (
        {node.name for node in nodes if isinstance(node, ast.ClassDef)}
        | {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        | {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    )


def _app(path: Path) -> Path:
    if path.suffix != ".py":
        raise ValueError(f"an app is a Python file, and {path.name} does not end in .py")
    _names_in(path)
    return path.absolute()


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _unicast(address: IPv4Address) -> IPv4Address:
    if address.is_multicast or address.is_loopback or address.is_unspecified or address.is_reserved:
        raise ValueError(f"{address} cannot be the address of a host on a network")
    return address


Name = Annotated[str, AfterValidator(_name)]
PolicyName = Annotated[str, AfterValidator(_policy)]
"""A built-in policy, or `file.py:Class` with the file made absolute."""
Weight = Annotated[int, Field(ge=1, le=100)]
Port = Annotated[int, Field(ge=1, le=65535)]
HostAddress = Annotated[IPv4Address, AfterValidator(_unicast)]
ExistingFile = Annotated[ConfigPath, AfterValidator(_existing)]
AppFile = Annotated[ExistingFile, AfterValidator(_app)]


class Broker(Model):
    address: HostAddress
    weight: Weight = 1


class Probes(Model):
    """How failures that drop no carrier are found, and how soon a broker is trusted again."""

    interval: Seconds = Field(default=0.01, ge=0.005, le=60)
    """How often each broker's host is asked."""
    silent_after: Seconds = Field(default=0.045, le=3600)
    """A broker's host that answers nothing for this long is down."""
    frozen_after: Seconds = Field(default=0.3, le=3600)
    """A broker whose host answers and whose process does not is frozen. 0 turns this off."""
    link_silent_after: Seconds = Field(default=0.25, ge=0.15, le=3600)
    """A link between switches that carries none of our frames for this long is down."""
    rise: Seconds = Field(default=0.5, le=3600)
    """How long a failed broker must be well before it returns. It doubles with each relapse."""
    max_rise: Seconds = Field(default=30, le=86400)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for key, limit in (
            ("silent_after", self.silent_after),
            ("frozen_after", self.frozen_after),
        ):
            if limit < 2 * self.interval and (limit or key == "silent_after"):
                raise Misplaced(
                    (key,),
                    f"`{key}` must be at least twice `interval`, or one lost probe would evict",
                )
        if self.max_rise < self.rise:
            raise Misplaced(("max_rise",), "`max_rise` must be at least `rise`")
        return self


class VirtualCluster(Model):
    """The brokers behind one virtual IP."""

    virtual_ip: HostAddress
    ports: list[Port] = Field(default=[5672], min_length=1, max_length=16)
    """What the virtual IP serves. The first is the one that is probed and replicated."""
    brokers: dict[Name, Broker] = Field(min_length=1, max_length=MAX_BROKERS)
    policy: PolicyName = "primary"
    options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of a `file.py:Class` policy."""
    replication: Literal["mirror", "forward", "quorum", "none"] = "mirror"
    probes: Probes = Field(default_factory=Probes)

    @property
    def has_listeners(self) -> bool:
        return self.replication in ("mirror", "forward")

    @property
    def max_brokers(self) -> int:
        return MAX_REPLICAS if self.has_listeners else MAX_BROKERS

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        owners = {self.virtual_ip: "virtual_ip"}
        for name, broker in self.brokers.items():
            if (owner := owners.setdefault(broker.address, name)) != name:
                place = ("brokers", name, "address")
                raise Misplaced(place, f"{broker.address} is also given for {owner}")
        if len(set(self.ports)) < len(self.ports):
            raise Misplaced(("ports",), "a port is given twice")
        if self.has_listeners and len(self.ports) > 1:
            raise Misplaced(
                ("ports",),
                f"`replication: {self.replication}` copies one port of plain AMQP or MQTT; "
                "for several, run a RabbitMQ cluster with `replication: quorum`",
            )
        if self.has_listeners and not 2 <= len(self.brokers) <= MAX_REPLICAS:
            raise Misplaced(
                ("brokers",),
                f"`replication: {self.replication}` needs 2 to {MAX_REPLICAS} brokers, and here "
                f"are {len(self.brokers)}; `quorum` and `none` take 1 to {MAX_BROKERS}",
            )
        if self.options and self.policy in POLICIES:
            raise Misplaced(("options",), f"the policy {self.policy} takes no options")
        return self


class Tls(Model):
    certificate: ExistingFile
    key: ExistingFile
    ca: ExistingFile
    """Only switches with a certificate that this one signed may connect."""


class ControllerConfig(Model):
    name: Name = "controller"
    """How this process signs its events."""
    openflow: Address = Field(default="127.0.0.1:6653")  # type: ignore[assignment]
    tls: Tls | None = None
    switching: bool = True
    """Whether to switch ordinary traffic too. Turn it off on a bridge that already does."""
    ignore_ports: list[str] = Field(default_factory=list)
    """Names of switch ports, or patterns like `s1-n*`, that we neither send to nor serve."""
    first_table: int = Field(default=100, ge=1, le=254 - TABLES_USED)
    cluster: VirtualCluster | None = None
    handover: HandoverConfig | None = None
    credentials: ConfigPath | None = None
    """The cluster's PEM file, which listeners and the admin commands must hold too."""
    listeners: Address = Field(default="127.0.0.1:6654")  # type: ignore[assignment]
    admin: Address = Field(default="127.0.0.1:6655")  # type: ignore[assignment]
    metrics: Address = Field(default="127.0.0.1:9654")  # type: ignore[assignment]
    apps: list[AppFile] = Field(default_factory=list)
    """Python files of other os-ken or Ryu apps to run in this process."""
    rest: Address = Field(default="127.0.0.1:8080")  # type: ignore[assignment]
    """Where those apps serve their REST interface, if they have one."""
    events: ConfigPath | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cluster and not self.credentials:
            raise Misplaced(
                ("cluster",),
                "a cluster needs `credentials`; make the file with `brokerlab credentials FILE`",
            )
        if self.handover and 0 <= self.handover.table - self.first_table < TABLES_USED:
            raise Misplaced(
                ("handover", "table"), "this is one of the tables from `first_table` on"
            )
        owners: dict[object, str] = {}
        for key in ("openflow", "listeners", "admin", "metrics"):
            if (owner := owners.setdefault(getattr(self, key), key)) != key:
                raise Misplaced((key,), f"{getattr(self, key)} is also given for `{owner}`")
        return self
