"""Plants one of the simulation's membership faults in the real controller that imports this."""

import builtins
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[4]))


def plant(name):
    from tests.simulation import planted

    getattr(planted, name)(builtins)  # It needs only a `setattr`.
