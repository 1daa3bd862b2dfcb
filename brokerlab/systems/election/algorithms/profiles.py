"""Finds an algorithm by the name that a scenario gives it."""

import importlib
from pathlib import Path

from brokerlab.formats import user_code
from brokerlab.systems.election.algorithms.base import Algorithm

BUILT_IN = {
    "coverage": ("coverage.profile", "Coverage"),
    "thesis": ("thesis", "Thesis"),
    "leach": ("leach", "Leach"),
    "keepalived": ("keepalived", "Keepalived"),
}
"""Each one's module and class. An agent imports only the one that it runs."""


def find(profile: str) -> type[Algorithm]:
    """A built-in profile, or a user's `file.py:Class`, whose file is run to find it."""
    if profile not in BUILT_IN:
        file, _, name = profile.rpartition(":")
        return user_code.load_class(Path(file), name, Algorithm)
    module, name = BUILT_IN[profile]
    found: type[Algorithm] = getattr(importlib.import_module(f".{module}", __package__), name)
    return found
