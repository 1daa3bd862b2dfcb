"""A running cluster, with ways to reach one broker through the virtual IP and to read its copy."""

import base64
import contextlib
import itertools
import json
import reprlib
import time
import warnings
from http.client import HTTPConnection

import pika

import brokerlab
from brokerlab.brokers import installs

GUEST = {"user": "limited", "password": "secret"}
IDLE_MS = 2500
DEFINITIONS = {
    "users": [{"name": name, "password": "secret", "tags": []} for name in ("limited", "moving")],
    "vhosts": [
        {"name": "/"},
        {"name": "other"},
        {"name": "safe", "metadata": {"default_queue_type": "quorum"}},
    ],
    "permissions": [
        {"user": "limited", "vhost": "/", "configure": "^open", "write": "^open", "read": ".*"},
        {"user": "limited", "vhost": "other", "configure": ".*", "write": ".*", "read": ".*"},
        {"user": "moving", "vhost": "/", "configure": "^open", "write": "^open", "read": ".*"},
    ],
    "topic_permissions": [
        {"user": "limited", "vhost": "/", "exchange": "open-topic", "write": "^ok", "read": ".*"}
    ],
    "policies": [
        {
            "vhost": "/",
            "name": name,
            "pattern": f"^{name}",
            "apply-to": "queues",
            "definition": rule,
        }
        for name, rule in {"idle": {"expires": IDLE_MS}, "short": {"max-length": 2}}.items()
    ],
    "exchanges": [{"name": "seeded", "vhost": "/", "type": "fanout", "durable": True}],
    "queues": [
        {"name": "seeded", "vhost": "/", "durable": True},
        {"name": "matched", "vhost": "/", "durable": True},
        {"name": "log", "vhost": "/", "durable": True, "arguments": {"x-queue-type": "stream"}},
    ],
    "bindings": [
        {"source": source, "vhost": "/", "destination": queue, "destination_type": "queue"} | more
        for source, queue, more in [
            ("seeded", "seeded", {}),
            ("amq.match", "matched", {"arguments": {"x-match": "all", "n": 1}}),
        ]
    ],
}
_names = itertools.count()


@contextlib.contextmanager
def running(folder, brokers, oldest=False, **settings):
    definitions = folder / "definitions.json"
    definitions.write_text(json.dumps(DEFINITIONS))
    if oldest:
        settings["rabbitmq"] = installs.installed()[-1].home
    topology = brokerlab.star(clients=2, brokers=brokers)
    # Patient probes: these tests evict brokers themselves, on a machine that may be busy.
    probes = {"silent_after": "3s", "frozen_after": "10s", "rise": "50ms", "max_rise": "50ms"}
    settings = {"policy": "round-robin", "probes": probes, "definitions": definitions} | settings
    with brokerlab.Lab(topology, folder=folder / "run", **settings) as lab:
        yield Rig(lab)


