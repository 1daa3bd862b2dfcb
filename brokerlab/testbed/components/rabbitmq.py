"""The lab's RabbitMQ nodes, one on each broker host."""

import contextlib
import json
import secrets
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from brokerlab.brokers import definitions, erlang, installs, rabbitmq, rabbitmq_check
from brokerlab.brokers.definitions import Login
from brokerlab.brokers.kinds import Kind
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import Frontend
from brokerlab.testbed.context import Context
from brokerlab.testbed.host.processes import run_tool
from brokerlab.testbed.settings import ClusterSettings

_MANAGEMENT = "rabbitmq_management"
_IMPORT_TIMEOUT_S = 170
_REPAIR_INTERVAL_S = 1
_CLEAN_CHECKS = 3
"""A node that has just returned takes a moment to learn of the queues that it missed."""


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
        has_alarms=True,
        has_exchanges=True,
    )

    def __init__(
        self,
        context: Context,
        settings: ClusterSettings,
        *,
        joined: bool,
        has_listeners: bool = False,
    ) -> None:
        super().__init__(context, settings, joined=joined, has_listeners=has_listeners)
        self.install = installs.choose(settings.rabbitmq)
        self._definitions = _read_definitions(settings)
        self._nodes: dict[str, rabbitmq.Node] = {}
        self._checks_left = 0
        self._stopping = threading.Event()
        self._repairer = threading.Thread(target=self._repair_replicas, daemon=True)

    @classmethod
    def check_installed(cls, settings: ClusterSettings, *, is_clustered: bool) -> None:
        install = installs.choose(settings.rabbitmq)
        queue_type = settings.queue_type if is_clustered else None
        loaded = definitions.for_lab(_read_definitions(settings), Login(), queue_type=queue_type)
        rabbitmq_check.check(install, settings.plugins, settings.broker_settings, loaded)

    @staticmethod
    def weakening(settings: Mapping[str, str]) -> list[str]:
        return rabbitmq.weakening(settings)

    @property
    def version(self) -> str:
        return self.install.version

    def listener_settings(self, host: str) -> dict[str, object]:
        return super().listener_settings(host) | {"management": self.management_url}

    def place_leaders(self, allowed: Sequence[str]) -> bool:
        if not self.joined:
            return True
        question = erlang.settle_leaders(list(self._nodes), allowed)
        return all(self.evaluate(host, question) == "true" for host in self._nodes)

    def set_alarm(self, host: str, is_on: bool) -> bool:
        if not shutil.which("erl_call", path=self.install.search_path):
            raise CannotRun("`alarm` needs Erlang's `erl_call` on the PATH")
        if any(map(self.context.supervisor.holds, self.context.processes[host])):
            return False
        return self.evaluate(host, erlang.memory_alarm(is_on)) == "true"

    def published(self, host: str) -> int | None:
        count = self.evaluate(host, erlang.MESSAGES_RECEIVED)
        return int(count) if count else None

    @property
    def management_url(self) -> str:
        """Where a broker's own host finds its management API."""
        config = self.settings.broker_settings
        port = config.get("management.tcp.port", "15672")
        return f"http://127.0.0.1:{port}{config.get('management.path_prefix', '').rstrip('/')}"

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        """The user's definitions, with the lab's additions."""
        queue_type = self.settings.queue_type if self.joined else None
        # 4.0 dropped mirroring: there, a classic queue lives on one node.
        mirrored = queue_type == "classic" and self.install.number < (4,)
        return definitions.for_lab(
            self._definitions, self.context.login, queue_type=queue_type, mirrored=mirrored
        )

    def start(self) -> None:
        context, settings = self.context, self.settings
        plugins, config = settings.plugins, settings.broker_settings
        if self.has_listeners and _MANAGEMENT not in plugins:
            # Listeners read policies there, and need neither remote access nor metrics.
            plugins = [*plugins, _MANAGEMENT]
            config = {
                "management.tcp.ip": "127.0.0.1",
                "management_agent.disable_metrics_collector": "true",
                **config,
            }
        at_boot = definitions.without_queues(self._loaded) if self.joined else self._loaded
        cookie = secrets.token_hex(16)
        for host in context.topology.brokers:
            node = self._nodes[host] = rabbitmq.Node(
                self.install,
                host,
                context.storage / host,
                cookie,
                cluster=context.topology.brokers if self.joined else (),
                tuned=self.joined and settings.tuning != "default",
                settings=config,
                plugins=plugins,
                tls=context.tls,
            )
            node.write(at_boot)
            context.tools[host] = str(node.write_tools())
            process = context.network.start(
                host, node.argv, name=host, env=node.env, cwd=node.folder, inherit_env=False
            )
            context.processes[host].append(process)

    def wait(self) -> None:
        super().wait()
        if not self.joined:
            return
        hosts = list(self._nodes)
        self.context.wait_until(lambda: self._all_run(hosts), "the RabbitMQ cluster to form", 30)
        if self._loaded != definitions.without_queues(self._loaded):
            self._import_queues(hosts[0])
        self._repairer.start()

    def after_heal(self) -> None:
        self._checks_left = _CLEAN_CHECKS

    def stop(self) -> None:
        self._stopping.set()
        if self._repairer.is_alive():
            self._repairer.join()

    def _repair_replicas(self) -> None:
        """After each heal, start the replicas of queues declared while their node was cut off.

        RabbitMQ leaves those stopped until the node next boots, so an operator must step in.
        """
        while not self._stopping.wait(_REPAIR_INTERVAL_S):
            hosts = [host for host in self._nodes if not self.context.is_down(host)]
            if self._checks_left > 0 and self._all_run(hosts):
                started = [self.evaluate(host, erlang.START_MISSING_REPLICAS, 10) for host in hosts]
                if set(started) == {"0"}:
                    self._checks_left -= 1

    def _all_run(self, hosts: Sequence[str]) -> bool:
        """Whether each of these nodes sees all the others running."""
        question = erlang.all_running(hosts)
        return all(self.evaluate(host, question) == "true" for host in hosts)

    def _import_queues(self, host: str) -> None:
        """A queue gets a replica only on the nodes that are members when it is declared."""
        self.context.progress("importing the queues")
        for node in self._nodes.values():
            node.write_definitions(self._loaded)
        answer = self.evaluate(host, erlang.IMPORT_DEFINITIONS, _IMPORT_TIMEOUT_S)
        if answer != "ok":
            raise CannotRun(
                f"RabbitMQ could not import the definitions; see logs/{host}.log\n"
                f"{answer or 'It did not answer.'}"
            )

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

    def evaluate(self, host: str, expression: str, timeout_s: int = 3) -> str | None:
        """What an Erlang expression comes to on a broker; None if the broker does not say."""
        node = self._nodes[host]
        with self.context.inside(host), contextlib.suppress(CannotRun, FileNotFoundError):
            said = run_tool(*erlang.argv(node, timeout_s), stdin=f"{expression}\n", env=node.env)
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
        if self.install.number < (4,):
            columns.append("slave_pids")
        listing = ("list_queues", "--vhost", vhost, *columns)
        for queue in self.control(host, *listing, timeout_s=timeout_s):
            copied = len(queue.get("members") or ()) > 1 or queue.get("slave_pids")
            if not copied and queue.get("exclusive") is not True:
                self.context.events.warn(
                    f"queue {queue['name']!r} is not replicated: it lives on one broker, and is "
                    "lost with it. Only a durable queue becomes a quorum queue, and only if its "
                    "arguments ask for no other type or group size."
                )


def _read_definitions(settings: ClusterSettings) -> definitions.Definitions:
    path = settings.definitions
    return definitions.read(path) if path else definitions.Definitions()
