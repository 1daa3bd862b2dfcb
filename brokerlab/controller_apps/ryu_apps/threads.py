"""Makes os-ken's threads behave as the green threads that apps were written for.

Those began only once the app's `__init__` had returned, ended with the process, and could wait
for an event with a timeout. os-ken's native ones do none of the three.
"""

import threading
from collections.abc import Callable

from os_ken.lib import hub

_released = threading.Event()


def _spawn(function: Callable[..., object], *arguments: object, **keywords: object) -> object:
    def run(**keywords: object) -> None:
        _released.wait()
        function(*arguments, **keywords)

    thread = hub.HubThread(run, (), keywords)
    thread.daemon = True
    thread.start()
    return thread


def install() -> None:
    hub.spawn, hub.Event = _spawn, threading.Event


def release() -> None:
    """Every app is in place: let their threads run."""
    _released.set()
