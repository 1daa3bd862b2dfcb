"""Keeps programs stopped for as long as faults hold them, and runs them again afterwards."""

import signal
from collections import Counter
from collections.abc import Callable, Iterable

from brokerlab.testbed.host.processes import Process


class Supervisor:
    """A program runs exactly when nothing holds it, whatever the order of holds and releases."""

    def __init__(self) -> None:
        self._holds: Counter[Process] = Counter()
        self._ended: set[Process] = set()
        """Those that a hold has ended, and that are owed a new start."""

    def holds(self, process: Process) -> bool:
        return process in self._holds

    def hold(self, processes: Iterable[Process], number: int) -> Callable[[], None]:
        """Send programs SIGSTOP, or a signal that ends them. Returns what releases them.

        A program that had already exited is left as it is, so that a crash is still noticed.
        """
        held = [each for each in processes if self.holds(each) or each.poll() is None]
        self._holds.update(held)
        for process in held:
            if number == signal.SIGKILL or process not in self._ended:
                process.signal(number)
            if number != signal.SIGSTOP:
                self._ended.add(process)
                process.signal(signal.SIGCONT)
        return lambda: self._release(held)

    def _release(self, processes: list[Process]) -> None:
        for process in processes:
            if self._holds[process] > 1:
                self._holds[process] -= 1
                continue
            if process not in self._ended:
                process.signal(signal.SIGCONT)
            elif not process.is_retired:
                process.restart()
            self._ended.discard(process)
            del self._holds[process]
