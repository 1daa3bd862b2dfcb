"""How a queue behaves, from its type, its arguments and the policies that match it."""

from typing import Any, NamedTuple

from brokerlab.listeners.amqp.listing import Policy
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue

CLASSIC, QUORUM = "classic", "quorum"
DEFAULT_DELIVERY_LIMIT = 20
"""From RabbitMQ 4.0."""


class QueueSettings(NamedTuple):
    type: str = CLASSIC
    ttl_s: float | None = None
    expires_s: float | None = None
    """How long it may go unused."""
    is_limited: bool = False
    """It has a length limit."""
    rejects: bool = False
    """At that limit it refuses new messages, and keeps the old."""
    has_priorities: bool = False
    delivery_limit: int | None = None
    """A message that is returned more often than this is dropped."""
    single_active: bool = False
    dead_letter_exchange: bytes | None = None
    dead_letter_key: bytes | None = None

    @property
    def drops(self) -> bool:
        """Whether it loses messages by itself."""
        return self.is_limited or self.ttl_s is not None

    @property
    def limits_deliveries(self) -> bool:
        return self.delivery_limit is not None

    @property
    def is_replicated(self) -> bool:
        return self.type in (CLASSIC, QUORUM)


def best_policy(policies: list[Policy], name: Queue, *kinds: str) -> Policy | None:
    matching = (policy for policy in policies if policy.matches(name, kinds))
    return max(matching, key=lambda policy: policy.priority, default=None)


def combine(
    queue_type: str, arguments: dict[bytes, bytes], policies: list[Policy], major_version: int
) -> QueueSettings:
    """The settings that RabbitMQ derives. Of two limits the lower holds; else the argument does."""

    def values(key: str) -> list[Any]:
        found = [arguments.get(b"x-" + key.encode())]
        found += [codec.from_json(p.definition[key]) for p in policies if key in p.definition]
        return [codec.comparable(value) for value in found if value]

    def lowest(key: str) -> int | None:
        return min((v for v in values(key) if isinstance(v, int) and v >= 0), default=None)

    def seconds(key: str) -> float | None:
        milliseconds = lowest(key)
        return None if milliseconds is None else milliseconds / 1000

    def name(key: str) -> bytes | None:
        return next((value for value in values(key) if isinstance(value, bytes)), None)

    is_quorum, is_recent = queue_type == QUORUM, major_version >= 4
    is_limited = lowest("max-length") is not None or lowest("max-length-bytes") is not None
    has_default_limit = is_recent and not values("delivery-limit")
    delivery_limit = DEFAULT_DELIVERY_LIMIT if has_default_limit else lowest("delivery-limit")
    return QueueSettings(
        queue_type,
        seconds("message-ttl"),
        seconds("expires"),
        is_limited,
        is_limited and any(value != b"drop-head" for value in values("overflow")),
        is_recent if is_quorum else bool(lowest("max-priority")),
        delivery_limit if is_quorum else None,
        any(values("single-active-consumer")),
        name("dead-letter-exchange"),
        name("dead-letter-routing-key"),
    )
