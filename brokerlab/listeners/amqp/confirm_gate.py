"""Publishes to queues that refuse messages when full, held back until their broker has answered.

Replayed at once, such a publish could find room on the copy that it did not find at its origin,
and take the place of a later message that was confirmed.
"""

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Exchange
from brokerlab.listeners.amqp.operations import Accepted, Operation
from brokerlab.protocols.amqp.events import Confirmed, Delivered, Published, Source


class ConfirmGate:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.waiting: dict[tuple[Source, int], tuple[Accepted, bool]] = {}
        """Each with whether it can reach only one queue."""

    def holds_back(self, publish: Published) -> bool:
        if not publish.confirming:
            return False
        catalog, message = self._catalog, publish.message
        key = None if b"CC" in message.properties else message.routing_key
        reached = catalog.reach(Exchange(publish.login.vhost, message.exchange), key)
        if rejecting := [queue for queue in reached if catalog.settings(queue).rejects]:
            entry = Accepted(publish, rejecting), len(reached) == 1
            self.waiting[publish.source, publish.number] = entry
        return bool(rejecting)

    def confirmed(self, event: Confirmed) -> list[Operation]:
        released: list[Operation] = []
        for publish in event.publishes:
            if entry := self.waiting.pop((publish.source, publish.number), None):
                accepted, has_one_queue = entry
                if event.accepted:
                    released.append(accepted)
                elif not has_one_queue:
                    released.append(publish)  # the other queues took it
        return released

    def delivered(self, delivery: Delivered) -> list[Operation]:
        """A message may be delivered before it is confirmed."""
        fingerprint = delivery.message.fingerprint()
        for key, (accepted, _) in self.waiting.items():
            is_same = accepted.publish.message.fingerprint() == fingerprint
            if is_same and delivery.queue in accepted.queues:
                return [self.waiting.pop(key)[0].publish]
        return []

    def release(self, source: Source | None = None) -> list[Operation]:
        """Give up waiting for the answers of one channel, or of all."""
        keys = [key for key in self.waiting if source in (None, key[0])]
        return [self.waiting.pop(key)[0].publish for key in keys]
