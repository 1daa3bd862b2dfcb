"""What an engine gives the logic: a clock, messages, transfers, and the facts of the run."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from brokerlab.systems.scheduling.logic.messages import Assign, ToPeer, ToSource
from brokerlab.systems.scheduling.logic.recorder import Recorder
from brokerlab.systems.scheduling.model import Data, Worker

Cancel = Callable[[], None]


class Setup(Struct):
    """What every agent of a run knows."""

    seed: int
    workers: list[Worker]
    true_speeds: dict[str, float]
    scheduler: str
    options: dict[str, Any]
    report_s: float
    timeout_s: float


class Clock(Protocol):
    now: float
    """Seconds since time zero. It stands still while one event is handled."""


class Host(Protocol):
    """Where one worker, one dispatcher or both run. All that it calls back comes later."""

    name: str
    recorder: Recorder

    @property
    def clock(self) -> Clock: ...

    def at(self, time: float, call: Callable[[Any], None], argument: Any) -> None: ...

    def send(self, to: str, message: ToPeer) -> None:
        """Messages arrive once and in order, unless either end dies. A fault may delay them."""

    def watch(self, worker: str) -> None:
        """From now on, tell the dispatcher when this worker is silent, back or restarted."""

    def tell_source(self, message: ToSource) -> None: ...

    def fetch(self, data: Data, holder: str, done: Callable[[bool], None]) -> None:
        """Call back with True when it has arrived, or False after `timeout_s` with no byte."""

    def execute(self, order: Assign, seconds: float, done: Callable[[bool], None]) -> Cancel | None:
        """Start the user's command for an attempt. None if there is none: the work is a wait."""
