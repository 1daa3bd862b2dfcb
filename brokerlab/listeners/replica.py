"""The interface between the listener, which knows TCP, and the code for a broker's protocol."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import IO, Any

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.protocols.tcp import origin_of


class Diverged(Exception):
    """The local copy is not, or may not be, what the feed says. The text tells an operator why."""


def explain(error: Exception) -> str:
    """A failure in an operator's words. An unforeseen one also goes to standard error."""
    if isinstance(error, Diverged | OSError):
        return str(error) or "a peer does not answer"
    traceback.print_tb(error.__traceback__)
    return f"a fault in the listener ({type(error).__name__})"  # its text could quote a secret


@dataclass
class ReplicaContext:
    """What the listener offers a replica."""

    config: ListenerConfig
    warn: Callable[[str], None]
    """Gives a warning. One that is repeated soon is dropped."""
    capture: Callable[[], None]
    """Reads and decodes the packets that are waiting, as far as that needs no waiting."""
    catch_up: Callable[[], Awaitable[None]]
    """Returns when every packet captured so far has been decoded."""
    is_stalled: Callable[[int], bool]
    """Whether a stream's client has stopped reading."""
    keep: Callable[[int, object], None]
    """With `forward`, keeps what a local client's newest bytes did, until every peer has them."""
    hung_up: Callable[[int], bool] = lambda stream: False
    """Whether it was the client that ended a stream, which has just closed."""
    reset: Callable[[int, str], None] = lambda stream, reason: None
    """Has a stream that cannot be followed reset. A client that keeps causing this is shut out."""
    diverged: Callable[[str], None] = lambda reason: None
    """Declares the local copy incomplete, from code that cannot raise `Diverged`."""
    has_several_origins: Callable[[], bool] = lambda: False
    """Whether more than one broker may have clients, as never under `policy: primary`."""

    def __post_init__(self) -> None:
        self._address = int(self.config.brokers[self.config.broker].address)

    def is_local(self, stream: int) -> bool:
        return origin_of(stream) == self._address


class Snapshot(ABC):
    """A copy as it stood at one position in the feed."""

    state: bytes
    """The open connections and the definitions, encoded."""

    @abstractmethod
    async def read(self) -> None:
        """Collect the messages. Replay has reached that position, and waits meanwhile.

        However it ends, the broker keeps every message. Raises Diverged.
        """

    @abstractmethod
    def parts(self) -> AsyncIterator[bytes]:
        """The messages, encoded in portions. It runs beside `read`, and ends after it."""

    @abstractmethod
    def close(self) -> None: ...


class Replica(ABC):
    """One broker's copy. It reads the feed's streams, its own broker's too, and says what to do.

    Reading does no I/O and never waits. The operations that it yields may pass through the spool
    before they come back to `apply`. An exception from reading resets that stream's connection
    and makes the copy incomplete. A replica is used once: it begins with `adopt` or `load`.
    """

    @abstractmethod
    def opened(self, stream: int) -> None: ...

    @abstractmethod
    def received(self, stream: int, side: int, data: bytes) -> None: ...

    @abstractmethod
    def closed(self, stream: int, failed: bool) -> None: ...

    @abstractmethod
    def operations(self, now: float, flush: bool) -> tuple[list[Any], int]:
        """The operations that are due, or with `flush` all, and about how many bytes they hold."""

    @abstractmethod
    async def apply(self, operations: list[Any]) -> None:
        """Carry operations out on the local broker. Raises Diverged."""

    @abstractmethod
    async def upkeep(self, now: float, up_to_date: bool) -> None:
        """Do periodic work. Called between `apply`s, many times a second. Raises Diverged."""

    @abstractmethod
    async def release_prefetched(self) -> None:
        """Prepare for a failed broker's clients: give back the messages fetched in advance.

        On return, all that was applied is as safe on this broker as if they had published it
        here, since the listener then records the copy as complete. Raises Diverged.
        """

    @abstractmethod
    def is_idle(self) -> bool: ...

    @abstractmethod
    def obstacle(self) -> str:
        """Why the local broker cannot take messages now, such as an alarm. Empty if it can."""

    def unreplicated(self) -> list[str]:
        """The names of the queues whose type cannot be replicated, where a broker has such."""
        return []

    @abstractmethod
    async def summarize(self) -> bytes:
        """What the local broker holds, for the peers' `compare`. Raises Diverged.

        Clients and replay carry on meanwhile.
        """

    @abstractmethod
    def compare(self, summary: bytes, is_primary: bool) -> None:
        """Plan the comparison of the local copy with a peer's summary, as an operation.

        The feed has been decoded at least as far as the peer's had when it finished the summary.
        `is_primary` says that the peer has clients, or had them last. If the local copy is the
        wrong one, `apply` repairs it or raises Diverged.
        """

    def is_undecided(self) -> bool:
        """Whether a copy that was just loaded needs another comparison before it may serve."""
        return False

    @abstractmethod
    async def adopt(self) -> None:
        """Start from what the local broker holds, which is kept. Raises Diverged.

        It is called again if the only broker with clients has diverged, while they carry on.
        """

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    async def require_room(self) -> None:
        """Raise Diverged if `load` is bound to fail, so that no donor is read for nothing."""
        return

    async def is_overfull(self, summary: bytes) -> bool:
        """Whether the local broker holds far more than the peer that gave this summary.

        That may be the cause of an obstacle, which then keeps replay from ever removing it.
        """
        return False

    async def discard(self) -> None:
        """Drop the local broker's messages ahead of a `load`, to make room. Raises Diverged."""
        return

    @abstractmethod
    async def load(self, state: bytes, parts: AsyncIterator[bytes]) -> None:
        """Replace what the local broker holds with a peer's snapshot. Raises Diverged."""

    @abstractmethod
    async def merge_snapshot(
        self, state: bytes, parts: AsyncIterator[bytes], volatile_only: bool = False
    ) -> int:
        """Add what a peer's snapshot holds and the local broker lacks, and return how much.

        It follows `adopt`, while no broker has clients. Nothing is removed. On return the
        additions are as safe as confirmed messages. With `volatile_only` the local broker is
        known to lack only what its restart may have taken, so whatever it would have kept through
        a restart, and lacks, was settled. Raises Diverged.
        """

    @abstractmethod
    async def save_messages(self, file: IO[bytes]) -> int:
        """Write all waiting messages for `brokerlab republish`, and return how many.

        It follows `adopt`, while this broker has no clients. Raises Diverged or OSError.
        """

    @abstractmethod
    def confirmed(self, kept: Any) -> list[bytes]:
        """The part of something given to `keep` that the local broker confirmed, encoded."""

    @abstractmethod
    def merge(self, confirmed: list[bytes]) -> None:
        """Take in what a returning peer had confirmed and this listener never saw."""

    @abstractmethod
    def close(self) -> None: ...
