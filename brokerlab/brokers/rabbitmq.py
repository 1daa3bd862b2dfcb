"""One RabbitMQ node's files and commands."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brokerlab.brokers.certificates import TlsFiles
from brokerlab.brokers.installs import KHEPRI_SINCE, Install

PORT = 5672
TLS_PORT = 5671
GREETING = b"AMQP\x00\x00\x09\x01"
CONNECTION_START = b"\x00\x0a\x00\x0a"
"""What the answer to the greeting holds after its 7-byte frame header."""

OWNED_SETTINGS = (
    *("listeners.tcp", "cluster_name", "cluster_formation", "load_definitions", "definitions"),
    *("log.console", "log.file", "log.dir", "default_user", "default_pass", "default_vhost"),
)
"""The keys, and families of keys, of rabbitmq.conf that a lab depends on."""
TLS_SETTINGS = (
    *("listeners.ssl", "ssl_options.cacertfile", "ssl_options.certfile", "ssl_options.keyfile"),
    *("ssl_options.verify", "ssl_options.fail_if_no_peer_cert", "ssl_options.password"),
)

_TOOLS = (
    *("rabbitmqctl", "rabbitmq-diagnostics", "rabbitmq-queues"),
    *("rabbitmq-plugins", "rabbitmq-streams", "rabbitmq-upgrade"),
)
_WEAKENING = re.compile(
    r"default_policies\..*\.(expires|message_ttl|max_length(_bytes)?|delivery_limit)=.*"
    r"|cluster_partition_handling=(autoheal|ignore)|quorum_queue\.initial_cluster_size=[12]"
)

# Idle schedulers otherwise spin, and several brokers share a few cores.
_ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none"
# How soon a cluster notices a silent node: Raft's detector, then Erlang's own connection.
_TUNED = ("{aten, [{poll_interval, 100}]}", "{kernel, [{net_ticktime, 4}]}")


def weakening(settings: Mapping[str, str]) -> list[str]:
    """The keys that let a broker drop a message which it would keep with the lab's defaults."""
    return [key for key, value in settings.items() if _WEAKENING.fullmatch(f"{key}={value}")]


def node_name(host: str) -> str:
    return f"rabbit@{host}"


@dataclass(frozen=True)
class Node:
    """Everything that it reads and writes is under `folder`."""

    install: Install
    host: str
    folder: Path
    cookie: str = field(repr=False)
    cluster: Sequence[str] = ()
    """The hosts of its RabbitMQ cluster, itself included. Empty, for an independent broker."""
    tuned: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    plugins: Sequence[str] = ()
    tls: TlsFiles | None = None
    """With TLS, the plain port is open on loopback only."""

    @property
    def argv(self) -> list[str]:
        return [str(self.install.program("rabbitmq-server"))]

    def control(self, *arguments: str) -> list[str]:
        return [str(self.install.program("rabbitmqctl")), "--silent", *arguments]

    @property
    def env(self) -> dict[str, str]:
        paths = {
            "HOME": "",
            "RABBITMQ_CONF_ENV_FILE": "rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": "enabled_plugins",
            "RABBITMQ_MNESIA_BASE": "data",
            "RABBITMQ_LOG_BASE": "log",
        }
        return {name: str(self.folder / path) for name, path in paths.items()} | {
            "PATH": self.install.search_path,
            "LANG": "C.UTF-8",
            "RABBITMQ_NODENAME": node_name(self.host),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
            # The script then becomes the broker, and is not left as its parent.
            "RUNNING_UNDER_SYSTEMD": "true",
        }

    def write_tools(self) -> Path:
        """A folder with `rabbitmqctl` and its siblings, which reach this node with no flags."""
        folder = self.folder / "bin"
        folder.mkdir()
        variables = [f"{name}={value}" for name, value in self.env.items()]
        for name in _TOOLS:
            command = shlex.join(["env", *variables, str(self.install.program(name))])
            (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
            (folder / name).chmod(0o700)
        return folder

    def config(self) -> str:
        settings = {
            "listeners.tcp.default": f"0.0.0.0:{PORT}",
            "tcp_listen_options.backlog": "4096",
            "load_definitions": str(self.folder / "definitions.json"),
            "log.file": "false",
            "log.console": "true",
            "log.console.use_colors": "off",
        }
        if self.tls:
            settings |= {
                "listeners.tcp.default": f"127.0.0.1:{PORT}",
                "listeners.ssl.default": f"0.0.0.0:{TLS_PORT}",
                "ssl_options.cacertfile": str(self.tls.ca),
                "ssl_options.certfile": str(self.tls.certificate),
                "ssl_options.keyfile": str(self.tls.key),
                "ssl_options.verify": "verify_none",
                "ssl_options.fail_if_no_peer_cert": "false",
            }
        if self.cluster:
            settings["cluster_formation.peer_discovery_backend"] = "classic_config"
            for number, host in enumerate(self.cluster, 1):
                settings[f"cluster_formation.classic_config.nodes.{number}"] = node_name(host)
            if self.tuned and self.install.number < KHEPRI_SINCE:
                # With Mnesia's default, a node that was cut off never rejoins.
                settings["cluster_partition_handling"] = "pause_minority"
        else:
            # Clients read it in connection.start, and so learn which broker they reached.
            settings["cluster_name"] = self.host
        return "".join(
            f"{key} = {value}\n" for key, value in (settings | {**self.settings}).items()
        )

    def advanced_config(self) -> str:
        terms = [*_TUNED] if self.tuned else []
        if self.cluster and "quorum_queue.initial_cluster_size" not in self.settings:
            # The default is three replicas, however many nodes there are.
            terms.append(f"{{rabbit, [{{quorum_cluster_size, {len(self.cluster)}}}]}}")
        return f"[{', '.join(terms)}].\n"

    def write(self, definitions: Mapping[str, Any]) -> None:
        self.folder.mkdir(mode=0o700)
        files = {
            ".erlang.cookie": self.cookie,
            "rabbitmq.conf": self.config(),
            "advanced.config": self.advanced_config(),
            "enabled_plugins": f"[{','.join(self.plugins)}].\n",
        }
        for name, text in files.items():
            (self.folder / name).write_bytes(os.fsencode(text))
            (self.folder / name).chmod(0o600)
        self.write_definitions(definitions)

    def write_definitions(self, definitions: Mapping[str, Any]) -> None:
        """Replace the file that it imports at each boot."""
        (self.folder / "definitions.json").touch(0o600)
        (self.folder / "definitions.json").write_text(json.dumps(definitions))
