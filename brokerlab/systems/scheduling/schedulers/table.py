"""The built-in schedulers by name. Each is imported only when it is chosen."""

import importlib
from pathlib import Path

from brokerlab.formats import user_code
from brokerlab.systems.scheduling.scheduler import Scheduler

BUILT_IN = {
    "fifo": "fifo:Fifo",
    "earliest-finish": "earliest_finish:EarliestFinish",
    "edf": "edf:Edf",
    "heft": "heft:Heft",
    "delay": "delay:Delay",
    "rtsif": "rtsif.scheduler:Rtsif",
    "min-min": "rtsif.baselines:MinMin",
    "cbs": "rtsif.baselines:Cbs",
    "efdf": "rtsif.baselines:Efdf",
    "scc-dso": "scc_dso.scheduler:SccDso",
    "rf-fd": "scc_dso.baselines:RfFd",
    "rsync": "scc_dso.baselines:Rsync",
    "hybrid": "hybrid.scheduler:Hybrid",
    "nhl-ba2c": "nhl_ba2c.scheduler:NhlBa2c",
    "round-robin": "nhl_ba2c.baselines:RoundRobin",
    "random": "nhl_ba2c.baselines:AtRandom",
}
"""As `module:Class`, in this package."""


def find(name: str) -> type[Scheduler]:
    """The class of a built-in name, or of `file.py:Class`. Raises BadInput."""
    module, _, class_name = BUILT_IN.get(name, name).rpartition(":")
    if name not in BUILT_IN:
        return user_code.load_class(Path(module), class_name, Scheduler)
    found: type[Scheduler] = getattr(importlib.import_module(f"{__package__}.{module}"), class_name)
    return found
