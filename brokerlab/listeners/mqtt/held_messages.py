"""The deliveries that a stand-in holds unacknowledged for a client of another broker."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.keys import key_of
from brokerlab.listeners.mqtt.sessions import Owed
from brokerlab.protocols.mqtt.codec import Content

REMEMBERED_KEYS = 100_000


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
        self._settled: set[int] = set()
        self._settled_earlier: set[int] = set()

    @property
    def has_work(self) -> bool:
        return bool(self._newly_settled or self.connection.arrived)

    def settle(self, keys: Iterable[int]) -> None:
        self._newly_settled += keys
        self.is_flushed = False

    def trim(self, arrived: list[tuple[int, Content]], owed: Mapping[int, list[Owed]]) -> None:
        """`owed` must count every message among `arrived`."""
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
        surplus = [copy for key in due for copy in self._take_surplus(key, owed.get(key, []))]
        for copy in sorted(surplus):  # Mosquitto searches its list from the oldest
            self.connection.acknowledge(copy.packet_id, copy.qos)
        self.connection.flush()

    def _take_surplus(self, key: int, owed: list[Owed]) -> list[_Copy]:
        if not owed:
            return self._held.pop(key, [])
        copies = self._held.get(key, [])
        count = len(copies) - len(owed)
        if count <= 0:
            return []
        unwanted = Counter(copy.properties for copy in copies)
        unwanted.subtract(each.message.content.properties for each in owed)
        surplus: list[_Copy] = []
        self._held[key] = kept = []
        for copy in copies:
            if len(surplus) < count and unwanted[copy.properties] > 0:
                unwanted[copy.properties] -= 1
                surplus.append(copy)
            else:
                kept.append(copy)
        return surplus
