"""The lab's RabbitMQ nodes, one on each broker host."""

import contextlib
import json
import secrets
import subprocess
from collections.abc import Sequence
from typing import Any

from brokerlab.brokers import definitions, erlang, installs, rabbitmq
from brokerlab.brokers.kinds import Kind
from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.host.processes import run_tool
from brokerlab.testbed.settings import ClusterSettings


class RabbitMQ(Brokers):
    kind = Kind(
        title="RabbitMQ",
        protocol="amqp",
        port=rabbitmq.PORT,
        tls_port=rabbitmq.TLS_PORT,
        url_path="/%2F",
        library="pika",
        config_file="rabbitmq.conf",
        owned_settings=rabbitmq.OWNED_SETTINGS,
        tls_settings=rabbitmq.TLS_SETTINGS,
        own_keys=("definitions", "rabbitmq", "plugins", "queue_type"),
        greeting=rabbitmq.GREETING,
        answer=rabbitmq.CONNECTION_START,
        clusters=True,
    )

    def __init__(self, context: Context, settings: ClusterSettings, *, joined: bool) -> None:
        super().__init__(context, settings, joined=joined)
        self.install = installs.choose(settings.rabbitmq)
        path = settings.definitions
        self._definitions = definitions.read(path) if path else definitions.Definitions()
        self._nodes: dict[str, rabbitmq.Node] = {}

    @classmethod
    def check_installed(cls, settings: ClusterSettings) -> None:
        install = installs.choose(settings.rabbitmq)
        for index, plugin in enumerate(settings.plugins):
            if plugin not in install.plugins:
                hint = suggestion(plugin, (p for p in install.plugins if p.startswith("rabbitmq_")))
                cause = f"RabbitMQ {install.version} has no {plugin!r}; {hint}"
                raise Misplaced(("plugins", index), cause)

    @property
    def version(self) -> str:
        return self.install.version

    def listener_settings(self) -> dict[str, object]:
        return super().listener_settings() | {"definitions": self.settings.definitions}

    def place_leaders(self, allowed: Sequence[str]) -> bool:
        if not self.joined:
            return True
        question = erlang.settle_leaders(list(self._nodes), allowed)
        return all(self.evaluate(host, question) == "true" for host in self._nodes)

    def published(self, host: str) -> int | None:
        count = self.evaluate(host, erlang.MESSAGES_RECEIVED)
        return int(count) if count else None

    def start(self) -> None:
        context, settings = self.context, self.settings
        queue_type = settings.queue_type if self.joined else None
        # 4.0 dropped mirroring: there, a classic queue lives on one node.
        mirrored = queue_type == "classic" and self.install.number < (4,)
        loaded = definitions.for_lab(
            self._definitions, context.login, queue_type=queue_type, mirrored=mirrored
        )
        cookie = secrets.token_hex(16)
        for host in context.topology.brokers:
            node = self._nodes[host] = rabbitmq.Node(
                self.install,
                host,
                context.private / host,
                cookie,
                cluster=context.topology.brokers if self.joined else (),
                tuned=self.joined and settings.tuning != "default",
                settings=settings.config,
                plugins=settings.plugins,
                tls=context.tls,
            )
            node.write(loaded)
            process = context.network.start(
                host, node.argv, name=host, env=node.env, cwd=node.folder, inherit_env=False
            )
            context.processes[host].append(process)

    def wait(self) -> None:
        super().wait()
        if self.joined:
            first = next(iter(self._nodes))
            members = self.control(first, "cluster_status")["running_nodes"]
            if len(members) < len(self._nodes):
                raise CannotRun(f"the RabbitMQ cluster did not form: {first} sees only {members}")

    def control(self, host: str, *arguments: str, timeout_s: float = 60) -> Any:
        """What `rabbitmqctl` on a broker answers, parsed."""
        node = self._nodes[host]
        argv = node.control(*arguments, "--formatter", "json")
        try:
            done = self.context.network.run(host, argv, env=node.env, timeout=timeout_s)
            return json.loads(done.stdout)
        except subprocess.TimeoutExpired:
            raise CannotRun(f"`rabbitmqctl {arguments[0]}` on {host} did not answer") from None
        except json.JSONDecodeError:
            raise CannotRun(f"`rabbitmqctl {arguments[0]}` on {host}: {done.stderr}") from None

    def evaluate(self, host: str, expression: str) -> str | None:
        """What an Erlang expression comes to on a broker; None if the broker does not say."""
        node = self._nodes[host]
        with self.context.inside(host), contextlib.suppress(CannotRun, FileNotFoundError):
            said = run_tool(*erlang.argv(node, 3), stdin=f"{expression}\n", env=node.env)
            return erlang.value(said)
        return None

    def settle(self, timeout_s: float) -> None:
        if self.joined and (serving := self.context.component(Frontend).serving()):
            for vhost in self._definitions.vhost_names:
                try:
                    self._warn_of_unreplicated(serving[0], vhost, timeout_s)
                except CannotRun as error:
                    self.context.events.warn(f"could not check that queues are replicated: {error}")

    def _warn_of_unreplicated(self, host: str, vhost: str, timeout_s: float) -> None:
        columns = ["name", "type", "exclusive", "members"]
        columns += ["slave_pids"] if self.install.number < (4,) else []
        listing = ("list_queues", "--vhost", vhost, *columns)
        for queue in self.control(host, *listing, timeout_s=timeout_s):
            copied = len(queue.get("members") or ()) > 1 or queue.get("slave_pids")
            if not copied and queue.get("exclusive") is not True:
                self.context.events.warn(
                    f"queue {queue['name']!r} is not replicated: it lives on one broker, and is "
                    "lost with it. Only a durable queue becomes a quorum queue."
                )
