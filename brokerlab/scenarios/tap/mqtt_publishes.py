"""Follows a program's MQTT publishes to their answers, across its reconnections.

A publish at QoS 1 is confirmed by its PUBACK. One at QoS 2 is confirmed by its PUBCOMP, since
Mosquitto routes it only on the PUBREL and client libraries report it only then.
"""

from typing import NamedTuple

from brokerlab.brokers.mosquitto_acl import Rules, allows
from brokerlab.formats import mqtt_keys, operations
from brokerlab.formats.events import mqtt
from brokerlab.protocols.mqtt import connection_state as packets
from brokerlab.protocols.mqtt.codec import Content
from brokerlab.scenarios.tap.client_identity import Job, Parting
from brokerlab.scenarios.tap.link import Link

_RESERVED_TOPICS = (b"$SYS", b"$share", b"$CONTROL/")
"""Mosquitto passes on no client's message to these."""


class _Unanswered(NamedTuple):
    name: tuple[int, int]
    key: int
    qos: int


class HostPublishes:
    """What the publishers of one host share."""

    def __init__(self, recorder: operations.Recorder, size_limit: int) -> None:
        self.size_limit = size_limit
        self.interrupted: dict[tuple[str, int], _Unanswered] = {}
        """By client id and packet id: those that the next connection may send again."""
        self._recorder = recorder
        self._topics: set[int] = set()

    def topic(self, name: bytes) -> int:
        hashed = mqtt_keys.topic_hash(name)
        if hashed not in self._topics:
            self._topics.add(hashed)
            self._recorder.events.write(mqtt.MqttTopic(name.decode()))
        return hashed


class PublishReader:
    """The publishes of one connection."""

    def __init__(
        self, host: HostPublishes, link: Link, number: int, client_id: str, writable: Rules | None
    ) -> None:
        self.position = 0
        self._host, self._link, self._recorder = host, link, link.recorder
        self._number, self._client_id, self._writable = number, client_id, writable
        self._unanswered: dict[int, _Unanswered] = {}

    def note(self, t: int, event: packets.Event) -> None:
        match event:
            case packets.Published():
                self._published(t, event.packet_id, event.content)
            case packets.Answered(packet_id, refused):
                if (each := self._unanswered.get(packet_id)) and (refused or each.qos == 1):
                    self._answered(t, packet_id, refused)
            case packets.Released(packet_id) if packet_id not in self._unanswered:
                if each := self._host.interrupted.pop((self._client_id, packet_id), None):
                    self._link.client(self._job(confirming=True), t)
                    self._unanswered[packet_id] = each
            case packets.Completed(packet_id, refused) if packet_id in self._unanswered:
                self._answered(t, packet_id, refused)

    def release(self, t: int, parting: Parting) -> None:
        for confirming in True, False:
            self._link.release(self._job(confirming), t, parting)

    def _job(self, confirming: bool) -> Job:
        """It takes up the publisher that had its client id or, if there is none, any other."""
        return Job("publisher", self._client_id or "(anonymous)", confirming, temporary=True)

    def ended(self) -> None:
        for packet_id, each in self._unanswered.items():
            self._host.interrupted[self._client_id, packet_id] = each

    def _published(self, t: int, packet_id: int, content: Content) -> None:
        topic, body, qos = content.topic, content.payload, content.qos
        client = self._link.client(self._job(confirming=bool(qos)), t, topic.decode())
        if not client:
            return
        key = mqtt_keys.key(topic, body)
        flags = content.retain * mqtt.RETAIN | self._is_denied(content) * mqtt.DENIED
        earlier = self._host.interrupted.pop((self._client_id, packet_id), None)
        if earlier and earlier.key == key:
            name, flags = earlier.name, flags | mqtt.REPEATED
        else:
            name = client.number, client.next_seq
            client.next_seq += 1
            self._recorder.sent(t, *name)
            self._recorder.digested(t, *name, operations.digest(body))
        self._recorder.add(
            mqtt.MqttPublished,
            *(t, *name, self._number, self.position, self._host.topic(topic), key, qos, flags),
            *(content.expiry_s, len(body), len(topic) + len(content.properties)),
        )
        self.position += 1
        if qos:
            self._unanswered[packet_id] = _Unanswered(name, key, qos)

    def _is_denied(self, content: Content) -> bool:
        """Before MQTT 5 a broker cannot say so, and acknowledges what it discards."""
        if content.topic.startswith(_RESERVED_TOPICS):
            return True
        if 0 < self._host.size_limit < len(content.payload):
            return True
        return self._writable is not None and not allows(self._writable, content.topic.decode())

    def _answered(self, t: int, packet_id: int, refused: bool) -> None:
        record = self._recorder.refused if refused else self._recorder.confirmed
        record(t, *self._unanswered.pop(packet_id).name)
