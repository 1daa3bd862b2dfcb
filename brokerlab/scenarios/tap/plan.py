"""What a tap's process is told."""

import signal

import msgspec

POWER_OFF = getattr(signal, "SIGUSR1", 0)  # Windows has none, and still validates files.
"""The signal that tells a tap that its host has lost all its connections."""


class TlsPaths(msgspec.Struct, frozen=True):
    ca: str
    certificate: str
    key: str


class TapPlan(msgspec.Struct, frozen=True, kw_only=True):
    history: str
    name: str
    host: str
    interface: str
    address: str
    protocol: str
    port: int
    servers: dict[str, str | None]
    """The addresses to follow. With each, the broker whose separate queues it leads to, if any."""
    client_numbers: tuple[int, int]
    """The first that it may give out, and the one after the last."""
    tls: TlsPaths | None = None
    acl_file: str | None = None
    message_size_limit: int = 0
    """With the ACL, it tells which MQTT publishes a broker acknowledges and discards."""
    call_queues: tuple[str, ...] = ()
