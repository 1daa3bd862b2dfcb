"""A connection to a Dask scheduler, which shows each of its workers as an executor."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import distributed

from brokerlab.formats.errors import BadInput, CannotRun

T = TypeVar("T")

_CONNECT_S = 8
_ANSWER_S = 60


class _Overlapping(Executor):
    """Its tasks give their thread's place up, so that the next is ready before they end."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        # A local function travels as code, so the worker need not have this module.
        def seceded(*args: Any, **kwargs: Any) -> T:
            distributed.secede()
            return function(*args, **kwargs)

        return self._executor.submit(seceded, *args, **kwargs)


class DaskCluster:
    """Its certificates come from Dask's own configuration."""

    def __init__(self, address: str) -> None:
        self.address = address
        advice = "write it like tls://host:8786"
        if not address.strip():
            raise BadInput(f"--scheduler: the address is empty; {advice}")
        # In two steps, since one that failed to connect must be closed too, or it hangs at exit.
        self._client: Any = distributed.Client.__new__(distributed.Client)
        try:
            self._client.__init__(
                address, timeout=_CONNECT_S, set_as_default=False, name="brokerlab"
            )
        except Exception as error:  # Each transport has errors of its own.
            with contextlib.suppress(Exception):
                self._client.close()
            if isinstance(error, ValueError):
                raise BadInput(f"--scheduler {address}: {error}; {advice}") from None
            cause = str(error.__cause__ or error).rpartition(">: ")[2]
            hint = "check that it runs, and for tls:// the certificates in Dask's configuration"
            raise CannotRun(f"cannot reach the scheduler at {address}: {cause}; {hint}") from None

    def workers(self) -> dict[str, int]:
        """Each one's address, and its number of threads."""
        try:
            return dict(
                self._client.sync(self._client.scheduler.ncores, callback_timeout=_ANSWER_S)
            )
        except Exception:
            raise CannotRun(f"the scheduler at {self.address} is gone") from None

    def executor(self, worker: str, *, overlapping: bool) -> Executor:
        """Its tasks run on this worker alone, and never finish if that goes."""
        executor: Executor = self._client.get_executor(workers=[worker], pure=False)
        return _Overlapping(executor) if overlapping else executor

    def close(self, workers: Sequence[str], farewell: Callable[[], None]) -> None:
        """Call `farewell` on these workers, however busy they are, and disconnect."""

        async def beside_the_loop() -> None:
            import asyncio

            await asyncio.to_thread(farewell)

        try:
            with contextlib.suppress(Exception):  # What cannot be reached ends when it is idle.
                if present := [each for each in self.workers() if each in workers]:
                    self._client.run(
                        beside_the_loop,
                        workers=present,
                        on_error="ignore",
                        callback_timeout=_ANSWER_S,
                    )
        finally:
            self._client.close()
