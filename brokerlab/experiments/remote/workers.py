"""A worker as the caller sees it: whether it may be used, and one run on it."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, InvalidStateError, wait
from itertools import islice
from typing import Any, TypeVar

from brokerlab.experiments.pool import Job
from brokerlab.experiments.remote import messages, run_folders, tasks
from brokerlab.experiments.remote.parcel import Parcel
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios.provenance import code_version
from brokerlab.scenarios.result import Result, read_result

T = TypeVar("T")
_Answer = tuple[messages.Order, messages.Reply]

_MAX_ORDERS = 8


class Unusable(Exception):
    """The worker has gone, or is refused."""


class Worker:
    def __init__(self, address: str, slots: int, executor: Executor, caller: str) -> None:
        self.address, self.slots = address, slots
        self.batches = 0
        """How many it has in hand."""
        self.is_examined = False
        self.refusal = ""
        self._executor, self._caller = executor, caller
        self._gone: Future[Any] = Future()
        self._early: dict[Job, _Answer] = {}
        """For the jobs that were done in an earlier one's task."""

    @property
    def is_usable(self) -> bool:
        return self.is_examined and not self.refusal and not self._gone.done()

    def give_up(self) -> None:
        """Whatever waits for it raises Unusable."""
        with contextlib.suppress(InvalidStateError):
            self._gone.set_result(None)

    def examine(self, for_labs: bool) -> None:
        """Set `refusal`, if there is a reason for one."""
        wanted = code_version()

        # A local function travels as code, so the worker need not have this module.
        def objection() -> str:
            try:
                from brokerlab.scenarios.provenance import code_version

                if code_version() != wanted:
                    return f"it has version {code_version()} of brokerlab, and not {wanted}"
                if for_labs:
                    from brokerlab.testbed.host import requirements

                    requirements.demand(requirements.NETWORK)
            except ImportError as error:
                return f"it does not have version {wanted} of brokerlab: {error}"
            except Exception as error:
                return f"it cannot run a lab: {error}"
            return ""

        with contextlib.suppress(Unusable):
            self.refusal = self._call(objection)

    def run(self, job: Job, parcel: Parcel, later: Iterable[tuple[Job, Parcel]]) -> Result:
        """Run a job there, and bring its folder here. Short `later` ones may share its task."""
        early = self._early.pop(job, None)
        order, reply = early or self._ask(job, parcel, later)
        while True:
            match reply:
                case messages.Refused(cause):
                    self.refusal = cause
                    raise Unusable
                case messages.Failed(text, is_bad_input):
                    raise (BadInput if is_bad_input else CannotRun)(f"{text} (on {self.address})")
                case messages.Finished() as done if not parcel.take_in(done.not_found, order):
                    run_folders.unpack(done, job.out)
                    return read_result(job.out / "result.json")
            order, reply = self._ask(job, parcel, (), with_large_files=True)

    def _ask(
        self,
        job: Job,
        parcel: Parcel,
        later: Iterable[tuple[Job, Parcel]],
        *,
        with_large_files: bool = False,
    ) -> _Answer:
        first = parcel.order(job.settings, with_large_files=with_large_files)
        orders = {job: first}
        with contextlib.suppress(CannotRun):  # It is raised again in that job's own turn.
            for other, its_parcel in islice(later, _MAX_ORDERS - 1 if first.is_simulated else 0):
                order = its_parcel.order(other.settings, with_large_files=False)
                if not order.is_simulated:
                    break
                orders[other] = order
        arguments = [*map(messages.encode, orders.values())], self.address, not first.is_simulated
        encoded = self._call(tasks.run, self._caller, *arguments, self.slots)
        reply, *others = map(messages.decode_reply, encoded)
        for other, early in zip(list(orders)[1:], others, strict=False):
            if not isinstance(early, messages.LacksContents):  # The first job will send them.
                self._early[other] = orders[other], early
        return first, reply

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        if self._gone.done():
            raise Unusable
        try:
            task = self._executor.submit(function, *arguments)
            wait([task, self._gone], return_when=FIRST_COMPLETED)
            if task.done():
                return task.result()
            task.cancel()
        except Exception as error:  # Our tasks return their failures, so this one is Dask's.
            self.refusal = f"Dask could not run a task on it: {error!r}"
        raise Unusable
