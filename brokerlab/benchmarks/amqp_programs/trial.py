"""One lab of generated programs: runs them, plants the losses, and compares verdict and truth."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from brokerlab.benchmarks.amqp_programs import audit, design
from brokerlab.benchmarks.amqp_programs.audit import Contents
from brokerlab.benchmarks.amqp_programs.program import Program, connect
from brokerlab.formats import files
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.engines.watch import Watch
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import Result
from brokerlab.testbed.components.rabbitmq import RabbitMQ
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.kinds import star

_TAPPED, _UNTAPPED, _BROKER = "h1", "h2", "b1"
_AT_ONCE = 8
_PATIENCE_S = 120


class Comparison(NamedTuple):
    """One program. A message that was sent without confirms is counted as lost if it vanished."""

    program: str
    truly_lost: dict[str, int]
    found_lost: dict[str, int]
    """Both by queue."""
    unknown: int
    misrouted: list[str]
    """The queues that the firehose gives other messages than the ledger does."""


class Trial(NamedTuple):
    comparisons: list[Comparison]
    result: Result


def run(numbers: range, folder: Path, *, with_fault: bool, with_races: bool = True) -> Trial:
    """The programs of odd number lose messages: to a theft, or every other one to the fault.

    Without races, the wire shows every program's truth however slow the machine is.
    """
    files.make_folder(folder)
    definitions = folder / "definitions.json"
    files.write_file(definitions, json.dumps(design.DEFINITIONS))
    with Lab(star(), folder=folder, mode="single", definitions=definitions) as lab:
        programs = []
        for number in numbers:
            chance = random.Random(number)
            is_durable = number % 4 != 1 if with_fault else chance.random() < 0.3
            drawn = design.draw(number, chance, is_durable=is_durable, has_races=with_races)
            programs.append(Program(drawn, chance, lab.url))
        watch = Watch(lab, [_TAPPED], ())
        _start_firehose(lab)
        _on_tapped_host(lab, programs, Program.first_part)
        routed = _read_firehose(lab)
        victims = [each for each, number in zip(programs, numbers, strict=True) if number % 2]
        transient = [each for each in victims if not each.design.is_durable]
        lost = _restart_broker(lab, transient) if with_fault else {}
        lost |= _steal(lab, [each for each in victims if each not in lost])
        _on_tapped_host(lab, programs, lambda each: each.second_part(after_fault=with_fault))
        result = watch.finish({})
    tally = _Tally(Ledger(History.read(folder)))
    comparisons = [tally.compare(each, lost.get(each, Contents()), routed) for each in programs]
    return Trial(comparisons, result)


def _on_tapped_host(lab: Lab, programs: list[Program], part: Callable[[Program], None]) -> None:
    with lab.inside(_TAPPED), ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(part, programs))


def _start_firehose(lab: Lab) -> None:
    for vhost in design.VHOSTS:
        with lab.inside(_UNTAPPED), connect(lab.url, vhost) as channel:
            audit.open_firehose(channel)
        start = f'rabbit_trace:start(<<"{vhost}">>).'
        if lab.component(RabbitMQ).evaluate(_BROKER, start, _PATIENCE_S) != "ok":
            raise CannotRun("RabbitMQ did not start its firehose")


def _read_firehose(lab: Lab) -> dict[str, set[int]]:
    routed: dict[str, set[int]] = {}
    for vhost in design.VHOSTS:
        with lab.inside(_UNTAPPED), connect(lab.url, vhost) as channel:
            routed |= audit.read_firehose(channel)
    return routed


def _audit(
    lab: Lab, programs: Iterable[Program], look: Callable[[object, Program], Contents]
) -> dict[Program, Contents]:
    found: dict[Program, Contents] = {}
    for vhost in design.VHOSTS:
        with lab.inside(_UNTAPPED), connect(lab.url, vhost) as channel:
            found |= {each: look(channel, each) for each in programs if each.design.vhost == vhost}
    return found


def _steal(lab: Lab, victims: list[Program]) -> dict[Program, Contents]:
    chance = random.Random(0)
    return _audit(lab, victims, lambda channel, program: audit.steal(channel, program, chance))


def _restart_broker(lab: Lab, transient: list[Program]) -> dict[Program, Contents]:
    """What these programs lose by it: all that their queues held.

    The broker writes everything to disk before it is killed. Otherwise chance would decide which
    acked messages return, and which unconfirmed ones survive.
    """
    _audit(lab, transient, audit.contents)  # which moves on what had expired behind the head
    held = _audit(lab, transient, audit.contents)
    if lab.component(RabbitMQ).evaluate(_BROKER, "rabbit:stop().", _PATIENCE_S) != "ok":
        raise CannotRun("RabbitMQ did not stop")
    lab.inject("kill", _BROKER).heal()
    lab.wait_until(lambda: _has_started(lab), "the broker to restart", _PATIENCE_S)
    return held


def _has_started(lab: Lab) -> bool:
    """An open port does not show that. A deletion that comes before it counts no messages."""
    return lab.component(RabbitMQ).evaluate(_BROKER, "rabbit:is_running().") == "true"


class _Tally:
    """The ledger's debts, by queue."""

    def __init__(self, ledger: Ledger) -> None:
        self._fates = defaultdict[str, Counter[int]](Counter)
        self._accepted = defaultdict[str, set[int]](set)
        debts = ledger.debts
        for row, queue, fate in zip(*(column.tolist() for column in debts[:3]), strict=True):
            self._fates[ledger.queues[queue]][fate] += 1
            if ledger.refused[row] == NEVER:
                self._accepted[ledger.queues[queue]].add(row)

    def compare(
        self, program: Program, lost: Contents, routed: Mapping[str, set[int]]
    ) -> Comparison:
        drawn, fates = program.design, self._fates
        first = drawn.queues[0].name
        truth = Counter(name for name, serial in lost.elements() if serial in program.accepted)
        truth.update([first] * len(program.forgotten))
        names = [program.server_named.get(queue.name, queue.name) for queue in drawn.queues]
        names.append(f"{drawn.name}.race")
        found = Counter(
            {name: fates[name][Fate.LOST] + fates[name][Fate.VANISHED] for name in names}
        )
        misrouted = [
            name
            for name in names
            if not name.endswith((".dead", ".waiting"))  # the firehose shows no dead-lettering
            if len(routed.get(name, set()) & program.accepted)
            != len(self._accepted[name]) - (len(program.forgotten) if name == first else 0)
        ]
        unknown = sum(fates[name][Fate.UNKNOWN] for name in names)
        return Comparison(drawn.name, dict(truth), dict(+found), unknown, misrouted)
