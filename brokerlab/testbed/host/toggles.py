"""Faults that a running program must be told of, although it may be down when they come or go."""

import threading
from collections.abc import Callable

_RETRY_S = 0.25

Tell = Callable[[bool], bool]
"""Turns something on or off, and returns whether that worked. It may be repeated."""


class Toggle:
    """Is on while anything holds it. A thread tells the program again until it has heard."""

    def __init__(
        self, tell: Tell, unheard: Callable[[], None], *, is_forgotten: bool = False
    ) -> None:
        """`unheard` is called if it was on for a while, and the program never heard so.

        What `is_forgotten` by a program that restarts is repeated for as long as it is on.
        """
        self._tell, self._unheard, self._is_forgotten = tell, unheard, is_forgotten
        self._was_heard = False
        self._holds = 0
        self._told: bool | None = False
        """None after an attempt that failed, which may yet have been heard."""
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._retry, daemon=True)
        self._thread.start()

    @property
    def is_yet_to_clear(self) -> bool:
        return not self._holds and self._told is not False

    def hold(self) -> Callable[[], None]:
        """Turn it on. Returns what lets go of it."""
        self._change(1)
        return lambda: self._change(-1)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        if self._holds and not self._was_heard:
            self._unheard()

    def _change(self, by: int) -> None:
        with self._lock:
            self._holds += by
            wanted = self._holds > 0
            if by < 0 and not wanted and not self._was_heard:
                self._unheard()
            if wanted != self._told or (wanted and self._is_forgotten):
                self._told = wanted if self._tell(wanted) else None
            self._was_heard = wanted and (self._was_heard or self._told is True)

    def _retry(self) -> None:
        while not self._closing.wait(_RETRY_S):
            self._change(0)
