"""The process that carries one workload's clients on one host: `worker HISTORY PLAN NAME`.

It loads before time zero, starts on SIGUSR1, and winds down on SIGTERM.
"""

import asyncio
import gc
import os
import resource
import signal
import sys
from pathlib import Path

from brokerlab.formats.events import EventLog, EventReader
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.plan import Plan
from brokerlab.scenarios.clients.roles import Consumer, Publisher

_FLUSH_S = 0.1


async def _work(history: Path, plan: Plan, name: str) -> None:
    recorder = Recorder(EventLog(history, name))
    role = Publisher if plan.role == "publisher" else Consumer
    clients = [role(plan, slot, os.environ["BROKERLAB_URL"], recorder) for slot in plan.slots]
    starting, stopping = asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, starting.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    gc.freeze()
    recorder.events.emit("workload-ready", name=name)

    await starting.wait()
    zero = next(event["t"] for event in EventReader(history).news() if event["event"] == "zero")
    lives = asyncio.gather(*(client.live(zero / 1e9, stopping) for client in clients))
    while not lives.done():
        await asyncio.wait([lives], timeout=_FLUSH_S)
        recorder.flush()
    lives.result()
    await stopping.wait()


if __name__ == "__main__":
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    asyncio.run(_work(Path(sys.argv[1]), Plan.loads(Path(sys.argv[2]).read_text()), sys.argv[3]))
