"""Prints what a connection through the tap sees of each fault, beside one that goes around it."""

import errno
import json
import socket
import ssl
import sys
from functools import partial

from brokerlab import Lab, star
from brokerlab.protocols.mqtt import codec
from brokerlab.protocols.tcp import UNTAPPED_MARK

STALL_S = 0.3


def outcome(step):
    try:
        return "closed" if step() == b"" else "works"
    except TimeoutError:
        return "stalls"
    except (ssl.SSLEOFError, ConnectionResetError):
        return "closed"
    except OSError as error:
        return errno.errorcode[error.errno]


def connect(mark, timeout_s):
    with lab.inside("h1"):
        raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
    raw.settimeout(timeout_s)
    raw.connect((lab.address, lab.port))
    return raw


def log_in(mark, timeout_s=10, context=None):
    context = context or ssl.create_default_context(cafile=lab.tls.ca)
    connection = context.wrap_socket(connect(mark, timeout_s), server_hostname=lab.address)
    login = codec.Login(b"", lab.login.user.encode(), lab.login.password.encode())
    connection.sendall(codec.connect(codec.Connect(login)))
    assert connection.recv(1000)[0] == codec.CONNACK << 4
    return connection


def ping(connection, timeout_s):
    connection.settimeout(timeout_s)
    connection.sendall(codec.PING)
    return connection.recv(2)


settings = {"mode": "single", "broker": "mosquitto", "tls": True}
with Lab(star(clients=1, brokers=1), folder=sys.argv[1], watch=True, **settings) as lab:
    marks, seen = {"tapped": 0, "direct": UNTAPPED_MARK}, {"tapped": {}, "direct": {}}
    sender = log_in(0)
    sender.sendall(codec.publish(codec.Content(b"t", b"body", 1), 1))
    sender.recv(10)
    for fault, wait_s in ("freeze", STALL_S), ("blackhole", STALL_S), ("kill", 10):
        established = {name: log_in(mark) for name, mark in marks.items()}
        injected = lab.inject(fault, "b1")
        for name, mark in marks.items():
            seen[name][fault] = [
                outcome(partial(ping, established[name], wait_s)),
                outcome(partial(connect, mark, 10 if fault == "freeze" else wait_s)),
                outcome(partial(log_in, mark, wait_s)),
            ]
        injected.heal()
    lab.wait_until(lambda: outcome(partial(log_in, UNTAPPED_MARK)) == "works", "the broker")

    unusual = ssl.create_default_context(cafile=lab.tls.ca)
    unusual.maximum_version = ssl.TLSVersion.TLSv1_2
    unusual.set_ciphers("AES128-GCM-SHA256")
    outcome(partial(log_in, 0, context=unusual))
    lab.verdict()
print(json.dumps(seen))
