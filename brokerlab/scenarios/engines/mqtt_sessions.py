"""MQTT has no queues: a run's messages wait in sessions, made before time zero and drained last.

Each consumer has its own, and is owed every message of its topic. A topic that has no consumer
gets a session for the drain alone.
"""

import asyncio
import time

from brokerlab.formats.errors import CannotRun
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients.mqtt import MqttConnection, session_name
from brokerlab.scenarios.workloads.base import Stage

_PATIENCE_S = 5.0
_QUIET_S = 0.05
_AT_ONCE = 50


def subscribe(stage: Stage, host: str) -> None:
    plans = stage.subscribers
    for queue in sorted(stage.queues - {queue for queue, _ in plans.values()}):
        plans[stage.client_numbers(1)[0]] = queue, 1

    async def make(number: int, turns: asyncio.Semaphore) -> None:
        queue, qos = plans[number]
        async with turns:
            session = MqttConnection(_PATIENCE_S, session_name(number), qos)
            try:
                await session.open(stage.lab.url)
                await session.subscribe(queue)
            finally:
                await session.close()

    async def make_all() -> None:
        turns = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(make(number, turns) for number in plans))

    if plans:
        try:
            with stage.lab.inside(host):
                asyncio.run(make_all())
        except OSError as error:
            raise CannotRun(f"cannot subscribe from {host}: {str(error) or 'no answer'}") from None
        stage.lab.settle()


def drain(stage: Stage, host: str) -> None:
    """Record `drained`, and for each session a `subscriber` that names its two clients."""
    recorder, failures = Recorder(stage.events), list[str]()

    async def empty(number: int, queue: str, turns: asyncio.Semaphore) -> None:
        (own,) = stage.client_numbers(1)
        recorder.introduce(own, "drain", host, "")
        stage.events.emit("subscriber", queue=queue, clients=[number, own])
        async with turns:
            deadline = time.monotonic() + _PATIENCE_S
            while failure := await _empty(stage.lab.url, number, queue, own, recorder):
                if failures or time.monotonic() > deadline:
                    failures.append(failure)
                    return
                await asyncio.sleep(_QUIET_S)

    async def empty_all() -> None:
        turns, sessions = asyncio.Semaphore(_AT_ONCE), stage.subscribers.items()
        await asyncio.gather(*(empty(n, q, turns) for n, (q, _) in sessions if q in stage.queues))

    with stage.lab.inside(host):
        asyncio.run(empty_all())
    recorder.flush()
    emptied, failure = ([], failures[0]) if failures else (["the sessions"], None)
    stage.events.emit("drained", emptied=emptied, wanted=1, failure=failure)


async def _empty(url: str, number: int, queue: str, own: int, recorder: Recorder) -> str | None:
    """Returns why it could not."""
    session, count = MqttConnection(_PATIENCE_S, session_name(number), window=1000), 0

    def delivered(t: int, body: bytes) -> None:
        nonlocal count
        count += 1
        recorder.received(t, own, body)

    try:
        await session.open(url)
        session.on_delivery = delivered
        await session.consume(queue, 0)
        before = -1
        while count > before:
            before = count
            await asyncio.sleep(_QUIET_S)
            # Twice: the first may overtake a PUBCOMP that lets more through.
            await session.ping()
            await session.ping()
            recorder.flush()
    except OSError as error:
        return str(error) or "no answer"
    finally:
        await session.close()
    return None
