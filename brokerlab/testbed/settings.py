"""The keys of a scenario's `cluster:` section, which are also a Lab's keyword arguments."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from brokerlab.brokers import definitions, installs, mosquitto
from brokerlab.brokers.haproxy import Tuning
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.controller_config import PolicyName, Port, Probes, Weight
from brokerlab.formats.documents import Model, Options, Text


def _definitions(path: ConfigPath) -> ConfigPath:
    definitions.read(path)
    return path.absolute()


def _passwords(path: ConfigPath) -> ConfigPath:
    mosquitto.read_passwords(path)
    return path.absolute()


def _acl(path: ConfigPath) -> ConfigPath:
    mosquitto.read_acl(path)
    return path.absolute()


def _install(path: ConfigPath) -> ConfigPath:
    if not installs.install_at(path):
        raise ValueError(f"{path} holds no RabbitMQ; give the folder of an install")
    return path.absolute()


class ClusterSettings(Model):
    """Each key is checked alone here, and against the others in `Cluster`."""

    mode: Literal["sdc", "haproxy", "single", "none"] = "sdc"
    """With `none` no broker starts, and the brokers' hosts are plain hosts."""
    broker: Literal["rabbitmq", "mosquitto"] = "rabbitmq"
    tls: bool = False
    policy: PolicyName = "primary"
    options: Options = Field(default_factory=dict)
    weights: dict[Annotated[str, AfterValidator(str.lower)], Weight] = Field(default_factory=dict)
    replication: Literal["mirror", "forward", "quorum", "none"] = "mirror"
    controllers: int = Field(default=1, ge=1, le=2)
    probes: Probes = Field(default_factory=Probes)
    ports: list[Port] | None = Field(default=None, min_length=1, max_length=16)
    tuning: Tuning = "tuned"
    queue_type: Literal["quorum", "classic"] = "quorum"
    definitions: Annotated[ConfigPath, AfterValidator(_definitions)] | None = None
    rabbitmq: Annotated[ConfigPath, AfterValidator(_install)] | None = None
    config: dict[str, Text] = Field(default_factory=dict)
    plugins: list[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]] = Field(default_factory=list)
    password_file: Annotated[ConfigPath, AfterValidator(_passwords)] | None = None
    acl_file: Annotated[ConfigPath, AfterValidator(_acl)] | None = None

    @property
    def replicates_by_listener(self) -> bool:
        return self.replication in ("mirror", "forward")

    def changed_keys(self) -> list[str]:
        """The keys whose values differ from their defaults."""
        defaults = ClusterSettings()
        keys = ClusterSettings.model_fields
        return [key for key in keys if getattr(self, key) != getattr(defaults, key)]
