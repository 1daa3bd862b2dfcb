"""HAProxy in front of the brokers: its config, and what its statistics socket says."""

import csv
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from brokerlab.brokers.kinds import Kind

Tuning = Literal["tuned", "patient", "default"]

BALANCE = {
    "primary": "first",
    "round-robin": "roundrobin",
    "least-connections": "leastconn",
    "hash": "source",
}

_SHARED = """\
global
    maxconn 8000
    stats socket {socket} mode 600
    log stdout format raw local0 notice

listen {protocol}
    bind :{port}
    mode tcp
    log global
    balance {balance}
    timeout client 24h
    timeout server 24h
"""
_DEFAULT = """\
    timeout connect 5s
    default-server check
"""
# A frozen broker's kernel still accepts connections, so only a greeting finds it out. But
# greeting every 20 ms costs each broker a tenth of a core. So the fast check asks HAProxy itself
# what a slower check, which greets, has found, and then only connects. As the last step, that
# connection is reset before the broker has to accept it.
_TUNED = """\
    timeout connect {connect}ms
    timeout check 700ms
    retries 3
    option redispatch 1
    option tcp-check
    tcp-check connect addr 127.0.0.1 port 8404
    tcp-check send-lf "GET /%[srv_name] HTTP/1.0\\r\\n\\r\\n"
    tcp-check expect string 200\\ OK
    tcp-check connect
    default-server check inter {inter}ms fall {fall} rise 2 on-marked-down shutdown-sessions
    default-server observe layer4 error-limit 1 on-error fail-check
"""
_GREETING = """
backend greeting
    mode tcp
    timeout connect {connect}ms
    timeout check {answer}ms
    timeout server 5s
    option tcp-check
    tcp-check send-binary {greeting}
    tcp-check expect binary {reply}
    default-server check inter {greet}ms fastinter 20ms downinter 100ms fall 2 rise 1
"""
_GREETED = """
frontend greeted
    bind 127.0.0.1:8404
    mode http
    timeout client 5s
"""


def config(
    kind: Kind,
    brokers: Mapping[str, str],
    stats: Path,
    *,
    weights: Mapping[str, int],
    policy: str = "primary",
    tuning: Tuning = "tuned",
    round_trip_s: float = 0,
    ca: Path | None = None,
) -> str:
    """The text of haproxy.cfg. `brokers` maps names to addresses.

    Tuned checks allow for the longest round trip to a broker. With `ca`, the brokers speak TLS:
    clients' streams pass through unopened, and only the greeting check makes a handshake.
    """
    port = kind.client_port(ca is not None)
    slack_ms = round(2000 * round_trip_s)
    times = {"inter": 20, "connect": 200, "greet": 500, "answer": 700}
    times = {name: ms + slack_ms for name, ms in times.items()}
    # A publisher that is moved before the queue has a new leader writes to the old one, and is
    # stuck until Erlang gives that node up. Patient checks outlast the election.
    times["fall"] = 45 if tuning == "patient" else 3
    text = _SHARED.format(socket=stats, protocol=kind.protocol, port=port, balance=BALANCE[policy])
    text += _DEFAULT if tuning == "default" else _TUNED.format_map(times)
    for name, address in brokers.items():
        text += f"    server {name} {address}:{port} weight {weights.get(name, 1)}\n"
    if tuning == "default":
        return text
    text += _GREETING.format(**times, greeting=kind.greeting.hex(), reply=kind.answer.hex())
    if ca:
        text += f"    default-server check-ssl verify required ca-file {ca}\n"
    for name, address in brokers.items():
        text += f"    server {name} {address}:{port}\n"
    text += _GREETED
    for name in brokers:
        text += f"    http-request return if {{ path /{name} }} {{ srv_is_up(greeting/{name}) }}\n"
    return text


def ask(stats: Path, command: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        connection.connect(str(stats))
        connection.sendall(command.encode() + b"\n")
        return connection.makefile().read()


def servers_up(stat: str) -> list[str]:
    """From the answer to `show stat`: the brokers that it would give a client."""
    rows = csv.DictReader(stat.splitlines())
    return [
        row["svname"]
        for row in rows
        if row["# pxname"] not in ("greeting", "greeted")
        and row["svname"] not in ("FRONTEND", "BACKEND")
        and row["status"].startswith("UP")
    ]


def servers_of(sessions: str, client: str) -> list[str]:
    """From the answer to `show sess`: the broker of each connection of a client, oldest first."""
    pattern = rf"src={re.escape(client)}:\d+ .*?srv=(\w+) "
    return re.findall(pattern, sessions)
