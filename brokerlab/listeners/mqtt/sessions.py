"""One client's session as a listener knows it: its subscriptions, and what it is owed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.operations import Message
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.mqtt.codec import Content, Login, Subscription

REMEMBERED_STRAYS = 1000
UNKNOWN_USER = b"\0"
"""In the login of a session that was found on a broker. No real user name holds a zero byte."""


@dataclass(init=False, eq=False, slots=True)
class Owed:
    """One message in one session's backlog."""

    order: int
    message: Message
    via: Subscription
    """The subscription that matched. Through a shared one, another member may get it instead."""

    def __init__(self, order: int, message: Message, via: Subscription) -> None:
        self.order = order
        self.message = message
        self.via = via

    @property
    def qos(self) -> int:
        return min(self.message.content.qos, self.via.qos)

    @property
    def retain(self) -> bool:
        return self.message.content.retain and bool(self.via.options & codec.RETAIN_AS_PUBLISHED)

    def is_same_delivery(self, other: "Owed") -> bool:
        return other.message is self.message and other.via.filter == self.via.filter


@dataclass(eq=False)
class Session:
    login: Login
    version: int
    expiry_s: int
    """0 for one that ends with its connection. Such a session is owed nothing."""
    holder: int | None = None
    """The stream of its client, while that is connected."""
    broker: int = 0
    """The address of its client's latest broker."""
    left_at: float = 0
    ends_at: float = math.inf
    subscriptions: dict[bytes, Subscription] = field(default_factory=dict)
    groups: set[bytes] = field(default_factory=set)
    """Every shared filter that it has had. What came through one stays after it is given up."""
    owed: dict[int, list[Owed]] = field(default_factory=dict)
    """By key, oldest first."""
    owed_count: int = 0
    owes_qos_0: bool = False
    is_saved: bool = False
    """The local broker's database has it, so its backlog can be read there."""
    is_cut_short: bool = False
    """Its backlog is longer than what is known of it, so no other broker can be given it."""
    in_flight: dict[int, Content] = field(default_factory=dict)
    """Deliveries by its client's broker, by packet id."""
    unreleased: dict[int, Content] = field(default_factory=dict)
    """QoS 2 publishes that its broker has not completed, by packet id."""
    strays: list[tuple[float, int]] = field(default_factory=list)
    """Times and keys of what it acknowledged and was not owed, such as a will not yet known."""
    passed_at: float = 0
    """When the newest message that it acknowledged was published."""

    @property
    def is_foreign(self) -> bool:
        """Whether it was found on a broker, and its client's login has never been seen."""
        return self.login.user == UNKNOWN_USER

    def as_renewed(self, asked: Subscription) -> Subscription:
        """For a filter that a session has already, Mosquitto 2.0 keeps two of the old options."""
        kept = codec.NO_LOCAL | codec.RETAIN_AS_PUBLISHED
        old = self.subscriptions.get(asked.filter, asked)
        return asked._replace(options=asked.options & ~kept | old.options & kept)

    def owe(self, key: int, owed: Owed) -> None:
        self.owed.setdefault(key, []).append(owed)
        self.owed_count += 1

    def set_backlog(self, backlog: Iterable[tuple[int, Owed]]) -> None:
        self.owed, self.owed_count, self.owes_qos_0 = {}, 0, False
        for key, owed in backlog:
            self.owe(key, owed)
            self.owes_qos_0 = self.owes_qos_0 or not owed.qos

    def backlog(self) -> list[tuple[int, Owed]]:
        """With their keys, oldest first."""
        entries = [(key, owed) for key, alike in self.owed.items() for owed in alike]
        return sorted(entries, key=lambda entry: entry[1].order)

    def take(self, key: int, matches: Callable[[Owed], bool] | None = None) -> Owed | None:
        """Remove and return the oldest message with that key that matches."""
        alike = self.owed.get(key, [])
        for index, owed in enumerate(alike):
            if not matches or matches(owed):
                del alike[index]
                self.owed_count -= 1
                if not alike:
                    del self.owed[key]
                return owed
        return None

    def keep_newest(self, key: int, count: int) -> None:
        alike = self.owed.get(key, [])
        surplus = max(len(alike) - count, 0)
        del alike[:surplus]
        self.owed_count -= surplus
        if not alike:
            self.owed.pop(key, None)

    def expected_retained(self, content: Content) -> bool:
        """Whether it is owed as many of this message with the retain flag as are in flight."""
        owed_count = sum(owed.retain for owed in self.owed.get(key_of(content), ()))
        if not owed_count:
            return False
        retained = ((c.topic, c.payload) for c in self.in_flight.values() if c.retain)
        return owed_count >= sum(each == (content.topic, content.payload) for each in retained)

    def forget_qos_0(self) -> None:
        if self.owes_qos_0:
            self.set_backlog([entry for entry in self.backlog() if entry[1].qos])

    def forget_older(self, than: float) -> None:
        """Forget what its broker passed over, because an ACL hides it or it expired."""
        in_flight = {key_of(content) for content in self.in_flight.values()}
        newer = {}
        for key, alike in self.owed.items():
            if alike[0].message.at >= than:
                break
            if key not in in_flight:
                newer[key] = sum(owed.message.at >= than for owed in alike)
        for key, count in newer.items():
            self.keep_newest(key, count)

    def add_stray(self, key: int, now: float) -> None:
        self.strays.append((now, key))
        del self.strays[:-REMEMBERED_STRAYS]

    def take_stray(self, key: int, since: float) -> bool:
        """Whether it has acknowledged such a message since then. Each stray counts once."""
        for stray in self.strays:
            if stray[0] >= since and stray[1] == key:
                self.strays.remove(stray)
                return True
        return False

    def remaining_s(self, now: float) -> int:
        if self.ends_at == math.inf:
            return self.expiry_s
        return max(math.ceil(self.ends_at - now), 0)

    def filters(self, *, shared: bool) -> list[Subscription]:
        return [each for each in self.subscriptions.values() if each.is_shared == shared]
