"""A hunt's folder: whose hunt it holds, and the files that say what was found."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from brokerlab.experiments import sweep_folder
from brokerlab.experiments.hunt import record
from brokerlab.experiments.hunt.account import Account
from brokerlab.experiments.hunt.record import Baseline, Examined, HuntBegan, Record
from brokerlab.experiments.hunt.trial_files import TrialFiles
from brokerlab.formats import files
from brokerlab.formats.errors import BadInput
from brokerlab.reports.page import Page, Section
from brokerlab.scenarios import folder, in_progress
from brokerlab.scenarios.provenance import Provenance
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.table import CHECKERS, REPORTS

FOUND = "found.yaml"
TRIALS = "trials"


@contextlib.contextmanager
def claimed(
    out: Path, identity: str, provenance: Provenance, say: Callable[[str], None]
) -> Iterator[Record]:
    """The record of this hunt in the folder. Raises BadInput if it holds anything else."""
    earlier = Record(out)
    if not (began := earlier.all(HuntBegan)):
        folder.refuse_used(out)
    elif began[0].identity != identity:
        raise BadInput(f"{out}: holds a hunt of other settings; name another folder with --out")
    elif in_progress.state(out) == "running":
        raise BadInput(f"{out}: another hunt is at work there")
    folder.create(out)
    in_progress.unmark(out)
    with in_progress.marked(out):
        for baseline in earlier.all(Baseline):
            if cause := provenance.difference(baseline.source):
                ours = (out / name for name in (record.NAME, FOUND, TRIALS))
                aside = sweep_folder.set_aside(out, [path for path in ours if path.exists()])
                say(f"the earlier hunt moved to {aside}, since {cause}")
        present = Record(out)
        if not present.all(HuntBegan):
            present.add(HuntBegan(identity))
        yield present


def reproduction(find: Examined) -> str:
    if find.failures:
        return f"It failed in {find.failures} of {find.runs} fresh runs."
    return f"It failed during the hunt, and in 0 of {find.runs} fresh runs."


def write_find(out: Path, find: Examined, trial_files: TrialFiles) -> None:
    """found.yaml, and the report of a run that failed so."""
    from brokerlab.reports import run_report

    remarks = [
        f"Found by `brokerlab hunt`. {reproduction(find)}",
        *(f"  - {reason}" for reason in find.reasons),
        f"The report of one such run is {find.folder}/report.html",
    ]
    trial_files.write(out / FOUND, find.trial, find.calm_s, remarks)
    run_report.write(Run.read(out / find.folder, CHECKERS), systems=REPORTS)


def write_page(out: Path, name: str, account: Account, find: Examined | None) -> None:
    sections = [
        Section(
            "What was tried", account.summary(), tables=[*account.tables(), account.role_pairs()]
        )
    ]
    if find:
        text = f"{reproduction(find)} The report of one such run is {find.folder}/report.html."
        listing = {FOUND: (out / FOUND).read_text("utf-8")}
        sections.insert(0, Section("What was found", text, listings=listing))
    verdict, reasons = ("fail", find.reasons) if find else ("", [])
    page = Page(f"A hunt of {name}", sections, verdict, reasons, list(account.remarks()))
    files.write_file(out / "report.html", page.html())