class Rig:
    def __init__(self, lab):
        self.lab = lab
        self.brokers = lab.topology.brokers
        self._open = []
        self.since = time.monotonic_ns()

    def name(self, stem="q"):
        return f"{stem}{next(_names)}"

    def _connect(self, url, host="h1", user=None, password=None, vhost="/"):
        parameters = pika.URLParameters(url)
        parameters.heartbeat, parameters.virtual_host = 0, vhost
        if user:
            parameters.credentials = pika.PlainCredentials(user, password)
        with self.lab.inside(host), warnings.catch_warnings(action="ignore"):
            return pika.BlockingConnection(parameters)

    def connect(self, broker=None, **login):
        """A connection through the virtual IP that the policy has put on `broker`.

        The policy passes a broker over for as long as its listener lags.
        """

        def placed():
            connection = self._connect(self.lab.url, **login)
            if broker in (None, broker_of(connection)):
                return connection
            return connection.close()

        self._open.append(self.lab.wait_until(placed, f"a connection to {broker}"))
        return self._open[-1]

    def channel(self, broker=None, confirm=True, **login):
        channel = self.connect(broker, **login).channel()
        if confirm:
            channel.confirm_delivery()
        return channel

    def direct(self, broker, **login):
        return self._connect(self.lab.broker_urls[broker], **login)

    def manage(self, broker, method, path, body=None):
        """A request to one broker's management API."""
        login = base64.b64encode(f"{self.lab.login.user}:{self.lab.login.password}".encode())
        headers = {"authorization": b"Basic " + login, "content-type": "application/json"}
        with (
            self.lab.inside(broker),
            contextlib.closing(HTTPConnection("127.0.0.1", 15672)) as http,
        ):
            http.request(method, f"/api/{path}", body and json.dumps(body), headers)
            answer = (response := http.getresponse()).read()
        assert response.status < 300, answer
        return answer and json.loads(answer)

    def read(self, broker, queue, **login):
        """A copy as (method, properties, body), or None if it has no such queue."""
        with self.direct(broker, **login) as connection:
            channel, found = connection.channel(), []
            try:
                while (got := channel.basic_get(queue))[0]:
                    found.append(got)
            except pika.exceptions.ChannelClosedByBroker as refusal:
                return {404: None, 405: "locked"}[refusal.reply_code]
        return found

    def depth(self, broker, queue):
        with self.direct(broker) as connection:
            return connection.channel().queue_declare(queue, passive=True).method.message_count

    def total(self, broker, queue):
        """A classic queue's messages, held or not. Asking does not count as using it."""
        path = f"queues/%2F/{queue}?disable_stats=true&enable_queue_totals=true"
        return self.manage(broker, "GET", path)["messages"]

    def bodies(self, queue, **login):
        """Each serving broker's copy, once the listeners are idle."""
        self.lab.settle()
        copies = {broker: self.read(broker, queue, **login) for broker in self.lab.serving()}
        return {
            broker: [body for *_, body in found] if isinstance(found, list) else found
            for broker, found in copies.items()
        }

    def everywhere(self, queue, expected, **login):
        copies = self.bodies(queue, **login)
        assert copies == dict.fromkeys(self.lab.serving(), expected), reprlib.repr(copies)
        well = len(self.brokers) - sum(not fault.healed for fault in self.lab.faults)
        assert len(copies) >= well, [*self.events("broker-evicted"), *self.events("listener-state")]

    def events(self, kind):
        return [event for event in self.lab.journal.seen(kind) if event["t"] > self.since]

    def warned(self, words):
        def said():
            return [e for e in self.lab.journal.seen("warning") if words in e["text"]]

        return self.lab.wait_until(said, f"a warning with {words!r}")

    def fail(self, do, target):
        """Apply a fault and wait until its broker is evicted."""
        start = time.monotonic_ns()
        fault = self.lab.inject(do, target)
        self.lab.wait_for("broker-evicted", after=start, broker=target.removeprefix("listener-of:"))
        return fault

    def heal(self, fault):
        fault.heal()
        self.wait_serving()

    def wait_serving(self):
        self.lab.wait_until(lambda: len(self.lab.serving()) == len(self.brokers), "all brokers", 90)

    def roles(self):
        """Under `primary`: a channel, the broker that it is on, and the other broker."""
        channel = self.channel()
        primary = broker_of(channel.connection)
        [standby] = set(self.brokers) - {primary}
        return channel, primary, standby

    def await_rejoin(self, broker, words):
        """Wait until a copy is found to differ, and is whole again."""
        said = self.lab.wait_until(
            lambda: [e for e in self.events("listener-state") if words in e["reason"]], words
        )
        assert said[0]["broker"] == broker
        self.since = self.lab.wait_for("broker-serving", after=said[0]["t"], broker=broker)["t"]

    @contextlib.contextmanager
    def test(self):
        """Afterwards no listener may have fallen out of sync unless its broker was struck."""
        self.since, faults = time.monotonic_ns(), len(self.lab.faults)
        try:
            yield self
        finally:
            while self._open:
                with contextlib.suppress(pika.exceptions.AMQPError, OSError):
                    self._open.pop().close()
            for fault in self.lab.faults[faults:]:
                fault.heal()
            self.wait_serving()
        self.lab.settle()
        if len(self.lab.faults) == faults:
            assert not self.events("listener-state")


def broker_of(connection):
    return connection._impl.server_properties["cluster_name"]


def deliveries(channel, queue, count, **options):
    """Consume until `count` messages have come, and leave the consumer in place."""
    got = []
    channel.basic_consume(
        queue, lambda _, method, props, body: got.append((method, body)), **options
    )
    wait(channel, lambda: len(got) >= count)
    return got


def wait(channel, condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        channel.connection.process_data_events(0.01)


def sync(channel):
    """Return once the broker has handled all that was sent on this channel."""
    channel.exchange_declare("amq.direct", passive=True)


def fill(channel, queue, bodies, **arguments):
    channel.queue_declare(queue, durable=True, arguments=arguments)
    for body in bodies:
        channel.basic_publish("", queue, body)


def numbers(*bounds):
    return [b"%d" % number for number in range(*bounds)]
