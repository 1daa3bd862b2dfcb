"""Seeded programs over the features of MQTT 3.1.1 and 5, run through paho on any broker.

A program draws its steps from its seed alone, so it takes the same ones wherever it runs. What it
notes of the answers and deliveries can then be compared.
"""

import random
from collections import defaultdict

from paho.mqtt.subscribeoptions import SubscribeOptions

from tests.listeners.mqtt.rig import LIMITED, V3, V5, properties

HOUR = 3600
ACTORS = "abcd"
WORKERS = "xy"
TOPICS = ("t/1", "t/2", "t/2/deep", "u")
FILTERS = ("t/1", "t/+", "t/#", "u", "+/2/+")


class Program:
    def __init__(self, rig, seed):
        self.rig, self.chance, self.name = rig, random.Random(seed), f"p{seed}"
        self.connected, self.holding = {}, set()
        self.versions = {actor: self.chance.choice([V3, V5]) for actor in ACTORS + WORKERS}
        self.notes = defaultdict(list)
        self.steps = []

    def _topic(self, tail):
        """The limited account may use only the first of the two roots."""
        return f"{'closed' if tail == 'u' else 'open'}/{self.name}/{tail}"

    def step(self):
        actor = self.chance.choice(ACTORS * 2 + WORKERS)
        if actor not in self.connected:
            action = self._connect
        elif actor in WORKERS:
            action = self._leave
        else:
            weights = {self._publish: 10, self._subscribe: 4, self._unsubscribe: 1}
            weights |= {self._acknowledge: 2, self._leave: 2, self._die: 1}
            [action] = self.chance.choices(list(weights), weights.values())
        self.steps.append((actor, action.__name__, action(actor)))
        self._take_notes()

    def _take_notes(self):
        self.rig.round_trip(self.connected.values())
        for actor, client in self.connected.items():
            for message in client.got:
                if actor in WORKERS:  # each broker picks a group's member by itself
                    if message.qos:  # at QoS 0, an absent member's share is dropped
                        self.notes["group"] = sorted([*self.notes["group"], message.payload[:20]])
                    continue
                terms = message.properties.json() if message.properties else {}
                expires = terms.pop("MessageExpiryInterval", 0) > 0
                # MQTT keeps the order only within one topic and QoS.
                self.notes[actor, message.topic, message.qos].append(
                    (message.payload[:20], len(message.payload), message.retain, terms, expires)
                )
                if actor in self.holding and message.qos:
                    client.unacknowledged.append(message)
            client.got = []

    def _connect(self, actor, last=False):
        chance, version = self.chance, self.versions[actor]
        is_plain = last or actor in WORKERS
        options = {"version": version, "keep": HOUR if is_plain or chance.random() < 0.85 else 0}
        if not is_plain:
            options["clean_start"] = chance.random() < 0.1
            if chance.random() < 0.4:
                topic, qos = self._topic(chance.choice(TOPICS)), chance.randrange(3)
                retain = chance.random() < 0.3
                options["will"] = {"topic": topic, "payload": "will", "qos": qos, "retain": retain}
        self.holding.discard(actor)
        if actor == "c" and not last:
            self.holding.add(actor)
        client = self.connected[actor] = self.rig.connect(
            None,
            f"{self.name}-{actor}",
            login=LIMITED if actor == "d" else None,
            manual_ack=actor in self.holding,
            **options,
        )
        client.unacknowledged = []
        self.notes[actor, "resumed"].append(client.resumed)
        if actor in WORKERS:
            client.listen(f"$share/g/{self._topic('t/#')}", 1)
        return options

    def _publish(self, actor):
        chance, client = self.chance, self.connected[actor]
        payload = chance.choice([b"same", b"", b"%d" % len(self.steps), b"%d" % len(self.steps)])
        payload += bytes(20_000 * (chance.random() < 0.05))
        terms = {}
        if self.versions[actor] == V5 and chance.random() < 0.5:
            known = {
                "UserProperty": [("n", str(len(self.steps)))],
                "CorrelationData": chance.randbytes(2),
                "ResponseTopic": "replies",
                "MessageExpiryInterval": HOUR,
                "TopicAlias": 1,
            }
            terms = dict(chance.sample(list(known.items()), 2))
        topic, qos, retain = chance.choice(TOPICS), chance.randrange(3), chance.random() < 0.25
        more = {"properties": properties("PUBLISH", **terms)} if terms else {}
        code = client.send(self._topic(topic), payload, qos, retain=retain, **more)
        self.notes[actor, "refused"].append(code.is_failure)
        return topic, payload[:20], qos, retain, terms

    def _subscribe(self, actor):
        chance, client = self.chance, self.connected[actor]
        # An unacknowledged QoS 2 delivery is in flight, and a failover may repeat it.
        topics, qos = chance.choice(FILTERS), chance.randrange(2 if actor == "c" else 3)
        if self.versions[actor] == V3:
            client.listen(self._topic(topics), qos)
            return topics, qos
        flags = chance.random() < 0.3, chance.random() < 0.3, chance.randrange(3)
        terms = {"SubscriptionIdentifier": chance.randint(1, 3)} if chance.random() < 0.4 else {}
        more = {"properties": properties("SUBSCRIBE", **terms)} if terms else {}
        client.listen(self._topic(topics), 0, options=SubscribeOptions(qos, *flags), **more)
        return topics, qos, flags, terms

    def _unsubscribe(self, actor):
        self.connected[actor].stop_listening(self._topic(topics := self.chance.choice(FILTERS)))
        return topics

    def _acknowledge(self, actor):
        """All on one topic, since brokers may send retained messages in any order."""
        client, topic = self.connected[actor], self._topic(self.chance.choice(TOPICS))
        for message in [each for each in client.unacknowledged if each.topic == topic]:
            client.ack(message.mid, 1)
            client.unacknowledged.remove(message)
        return topic

    def _leave(self, actor):
        self.connected.pop(actor).leave()

    def _die(self, actor):
        self.connected.pop(actor).die()

    def disconnect(self):
        for actor in list(self.connected):
            self._leave(actor)

    def forget_connections(self):
        self.connected = {}

    def finish(self):
        """Note what is left for each session, that its filters still hold, and what is retained."""
        self.disconnect()
        publisher = self.rig.connect()
        for topic in TOPICS:
            publisher.send(self._topic(topic), "last", 2)
        for actor in ACTORS + WORKERS:
            self._connect(actor, last=True)
        self._take_notes()
        self.disconnect()
        self.versions["retained"], self.connected["retained"] = V5, publisher
        publisher.listen(f"+/{self.name}/#")
        self._take_notes()
        self.disconnect()
        return {key: notes for key, notes in self.notes.items() if notes}
