"""A Python process that calls functions for its parent, one at a time, and ends with it.

`multiprocessing` would not do: it runs the caller's script again in each child, and a Dask worker
may not use it.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import IO, Any, TypeVar, cast

from brokerlab.formats.errors import BrokerlabError, CannotRun

T = TypeVar("T")


class NotBegun(CannotRun):
    """The process died of an earlier call."""


class HelperProcess:
    """Calls from several threads wait inside it, so it is not idle between them."""

    def __init__(self) -> None:
        # In a session of its own, so that Ctrl-C is left to the parent.
        self._process = subprocess.Popen(
            [sys.executable, "-Pm", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._calls = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self._sending = threading.Lock()
        self._last_call: Future[bool] = Future()
        """Whether the process answered the last call that was sent."""
        self._last_call.set_result(True)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Raises the function's BrokerlabError, or CannotRun if the process dies of the call."""
        request, this_call, is_answered = pickle.dumps((function, arguments)), Future[bool](), False
        with self._sending, contextlib.suppress(OSError, ValueError):  # The read will tell.
            earlier_call, self._last_call = self._last_call, this_call
            self._calls.write(request)
            self._calls.flush()
        try:
            if not earlier_call.result():
                raise NotBegun("the run's process had ended")
            error, value = pickle.load(self._answers)
            is_answered = True
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            raise CannotRun(f"the run's process ended with code {self._process.wait()}") from None
        finally:
            if not is_answered:
                self._process.kill()
            this_call.set_result(is_answered)
        if error:
            raise error.__new__(error, value)  # Its `__init__` has made the message already.
        return cast(T, value)

    def end(self, patience_s: float = 0) -> None:
        """Interrupt any call, and kill the process if it takes longer than this to wind down."""
        with contextlib.suppress(OSError):
            self._calls.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        self._process.kill()
        self._process.wait()
        self._answers.close()


def _read_calls(pipe: IO[bytes], calls: SimpleQueue[Any]) -> None:
    try:
        with contextlib.suppress(EOFError):
            while True:
                calls.put(pickle.load(pipe))
    finally:  # The parent has closed the pipe, or has died.
        calls.put(None)
        os.kill(os.getpid(), signal.SIGINT)


def _serve() -> None:
    pipe, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A user's code may read and print, and must not get at the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls: SimpleQueue[Any] = SimpleQueue()
    reader = threading.Thread(target=_read_calls, args=(pipe, calls), daemon=True)
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError), answers:
        reader.start()
        for function, arguments in iter(calls.get, None):
            answer: tuple[type[BrokerlabError] | None, object]
            try:
                answer = None, function(*arguments)
            except BrokerlabError as error:
                answer = type(error), str(error)
            pickle.dump(answer, answers)
            sys.stdout.flush()
            answers.flush()
        reader.join()


if __name__ == "__main__":
    _serve()
