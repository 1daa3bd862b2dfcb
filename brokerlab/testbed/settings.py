"""The keys of a scenario's `cluster:` section, which are also a Lab's keyword arguments."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from brokerlab.brokers import config_files, definitions, installs, mosquitto
from brokerlab.brokers.config_files import ConfigFile
from brokerlab.brokers.haproxy import Tuning
from brokerlab.formats.channel import ConfigPath
from brokerlab.formats.controller_config import PolicyName, Port, Probes, Weight
from brokerlab.formats.documents import Model, Options, Text, blaming
from brokerlab.formats.errors import CannotRun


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


def _keys_or_file(value: object, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
    """Chooses first, since a union would report its errors for both."""
    if isinstance(value, str | Path):
        return TypeAdapter(ConfigPath).validate_python(value, context=info.context).absolute()
    return TypeAdapter(dict[str, Text]).validate_python(value)


class ClusterSettings(Model):
    """Each key is checked alone here, and against the others in `Cluster`."""

    mode: Literal["sdc", "haproxy", "single", "none"] = "sdc"
    """With `none` no broker starts, and the brokers' hosts are plain hosts."""
    broker: Literal["rabbitmq", "mosquitto"] = "rabbitmq"
    storage: Literal["memory", "disk"] = "memory"
    """Where the brokers and the listeners keep their files."""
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
    config: Annotated[dict[str, Text] | Path, WrapValidator(_keys_or_file)] = Field(
        default_factory=dict
    )
    """Settings of rabbitmq.conf or mosquitto.conf, or such a file."""
    plugins: list[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]] = Field(default_factory=list)
    password_file: Annotated[ConfigPath, AfterValidator(_passwords)] | None = None
    acl_file: Annotated[ConfigPath, AfterValidator(_acl)] | None = None

    @cached_property
    def config_file(self) -> ConfigFile:
        """What was read of the file that `config` names."""
        assert isinstance(self.config, Path)
        with blaming("config"):
            if self.broker == "mosquitto":
                return config_files.read_mosquitto(self.config)
            try:
                install = installs.choose(self.rabbitmq)
            except CannotRun:  # A file can be checked on a machine that could not run it.
                install = None
            return config_files.read_rabbitmq(self.config, self.plugins, install)

    @property
    def broker_settings(self) -> dict[str, str]:
        """The settings of `config` that every broker gets."""
        return self.config if isinstance(self.config, dict) else self.config_file.settings

    @property
    def replicates_by_listener(self) -> bool:
        return self.replication in ("mirror", "forward")

    def changed_keys(self) -> list[str]:
        """The keys whose values differ from their defaults."""
        defaults = ClusterSettings()
        keys = ClusterSettings.model_fields
        return [key for key in keys if getattr(self, key) != getattr(defaults, key)]
