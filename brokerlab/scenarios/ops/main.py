"""The process that follows every command's $BROKERLAB_OPS, until SIGTERM.

It is a process of its own so that lines are stamped on time while the lab is busy with a fault.
"""

import select
import signal
import sys
import threading
import time
from pathlib import Path

import msgspec

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.run import WorkloadReady
from brokerlab.scenarios.ops.follower import Follower
from brokerlab.testbed.host.syscalls import WriteWatch

NAME = "ops"
_FLUSH_S = 0.05


class Plan(msgspec.Struct):
    history: str
    logs: str
    files: dict[str, tuple[str, str]]
    """The host and the path, by command."""


def main(plan: Plan) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    events, watch, since = EventLog(plan.history, NAME), WriteWatch(), time.monotonic_ns()
    followers = {
        watch.add(path): Follower(command, host, Path(path), Path(plan.logs), events, since)
        for command, (host, path) in plan.files.items()
    }
    events.write(WorkloadReady(NAME))
    flush_due = 0.0
    while not stopping.is_set():
        if select.select([watch], [], [], _FLUSH_S)[0]:
            for number in watch.written():
                followers[number].catch_up()
        if time.monotonic() >= flush_due:
            flush_due = time.monotonic() + _FLUSH_S
            for follower in followers.values():
                follower.catch_up()
                follower.flush()
    for follower in followers.values():
        follower.close()


if __name__ == "__main__":
    main(msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=Plan))
