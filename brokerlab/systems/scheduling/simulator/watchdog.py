"""Ends a call into a user's scheduler that does not return. No simulated clock would see it."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

_LOOKS = 10


class Stalled(BaseException):
    """Not an Exception, which the stalled code might catch."""


@contextlib.contextmanager
def watchdog(file: str | None, limit_s: float) -> Iterator[None]:
    """Raise Stalled in a call of this file's that has used so much CPU time."""
    if not file or threading.current_thread() is not threading.main_thread():
        yield
        return
    watched, looks = None, 0

    def look(_: int, frame: FrameType | None) -> None:
        nonlocal watched, looks
        own = [each for each, _ in traceback.walk_stack(frame) if each.f_code.co_filename == file]
        call = own[-1] if own else None
        watched, looks = call, looks + 1 if call and call is watched else 0
        if looks >= _LOOKS:
            raise Stalled(f"one call has taken {limit_s:g} s, all of `scheduling.patience`")

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, limit_s / _LOOKS, limit_s / _LOOKS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
