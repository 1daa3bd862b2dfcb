"""The exchanges that built-in AMQP clients publish to and bind their queues to."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from brokerlab.formats.documents import Misplaced
from brokerlab.formats.events import amqp
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.clients.plan import Exchange
from brokerlab.scenarios.workloads.base import Workload

_PREDECLARED = {"amq.fanout": "fanout", "amq.direct": "direct", "amq.topic": "topic"}


def _short_string(text: str) -> str:
    if len(text.encode()) > 255 or not text.isprintable():
        raise ValueError("write at most 255 bytes of printable text")
    return text


def _exchange_name(name: str) -> str:
    if not name or (name.startswith("amq.") and name not in _PREDECLARED):
        raise ValueError(f"name an exchange of your own, or one of {', '.join(_PREDECLARED)}")
    return _short_string(name)


class Routed(Workload):
    """Clients that may go through an exchange."""

    exchange: Annotated[str, AfterValidator(_exchange_name)] | None = None
    exchange_type: Literal["fanout", "direct", "topic"] | None = None
    """It is enough for one of the workloads that name the exchange to give it."""
    key: Annotated[str, AfterValidator(_short_string)] | None = None
    """A publisher's routing key, or a consumer's binding key."""

    @model_validator(mode="after")
    def _has_exchange(self) -> Self:
        for name in "exchange_type", "key":
            if getattr(self, name) is not None and not self.exchange:
                raise Misplaced((name,), "goes with `exchange`")
        return self

    @property
    def bound_queue(self) -> str | None:
        return None

    def check_exchange(self, workloads: Iterable[Workload]) -> None:
        kind = self.exchange and self._type(workloads)
        if self.exchange_type not in (None, kind):
            raise Misplaced(("exchange_type",), f"{self.exchange} is a {kind} exchange already")
        if self.key and kind == "fanout":
            raise Misplaced(("key",), "a fanout exchange ignores keys; set `exchange_type`")

    def planned_exchange(self, workloads: Iterable[Workload]) -> Exchange | None:
        """A publisher binds every consumer's queue, so that one that starts late is owed all."""
        if not self.exchange:
            return None
        binders = [self] if self.bound_queue else self._sharing(workloads)
        bindings = {(each.bound_queue, each.key or "") for each in binders if each.bound_queue}
        return Exchange(self.exchange, self._type(workloads), sorted(bindings))

    def _sharing(self, workloads: Iterable[Workload]) -> "list[Routed]":
        return [w for w in workloads if isinstance(w, Routed) and w.exchange == self.exchange]

    def _type(self, workloads: Iterable[Workload]) -> str:
        given = (each.exchange_type for each in self._sharing(workloads) if each.exchange_type)
        return _PREDECLARED.get(self.exchange or "") or next(given, "fanout")


def record(exchange: Exchange, events: EventLog) -> None:
    """Tell the checkers of it, as of the definitions: it is there before any publish to it."""
    declared = amqp.ExchangeDeclared(
        exchange.name, exchange.type, False, amqp.Settings(), vhost="/"
    )
    events.write(declared, 0)
    for queue, key in exchange.bindings:
        events.write(amqp.QueueUsed(queue, 0, vhost="/"), 0)
        events.write(amqp.Bound(amqp.Binding(exchange.name, queue, True, key), vhost="/"), 0)
