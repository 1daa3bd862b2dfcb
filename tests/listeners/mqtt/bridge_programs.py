"""Seeded programs for an edge Mosquitto that has bridges to a hub: one broker, or the cluster.

The seed draws each bridge's settings, and what clients on both sides do. After every step, markers
cross the bridge until nothing is under way, so the outcome depends on the seed alone.
"""

import contextlib
import itertools
import random
from collections import defaultdict

from tests.listeners.mqtt.pair import Broker, Plain
from tests.listeners.mqtt.programs import HOUR
from tests.listeners.mqtt.rig import V3, V5, properties

VERSIONS = ("mqttv31", "mqttv311", "mqttv50")
DIRECTIONS = ("in", "out", "both")
SIDES = ("edge", "hub")


class BridgeProgram:
    def __init__(self, hub, address, port, seed, folder, enter=contextlib.nullcontext):
        self.chance, self.name = random.Random(seed), f"bridge{seed}"
        self.notes, self.steps = defaultdict(list), []
        self.config = "".join(self._bridge(v, f"{address}:{port}", hub.login) for v in VERSIONS)
        with enter():
            self.edge = Plain(Broker(folder, "127.0.0.1", more=self.config), enter)
        self.rigs = {"edge": self.edge, "hub": hub}
        self.versions = {side: self.chance.choice([V3, V5]) for side in SIDES}
        self.readers, self.writers = {}, {}
        self._markers = itertools.count()

    def _bridge(self, version, address, login):
        lines = [
            f"connection {version}",
            f"address {address}",
            f"bridge_protocol_version {version}",
            f"remote_clientid {self.name}-{version}",
            f"remote_username {login.user}",
            f"remote_password {login.password}",
            "restart_timeout 1 1",
            f"topic markers/{self.name}/{version} both 2",
        ]
        for direction in DIRECTIONS:
            prefixes = (f"{self._root(side)}/{version}/" for side in SIDES)
            qos = self.chance.randrange(3)
            lines.append(f"topic {direction}/# {direction} {qos} {' '.join(prefixes)}")
        return "".join(f"{line}\n" for line in lines)

    def _root(self, side):
        return f"{self.name}/{side}"

    def start(self):
        for side in SIDES:
            self._connect_writer(side)
        self.cross()
        for side in SIDES:
            self._come_or_go(side)
            self.readers[side].listen(f"{self._root(side)}/#")

    def _connect_writer(self, side):
        writer = self.rigs[side].connect(None, f"{self.name}-writer", keep=HOUR)
        self.writers[side] = writer.listen(f"markers/{self.name}/#")

    def cross(self):
        """The first two markers follow the messages, and the third their acknowledgements."""
        for near, far in SIDES, SIDES[::-1], SIDES:
            marker, got = b"%d" % next(self._markers), self.writers[far].got
            for version in VERSIONS:
                self.writers[near].send(f"markers/{self.name}/{version}", marker, 2)
            self.rigs[far].until(
                lambda m=marker, g=got: len({e.topic for e in g if e.payload == m}) == len(VERSIONS)
            )
            got.clear()

    def step(self):
        """Each topic has one writer and one QoS in a step, since only then is its order certain."""
        chance = self.chance
        for side in SIDES:
            action = chance.choice([self._come_or_go, self._subscribe, None, None])
            if action:
                self.steps.append((side, action.__name__, action(side)))
                self._take_notes()
        for version, direction in itertools.product(VERSIONS, DIRECTIONS):
            side = chance.choice(SIDES)
            topic = f"{self._root(side)}/{version}/{direction}/{chance.randrange(2)}"
            self.steps.append((side, topic, self._publish(side, topic, chance.randrange(3))))
        self.cross()
        self._take_notes()

    def _publish(self, side, topic, qos):
        chance, sent = self.chance, []
        for _ in range(chance.randrange(4)):
            payload = chance.choice([b"same", b"", b"%d" % len(self.steps), bytes(20_000)])
            retain = chance.random() < 0.25
            terms = chance.choice([{}, {"UserProperty": [("n", str(len(self.steps)))]}])
            more = {"properties": properties("PUBLISH", **terms)} if terms else {}
            self.writers[side].send(topic, payload, qos, retain=retain, **more)
            sent.append((payload[:20], qos, retain, terms))
        return sent

    def _come_or_go(self, side):
        if side in self.readers:
            self.readers.pop(side).leave()
            return
        options = {"version": self.versions[side], "keep": HOUR}
        self.readers[side] = self.rigs[side].connect(None, f"{self.name}-reader", **options)
        self.notes[side, "resumed"].append(self.readers[side].resumed)

    def _subscribe(self, side):
        qos = self.chance.randrange(3)
        if side in self.readers:
            self.readers[side].listen(f"{self._root(side)}/#", qos)
        return qos

    def _take_notes(self):
        for side, reader in self.readers.items():
            self.rigs[side].round_trip([reader])
            for message in reader.got:
                terms = message.properties.json() if message.properties else {}
                self.notes[side, message.topic, message.qos].append(
                    (message.payload[:20], len(message.payload), message.retain, terms)
                )
            reader.got = []

    def lose_hub(self):
        """The hub has failed over, or is a plain broker that is made to drop all connections."""
        reader, hub = self.readers.pop("hub", None), self.rigs["hub"]
        if isinstance(hub, Plain):
            for client in filter(None, [reader, self.writers["hub"]]):
                client.leave()
            for version in VERSIONS:
                hub.connect(None, f"{self.name}-{version}", keep=HOUR, manual_ack=True).leave()
        self._connect_writer("hub")

    def regain_hub(self):
        """Returns once the bridges are back, and have sent their retained messages again."""
        self.cross()
        self._take_notes()

    def finish(self):
        """Note what is left for each reader, and what each side retains."""
        for side in SIDES:
            if side not in self.readers:
                self._come_or_go(side)
            self._take_notes()
            self.readers[side].listen(f"{self._root(side)}/#")
            self._take_notes()
        return dict(self.notes)

    def close(self):
        self.edge.reset()
        self.edge.broker.close()
