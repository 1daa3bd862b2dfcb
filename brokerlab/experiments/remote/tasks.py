"""What runs inside a Dask worker. It hands each order to a helper process, and keeps those."""

import contextlib
import shutil
import tempfile
import threading
import time
from collections import Counter, deque
from pathlib import Path

from brokerlab.experiments.helper_process import HelperProcess, NotBegun
from brokerlab.experiments.remote import messages
from brokerlab.formats.errors import CannotRun

_IDLE_S = 30
"""Helpers end after so long without work, since their caller may have been killed."""
_WIND_DOWN_S = 40
_TASK_S = 0.5
"""A Dask task costs about as much as a short simulation, so those of this time share one."""

_lock = threading.Lock()
_lab = threading.Lock()
"""Held while a lab runs, for whichever caller."""
_callers: dict[str, "_Helpers"] = {}
_departed: deque[str] = deque(maxlen=1000)


def run(caller: str, orders: list[bytes], worker: str, is_lab: bool, slots: int) -> list[bytes]:
    """The replies to the first order, and to as many more as can be begun soon.

    At most `slots` of a caller's are carried out at once.
    """
    replies: list[bytes] = []
    deadline = time.monotonic() + _TASK_S
    while not replies or (len(replies) < len(orders) and time.monotonic() < deadline):
        with contextlib.suppress(NotBegun):
            replies.append(_run_in_helper(caller, orders[len(replies)], worker, is_lab, slots))
    return replies


def _run_in_helper(caller: str, order: bytes, worker: str, is_lab: bool, slots: int) -> bytes:
    with _lab if is_lab else contextlib.nullcontext():
        with _lock:
            if caller in _departed:
                return messages.encode(messages.Failed("the run was interrupted"))
            if caller not in _callers:
                _callers[caller] = _Helpers()
                threading.Thread(target=_end_when_idle, args=(caller,), daemon=True).start()
            helpers = _callers[caller]
            helper = helpers.take(slots)
        try:
            return helper.call(_carry_out, order, helpers.folders[helper], worker)
        except NotBegun:
            raise
        except CannotRun as error:
            return messages.encode(messages.Failed(str(error)))
        finally:
            helpers.put_back(helper)


def depart(caller: str) -> None:
    """End a caller's runs, and remove its files."""
    with _lock:
        _departed.append(caller)
        helpers = _callers.pop(caller, None)
    if helpers:
        helpers.end()


def _carry_out(order: bytes, folder: Path, worker: str) -> bytes:
    from brokerlab.experiments.remote import mirror  # Only the helper needs all that it imports.

    return mirror.carry_out(order, folder, worker)


class _Helpers:
    """One caller's helper processes: as many as have had work at once."""

    def __init__(self) -> None:
        self.folders: dict[HelperProcess, Path] = {}
        self._orders = Counter[HelperProcess]()
        """How many each has in hand."""
        self._used_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        return not self._orders.total() and time.monotonic() > self._used_at + _IDLE_S

    def take(self, slots: int) -> HelperProcess:
        alive = [each for each in self.folders if each.is_alive]
        helper = min(alive, key=self._orders.__getitem__, default=None)
        if helper is None or (self._orders[helper] and len(alive) < slots):
            helper = HelperProcess()
            self.folders[helper] = Path(tempfile.mkdtemp(prefix="brokerlab-"))
        self._orders[helper] += 1
        return helper

    def put_back(self, helper: HelperProcess) -> None:
        with _lock:
            self._orders[helper] -= 1
            self._used_at = time.monotonic()

    def end(self) -> None:
        for helper, folder in self.folders.items():
            helper.end(_WIND_DOWN_S)
            shutil.rmtree(folder, ignore_errors=True)


def _end_when_idle(caller: str) -> None:
    while True:
        time.sleep(_IDLE_S / 10)
        with _lock:
            if not (helpers := _callers.get(caller)):
                return
            if helpers.is_idle:
                del _callers[caller]
                break
    helpers.end()
