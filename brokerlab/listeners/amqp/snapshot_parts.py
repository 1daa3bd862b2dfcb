"""The messages that a donor has seen, on their way to the joiner in parts."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Container

from brokerlab.listeners.amqp.encoding import Part, Preface, Run, encode
from brokerlab.listeners.amqp.held_messages import as_published
from brokerlab.listeners.amqp.local_copy import LocalCopy
from brokerlab.listeners.amqp.tally import Age, Tally
from brokerlab.listeners.replica import Diverged
from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message

PART = 1024
PART_BYTES = 1 << 20

_Sighting = tuple[Queue, Message, Age]


class _Batch:
    """Messages that are not yet enough for a part."""

    def __init__(self) -> None:
        self.sightings: list[_Sighting] = []
        self.size = 0

    def add(self, queue: Queue, message: Message, age: Age) -> bool:
        """Returns whether it is now full."""
        self.sightings.append((queue, message, age))
        self.size += len(message.body) + len(message.properties) + 100
        return len(self.sightings) >= PART or self.size >= PART_BYTES


class SnapshotParts:
    """Old messages are sent at once. A doubtful one, and all behind it, wait for the tally."""

    def __init__(self, copy: LocalCopy, tally: Tally) -> None:
        self._copy = copy
        self._tally = tally
        self._queues: Container[Queue] | None = None
        self._suspects: dict[Queue, Counter[int]] = {}
        self._prompt, self._waiting = _Batch(), _Batch()
        config = copy.context.config
        self._deferred: Spool[list[_Sighting]] = Spool(config.state, config.spool_limit)
        self._deferred_queues: set[Queue] = set()
        self._unsent: deque[bytes] = deque()
        self.unsent_bytes = 0
        self.failure: Diverged | None = None
        self._is_complete = False
        self._progress = asyncio.Event()

    def begin(
        self, preface: Preface, queues: Container[Queue], suspects: dict[Queue, Counter[int]]
    ) -> None:
        """Only messages of `queues` are sent. `suspects` are those that the donor itself doubts."""
        self._queues, self._suspects = queues, suspects
        self._send(encode(preface))

    def add(self, queue: Queue, message: Message, age: Age) -> None:
        if age is Age.DOUBTFUL or queue in self._deferred_queues:
            self._deferred_queues.add(queue)
            if self._waiting.add(queue, message, age):
                self._defer()
        elif self._prompt.add(queue, message, age) and self._queues is not None:
            self._send_prompt()

    def finish(self) -> None:
        """The tally is final. Raises Diverged."""
        self._send_prompt()
        self._defer()
        if self.failure:
            raise self.failure
        self._is_complete = True

    def fail(self, failure: Diverged) -> None:
        self.failure = failure
        self._progress.set()

    def _defer(self) -> None:
        batch, self._waiting = self._waiting, _Batch()
        try:
            self._deferred.put(batch.sightings, batch.size)
        except Full as error:
            self.fail(Diverged(str(error)))

    def _send_prompt(self) -> None:
        batch, self._prompt = self._prompt, _Batch()
        self._send(self._part(batch.sightings))

    def _send(self, part: bytes) -> None:
        self._unsent.append(part)
        self.unsent_bytes += len(part)
        self._progress.set()

    def _part(self, sightings: list[_Sighting]) -> bytes:
        runs: dict[Queue, Run] = {}
        now, catalog = time.monotonic(), self._copy.catalog
        for queue, message, age in sightings:
            if (run := runs.get(queue)) is None:
                run = runs[queue] = Run(queue)
            settings, position = catalog.settings(queue), len(run.messages)
            if age is Age.DOUBTFUL or (self._suspects and self._is_suspect(queue, message)):
                run.doubtful.append(position)
            expires = settings.ttl_s is not None or message.expires
            if expires and (age_s := self._copy.expiry.age_s(message, now)) is not None:
                run.ages_s[position] = age_s
            run.add(as_published(message, settings))
        return encode(Part([run for run in runs.values() if run.queue in (self._queues or ())]))

    def _is_suspect(self, queue: Queue, message: Message) -> bool:
        suspects = self._suspects.get(queue)
        if not (suspects and suspects[fingerprint := message.fingerprint()]):
            return False
        suspects[fingerprint] -= 1
        return True

    async def encoded(self) -> AsyncIterator[bytes]:
        while self._unsent or not self._is_complete:
            if self.failure:
                raise self.failure
            if self._unsent:
                self.unsent_bytes -= len(part := self._unsent.popleft())
                yield part
            else:
                self._progress.clear()
                await self._progress.wait()
        while self._deferred:
            judged = [
                (queue, message, self._tally.age(queue, message) if age is Age.DOUBTFUL else age)
                for queue, message, age in self._deferred.take()
            ]
            yield self._part([sighting for sighting in judged if sighting[2] is not Age.NEW])

    def close(self) -> None:
        self._deferred.clear()
