"""The file that `brokerlab listener` reads."""

from ipaddress import IPv4Address
from typing import Literal, Self

from pydantic import Field, model_validator

from brokerlab.formats.channel import Address, ConfigPath
from brokerlab.formats.documents import Misplaced, Model, suggestion
from brokerlab.formats.units import Bytes, Seconds

MAX_BROKERS = 5
_PORTS = {"amqp": 5672, "mqtt": 1883}


class Peer(Model):
    """One broker of the cluster, this listener's own included."""

    address: IPv4Address
    """Where the switch sends this broker's clients."""
    listener: Address
    """Where its listener accepts the other listeners."""


class Login(Model):
    """An account with full rights on every vhost or topic of the listener's own broker."""

    user: str
    password: str = Field(repr=False)


class ListenerConfig(Model):
    broker: str
    """Which of `brokers` runs on this host."""
    brokers: dict[str, Peer] = Field(min_length=2, max_length=MAX_BROKERS)
    virtual_ip: IPv4Address
    protocol: Literal["amqp", "mqtt"] = "amqp"
    port: int = Field(default=_PORTS["amqp"], ge=1, le=65535)
    """The brokers' port."""
    interface: str
    replication: Literal["mirror", "forward"] = "mirror"
    controllers: list[Address] = Field(min_length=1)
    credentials: ConfigPath
    login: Login
    state: ConfigPath
    """A folder of the listener's own, for its spool and what must outlive it."""
    spool_limit: Bytes = Field(default=1 << 30, ge=1 << 20)
    repair_window: Bytes = Field(default=32 << 20, ge=1 << 20)
    definitions: ConfigPath | None = None
    """Accepted and not read: the listener asks its broker for the definitions."""
    management: str = Field(
        default="http://127.0.0.1:15672", pattern=r"^https?://[^/@:\s]+(:\d{1,5})?(/\S*)?$"
    )
    """AMQP: the management API of this host's broker."""
    replay_delay: Seconds = Field(default=0.1, ge=0, le=0.5)
    """How long a busy standby waits to see whether a message is consumed before it stores it."""
    backlog_limit: int = Field(default=100_000, ge=1)
    """MQTT: how many messages it remembers for one session, as the broker's queue limit."""
    database: ConfigPath | None = None
    """MQTT: the broker's mosquitto.db, the only list of its sessions."""
    pid_file: ConfigPath | None = None
    """MQTT: the broker's `pid_file`, to have it save its database."""
    events: ConfigPath | None = None
    status_interval: Seconds | None = Field(default=None, gt=0)
    """How often lag and gaps are recorded among the events."""

    @property
    def syncs_confirms(self) -> bool:
        """RabbitMQ confirms a persistent message once it is on disk. Mosquitto saves it later."""
        return self.protocol == "amqp"

    @model_validator(mode="before")
    @classmethod
    def _usual_port(cls, data: object) -> object:
        if isinstance(data, dict):
            given = {str(key).lower(): str(value).lower() for key, value in data.items()}
            if "port" not in given and given.get("protocol") in _PORTS:
                return data | {"port": _PORTS[given["protocol"]]}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.broker not in self.brokers:
            hint = suggestion(self.broker, self.brokers)
            raise Misplaced(("broker",), f"{self.broker!r} is not in `brokers`; {hint}")
        if self.database and not self.pid_file:
            raise Misplaced(("database",), "it needs `pid_file` beside it")
        owners = {str(self.virtual_ip): "virtual_ip"}
        for name, peer in self.brokers.items():
            for key, value in (("address", peer.address), ("listener", peer.listener)):
                if (owner := owners.setdefault(str(value), name)) != name:
                    raise Misplaced(("brokers", name, key), f"{value} is also given for {owner}")
        return self
