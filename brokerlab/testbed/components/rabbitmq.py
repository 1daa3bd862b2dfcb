"""The lab's RabbitMQ nodes, one on each broker host."""

import contextlib
import json
import secrets
import subprocess
from typing import TYPE_CHECKING, Any

from brokerlab.brokers import definitions, erlang, installs, rabbitmq
from brokerlab.formats.documents import Misplaced
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.host.processes import run_tool

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab


class Rabbits(Brokers):
    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        self.install = installs.choose(lab.cluster.rabbitmq)
        try:
            lab.cluster.check_plugins()
        except Misplaced as error:
            raise BadInput(f"cluster.plugins: {error}") from None
        path = lab.cluster.definitions
        self._definitions = definitions.read(path) if path else definitions.Definitions()
        self._nodes: dict[str, rabbitmq.Node] = {}

    @property
    def version(self) -> str:
        return self.install.version

    def published(self, host: str) -> int | None:
        count = self.evaluate(host, erlang.MESSAGES_RECEIVED)
        return int(count) if count else None

    def start(self) -> None:
        lab, cluster = self.lab, self.lab.cluster
        queue_type = cluster.queue_type if cluster.is_clustered else None
        # 4.0 dropped mirroring: there, a classic queue lives on one node.
        mirrored = queue_type == "classic" and self.install.number < (4,)
        loaded = definitions.for_lab(
            self._definitions, lab.login, queue_type=queue_type, mirrored=mirrored
        )
        cookie = secrets.token_hex(16)
        for host in lab.topology.brokers:
            node = self._nodes[host] = rabbitmq.Node(
                self.install,
                host,
                lab.private / host,
                cookie,
                cluster=lab.topology.brokers if cluster.is_clustered else (),
                tuned=cluster.is_clustered and cluster.tuning != "default",
                settings=cluster.config,
                plugins=cluster.plugins,
            )
            node.write(loaded)
            process = lab.network.start(
                host, node.argv, name=host, env=node.env, cwd=node.folder, inherit_env=False
            )
            lab.victims[host].append(process)

    def wait(self) -> None:
        super().wait()
        if self.lab.cluster.is_clustered:
            first = next(iter(self._nodes))
            members = self.control(first, "cluster_status")["running_nodes"]
            if len(members) < len(self._nodes):
                raise CannotRun(f"the RabbitMQ cluster did not form: {first} sees only {members}")

    def control(self, host: str, *arguments: str, timeout_s: float = 60) -> Any:
        """What `rabbitmqctl` on a broker answers, parsed."""
        node = self._nodes[host]
        argv = node.control(*arguments, "--formatter", "json")
        try:
            done = self.lab.network.run(host, argv, env=node.env, timeout=timeout_s)
            return json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            raise CannotRun(f"`rabbitmqctl {arguments[0]}` on {host} did not answer") from None
        except json.JSONDecodeError:
            raise CannotRun(f"`rabbitmqctl {arguments[0]}` on {host}: {done.stderr}") from None

    def evaluate(self, host: str, expression: str) -> str | None:
        """What an Erlang expression comes to on a broker; None if the broker does not say."""
        node = self._nodes[host]
        with self.lab.inside(host), contextlib.suppress(CannotRun, FileNotFoundError):
            said = run_tool(*erlang.argv(node, 3), stdin=f"{expression}\n", env=node.env)
            return erlang.value(said)
        return None

    def settle(self, timeout_s: float) -> None:
        if self.lab.cluster.is_clustered and (serving := self.lab.serving()):
            for vhost in self._definitions.vhost_names:
                try:
                    self._warn_of_unreplicated(serving[0], vhost, timeout_s)
                except CannotRun as error:
                    self.lab.events.warn(f"could not check that queues are replicated: {error}")

    def _warn_of_unreplicated(self, host: str, vhost: str, timeout_s: float) -> None:
        columns = ["name", "type", "exclusive", "members"]
        columns += ["slave_pids"] if self.install.number < (4,) else []
        listing = ("list_queues", "--vhost", vhost, *columns)
        for queue in self.control(host, *listing, timeout_s=timeout_s):
            copied = len(queue.get("members") or ()) > 1 or queue.get("slave_pids")
            if not copied and queue.get("exclusive") is not True:
                self.lab.events.warn(
                    f"queue {queue['name']!r} is not replicated: it lives on one broker, and is "
                    "lost with it. Only a durable queue becomes a quorum queue."
                )
