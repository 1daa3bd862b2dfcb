"""Runs labs of generated programs, and sets the lab's account of each against its truth."""

import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from pydantic import Field

from brokerlab.benchmarks.mqtt_programs.outcomes import Outcome, Trial
from brokerlab.benchmarks.shipped import say
from brokerlab.formats.documents import Model
from brokerlab.formats.errors import CannotRun
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table

METHOD = (
    "Each program has a publisher and up to three subscribers, and takes random steps against one "
    "Mosquitto: MQTT 3.1, 3.1.1 and 5, every QoS, clean and persistent sessions, wildcards, "
    "groups, takeovers, races, expiries, a queue limit and an ACL. Half then lose messages: to a "
    "client that no tap sees, to an ACL that the tap does not know, or to the death of the broker."
)
_LABS: tuple[tuple[str, ...], ...] = ((), ("tls",), (), ("crash",), ("tls", "crash"))
_ERRORS = ("wrong pass", "wrong fail", "wrong count", "unknown")
_MOST_UNKNOWN = 0.01


class Settings(Model):
    first: int = Field(default=0, ge=0)
    """The number of the first program."""


def run(out: Path, quick: bool, settings: Settings) -> list[Section]:
    count, rows, fates = 20 if quick else 200, [], Counter[str]()
    outcomes: list[Outcome] = []
    unexpected = 0
    for index, flags in enumerate(_LABS):
        seeds = range(settings.first + index * count, settings.first + (index + 1) * count)
        say(f"programs {seeds.start} to {seeds.stop - 1}")
        trial = perform(out / f"lab-{index + 1}", seeds, flags)
        found = errors(trial.outcomes)
        losing = sum(each.lost > 0 for each in trial.outcomes)
        figures = [count, losing, trial.messages, *(len(found[name]) for name in _ERRORS)]
        rows.append([" and ".join(flags) or "plain", *figures, trial.unexpected])
        fates.update(trial.fates)
        outcomes += trial.outcomes
        unexpected += trial.unexpected
    rows.append(["all", *map(sum, list(zip(*rows, strict=True))[1:])])
    header = ["lab", "programs", "with losses", "messages", *_ERRORS, "unexpected"]
    tables = [Table("Verdicts", header, rows), Table("Fates", list(fates), [list(fates.values())])]
    wrong = [
        [name, *msgspec.structs.astuple(each)]
        for name, found in errors(outcomes).items()
        for each in found
    ]
    if wrong:
        tables.append(Table("Disagreements", ["error", *Outcome.__struct_fields__], wrong))
    why = failure(outcomes, unexpected)
    return [Section("Generated MQTT programs", METHOD, tables=tables, failure=why)]


def failure(outcomes: Sequence[Outcome], unexpected: int) -> str:
    """What the account got wrong, or nothing."""
    counts = {name: len(found) for name, found in errors(outcomes).items()}
    if counts["unknown"] < _MOST_UNKNOWN * len(outcomes):
        del counts["unknown"]
    counts["unexpected"] = unexpected
    return ", ".join(f"{name}: {count}" for name, count in counts.items() if count)


def perform(folder: Path, seeds: range, flags: Sequence[str]) -> Trial:
    """One lab, in a process of its own. A finished one is only read."""
    if not (outcomes := folder / "outcomes.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        argv = [sys.executable, "-Pm", f"{__package__}.trial", str(folder)]
        argv += [str(seeds.start), str(len(seeds)), *flags]
        done = subprocess.run(argv, capture_output=True, text=True)
        if done.returncode:
            raise CannotRun(f"{folder}: the programs did not run to their end:\n{done.stderr}")
    return msgspec.json.decode(outcomes.read_bytes(), type=Trial)


def errors(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    """The programs of which the account is not the truth, by the kind of error."""
    found: dict[str, list[Outcome]] = {name: [] for name in _ERRORS}
    for each in outcomes:
        if each.found_lost and not each.lost:
            found["wrong fail"].append(each)
        elif each.found_unknown and not each.found_lost:
            found["unknown"].append(each)
        elif each.lost and not each.found_lost:
            found["wrong pass"].append(each)
        elif (each.lost, each.missed) != (each.found_lost, each.found_missed):
            found["wrong count"].append(each)
    return found
