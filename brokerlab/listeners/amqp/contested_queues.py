"""Which queues, and which of their messages, consumers at more than one other broker have had."""

from brokerlab.listeners.amqp.concurrent_activity import Recent
from brokerlab.protocols.amqp.events import Queue


class ContestedQueues:
    """Brokers are known by their addresses, and times are positions in the feed."""

    def __init__(self) -> None:
        self._served_by: dict[Queue, int] = {}
        self._contested: Recent[bool] = Recent()
        self._delivered_by: Recent[dict[int, int]] = Recent()
        """By queue and fingerprint: when each other broker last delivered it."""
        self._failed_at: dict[int, int] = {}

    def __contains__(self, queue: Queue) -> bool:
        return self._contested.get(queue, False)

    def served(self, queue: Queue, origin: int) -> None:
        if self._served_by.setdefault(queue, origin) != origin:
            self._served_by[queue] = origin
            self._contested.put(queue, True)

    def delivered(self, queue: Queue, fingerprint: int, origin: int, position: int) -> None:
        positions = self._delivered_by.get((queue, fingerprint), {})
        self._delivered_by.put((queue, fingerprint), positions | {origin: position})

    def is_delivered_twice(self, queue: Queue, fingerprint: int) -> bool:
        """Whether two other brokers, which both still serve, have `delivered` such a message."""
        if queue not in self:
            return False
        positions = self._delivered_by.get((queue, fingerprint), {})
        return sum(at > self._failed_at.get(origin, 0) for origin, at in positions.items()) > 1

    def emptied(self, queue: Queue) -> None:
        self._served_by.pop(queue, None)

    def failed(self, origin: int, position: int) -> None:
        self._failed_at[origin] = position

    def failed_over(self) -> None:
        """Consumers that have moved from one broker to another do not contest their queues."""
        self._served_by.clear()
        self._contested = Recent()

    def age(self) -> None:
        self._contested.age()
        self._delivered_by.age()
