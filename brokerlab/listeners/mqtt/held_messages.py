"""The deliveries that a replay connection holds for a client of another broker."""

from collections.abc import Iterable, Mapping, Sized

from brokerlab.listeners.mqtt.connection import BrokerConnection
from brokerlab.listeners.mqtt.sessions import key_of
from brokerlab.protocols.mqtt.codec import Content

REMEMBERED_KEYS = 20_000


class Shadow:
    """Acknowledges a copy if the real client has settled its like, and no longer lacks one.

    Comparing with what is still owed, and not counting acknowledgements, means that one which
    matched nothing here can never remove a later, equal message.
    """

    def __init__(self, link: BrokerConnection, with_properties: bool) -> None:
        self.link = link
        self._with_properties = with_properties
        self._held: dict[int, list[tuple[int, int]]] = {}
        self._news: list[int] = []
        self._settled: set[int] = set()
        self._settled_earlier: set[int] = set()

    @property
    def has_news(self) -> bool:
        return bool(self._news or self.link.arrived)

    def settle(self, keys: Iterable[int]) -> None:
        self._news += keys

    def trim(self, arrived: list[tuple[int, Content]], owed: Mapping[int, Sized]) -> None:
        """`owed` must count every message among `arrived`."""
        held, due, self._news = self._held, self._news, []
        if len(self._settled) > REMEMBERED_KEYS:
            self._settled, self._settled_earlier = set(), self._settled
        self._settled.update(due)
        for packet_id, content in arrived:
            key = key_of(content, self._with_properties)
            held.setdefault(key, []).append((packet_id, content.qos))
            if key in self._settled or key in self._settled_earlier:
                due.append(key)
        for key in due:
            if (copies := held.get(key)) and (spare := len(copies) - len(owed.get(key, ()))) > 0:
                for copy in copies[:spare]:
                    self.link.acknowledge(*copy)
                del copies[:spare]
                if not copies:
                    del held[key]
        self.link.flush()
