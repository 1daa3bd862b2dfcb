"""Real Mosquitto brokers and real replicas on loopback, with a TCP relay in place of the switch.

A test decides when a replica adopts, loads, merges or is compared, which a lab decides by itself.
"""

import asyncio
import contextlib
import itertools
import signal
import socket
import subprocess
import threading
import time
from ipaddress import IPv4Address
from types import SimpleNamespace

from brokerlab.brokers import mosquitto
from brokerlab.brokers.definitions import Login
from brokerlab.listeners.mqtt.replica import MqttReplica
from brokerlab.listeners.mqtt.retained_order import RetainedOrder
from brokerlab.listeners.replay import Replay
from brokerlab.listeners.replica import Diverged, ReplicaContext
from brokerlab.listeners.spool import Spool
from brokerlab.protocols.tcp import BROKER, CLIENT
from tests.listeners.mqtt.rig import ACL, LIMITED, Clients

LISTENER = Login("listener", "its own")
APP = Login("app", "secret")
GUIDE_ACL = "user listener\ntopic readwrite #\n"


def wait_until(condition, what="a condition", timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.002)
    return found


class Broker:
    """It saves only when it is told to, or stops in good order."""

    def __init__(self, folder, address, port=0, more="", **settings):
        # Bound and not listening, this keeps the port from all but Mosquitto, also in a restart.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind((address, port))
        self.folder, self.address, self.port = folder, *self._reserved.getsockname()
        folder.mkdir()
        self.set_logins(LISTENER, APP, LIMITED)
        (folder / "acl").write_text(f"{ACL}{GUIDE_ACL}user app\ntopic readwrite #\n")
        self.settings = mosquitto.DEFAULTS | {"autosave_interval": "0"} | settings
        lines = {
            "listener": f"{self.port} {address}",
            "user": "root",
            "log_dest": "none",
            "persistence_location": folder,
            "pid_file": folder / mosquitto.PID_FILE,
            "password_file": folder / "passwords",
            "acl_file": folder / "acl",
        } | self.settings
        config = "".join(f"{key} {value}\n" for key, value in lines.items())
        (folder / "conf").write_text(config + more)
        self.start()

    def set_logins(self, *logins):
        (self.folder / "passwords").write_text("\n".join(map(mosquitto.password_entry, logins)))

    def socket(self):
        tcp = socket.create_connection((self.address, self.port), 30)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return tcp

    def start(self):
        self.process = subprocess.Popen(["mosquitto", "-c", self.folder / "conf"])

        def answers():
            with contextlib.suppress(ConnectionRefusedError), self.socket() as tcp:
                tcp.sendall(mosquitto.GREETING)
                return tcp.recv(2)

        wait_until(answers, "Mosquitto")

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    def close(self):
        self.stop()
        self._reserved.close()


class Listener:
    def __init__(self, pair, name, order=None):
        broker = pair.brokers[name]
        self.order = order = order or RetainedOrder()
        self.said, self.diverged, self.streams = [], [], set()
        config = SimpleNamespace(
            broker=name,
            brokers={
                n: SimpleNamespace(address=IPv4Address(b.address)) for n, b in pair.brokers.items()
            },
            port=broker.port,
            login=LISTENER,
            state=broker.folder,
            **{"database": None, "replay_delay": 0}
            | mosquitto.listener_settings(broker.settings, broker.folder)
            | pair.listener_keys,
        )
        context = ReplicaContext(
            config,
            self.said.append,
            lambda: None,
            self._caught_up,
            lambda _: False,
            lambda *_: None,
        )
        context.hung_up = pair.hung_up.__contains__
        context.reset = lambda _, cause: self.said.append(f"reset: {cause}")
        self.replica = MqttReplica(context, order, lambda: time.monotonic() + pair.skipped_s)
        self.replay = Replay(self.replica, Spool(broker.folder, 1 << 30), self.diverged.append)
        self.task = None

    async def _caught_up(self):
        """The relay hands a listener every byte before it passes it on."""

    def follow(self):
        self.task = asyncio.create_task(self.replay.run())

    def close(self):
        if self.task:
            self.task.cancel()
        self.replica.close()


