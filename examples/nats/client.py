"""`write` publishes 200 numbers to a stream, and `read` reads them back. NATS is plain text."""

import base64
import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path

servers = ["b1", "b2", "b3"]


def report(op, number):
    with Path(os.environ["BROKERLAB_OPS"]).open("a") as ops:
        print(json.dumps({"op": op, "id": number, "queue": "numbers"}), file=ops)


def request(subject, data):
    """JetStream's answer. The servers are tried in turn until one gives it."""
    body, inbox = json.dumps(data), f"inbox.{time.monotonic_ns()}"
    login = 'CONNECT {"verbose": false}'
    text = f"{login}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {len(body)}\r\n{body}\r\n"
    while True:
        with contextlib.suppress(OSError), socket.create_connection((servers[0], 4222), 1) as nats:
            nats.sendall(text.encode())
            answer = next((line for line in nats.makefile() if line.startswith("{")), None)
            if answer and "error" not in json.loads(answer):
                return json.loads(answer)
        servers.append(servers.pop(0))
        time.sleep(0.1)


if sys.argv[1] == "write":
    request("$JS.API.STREAM.CREATE.numbers", {"name": "numbers", "num_replicas": 3})
    print("writing", flush=True)
    for number in range(200):
        report("send", number)
        request("numbers", number)
        report("confirm", number)
        time.sleep(0.02)
else:
    last = request("$JS.API.STREAM.INFO.numbers", {})["state"]["last_seq"]
    for seq in range(1, last + 1):
        message = request("$JS.API.STREAM.MSG.GET.numbers", {"seq": seq})["message"]
        report("receive", int(base64.b64decode(message["data"])))
