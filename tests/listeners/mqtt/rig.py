"""Running Mosquitto brokers, and paho clients that reach a chosen one through the virtual IP."""

import contextlib
import itertools
import select
import socket
import time

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import brokerlab
from brokerlab.brokers import mosquitto
from brokerlab.brokers.definitions import Login

V3, V5 = paho.MQTTv311, paho.MQTTv5
LIMITED = Login("limited", "secret")
ACL = "user limited\ntopic readwrite open/#\ntopic read notices/#\npattern write own/%c/#\n"
_names = itertools.count()


def name(stem="t"):
    return f"{stem}{next(_names)}"


def properties(kind, **values):
    made = Properties(getattr(PacketTypes, kind))
    for key, value in values.items():
        setattr(made, key, value)
    return made


def await_hang_up(tcp):
    """Returns once the broker has closed, and so has handled all that it was sent."""
    tcp.settimeout(30)
    with contextlib.suppress(ConnectionResetError):
        while tcp.recv(1 << 16):
            pass


@contextlib.contextmanager
def running(folder, brokers, **settings):
    (folder / "passwords").write_text(mosquitto.password_entry(LIMITED))
    (folder / "acl").write_text(ACL)
    # Patient probes: these tests evict brokers themselves, on a machine that may be busy.
    probes = {"silent_after": "3s", "frozen_after": "10s", "rise": "50ms", "max_rise": "50ms"}
    files = {"password_file": folder / "passwords", "acl_file": folder / "acl"}
    settings = {"broker": "mosquitto", "policy": "round-robin", "probes": probes} | files | settings
    topology = brokerlab.star(clients=2, brokers=brokers)
    with brokerlab.Lab(topology, folder=folder / "run", **settings) as lab:
        yield Rig(lab)


class Client(paho.Client):
    """Driven by the rig, on a socket that is already connected. It never reconnects by itself."""

    def __init__(self, rig, tcp, client_id, version, keep, **options):
        clean = {} if version == V5 else {"clean_session": not keep}
        super().__init__(
            paho.CallbackAPIVersion.VERSION2, client_id, protocol=version, **clean, **options
        )
        self.rig, self.tcp, self.got, self.answers = rig, tcp, [], {}
        self.connack, self.ended = None, False
        self.on_message = lambda _, __, message: self.got.append(message)
        self.on_connect = lambda _, __, flags, code, ___: setattr(self, "connack", (flags, code))
        self.on_disconnect = lambda *_: setattr(self, "ended", True)
        self.on_publish = self.on_subscribe = self.on_unsubscribe = self._answered

    def _create_socket(self):
        return self.tcp

    def _answered(self, _, __, packet_id, code, ___):
        self.answers[packet_id] = code

    @property
    def resumed(self):
        return self.connack[0].session_present

    def _await(self, packet_id):
        self.rig.until(lambda: packet_id in self.answers, "an answer")
        return self.answers.pop(packet_id)

    def send(self, topic, payload, qos=1, **more):
        return self._await(self.publish(topic, payload, qos, **more).mid)

    def listen(self, topic, qos=2, **more):
        self._await(self.subscribe(topic, qos, **more)[1])
        return self

    def stop_listening(self, topic):
        self._await(self.unsubscribe(topic)[1])

    def rest(self):
        """The payloads so far, once the cluster is quiet, and forgets them."""
        self.rig.quiet()
        got, self.got = self.got, []
        return [message.payload.decode() for message in got]

    def leave(self, **more):
        if self.ended:
            return
        with self.tcp.dup() as tcp:  # paho closes its own as soon as it has written
            self.disconnect(**more)
            self.rig.until(lambda: self.ended, "the goodbye")
            await_hang_up(tcp)

    def die(self):
        self.ended = True
        with self.tcp:
            with contextlib.suppress(OSError):  # the broker may have been first
                self.tcp.shutdown(socket.SHUT_WR)
            await_hang_up(self.tcp)


