"""A copy of a message in one queue, and the ways in which it may leave without a consumer."""

from dataclasses import dataclass
from typing import NamedTuple

from brokerlab.formats.events.amqp import Answer, Route, Settings
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.fates.amqp.timeline import YES, Moment
from brokerlab.scenarios.checkers.fates.amqp.topology import Queue
from brokerlab.scenarios.history import NEVER

UNLIKELY = -1
"""As `doubtful_from`: nothing shows a cause for its parent to be dead-lettered."""


class Publish(NamedTuple):
    row: int
    publisher: int
    size: int
    answer: int
    is_distinct: bool
    """Whether no other publish has its body and ids, so that a delivery is surely its own."""
    was_resent: bool
    """Whether its message has another publish, since one went unanswered."""
    mark: int = 0
    full_queues: int = 0
    """If it was nacked: how many of its queues refuse when full. It still entered the others."""


@dataclass(slots=True, eq=False)
class Copy:
    publish: Publish
    queue: Queue
    settings: Settings
    certainty: int
    """How sure it is that it was routed here."""
    entered: Moment
    route: Route
    parent: "Copy | None" = None
    """The copy that was dead-lettered to make it."""
    is_tentative: bool = False
    """It exists only if its parent was dead-lettered, and nothing has shown that yet."""
    children: "list[Copy] | None" = None
    path: int = 0
    """Equal for copies that came the same way."""
    ready: int = 0
    """The earliest time from which it has been waiting for a consumer."""
    expires: int = NEVER
    """The earliest time at which its TTL can have run out."""
    over_delivery_limit: bool = False
    doubtful_from: int = NEVER
    """From when it may be gone, so that a delivery is more likely an equal message's."""
    line: tuple[int, ...] | None = None
    """Equal for tentative copies that exist only if the older ones among them do."""
    struck: int = NEVER
    """When the first fault came after it entered."""
    deliveries: int = 0
    first_delivered: int = NEVER
    was_asked_for_again: bool = False
    may_be_held: bool = False
    """A `basic.get` had it when its channel broke, which the broker may not have noticed."""
    fate: Fate | None = None
    """None while it is unaccounted for."""
    until: int = NEVER
    is_void: bool = False
    """It turned out that its parent was not dead-lettered."""

    @property
    def is_owed(self) -> bool:
        """Whether it surely entered its queue, once its parent has left its own."""
        if self.publish.full_queues:
            return self.certainty == YES and not self._came_by_a_refusing_queue()
        return self.certainty == YES and self.publish.answer in (Answer.CONFIRMED, Answer.NOT_ASKED)

    @property
    def was_refused(self) -> bool:
        """Whether it surely did not enter its queue, the only one that can have nacked it."""
        return self.publish.full_queues == 1 and self._came_by_a_refusing_queue()

    def _came_by_a_refusing_queue(self) -> bool:
        return self.parent._came_by_a_refusing_queue() if self.parent else refuses(self.settings)

    @property
    def expired_by(self) -> int:
        """When its TTL had surely run out."""
        return min(self.expires + self.entered.latest - self.entered.earliest, NEVER)

    def void_children(self) -> None:
        for child in self.children or ():
            child.is_void = True
            child.void_children()
        self.children = None

    def doubt_children(self, doubtful_from: int) -> None:
        for child in self.children or ():
            child.doubtful_from = doubtful_from
            child.doubt_children(doubtful_from)

    def has_seen_descendant(self) -> bool:
        return any(
            child.deliveries or child.fate is not None or child.has_seen_descendant()
            for child in self.children or ()
        )


def has_length_limit(settings: Settings) -> bool:
    return settings.max_length is not None or settings.max_length_bytes is not None


def drops_head(settings: Settings) -> bool:
    is_stream = settings.queue_type == "stream"
    return has_length_limit(settings) and settings.overflow in (None, "drop-head") and not is_stream


def refuses(settings: Settings) -> bool:
    return has_length_limit(settings) and (settings.overflow or "").startswith("reject-publish")


def exceeds(settings: Settings, count: int, size: int) -> bool:
    if settings.max_length is not None and count > settings.max_length:
        return True
    return settings.max_length_bytes is not None and size > settings.max_length_bytes
