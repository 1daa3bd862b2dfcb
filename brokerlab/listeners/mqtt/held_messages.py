"""The deliveries that a stand-in holds unacknowledged for a client of another broker."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.sessions import Owed, Session
from brokerlab.protocols.mqtt.codec import Content

REMEMBERED_KEYS = 100_000

T = TypeVar("T")


class _Copy(NamedTuple):
    packet_id: int
    qos: int
    properties: bytes


class HeldMessages:
    """Acknowledges a copy once the real client has settled its like, and is not owed another.

    It compares with what is still owed, and does not count acknowledgements. So one that matched
    nothing here can never remove a later, equal message.
    """

    def __init__(self, connection: BrokerConnection) -> None:
        self.connection = connection
        self.is_flushed = True
        """Nothing has been settled since the broker last caught up with this stand-in."""
        self._held: dict[int, list[_Copy]] = {}
        self._newly_settled: list[int] = []
        self._twins = Counter[int]()
        self._settled: set[int] = set()
        self._settled_earlier: set[int] = set()

    @property
    def has_work(self) -> bool:
        return bool(self._newly_settled or self.connection.arrived)

    def settle(self, keys: list[int], are_twins: bool) -> None:
        self._newly_settled += keys
        if are_twins:
            self._twins.update(keys)
        self.is_flushed = False

    def trim(
        self, arrived: list[tuple[int, Content]], owed: Callable[[int], list[Owed]]
    ) -> set[int]:
        """`owed` must count every message among `arrived`. Returns the keys that it looked at."""
        due, self._newly_settled = set(self._newly_settled), []
        if len(self._settled) > REMEMBERED_KEYS:
            self._settled, self._settled_earlier = set(), self._settled
        self._settled |= due
        for packet_id, content in arrived:
            if content.topic.startswith(b"$SYS"):  # each broker has its own
                self.connection.acknowledge(packet_id, content.qos)
                continue
            key = key_of(content)
            self._held.setdefault(key, []).append(_Copy(packet_id, content.qos, content.properties))
            if key in self._settled or key in self._settled_earlier:
                due.add(key)
        self._acknowledge([c for key in due for c in self._take_surplus(key, owed(key))])
        return due

    def _acknowledge(self, copies: list[_Copy]) -> None:
        for copy in sorted(copies):  # Mosquitto searches its list from the oldest
            self.connection.acknowledge(copy.packet_id, copy.qos)
        self.connection.flush()

    def _take_surplus(self, key: int, owed: list[Owed]) -> list[_Copy]:
        if not owed:
            del self._twins[key]
            return self._held.pop(key, [])
        count = len(self._held.get(key, ())) - len(owed)
        if count <= 0:
            return []
        wanted = Counter((each.qos, each.message.content.properties) for each in owed)
        unwanted = Counter(map(_form, self._held[key])) - wanted
        twins = self._take_twins(key, unwanted, count)
        return twins + self._take(key, unwanted, count - len(twins), _form)

    def _take_twins(self, key: int, unwanted: Counter[tuple[int, bytes]], most: int) -> list[_Copy]:
        """Of copies that came in a row, so that an older, equal message keeps its place."""
        taken: list[_Copy] = []
        held, most = self._held[key], min(most, self._twins[key])
        for index in range(len(held) - 1, 0, -1):
            if len(taken) == most:
                break
            is_twin = held[index].packet_id == held[index - 1].packet_id + 1
            if is_twin and unwanted[_form(held[index])] > 0:
                unwanted[_form(held[index])] -= 1
                taken.append(held.pop(index))
        if left := self._twins.pop(key, 0) - len(taken):
            self._twins[key] = left
        return taken

    def _properties(self, key: int) -> Counter[bytes]:
        return Counter(copy.properties for copy in self._held.get(key, ()))

    def _take(
        self, key: int, unwanted: Counter[T], most: int, form: Callable[[_Copy], T]
    ) -> list[_Copy]:
        """Remove the oldest copies that have an unwanted form, and count them off."""
        taken: list[_Copy] = []
        kept = []
        for copy in self._held.pop(key, []):
            if len(taken) < most and unwanted[form(copy)] > 0:
                unwanted[form(copy)] -= 1
                taken.append(copy)
            else:
                kept.append(copy)
        if kept:
            self._held[key] = kept
        return taken

    @staticmethod
    def trim_group(
        members: dict[Session, "HeldMessages | None"], owed: Mapping[Session, list[Owed]], key: int
    ) -> None:
        """Trim the copies of a shared group's members as one, since any may hold its messages."""
        own = {m: [o for o in owed[m] if not o.via.is_shared] for m in members}
        shared = {
            (each.message, each.via.filter): each
            for member in members
            for each in owed[member]
            if each.via.is_shared
        }
        spare = {
            held: held._properties(key) - _properties(own[member])
            for member, held in members.items()
            if held
        }
        unwanted = sum(spare.values(), Counter[bytes]()) - _properties(shared.values())
        for held, beyond_own in spare.items():
            if share := beyond_own & unwanted:
                unwanted -= share
                held._acknowledge(
                    held._take(key, share, share.total(), lambda copy: copy.properties)
                )
                held.is_flushed = False


def _form(copy: _Copy) -> tuple[int, bytes]:
    return copy.qos, copy.properties


def _properties(owed: Iterable[Owed]) -> Counter[bytes]:
    return Counter(each.message.content.properties for each in owed)
