"""Makes os-ken's threads behave as the green threads that Ryu's apps were written for.

Those began once every app's `__init__` had returned, ran one at a time until they waited, and
could be killed or timed out while waiting. os-ken's native ones do none of that. These are native
too, so that none can block the controller's own loop, and take turns.
"""

import contextlib
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from os_ken.lib import hub

LONGEST_TURN_S = 0.25
"""After this the others go on beside a thread, which may be waiting for a socket."""
_KILL_CHECK_S = 1
"""How often a thread that waits for a queue or a semaphore looks whether it was killed."""

_released = threading.Event()
_sleep = time.sleep


def _is_killed() -> bool:
    return getattr(threading.current_thread(), "is_killed", False)


class _Turn:
    """The right to run an app's code."""

    def __init__(self) -> None:
        self._freed = threading.Condition()
        self._holder: threading.Thread | None = None
        self._ends = 0.0

    def take(self) -> None:
        """A killed thread does without: it ends in the turn of its killer."""
        with self._freed:
            while not _is_killed():
                left_s = self._ends - time.monotonic()
                if not self._holder or left_s <= 0:
                    self._holder = threading.current_thread()
                    self._ends = time.monotonic() + LONGEST_TURN_S
                    return
                self._freed.wait(left_s)

    def wake_all(self) -> None:
        with self._freed:
            self._freed.notify_all()

    def give(self) -> None:
        with self._freed:
            if self._holder is threading.current_thread():
                self._holder = None
                self._freed.notify()


_turn = _Turn()


class _Local(threading.local):
    def __init__(self) -> None:
        self.takes_turns = False
        self.timeouts: list[Timeout] = []


_local = _Local()


@contextlib.contextmanager
def in_turn() -> Iterator[None]:
    """Run an app's code in this thread."""
    _released.wait()
    _turn.take()
    _local.takes_turns = True
    try:
        yield
    finally:
        _local.takes_turns = False
        _turn.give()


def _wait(attempt: Callable[[float], object], timeout_s: float | None = None) -> bool:
    """Let the others run until `attempt`, which blocks for up to the given time, succeeds."""
    end = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while True:
        deadline = min([end, *(timeout.deadline for timeout in _local.timeouts)])
        _turn.give()
        try:
            is_done = attempt(max(0, min(deadline - time.monotonic(), _KILL_CHECK_S)))
        finally:
            if _local.takes_turns:
                _turn.take()
        if _is_killed():
            raise hub.TaskExit
        # What it waits for may have come while it waited for its turn.
        if is_done or attempt(0):
            return True
        for timeout in _local.timeouts:
            timeout.raise_if_due()
        if time.monotonic() >= end:
            return False


class Timeout(BaseException):
    """Raised in the thread that made it, once that waits past its time. As eventlet's."""

    def __init__(self, seconds: float | None = None, exception: Any = None) -> None:
        self.seconds, self.exception = seconds, exception
        self.deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._pending = _local.timeouts
        self._pending.append(self)

    def raise_if_due(self) -> None:
        if time.monotonic() >= self.deadline:
            self.cancel()
            raise self if self.exception in (None, True, False) else self.exception

    def cancel(self) -> None:
        if self in self._pending:
            self._pending.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        self.cancel()
        return error is self and self.exception is False


class _Thread(hub.HubThread):  # type: ignore[misc]
    def __init__(self, target: Callable[..., None], keywords: dict[str, object]) -> None:
        super().__init__(target, (), keywords)
        self.daemon = True
        self.is_killed = False
        self.woken = threading.Event()

    def cancel(self) -> None:
        """End it now, within the caller's turn: its `finally` must not run at some later time."""
        self.is_killed = True
        if self is threading.current_thread():
            raise hub.TaskExit
        self.woken.set()
        _turn.wake_all()
        if _released.is_set():
            threading.Thread.join(self, 2 * _KILL_CHECK_S)

    kill = cancel

    def join(self, timeout: float | None = None) -> None:
        def has_ended(wait_s: float) -> bool:
            threading.Thread.join(self, wait_s)
            return not self.is_alive()

        if not self.is_killed:
            _wait(has_ended, timeout)


class Event(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self._waiters: set[threading.Event] = set()

    def set(self) -> None:
        super().set()
        for woken in list(self._waiters):
            woken.set()

    def wait(self, timeout: float | None = None) -> bool:
        woken = getattr(threading.current_thread(), "woken", None) or threading.Event()

        def is_set(wait_s: float) -> bool:
            if not self.is_set() and woken.wait(wait_s):
                woken.clear()
            return self.is_set()

        self._waiters.add(woken)
        try:
            return self.is_set() or _wait(is_set, timeout)
        finally:
            self._waiters.remove(woken)


class _Queue(queue.Queue[Any]):
    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        taken = []

        def take(wait_s: float) -> bool:
            with contextlib.suppress(queue.Empty):
                taken.append(queue.Queue.get(self, timeout=wait_s))
            return bool(taken)

        if not (_wait(take, timeout) if block else take(0)):
            raise queue.Empty
        return taken[0]


class _Semaphore(threading.Semaphore):
    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        attempt = functools.partial(super().acquire, True)
        return attempt(0) or (blocking and _wait(attempt, timeout))

    __enter__ = acquire


def sleep(seconds: float = 0) -> None:
    if _local.takes_turns:
        Event().wait(seconds)
    else:
        _sleep(seconds)


def spawn_after(seconds: float, function: Callable[..., object], *args: Any, **kwargs: Any) -> Any:
    # brokerlab's own apps do not wait for a user's.
    is_ours = type(getattr(function, "__self__", None)).__module__.startswith("brokerlab.")

    def run(**kwargs: object) -> None:
        _released.wait()
        with contextlib.nullcontext() if is_ours else in_turn():
            sleep(seconds)
            function(*args, **kwargs)

    thread = _Thread(run, kwargs)
    thread.start()
    return thread


def install() -> None:
    hub.spawn, hub.spawn_after = functools.partial(spawn_after, 0), spawn_after
    hub.Event, hub.Timeout, hub.Queue = Event, Timeout, _Queue
    hub.Semaphore = hub.BoundedSemaphore = _Semaphore
    hub.sleep = time.sleep = sleep  # type: ignore[assignment]


def release() -> None:
    """Every app is in place: let their threads run."""
    _released.set()
