"""Chooses where runs go: to processes of this machine, or to a Dask cluster."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from brokerlab.experiments.pool import Pool
from brokerlab.experiments.run_processes import Children
from brokerlab.experiments.simulation_pool import Simulations
from brokerlab.formats.errors import CannotRun
from brokerlab.scenarios.model.scenario import ScenarioFile
from brokerlab.scenarios.runner import demand_machine


def demand_dask(needed_by: str) -> None:
    if not find_spec("distributed"):
        raise CannotRun(
            f"{needed_by} needs Dask, which the extra brokerlab[dask] brings: "
            "run `pip install '.[dask]'` in brokerlab's folder"
        )


def check_machine(files: Sequence[ScenarioFile], scheduler: str | None) -> None:
    """Raise, with the remedy, if this machine cannot do its part."""
    if scheduler is not None:
        demand_dask("--scheduler")
        return
    for file in files:
        demand_machine(file)


def open_pool(
    files: Sequence[ScenarioFile], jobs: int, scheduler: str | None, say: Callable[[str], None]
) -> Pool:
    """A pool for these scenarios. On a cluster, its workers set the runs at a time."""
    simulated = all(file.scenario.is_simulated for file in files)
    if scheduler is None:
        return Simulations(jobs) if simulated else Children(jobs)
    from brokerlab.experiments.remote.dask_cluster import DaskCluster
    from brokerlab.experiments.remote.dispatcher import Dispatcher

    return Dispatcher(DaskCluster(scheduler), has_labs=not simulated, say=say)
