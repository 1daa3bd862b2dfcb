"""One connection of a user's program, as the reader of its protocol reports on it."""

from collections.abc import Callable
from typing import Protocol

from brokerlab.formats.events.clients import Answered, AttemptFailed
from brokerlab.formats.events.messages import BrokerBypassed
from brokerlab.formats.events.verdict import Doubt
from brokerlab.formats.operations import Recorder
from brokerlab.protocols import tcp
from brokerlab.scenarios.tap.client_identity import Clients, Job, Parting, TappedClient

_NOTABLE_WAIT_NS = 10_000_000


class Reader(Protocol):
    """Decodes one connection."""

    def received(self, t: int, side: int, data: bytes) -> None: ...

    def ended(self, t: int, parting: Parting) -> None:
        """Called once, while the link's clients are still connected."""


class TappedHost:
    """What all connections of one host share."""

    def __init__(self, name: str, numbers: range, recorder: Recorder) -> None:
        self.name, self.numbers, self.recorder = name, numbers, recorder
        self.clients = Clients(name, numbers, recorder)
        self._said: set[str] = set()

    def doubt(self, text: str) -> None:
        """Keep the run from passing. Say why, and what to change."""
        if self.is_first(text):
            self.recorder.events.write(Doubt(f"on {self.name}, {text}"))

    def warn(self, text: str) -> None:
        if self.is_first(text):
            self.recorder.events.warn(f"on {self.name}, {text}")

    def is_first(self, text: str) -> bool:
        """Whether this is yet to be said. It counts as said from now on."""
        is_new = text not in self._said
        self._said.add(text)
        return is_new


class Link:
    """Whatever carries the bytes calls `received`, `hung_up` and `closed`. The reader, the rest."""

    def __init__(
        self,
        host: TappedHost,
        started: int,
        server: str,
        make_reader: Callable[["Link"], Reader],
        bypassed: str | None = None,
    ) -> None:
        self.host, self.recorder, self.started = host, host.recorder, started
        self.server = server
        """The client's own `address:port`, until the reader learns the broker's name."""
        self.waiting_since: int | None = started
        """When the program began the login or the oldest request that is still unanswered."""
        self.is_over = False
        self.on_late_data: Callable[[int, bytes], None] | None = None
        """Gets what the broker sends after the link's end."""
        self.on_closed: Callable[[int, bool], None] | None = None
        """Gets the time at which the stream ended, and whether the broker closed it in order."""
        self._bypassed = bypassed
        self._is_full, self._room_since = False, 0
        self._clients: dict[Job, TappedClient] = {}
        self.reader = make_reader(self)

    def received(self, t: int, side: int, data: bytes) -> None:
        if not self.is_over:
            self.reader.received(t, side, data)
        elif self.on_late_data and side == tcp.BROKER:
            self.on_late_data(t, data)

    def buffer_is(self, t: int, *, full: bool) -> None:
        """The program's receive buffer has no room, or has."""
        if self._is_full and not full:
            self._room_since = t
        self._is_full = full

    def last_full(self, t: int) -> int:
        """The latest time up to `t` at which the program had left its buffer full, or 0."""
        return t if self._is_full else self._room_since

    def hung_up(self, t: int) -> None:
        self.end(t, Parting.HUNG_UP)

    def closed(self, t: int, *, in_order: bool) -> None:
        self.end(t, Parting.BROKEN)
        if self.on_closed:
            self.on_closed(t, in_order)

    def logged_in(self, t: int) -> None:
        self.waiting_since = None
        self.recorder.events.write(Answered(self.host.name, self.started), t)

    def answered(self, t: int, asked: int) -> None:
        """A request had its answer."""
        if t - asked > _NOTABLE_WAIT_NS:
            self.recorder.events.write(Answered(self.host.name, asked), t)

    def client(self, job: Job, t: int, queue: str = "", exchange: str = "") -> TappedClient | None:
        """The client that does this job here. A publisher gives where it publishes."""
        return self._clients.get(job) or self._take_up(
            job, t, queue or job.queue, exchange or queue
        )

    def _take_up(self, job: Job, t: int, queue: str, destination: str) -> TappedClient | None:
        client = self.host.clients.connect(job, t, queue, self.server, self.started, destination)
        if not client:
            self.host.doubt(
                f"programs have more than {len(self.host.numbers):,} publishers and consumers, "
                "which is too many to follow. Spread them over more hosts"
            )
            return None
        if self._bypassed and self.host.is_first(self._bypassed):
            self.recorder.events.write(BrokerBypassed(self.host.name, self._bypassed), t)
        self._clients[job] = client
        return client

    def release(self, job: Job, t: int, parting: Parting) -> None:
        """The connection stays, and no longer does this job."""
        if client := self._clients.pop(job, None):
            self.host.clients.disconnect(client, t, parting)

    def end(self, t: int, parting: Parting) -> None:
        if self.is_over:
            return
        self.is_over = True
        self.reader.ended(t, parting)
        for job in list(self._clients):
            self.release(job, t, parting)
        if self.waiting_since is not None and parting is not Parting.AGREED:
            cause = "no answer" if parting is Parting.HUNG_UP else "ended from the other side"
            self.recorder.events.write(AttemptFailed(self.host.name, self.waiting_since, cause), t)

    def ignore(self) -> None:
        """It is a built-in client's, which keeps its own record."""
        self.is_over = True

    def unreadable(self, t: int, cause: str, advice: str = "") -> None:
        advice = advice or "Use a protocol that the tap reads (see docs/fates.md)"
        self.host.doubt(f"the tap could not read a connection, because {cause}. {advice}")
        self.waiting_since = None
        self.end(t, Parting.HUNG_UP)