class Clients:
    """paho clients that run while a test waits. A subclass has `socket`, `settle`, `wait_until`."""

    def __init__(self, login):
        self.login, self.clients = login, []

    def until(self, condition, what="a condition", timeout_s=30):
        def step():
            self.clients = [each for each in self.clients if not each.ended]
            for _ in range(200):
                live = {each.socket(): each for each in self.clients if not each.ended}
                live.pop(None, None)
                for client in live.values():
                    if client.want_write():
                        client.loop_write()
                if not (readable := select.select(list(live), [], [], 0.002)[0]):
                    break
                for tcp in readable:
                    live[tcp].loop_read()
                if condition():
                    return True
            return condition()

        return condition() or self.wait_until(step, what, timeout_s)

    def quiet(self):
        """Until every broker has all that clients sent, and every client all that is for it."""
        self.round_trip()
        self.settle()
        self.round_trip()

    def round_trip(self, clients=None):
        for _ in range(3):  # QoS 2 takes a second one, and its last answer a third
            live = [c for c in (self.clients if clients is None else clients) if c.is_connected()]
            asked = [(client, client.unsubscribe("none")[1]) for client in live]
            self.until(lambda asked=asked: all(c.ended or p in c.answers for c, p in asked))

    def connect(
        self,
        broker=None,
        client_id=None,
        *,
        version=V5,
        keep=0,
        login=None,
        will=None,
        keepalive=0,
        tcp=None,
        clean_start=None,
        unreleased=(),
        **options,
    ):
        """`keep` is the session's expiry; with one, a session that exists is resumed."""
        client_id = name("c") if client_id is None else client_id
        client = Client(self, tcp or self.socket(broker), client_id, version, keep, **options)
        login = login or self.login
        client.username_pw_set(login.user, login.password)
        if will:
            client.will_set(**will)
        terms = {}
        if version == V5:
            expiry = properties("CONNECT", SessionExpiryInterval=keep)
            terms = {"clean_start": clean_start or not keep, "properties": expiry}
        client.connect("unused", keepalive=keepalive, **terms)
        client._in_messages.update(unreleased)
        self.clients.append(client)
        self.until(lambda: client.connack, "a CONNACK")
        return client

    def reset(self):
        for client in self.clients:
            if client.is_connected():
                client.disconnect()
        self.abandon_clients()

    def abandon_clients(self):
        for client in self.clients:
            client.tcp.close()
        self.clients = []


class Rig(Clients):
    def __init__(self, lab):
        super().__init__(lab.login)
        self.lab, self.brokers = lab, lab.topology.brokers
        self.settle, self.wait_until = lab.settle, lab.wait_until
        self.since = time.monotonic_ns()
        self.expects_controller = True

    def socket(self, broker=None, host="h1"):
        """A connection through the virtual IP that the policy has put on `broker`."""
        deadline = time.monotonic() + 30  # one that has just joined may not be offered clients yet
        while time.monotonic() < deadline:
            since = time.monotonic_ns()
            with self.lab.inside(host):
                tcp = socket.create_connection((self.lab.address, mosquitto.PORT), 30)
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self.expects_controller:
                return tcp
            opened = self.lab.wait_for("connection-opened", after=since, port=tcp.getsockname()[1])
            if broker in (None, opened["broker"]):
                return tcp
            tcp.close()
        raise AssertionError(f"no connection was sent to {broker}")

    def fail(self, do, broker):
        fault = self.lab.inject(do, broker)
        self.until(lambda: self.lab.serving() == [b for b in self.brokers if b != broker])
        return fault

    def heal(self, fault):
        fault.heal()
        self.until(lambda: self.lab.serving() == self.brokers, "the rejoin")

    def warnings(self):
        return [e["text"] for e in self.lab.journal.seen("warning") if e["t"] > self.since]

    def divergences(self):
        """What comparison has found."""
        events = self.lab.journal.seen("listener-state")
        reasons = [event["reason"] for event in events if event["t"] > self.since]
        return [each for each in reasons if each.startswith(("it lacks", "it keeps", "it retains"))]

    def primary(self):
        with self.socket() as tcp:
            port = tcp.getsockname()[1]
        opened = self.lab.journal.seen("connection-opened")
        return [event["broker"] for event in opened if event["port"] == port][-1]

    def start_afresh(self):
        self.reset()
        self.since = time.monotonic_ns()
