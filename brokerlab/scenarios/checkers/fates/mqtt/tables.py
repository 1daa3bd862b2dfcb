"""A run's MQTT messages and deliveries as columns, for users' programs and built-in clients."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from brokerlab.formats import mqtt_keys
from brokerlab.formats.events import mqtt
from brokerlab.formats.events.clients import ClientStarted
from brokerlab.formats.events.messages import Foreign, Received
from brokerlab.scenarios.checkers.fates.mqtt.sessions import (
    SECOND,
    TRANSIT_NS,
    Connection,
    Session,
    built_in_connection,
)
from brokerlab.scenarios.checkers.fates.publishes import Publishes
from brokerlab.scenarios.history import NEVER, History, Ints, places

Bools = NDArray[np.bool_]
NOTHING: Ints = np.zeros(0, np.int64)

_UNANSWERED_NS = SECOND // 10
"""How long a QoS 0 publish is taken to need to reach its broker."""


def joined(parts: Iterable[Ints]) -> Ints:
    return np.concatenate([NOTHING, *parts])


def _spreads_clients(history: History) -> bool:
    """Whether a publisher and a subscriber can be on different brokers at one time."""
    cluster = history.scenario.get("cluster") or {}
    has_primary = (cluster.get("mode"), cluster.get("policy")) == ("sdc", "primary")
    return len(history.brokers) > 1 and not has_primary


class Messages:
    """A row for each of `Publishes`. One that was sent again is described by its last PUBLISH."""

    def __init__(self, history: History, publishes: Publishes, sessions: list[Session]) -> None:
        count = len(publishes.sent)
        self.sent, self.resent = publishes.sent, publishes.sent.copy()
        self.lag_ns = TRANSIT_NS if _spreads_clients(history) else 0
        """How long after its confirm a message may reach a subscriber's broker."""
        self.is_confirmed: Bools = publishes.confirmed < NEVER
        self.names = {
            mqtt_keys.topic_hash(event.name.encode()): event.name
            for event in history.events(mqtt.MqttTopic)
        }
        """Each topic by its hash."""
        self.topic, self.key, self.connection = (np.full(count, -1) for _ in range(3))
        self.position, self.expiry_s = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.size, self.header_size = np.zeros(count, np.int64), np.zeros(count, np.int32)
        self.qos, self.flags = np.ones(count, np.int8), np.zeros(count, np.int8)
        self._add_built_in(history, publishes)
        self._add_tapped(history, publishes)

        self.lane: Ints = self.connection * 2 + (self.qos == 2)
        """A broker routes the messages of one lane in order. QoS 2 waits for its PUBREL."""
        self.is_routable: Bools = (self.topic >= 0) & (self.flags & mqtt.DENIED == 0)
        self.is_routable &= self.is_confirmed | (publishes.refused == NEVER)
        self.routed_by = np.where(self.qos, publishes.confirmed, self.sent + _UNANSWERED_NS)
        """The latest time at which the broker can have routed it."""
        ends = {each.number: each.ended for session in sessions for each in session.connections}
        for row in np.flatnonzero(self.routed_by == NEVER).tolist():
            ended = ends.get(int(self.connection[row]), int(self.resent[row]))
            self.routed_by[row] = min(ended + TRANSIT_NS, NEVER)
        self._by_key = np.lexsort((self.sent, self.key))
        self._keys = self.key[self._by_key]

    def _add_built_in(self, history: History, publishes: Publishes) -> None:
        for client in history.events(ClientStarted):
            if client.wire or client.role != "publisher":
                continue
            rows, topic = publishes.messages_of(client.client), client.queue.encode()
            seqs, hashed = np.arange(rows.stop - rows.start), mqtt_keys.topic_hash(topic)
            self.names[hashed] = client.queue
            self.topic[rows] = np.where(self.sent[rows] < NEVER, hashed, -1)
            self.key[rows] = mqtt_keys.built_in_key(hashed, client.client, seqs)
            self.connection[rows], self.position[rows] = -2 - client.client, seqs
            self.size[rows], self.header_size[rows] = client.size, len(topic)
            self.qos[rows] = client.confirming

    def _add_tapped(self, history: History, publishes: Publishes) -> None:
        table = history.columns(mqtt.MqttPublished)
        rows, known = publishes.rows(table)
        backwards = np.flatnonzero(known)[::-1]
        rows, lasts = np.unique(rows[backwards], return_index=True)
        last = backwards[lasts]
        self.resent[rows] = table["t"][last]
        for name in set(mqtt.MqttPublished.column_names()) - {"publisher", "seq"}:
            getattr(self, name)[rows] = table[name][last]

    def with_keys(self, keys: Ints) -> tuple[Ints, Ints]:
        """For each key: how many messages have it, and the first of them, or -1."""
        first, after = (np.searchsorted(self._keys, keys, side) for side in ("left", "right"))
        found = after > first
        rows = np.full(len(keys), -1)
        rows[found] = self._by_key[first[found]]
        return after - first, rows

    def latest(self, key: int, t: int) -> int:
        """The last message with this key that was sent before `t`. There must be one."""
        first, after = (np.searchsorted(self._keys, key, side) for side in ("left", "right"))
        rows = self._by_key[first:after]
        return int(rows[max(bisect_right(rows, t, key=self.sent.__getitem__) - 1, 0)])


