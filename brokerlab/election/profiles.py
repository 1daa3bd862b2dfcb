"""Finds an algorithm by the name that a scenario gives it."""

import importlib
import sys

from brokerlab.election.machine import Algorithm

BUILT_IN = {
    "coverage": ("brokerlab.election.coverage.profile", "Coverage"),
    "thesis": ("brokerlab.election.thesis", "Thesis"),
    "keepalived": ("brokerlab.election.vrrp", "Keepalived"),
}


def find(profile: str) -> type[Algorithm]:
    """A built-in profile, or a user's `file.py:Class`, whose file is run to find it."""
    if profile in BUILT_IN:
        source, name = BUILT_IN[profile]
        module = importlib.import_module(source)
    else:
        from importlib.machinery import SourceFileLoader
        from types import ModuleType

        source, _, name = profile.rpartition(":")
        # Listed in sys.modules, since dataclasses and type hints look a class's module up there.
        module = sys.modules["brokerlab_profile"] = ModuleType("brokerlab_profile")
        module.__file__ = source
        loader = SourceFileLoader(module.__name__, source)
        exec(loader.source_to_code(loader.get_data(source), source), vars(module))
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise ValueError(f"it has no subclass of brokerlab.Algorithm named {name!r}")
    return found
