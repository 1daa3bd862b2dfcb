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

from brokerlab.formats.events.log import EventLog, EventReader
from brokerlab.formats.events.run import TimeZero, WorkloadReady
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.factory import Device, Supervisor
from brokerlab.scenarios.clients.plan import Plan, loads
from brokerlab.scenarios.clients.roles import Client, Consumer, Publisher

_FLUSH_S = 0.1
_ROLES: dict[str, type[Client]] = {
    "publisher": Publisher,
    "consumer": Consumer,
    "supervisor": Supervisor,
    "device": Device,
}


async def _work(history: Path, plans: list[Plan], name: str) -> None:
    recorder = Recorder(EventLog(history, name))
    url = os.environ["BROKERLAB_URL"]
    clients = [
        _ROLES[plan.role](plan, each, url, recorder) for plan in plans for each in plan.clients
    ]
    starting, stopping = asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, starting.set)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    gc.freeze()
    recorder.events.write(WorkloadReady(name))

    await starting.wait()
    zero = next(EventReader(history).read(TimeZero)).t
    running = asyncio.gather(*(client.run(zero / 1e9, stopping) for client in clients))
    while not running.done():
        await asyncio.wait([running], timeout=_FLUSH_S)
        recorder.flush()
    running.result()
    await stopping.wait()


if __name__ == "__main__":
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    asyncio.run(_work(Path(sys.argv[1]), loads(Path(sys.argv[2]).read_text()), sys.argv[3]))
