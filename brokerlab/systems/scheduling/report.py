"""The tasks' tables, figures and Gantt chart, for the terminal, the pages and sweeps."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from brokerlab.reports.tables import Table, flattened, listing, record
from brokerlab.scenarios.run_folder import Run
from brokerlab.systems.scheduling.checking.figures import Counts, TasksResult
from brokerlab.systems.scheduling.checking.records import Records
from brokerlab.topologies.topology import Topology

if TYPE_CHECKING:  # matplotlib is slow to import, and most commands draw nothing.
    from matplotlib.figure import Figure

_COUNTS = {name: name for name in Counts.__annotations__}


class TasksReport:
    key = "tasks"
    title = "Tasks"
    plot_name = "gantt"
    headlines: Mapping[str, str] = {
        "tasks.makespan_ms": "makespan (ms)",
        "tasks.turnaround_ms.mean": "mean turnaround (ms)",
        "tasks.late": "tasks late",
        "tasks.dropped": "tasks dropped",
        "tasks.lost": "tasks lost",
    }

    def tables(self, section: TasksResult) -> dict[str, Table]:
        overall = {
            "repeated": "repeated",
            "makespan_ms": "makespan (ms)",
            "mean": "turnaround (ms)",
        }
        times = [
            {"until": "started", **section["wait_ms"]},
            {"until": "ended", **section["turnaround_ms"]},
        ]
        classes = [{"class": name, **counts} for name, counts in section["by_class"].items()]
        spent = {
            "cost": "cost",
            "deciding_ms": "deciding (ms)",
            "transferred_bytes": "bytes fetched",
            "local_share": "local share",
            "processed_share": "processed share",
            "recalled": "recalled",
            "preempted": "preempted",
        }
        return {
            "tasks": record("Tasks", {**section, **section["turnaround_ms"]}, _COUNTS | overall),
            "task-classes": listing("Tasks, by class", classes, {"class": "class"} | _COUNTS),
            "task-times": listing("From release (ms)", times, {key: key for key in times[0]}),
            "task-costs": record("Costs", section, spent),
            "task-counts": Table(
                "The scheduler's own counts", ["name", "count"], list(section["counts"].items())
            ),
        }

    def figures(self, section: TasksResult) -> dict[str, float | None]:
        return dict(flattened(section, "tasks."))

    def times(self, run: Run) -> dict[str, ArrayLike]:
        if not (tasks := Records.of(run.history)):
            return {}
        winners, ready_us = tasks.winner[tasks.is_done], tasks.ready[tasks.is_done]
        return {
            "task wait (ms)": (tasks.start[winners] - ready_us) / 1000,
            "task turnaround (ms)": (tasks.end[winners] - ready_us) / 1000,
        }

    def plot(self, run: Run) -> "Figure | None":
        from brokerlab.systems.scheduling import gantt

        return gantt.draw(run.history)

    def plot_topology(self, topology: Topology) -> "Figure | None":
        return None
