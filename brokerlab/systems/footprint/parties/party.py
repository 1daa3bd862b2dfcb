"""What all parties share: typed calls that keep to the table, a journal, and events."""

from random import Random
from typing import Any

import msgspec

from brokerlab.formats.events.log import Event, WarningEvent
from brokerlab.nodes.node import Node
from brokerlab.systems.footprint import calls, identities
from brokerlab.systems.footprint.journal import Record
from brokerlab.systems.footprint.plan import Plan


class Party(Node):
    """A node that appends to two lists, which outlive it.

    An engine stores new `events`, then new `journal` records, and only then sends the outbox. So
    no message tells of anything that a crash could make its sender forget.
    """

    def __init__(
        self, name: str, random: Random, plan: Plan, journal: list[Record], events: list[Event]
    ) -> None:
        super().__init__(name, random)
        self.plan, self.charter = plan, plan.charter
        self.key = identities.private_key(plan.secret, name)
        self._journal, self._events = journal, events
        self.set_up()
        for record in journal:
            self.apply(record)

    def set_up(self) -> None:
        """Create the state of a party that has done nothing yet."""

    def apply(self, record: Record) -> None:
        """Change the state as a record says, whether it is new or replayed. It sends nothing."""

    def follow_plan(self) -> None:
        """Called at the start, and whenever the trade's start or stop becomes known."""

    def start(self) -> None:
        self.follow_plan()

    def remember(self, record: Record) -> None:
        self._journal.append(record)
        self.apply(record)

    def note(self, event: Event) -> None:
        event.t = round(self.now * 1e9)
        self._events.append(event)

    def call(self, to: str, call: calls.Call) -> None:
        kind = calls.kind_of(type(call))
        if not calls.allowed(self.name, to, kind):
            raise ValueError(f"{self.name} may not send `{kind}` to {to}")
        self.send(to, kind, **msgspec.to_builtins(call))

    def receive(self, now: float, sender: str, kind: str, fields: dict[str, Any]) -> None:
        self.now = now
        try:
            expected = calls.allowed(sender, self.name, kind)
            if not expected or sender not in self.plan.parties:
                raise ValueError("the table of calls does not allow it")
            call = msgspec.convert(fields, expected)
        except ValueError as error:
            self.note(WarningEvent(f"{self.name} dropped a `{kind}` from {sender}: {error}"))
            return
        self.take(sender, call)

    def take(self, sender: str, call: calls.Call) -> None:
        getattr(self, f"on_{calls.kind_of(type(call))}")(sender, call)

    def state(self) -> dict[str, Any]:
        return {}