class Arrivals:
    """A row for each delivery, in the order in which each connection got them."""

    def __init__(self, history: History, messages: Messages, sessions: list[Session]) -> None:
        parts = [history.columns(mqtt.MqttDelivered), *_built_in_deliveries(history)]
        names = "t", *mqtt.MqttDelivered.column_names()
        connections, positions = (joined(p[n] for p in parts) for n in ("connection", "position"))
        order = np.lexsort((positions, connections))
        table = {name: joined(part[name] for part in parts)[order] for name in names}
        self.t, self.consumer, self.connection = table["t"], table["consumer"], table["connection"]
        self.key, self.qos, self.flags = table["key"], table["qos"], table["flags"]
        self.packet_id = table["packet_id"]
        waits = table["settled_us"]
        self.settled = np.where(waits < 0, NEVER, self.t + 1000 * waits)
        alike, self.first_row = messages.with_keys(self.key)
        self.is_unique: Bools = alike == 1
        """Whether one message only has its topic and body. That is then `first_row`."""
        self.reuses_id: Bools = np.zeros(len(self.t), np.bool_)
        """Whether it came at QoS 2 under the id of another message that was never released."""
        for session in sessions:
            self._release(session)

    def _release(self, session: Session) -> None:
        """A client hands a QoS 2 message over on its PUBREL, which a resumed session repeats."""
        for place, (connection, successor) in enumerate(pairwise(session.connections)):
            own = self.on(connection.number)
            is_held = (self.flags[own] & mqtt.ACCEPTED > 0) & (self.settled[own] == NEVER)
            if not is_held.any():
                continue
            rest = session.connections[place + 1 :]
            # The drain may ask several brokers.
            if all(each.erased for each in (rest if successor.login.drain else rest[:1])):
                continue
            later = [each for each in rest if not each.login.drain]
            # After a fault, the broker that has the session may know nothing of the id.
            shows_release = connection.struck and any(map(self._was_served, later))
            released = set[int]().union(*(each.released for each in later))
            for held in (own.start + np.flatnonzero(is_held)).tolist():
                if shows_release and self.packet_id[held] not in released:
                    self._mark_reuse(held, later)
                else:
                    self.settled[held] = successor.opened

    def _was_served(self, connection: Connection) -> bool:
        """Whether it lasted beyond the PUBRELs that follow a CONNACK."""
        own = self.on(connection.number)
        has_answered = ((self.settled[own] < NEVER) & (self.qos[own] > 0)).any()
        return bool(has_answered) or connection.served_until > connection.opened

    def _mark_reuse(self, held: int, later: list[Connection]) -> None:
        for connection in later:
            own = self.on(connection.number)
            same_id = (self.packet_id[own] == self.packet_id[held]) & (self.qos[own] == 2)
            if same_id.any():
                first = own.start + int(same_id.argmax())
                self.reuses_id[first] = self.key[first] != self.key[held]
                return

    def on(self, connection: int) -> slice:
        return slice(*np.searchsorted(self.connection, [connection, connection + 1]))

    def of(self, session: Session) -> Ints:
        blocks = (self.on(each.number) for each in session.connections)
        return joined(np.arange(block.start, block.stop) for block in blocks)


def _built_in_deliveries(history: History) -> Iterator[dict[str, Ints]]:
    """With the columns of `MqttDelivered`. A built-in consumer acknowledges at once."""
    received, foreign = history.columns(Received), history.columns(Foreign)
    named, others = places(received["consumer"]), places(foreign["consumer"])
    for session in history.events(mqtt.MqttSessionMade):
        if not (client := history.clients.get(session.consumer)) or not client.connected:
            continue
        own, topic = named.get(client.number, NOTHING), mqtt_keys.topic_hash(session.topic.encode())
        other = others.get(client.number, NOTHING)
        times = joined([received["t"][own], foreign["t"][other]])
        keys = mqtt_keys.built_in_key(topic, received["publisher"][own], received["seq"][own])
        starts = [each.started or each.t for each in client.connected[1:]]
        order, zeros = np.argsort(times, kind="stable"), np.zeros_like(times)
        yield {
            "t": times[order],
            "consumer": zeros + client.number,
            "connection": built_in_connection(client.number, np.searchsorted(starts, times[order])),
            "position": np.arange(len(times)),
            "key": joined([keys, topic ^ foreign["checksum"][other]])[order],
            "qos": zeros + min(session.qos, 1),
            **dict.fromkeys(("flags", "packet_id", "settled_us"), zeros),
        }
