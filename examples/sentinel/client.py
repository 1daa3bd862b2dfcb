"""`write` adds numbers to a list on the master until it is stopped, and `read` reads them back."""

import itertools
import json
import os
import sys
import time
from pathlib import Path

from redis import RedisError
from redis.sentinel import Sentinel

sentinel = Sentinel([(host, 26379) for host in ("b1", "b2", "b3")], socket_timeout=0.5)
master = sentinel.master_for("main")


def report(op, number):
    with Path(os.environ["BROKERLAB_OPS"]).open("a") as ops:
        print(json.dumps({"op": op, "id": number}), file=ops)


def patiently(request, *arguments):
    while True:
        try:
            return request(*arguments)
        except RedisError:
            time.sleep(0.1)


def can_fail_over():
    views = [each.sentinel_master("main") for each in sentinel.sentinels]
    return all(view["num-slaves"] == view["num-other-sentinels"] == 2 for view in views)


if sys.argv[1] == "write":
    while not patiently(can_fail_over):
        time.sleep(0.1)
    print("writing", flush=True)
    for number in itertools.count():
        report("send", number)
        patiently(master.rpush, "numbers", number)
        report("confirm", number)
        time.sleep(0.02)
else:
    for number in patiently(master.lrange, "numbers", 0, -1):
        report("receive", int(number))
