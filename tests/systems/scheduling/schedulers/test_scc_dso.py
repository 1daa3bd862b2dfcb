"""What each of SCC-DSO's steps gains, and how its rivals place and steal."""

from collections import Counter

import pytest

from tests.systems.scheduling.schedulers.runs import ended, run


def fog(speeds, true_speeds=None, bandwidth="80Mbit"):
    """A block of 10 MB takes a second to move."""
    keys = {"speed": speeds, "true_speed": true_speeds or speeds, "link": {"bandwidth": bandwidth}}
    return {"fog": {"nodes": len(speeds), **keys}}


def job(name="job", count=26, work="12s", **keys):
    return {"kind": "blocks", "name": name, "count": count, "size": "10MB", "work": work, **keys}


def outcome(trial, name="job"):
    """A job's time, its tasks on each worker, and how many of them were not local."""
    rows = [row for task, row in ended(trial).items() if task.startswith(name)]
    counts = Counter(row.worker for row in rows)
    seconds = max(row.end_ms - row.released_ms for row in rows) / 1000
    return round(seconds, 1), [counts[n] for n in sorted(counts)], sum(not r.local for r in rows)


@pytest.mark.parametrize("scheduler", ["scc-dso", "rsync"])
def test_in_the_papers_example_all_nodes_end_together_with_no_block_moved(scheduler):
    trial = run(scheduler, fog([3, 3, 3, 2, 2]), job(copies=1))
    assert outcome(trial) == (24, [6, 6, 6, 4, 4], 0)


def test_spare_copies_do_not_disturb_the_examples_queues():
    assert outcome(run("scc-dso", fog([3, 3, 3, 2, 2]), job(copies=2))) == (24, [6, 6, 6, 4, 4], 0)


def test_rf_fd_fills_disks_evenly_and_the_fast_worker_steals():
    assert outcome(run("rf-fd", fog([3, 1]), job(count=8))) == (26, [6, 2], 2)


@pytest.mark.parametrize(
    ("predict", "expected"), [(True, (48, [12, 4], 0)), (False, (60, [11, 5], 3))]
)
def test_an_earlier_job_shows_which_worker_is_slow_and_so_the_next_stays_local(predict, expected):
    jobs = job("first", 16), job(count=16, start="1000s")
    trial = run("scc-dso", fog([3, 3], [3, 1]), *jobs, predict=predict, migrate=False)
    assert outcome(trial) == expected


def test_migration_with_prefetch_hides_the_fetch_that_stealing_waits_for():
    def tried(**options):
        trial = run("scc-dso", fog([3, 3], [3, 1]), job(count=16), theta=7, **options)
        return outcome(trial), trial.result["counts"]

    whole, counts = tried()
    assert whole == (48, [12, 4], 0)
    assert counts["migrations"] == counts["prefetches"] >= 4
    assert tried(prefetch=False)[0] == tried(migrate=False)[0] == (52, [12, 4], 4)


def test_nothing_migrates_before_the_threshold():
    trial = run("scc-dso", fog([3, 3], [3, 1]), job(count=16), theta=1)
    assert "migrations" not in trial.result["counts"]


def test_nothing_moves_if_the_fetch_would_outlast_the_gain():
    trial = run("scc-dso", fog([3, 3], [3, 2], "1Mbit"), job(count=16), theta=7)
    assert outcome(trial) == (48, [8, 8], 0)


def test_a_worker_that_runs_dry_takes_spares_from_the_far_end():
    trial = run("scc-dso", fog([3, 3], [3, 1]), job(count=16, copies=2), migrate=False)
    on_fast = sorted(
        (r for r in ended(trial).values() if r.worker == "fog1"), key=lambda r: r.end_ms
    )
    assert [int(row.task[4:]) for row in on_fast] == [*range(1, 9), 16, 15, 14, 13]
    assert outcome(trial) == (48, [12, 4], 0)