class Pair(Clients):
    """Its replicas run on another thread."""

    def __init__(self, folder, **settings):
        super().__init__(APP)
        first = Broker(folder / "b1", "127.0.0.2", **settings)
        second = Broker(folder / "b2", "127.0.0.3", first.port, **settings)
        self.brokers, self.primary = {"b1": first, "b2": second}, "b1"
        self.listener_keys, self.skipped_s = {}, 0
        """How far the replicas' clocks are ahead."""
        self.listeners, self.hung_up, self._relays = {}, set(), {}
        self._stream_numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def wait_until(self, condition, what, timeout_s):
        return wait_until(condition, what, timeout_s)

    def socket(self, broker=None):
        near, far = socket.socketpair()
        self.run(self._relay(far, broker or self.primary))
        return near

    async def _relay(self, client, name):
        broker = self.brokers[name]
        stream = int(IPv4Address(broker.address)) << 48 | next(self._stream_numbers)
        ends = [await asyncio.open_connection(sock=each) for each in (client, broker.socket())]
        for listener in self.listeners.values():
            listener.streams.add(stream)
            listener.replica.opened(stream)

        async def carry(side):
            (reader, _), (_, writer) = ends[side], ends[1 - side]
            with contextlib.suppress(OSError):
                while data := await reader.read(1 << 16):
                    for listener in self._following(stream):
                        listener.replica.received(stream, side, data)
                        listener.replay.collect()
                    writer.write(data)
                    await writer.drain()
            if side == BROKER:
                self._end(stream, failed=False)
            else:
                self.hung_up.add(stream)
                with contextlib.suppress(OSError):
                    writer.write_eof()

        tasks = [asyncio.create_task(carry(side)) for side in (CLIENT, BROKER)]
        self._relays[stream] = tasks, [writer for _, writer in ends]

    def _following(self, stream):
        return [each for each in self.listeners.values() if stream in each.streams]

    def _end(self, stream, failed):
        tasks, writers = self._relays.pop(stream)
        for task, writer in zip(tasks, writers, strict=True):
            task.cancel()
            writer.close()
        for listener in self._following(stream):
            listener.replica.closed(stream, failed)

    def settle(self):
        async def applied():
            for listener in self.listeners.values():
                async with listener.replay.stopped_here():
                    pass

        self.run(applied())

    @contextlib.contextmanager
    def lagging(self, name):
        """Its listener follows the clients meanwhile, and applies nothing."""
        pause = self.listeners[name].replay.stopped_here()
        self.run(pause.__aenter__())
        try:
            yield
        finally:
            self.run(pause.__aexit__(None, None, None))

    def stop_listener(self, name):
        async def stop():
            if listener := self.listeners.pop(name, None):
                listener.close()

        self.run(stop())

    def adopt(self, name, order=None):
        """With the `order` of its last replica, the listener has not restarted."""

        async def adopt():
            listener = Listener(self, name, order)
            try:
                await listener.replica.adopt()
            except Diverged:
                listener.close()
                raise
            listener.follow()
            self.listeners[name] = listener

        self.stop_listener(name)
        self.run(adopt())

    async def _donate(self, donor, take):
        donor = self.listeners[donor]
        snapshot = donor.replica.snapshot()
        with contextlib.closing(snapshot):
            async with donor.replay.stopped_here():
                await snapshot.read()
            return await take(snapshot.state, snapshot.parts())

    def rejoin(self, name):
        """Clients must be quiet meanwhile."""

        async def load():
            listener = Listener(self, name)
            try:
                await listener.replica.require_room()
                await self._donate(self.primary, listener.replica.load)
            except Diverged:
                listener.close()
                raise
            listener.streams = set(self.listeners[self.primary].streams)
            listener.follow()
            self.listeners[name] = listener

        self.stop_listener(name)
        self.run(load())

    def merge(self, into, peer):
        return self.run(self._donate(peer, self.listeners[into].replica.merge_snapshot))

    def fail_over(self):
        """Cut the primary off, and leave its Mosquitto running."""
        [standby] = set(self.brokers) - {self.primary}

        async def cut():
            for stream in list(self._relays):
                self._end(stream, failed=True)
            listener = self.listeners[standby]
            async with listener.replay.stopped_here():
                await listener.replica.release_prefetched()

        self.stop_listener(self.primary)
        self.run(cut())
        self.primary = standby

    def compare(self, rounds=4):
        """Returns why the standby diverged, if it did."""
        [standby] = (each for name, each in self.listeners.items() if name != self.primary)

        async def compare():
            await standby.replica.summarize()
            standby.replica.compare(await self.listeners[self.primary].replica.summarize(), True)

        for _ in range(rounds):
            self.run(compare())
            self.settle()
        return standby.diverged

    def close(self):
        async def end_relays():
            for stream in list(self._relays):
                self._end(stream, failed=True)
            await asyncio.sleep(0)

        self.reset()
        for name in self.brokers:
            self.stop_listener(name)
        self.run(end_relays())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for broker in self.brokers.values():
            broker.close()


class Plain(Clients):
    """One broker with no cluster, where a failover is all clients leaving."""

    wait_until = staticmethod(wait_until)

    def __init__(self, broker, enter=contextlib.nullcontext):
        super().__init__(APP)
        self.broker, self._enter = broker, enter

    def socket(self, _=None):
        with self._enter():
            return self.broker.socket()

    def fail_over(self, programs=()):
        for program in programs:
            program.disconnect()

    def rejoin(self):
        pass
