"""The seam between the pipeline, which knows TCP, and a broker's protocol."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.tcp import origin_of


class Diverged(Exception):
    """The local copy is not, or may not be, what the feed says. The text tells an operator why."""


@dataclass
class Surroundings:
    """What the pipeline offers a protocol."""

    config: ListenerConfig
    warn: Callable[[str], None]
    """Says each text once."""
    capture: Callable[[], None]
    """Reads and decodes the packets that are waiting, as far as that needs no waiting."""
    catch_up: Callable[[], Awaitable[None]]
    """Returns when every packet captured so far has been decoded."""
    is_stalled: Callable[[int], bool]
    """Whether a stream's client has stopped reading."""
    keep: Callable[[int, object], None]
    """Keeps what a local client's newest bytes did, until every peer is known to have them."""
    hung_up: Callable[[int], bool] = lambda stream: False
    """Whether it was the client that ended a stream, which has just closed."""

    def __post_init__(self) -> None:
        self._address = int(self.config.brokers[self.config.broker].address)

    def is_local(self, stream: int) -> bool:
        return origin_of(stream) == self._address


class Snapshot(ABC):
    """A copy as it stood at one place in the feed."""

    state: object
    """Open connections and definitions: dataclasses and named tuples of this package."""

    @abstractmethod
    async def read(self) -> None:
        """Collect the messages. Replay has reached that place, and waits meanwhile."""

    @abstractmethod
    def parts(self) -> Iterator[object]:
        """The messages, in portions."""

    @abstractmethod
    def close(self) -> None: ...


class Copy(ABC):
    """One broker's copy. It reads the feed's streams, its own broker's too, and says what to do.

    Reading does no I/O and never waits. The operations that it yields may pass through the spool
    before they come back to `apply`.
    """

    @abstractmethod
    def opened(self, stream: int) -> None: ...

    @abstractmethod
    def received(self, stream: int, side: int, data: bytes) -> None: ...

    @abstractmethod
    def closed(self, stream: int, failed: bool) -> None: ...

    @abstractmethod
    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        """Those that are due, or with `flush` all, and about how many bytes they hold."""

    @abstractmethod
    async def apply(self, operations: list[Any]) -> None:
        """Carry them out on the local broker. Raises Diverged."""

    @abstractmethod
    async def upkeep(self, now: float, up_to_date: bool) -> None:
        """Called between `apply`s, many times a second. Raises Diverged."""

    @abstractmethod
    async def make_way(self) -> None:
        """Clients of a failed broker are about to arrive: give back what is held on spec."""

    @abstractmethod
    def is_idle(self) -> bool: ...

    @abstractmethod
    async def adopt(self) -> None:
        """Take what the local broker holds for the truth."""

    @abstractmethod
    def cut(self) -> Snapshot: ...

    @abstractmethod
    async def load(self, state: Any, parts: AsyncIterator[Any]) -> None:
        """Replace what the local broker holds with a peer's snapshot."""

    @abstractmethod
    def confirmed(self, kept: Any) -> list[Any]:
        """Of something given to `keep`, the part that the local broker promised to its client."""

    @abstractmethod
    def merge(self, confirmed: list[Any]) -> None:
        """Take in what a returning peer had promised, and we never saw."""

    @abstractmethod
    def close(self) -> None: ...
