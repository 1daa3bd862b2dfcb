"""Short ways to write a simulated run."""

from brokerlab.systems.scheduling.trial import simulate

BASELINES = ["fifo", "earliest-finish", "edf", "heft", "delay"]
FINAL = ("finished", "late", "dropped", "lost")


def run(workloads, scheduler="fifo", *, tiers=None, settings=None, **rest):
    """Holds the run to every rule, and to one outcome for each task."""
    scenario = {
        "topology": {"kind": "tiers", "tiers": tiers or {"fog": {"nodes": 2}}},
        "scheduling": {"scheduler": scheduler, **(settings or {})},
        "workloads": workloads if isinstance(workloads, list) else [workloads],
    }
    trial = simulate(scenario | rest)
    assert trial.problems == []
    assert sum(trial.result[name] for name in FINAL) == trial.result["released"]
    final = [row.task for row in trial.attempts if row.outcome in FINAL]
    assert len(final) == len(set(final)) == trial.result["released"]
    return trial


def tasks(count, work, **rest):
    return {"kind": "tasks", "count": count, "work": work, **rest}


def workflow(*steps, **rest):
    return {"kind": "workflow", "tasks": list(steps), **rest}


def step(id_, work, *parents, **rest):
    return {"id": id_, "work": work, "parents": list(parents), **rest}


def fault(at, do, target, lasts=None, **rest):
    return {"at": at, "do": do, "target": target, **({"for": lasts} if lasts else {}), **rest}


def brief(trial):
    return [(r.task, r.worker, r.start_ms, r.end_ms, r.outcome) for r in trial.attempts]


def own(tmp_path, body):
    """A user's scheduler with these methods."""
    path = tmp_path / "mine.py"
    path.write_text("from brokerlab import Duration, Scheduler\nclass Mine(Scheduler):\n" + body)
    return f"{path}:Mine"
