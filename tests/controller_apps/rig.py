"""Real switches and controller processes, before plain TCP servers that start in no time."""

import contextlib
import socket
import struct
import sys
import time
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import yaml

from brokerlab.formats.channel import create_credentials
from brokerlab.formats.events.journal import Journal
from brokerlab.testbed.components.component import BROKERLAB
from brokerlab.testbed.components.controllers import masters
from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.network.network import Network
from brokerlab.topologies.topology import VIRTUAL_IP

PORT = 5672
PATIENCE_S = 30


class Rig:
    def __init__(self, network, controllers, extra, switch_tls, cluster):
        self.network, self.topology = network, network.topology
        self.folder = network.scratch
        self.history = self.folder / "history.jsonl"
        self.history.touch()
        self.journal = Journal(self.history)
        create_credentials(self.folder / "cluster.pem")
        brokers = {name: {"address": self.topology.address(name)} for name in self.topology.brokers}
        for name, weight in cluster.pop("weights", {}).items():
            brokers[name]["weight"] = weight
        cluster = {
            "virtual_ip": str(VIRTUAL_IP),
            "brokers": brokers,
            "replication": "none",
            "probes": {"rise": "100ms", "max_rise": "100ms", "frozen_after": "1.5s"},
            **cluster,
        }
        greeter = [sys.executable, Path(__file__).with_name("greeter.py")]
        self.programs = {
            name: network.start(name, [*greeter, name, *cluster.get("ports", [PORT])], name=name)
            for name in self.topology.brokers
        }
        names = [f"c{number + 1}" for number in range(controllers)]
        for number, name in enumerate(names):
            keys = ("openflow", "listeners", "admin", "metrics")
            config = {key: f"127.0.0.1:{7000 + 10 * number + n}" for n, key in enumerate(keys)}
            config |= {"name": name, "credentials": "cluster.pem", "events": "history.jsonl"}
            self.config(name).write_text(yaml.safe_dump({**config, "cluster": cluster, **extra}))
            argv = [*BROKERLAB, "controller", self.config(name)]
            self.programs[name] = network.start(None, argv, name=name, urgent=True)
        for name in names:
            self.wait_for("controller-ready", by=name)
        scheme = "ssl" if "tls" in extra else "tcp"
        if switch_tls:
            network.ovs.vsctl("set-ssl", *map(str, switch_tls))
        network.ovs.keep_cache_small()
        network.ovs.connect([f"{scheme}:127.0.0.1:{7000 + 10 * n}" for n in range(controllers)])
        for switch in self.topology.switches:
            self.wait_for("switch-ready", dpid=self.topology.dpid(switch))
        self.wait_serving(*cluster["brokers"])

    def config(self, name):
        return self.folder / f"{name}.yaml"

    def port(self, key):
        """Where the active controller listens."""
        return int(yaml.safe_load(self.config(self.active()).read_text())[key].rpartition(":")[2])

    def until(self, condition, what):
        return wait_until(condition, what, PATIENCE_S, self.network.check)

    def events(self, kind, after=0, **fields):
        seen = self.journal.seen(kind)
        return [each for each in seen if each["t"] > after and fields.items() <= each.items()]

    def wait_for(self, kind, after=0, **fields):
        return self.until(lambda: self.events(kind, after, **fields), f"{kind} {fields}")[0]

    def serving(self):
        last = {e["broker"]: e for e in self.journal.seen("broker-serving", "broker-evicted")}
        return sorted(name for name, event in last.items() if event["event"] == "broker-serving")

    def wait_serving(self, *names):
        names = sorted(names or self.topology.brokers)
        self.until(lambda: self.serving() == names, f"{names} to serve")

    def active(self):
        return self.until(lambda: masters(self.journal), "a master")[0]

    def command(self, *words, controller=None, status=0):
        config = self.config(controller or self.active())
        done = self.network.run(None, [*BROKERLAB, *words, "--config", str(config)])
        assert done.returncode == status, done.stderr
        return done

    def connect(self, host="h1", port=PORT, source_port=0):
        with self.network.inside(host):
            plain = socket.socket()
        return Client(plain, port, source_port)

    def rules(self, switch="s1", table=103):
        """By default, the rules of connections."""
        return self.network.ovs.ofctl("dump-flows", switch, f"table={table}").splitlines()[1:]

    def wait_switched(self, client, switch):
        """Until the switch's cache catches up with a new rule, the controller carries the data."""

        def counted():
            assert client.echoes()
            own = [rule for rule in self.rules(switch) if f"tp_src={client.port}," in rule]
            return any("n_packets=0," not in rule for rule in own)

        self.until(counted, f"{switch} to carry the connection")

    def wait_no_connection_rules(self):
        def left():
            return [self.rules(s, table) for s in self.topology.switches for table in (103, 107)]

        self.until(lambda: not any(left()), "the connections' rules to go")

    @contextlib.contextmanager
    def fault(self, do, target):
        """Yields the time just before it."""
        wires, before = self.network.links, time.monotonic_ns()
        if do in ("link-down", "blackhole"):
            change = wires.cut if do == "link-down" else wires.silence
            apply, undo = (lambda n=n: change(wires.cables(target), n) for n in (1, -1))
        elif do == "kill":
            apply, undo = self.programs[target].kill, self.programs[target].start
        else:
            apply, undo = (lambda n=n: self.programs[target].signal(n) for n in (SIGSTOP, SIGCONT))
        apply()
        try:
            yield before
        finally:
            undo()


class Client(contextlib.AbstractContextManager):
    def __init__(self, plain, port, source_port):
        self.socket = plain
        try:
            plain.settimeout(PATIENCE_S)
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            plain.bind(("", source_port))
            plain.connect((str(VIRTUAL_IP), port))
            self.broker = plain.recv(2).decode()
        except OSError:
            plain.close()
            raise
        self.port = plain.getsockname()[1]

    def echoes(self, data=b"ping"):
        self.socket.sendall(data)
        with self.socket.makefile("rb") as stream:
            return stream.read(len(data)) == data

    def is_ended(self):
        """Waits, sending nothing, as a consumer with no heartbeats would."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True

    def abort(self):
        """Close with a reset, which frees the port at once."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def __exit__(self, *failure):
        self.socket.close()


@contextlib.contextmanager
def running(topology, controllers=1, extra=(), switch_tls=(), **cluster):
    with Network(topology) as network:
        yield Rig(network, controllers, dict(extra), switch_tls, cluster)
