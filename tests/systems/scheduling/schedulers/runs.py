"""Small simulated runs, for the tests of the published schedulers."""

from tests.systems.scheduling import runs


def run(scheduler, tiers, *workloads, faults=(), workers=None, **options):
    settings = {"options": options, "workers": workers or {}}
    return runs.run(list(workloads), scheduler, tiers=tiers, settings=settings, faults=list(faults))


def tasks(name, work, count=1, kind="none", **keys):
    return {"kind": "tasks", "name": name, "count": count, "work": work, "class": kind, **keys}


def story(trial, task):
    """Each attempt's worker, start in seconds and outcome."""
    return [
        (row.worker, None if row.start_ms is None else round(row.start_ms / 1000, 1), row.outcome)
        for row in trial.attempts
        if row.task == task
    ]


def ended(trial):
    """The row of each task that was done, by its id."""
    return {row.task: row for row in trial.attempts if row.outcome in ("finished", "late")}
