"""Writes the history of an MQTT run from packets, through the real tap. Times are milliseconds."""

from itertools import count

from brokerlab.formats import mqtt_keys
from brokerlab.formats.events import mqtt
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.messages import Drained
from brokerlab.formats.events.run import FaultInjected, RunStarted
from brokerlab.formats.operations import Recorder
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.tcp import BROKER, CLIENT
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import History
from brokerlab.scenarios.tap.link import Link, TappedHost
from brokerlab.scenarios.tap.mqtt import MqttTap
from brokerlab.scenarios.tap.plan import TapPlan


class Wire:
    """Every packet takes a millisecond."""

    def __init__(self, folder, brokers=1, acl=None, **limits):
        self.folder, self.ms = folder, 1000
        self.log = EventLog(folder / "history.jsonl", "test")
        self.recorder = Recorder(self.log)
        nodes = {"h1": "client", **{f"b{n + 1}": "broker" for n in range(brokers)}}
        self.log.write(RunStarted({}, [], nodes, [], {}), 0)
        self.log.write(mqtt.MqttLimits(**limits), 0)
        if acl:
            (folder / "acl").write_text(acl)
        plan = TapPlan(
            **dict.fromkeys(("history", "name", "host", "interface", "address", "protocol"), ""),
            port=0,
            servers={},
            client_numbers=(1, 100),
            acl_file=acl and str(folder / "acl"),
        )
        self.host = TappedHost("h1", range(1, 100), self.recorder)
        self.tap = MqttTap(self.host, plan)
        self._links, self._drains = [], count(1)

    def tick(self, ms=1):
        self.ms += ms
        return self.ms * 10**6

    def connect(self, client_id="", expiry_s=0, resumed=False, clean=None, user=None):
        return self.begin_login(client_id, expiry_s, clean, user).accept(resumed)

    def begin_login(self, client_id, expiry_s=0, clean=None, user=None):
        link = Link(self.host, self.tick(), "", self.tap)
        self._links.append(link)
        connection = Connection(self, link)
        clean = not expiry_s if clean is None else clean
        login = codec.Login(client_id.encode(), user, user and b"hunter2")
        connection.send(codec.connect(codec.Connect(login, clean=clean, expiry_s=expiry_s)))
        return connection

    def fault(self, target="b1", do="kill"):
        self.log.write(FaultInjected(0, do, target, self.tick()), self.ms * 10**6)

    def drain(self, client_id, *bodies, resumed=True, topic=b"t"):
        number, t = next(self._drains), self.tick()
        self.log.write(mqtt.MqttConnected(number, client_id, t, False, 9, resumed, drain=True), t)
        for position, body in enumerate(bodies):
            row = 0, number, position, mqtt_keys.key(topic, body), 1, 0, position + 1, 0
            self.recorder.add(mqtt.MqttDelivered, self.tick(), *row)
        self.log.write(mqtt.MqttEnded(number, mqtt.Ending.AGREED, self.tick(), 9), self.tick())

    def fates(self):
        """The count of each fate. Afterwards `ledger` has the rest."""
        for link in self._links:
            link.hung_up(self.tick())
        self.recorder.flush()
        self.log.write(Drained(["all"], 1), self.tick())
        self.ledger = Ledger(History.read(self.folder))
        found = [Fate(fate).key for fate in self.ledger.debts.fate]
        return {name: found.count(name) for name in found}


class Connection:
    def __init__(self, wire, link):
        self.wire, self.link, self.ids = wire, link, count(1)

    def send(self, data):
        self.link.received(self.wire.tick(), CLIENT, data)

    def get(self, data):
        self.link.received(self.wire.tick(), BROKER, data)

    def accept(self, resumed=False):
        self.get(bytes([0x20, 3, resumed, 0, 0]))
        return self

    def ask(self, topics, qos=1, options=0):
        """Send a SUBSCRIBE, and return its SUBACK."""
        number = next(self.ids)
        self.send(codec.subscribe(codec.Subscription(topics.encode(), qos | options), number))
        return bytes([0x90, 4, 0, number, 0, qos])

    def subscribe(self, topics, qos=1, options=0):
        self.get(self.ask(topics, qos, options))
        return self

    def unsubscribe(self, topics):
        number = next(self.ids)
        self.send(codec.unsubscribe([topics.encode()], number))
        self.get(bytes([0xB0, 4, 0, number, 0, 0]))

    def start(self, body, topic=b"t", qos=1, **terms):
        """Send a PUBLISH, and return its packet id."""
        number = next(self.ids)
        self.send(codec.publish(codec.Content(topic, body, qos, **terms), number))
        return number

    def publish(self, *bodies, qos=1, **terms):
        for body in bodies:
            number = self.start(body, qos=qos, **terms)
            if qos:
                self.get(codec.answer(codec.PUBACK, number))

    def receive(self, *bodies, topic=b"t", qos=1, acks=True, again=None, **terms):
        """`again` is the packet id of the delivery that the broker marks this a repeat of."""
        for body in bodies:
            number = again or next(self.ids)
            packet = codec.publish(codec.Content(topic, body, qos, **terms), number)
            self.get(bytes([packet[0] | codec.DUP * bool(again)]) + packet[1:])
            if qos and acks:
                self.send(codec.answer(codec.PUBACK if qos == 1 else codec.PUBREC, number))
        return number

    def release(self, number):
        self.get(codec.answer(codec.PUBREL, number))
        self.send(codec.answer(codec.PUBCOMP, number))

    def leave(self):
        self.send(codec.disconnect())
        self.link.hung_up(self.wire.tick())
        self.link.closed(self.wire.tick(), in_order=True)

    def break_off(self):
        self.link.closed(self.wire.tick(), in_order=False)
