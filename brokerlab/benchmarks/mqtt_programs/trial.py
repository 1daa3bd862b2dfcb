"""One lab full of generated programs: `trial FOLDER FIRST_SEED COUNT [tls] [crash]`.

It writes FOLDER/outcomes.json: for each program, the truth and what the lab's account says.
"""

import asyncio
import signal
import socket
import ssl
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import msgspec

from brokerlab.api import Lab
from brokerlab.benchmarks.mqtt_programs import losses
from brokerlab.benchmarks.mqtt_programs.client import Route
from brokerlab.benchmarks.mqtt_programs.outcomes import Outcome, Trial
from brokerlab.benchmarks.mqtt_programs.program import QUEUE_LIMIT, SECRET, Program, Setting
from brokerlab.brokers import mosquitto
from brokerlab.brokers.definitions import Login
from brokerlab.formats import files
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import History
from brokerlab.topologies.kinds import star

_AT_ONCE = 20
_RESTRICTED = Login(user="restricted")
_ACL = f"""user {_RESTRICTED.user}
topic readwrite #
topic readwrite $data/#
topic readwrite $plant/#
topic deny +/{SECRET}
"""


def _setting(lab: Lab) -> Setting:
    def new_socket(host: str) -> socket.socket:
        with lab.inside(host):
            return socket.socket(proto=socket.IPPROTO_TCP)

    tls = ssl.create_default_context(cafile=lab.tls.ca) if lab.tls else None
    address = lab.address, lab.port
    tapped = [Route(partial(new_socket, host), address, tls) for host in lab.topology.clients]
    unseen = Route(partial(new_socket, "b1"), ("127.0.0.1", mosquitto.PORT), None)
    return Setting(tapped, unseen, lab.login, _RESTRICTED)


def _deny_unknown_to_the_tap(lab: Lab) -> None:
    acl = lab.private / "b1" / "acl"
    acl.write_text(f"user {_RESTRICTED.user}\ntopic deny $plant/+/{losses.VOID}\n{acl.read_text()}")
    for broker in lab.context.processes["b1"]:
        broker.signal(signal.SIGHUP)


async def _perform(lab: Lab, programs: dict[int, Program], crashes: bool) -> list[Outcome]:
    turns, barrier = asyncio.Semaphore(_AT_ONCE), asyncio.Barrier(len(programs) + 1)

    async def perform(seed: int, program: Program) -> Outcome:
        outcome, loses = Outcome(seed), seed % 2 == 1
        async with turns:
            await program.wander()
            await program.finish(caught_up=crashes)
            await program.connect_publisher(lab.login)
            if not crashes:
                outcome.lost = await program.rng.choice(losses.PLANTS)(program) if loses else 0
                await program.publisher.disconnect()
        if crashes:
            outcome.lost, outcome.missed = await losses.crash(program, loses, barrier)
        return outcome

    async def crash() -> None:
        await barrier.wait()
        lab.inject("kill", "b1").heal()
        await asyncio.to_thread(lab.wait_until, partial(_answers, lab), "the broker")
        await barrier.wait()

    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(perform(*each)) for each in programs.items()]
        if crashes:
            tasks.create_task(crash())
    return [task.result() for task in running]


def _answers(lab: Lab) -> bool:
    with lab.inside("b1"):
        return lab.cluster.kind.answers("127.0.0.1")


def _compare(folder: Path, programs: dict[int, Program], outcomes: list[Outcome]) -> Trial:
    ledger = Ledger(History.read(folder))
    seed_of = {body: seed for seed, program in programs.items() for body in program.digests}
    lost, missed, unknown = (
        Counter(map(seed_of.get, ledger.digests[ledger.has_fate(fate)].tolist()))
        for fate in (Fate.LOST, Fate.MISSED, Fate.UNKNOWN)
    )
    for each in outcomes:
        each.found_lost, each.found_missed = lost[each.seed], missed[each.seed]
        each.found_unknown = unknown[each.seed] + ledger.is_blind
    fates = Counter(Fate(fate).key for fate in ledger.debts.fate.tolist())
    return Trial(outcomes, len(ledger.sent), ledger.unexpected, dict(fates))


def main(folder: Path, seeds: range, tls: bool, crashes: bool) -> None:
    with tempfile.TemporaryDirectory() as inputs:
        passwords, acl = Path(inputs, "passwords"), Path(inputs, "acl")
        passwords.write_text(mosquitto.password_entry(_RESTRICTED))
        acl.write_text(_ACL)
        with Lab(
            star(clients=2, brokers=1),
            folder=folder,
            watch=True,
            mode="single",
            broker="mosquitto",
            tls=tls,
            password_file=passwords,
            acl_file=acl,
            config={"max_queued_messages": str(QUEUE_LIMIT), "persistence": "false"},
        ) as lab:
            _deny_unknown_to_the_tap(lab)
            setting = _setting(lab)
            programs = {seed: Program(seed, setting) for seed in seeds}
            outcomes = asyncio.run(_perform(lab, programs, crashes))
            lab.verdict()
    trial = _compare(folder, programs, outcomes)
    files.write_file(folder / "outcomes.json", msgspec.json.encode(trial))


if __name__ == "__main__":
    first, number = map(int, sys.argv[2:4])
    flags = sys.argv[4:]
    main(Path(sys.argv[1]), range(first, first + number), "tls" in flags, "crash" in flags)
