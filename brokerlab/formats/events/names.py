"""The names of all events, for checking one that a user wrote."""

import importlib
import pkgutil

from brokerlab.formats import events
from brokerlab.formats.events.log import Event


def event_names() -> list[str]:
    """Those of this package, and those of the systems that have been imported."""
    for module in pkgutil.iter_modules(events.__path__, f"{events.__name__}."):
        importlib.import_module(module.name)
    kinds = [Event]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return sorted({kind.tag() for kind in kinds if kind.tag() != kind.__qualname__})
