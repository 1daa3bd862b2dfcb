"""Settling the local copy of a message as a consumer at another broker settles the original.

In doubt the copy stays: a duplicate is allowed, a loss is not.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from brokerlab.listeners.amqp.held_messages import HeldMessages, Hold
from brokerlab.listeners.amqp.local_broker import Broker
from brokerlab.listeners.amqp.operations import Claim, Settle, Take
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.protocols.amqp.events import Queue

DEEP_SEARCH = 100_000
SEARCH = 1000
"""How many other messages are looked at, for a while after a deep search found nothing."""
SEARCH_BESIDE_CONSUMERS = 16
SEARCH_PAUSE_S = 10.0
LATE_S = 1.5
"""How long a message that the local broker has yet to enqueue or dead-letter is waited for."""
SPARE_S = 0.2
IDLE_S = 2.0


@dataclass(slots=True)
class Shadow:
    take: Take
    hold: Hold | None = None
    outcome: str | None = None
    deadline: float = 0.0


class AckReplay:
    def __init__(self, broker: Broker, planner: Planner, capture: Callable[[], object]) -> None:
        self._broker = broker
        self._planner = planner
        self._capture = capture
        self._shelves: dict[Queue, HeldMessages] = {}
        self._unsettled: dict[Claim, Shadow] = {}
        self._late: list[Shadow] = []

    @property
    def is_idle(self) -> bool:
        return not self._late and not any(shelf.spares for shelf in self._shelves.values())

    async def run(self, takes: list[Take], settles: list[Settle]) -> None:
        """No take may depend on one of these settlements."""
        wanted = [Shadow(take) for take in takes]
        self._unsettled.update((shadow.take.claim, shadow) for shadow in wanted)
        settled, returned = [], []
        for settle in settles:
            for claim in settle.claims:
                if not (shadow := self._unsettled.pop(claim, None)):
                    continue
                if shadow.hold and shadow.hold[0].failure:
                    shadow.hold = None  # the broker took it back, as `consumer_timeout` does
                    wanted.append(shadow)
                if settle.outcome == "requeue" and not shadow.take.redelivered:
                    # Even if it is back already, its copy is taken once, to be marked redelivered.
                    returned.append(shadow)
                    continue
                shadow.outcome = settle.outcome
                if shadow.hold:
                    settled.append(shadow)
        await self._finish(settled)
        await self._find([shadow for shadow in wanted if shadow.outcome != "requeue"])
        for shadow in returned:
            shadow.outcome = "requeue"
        await self._finish(returned)

    async def _find(self, shadows: list[Shadow]) -> None:
        by_queue = defaultdict(list)
        for shadow in shadows:
            by_queue[shadow.take.queue].append(shadow)
        for queue, group in by_queue.items():
            if queue not in self._shelves:
                self._shelves[queue] = HeldMessages(self._broker, queue)
            missing = await self._search(queue, group)
            now = time.monotonic()
            for shadow in missing:
                shadow.deadline = shadow.deadline or now + LATE_S
                if now < shadow.deadline and self._may_come(shadow.take):
                    self._late.append(shadow)
                elif shadow.outcome is None:
                    self._unsettled.pop(shadow.take.claim, None)

    def _may_come(self, take: Take) -> bool:
        rivals = self._planner.rivals
        if self._is_taken_here(take):
            return False
        only = rivals.published_here.get(take.fingerprint, 0)
        return take.delayed or 0 < only == rivals.published.get(take.fingerprint, 0) < take.place

    def _is_taken_here(self, take: Take) -> bool:
        """Whether a local consumer has lately had this message, or one just like it."""
        delivered = self._planner.rivals.delivered_here
        return bool(delivered and delivered.get((take.queue, take.fingerprint), 0))

    def _is_safe(self, shadow: Shadow) -> bool:
        """False if what matches may be a later, identical message."""
        take = shadow.take
        if not (shadow.deadline and not take.delayed) and not self._is_taken_here(take):
            return True
        return self._planner.rivals.published.get(take.fingerprint, 0) < take.place

    async def _search(self, queue: Queue, shadows: list[Shadow]) -> list[Shadow]:
        """Find and hold what can be found, and return the rest."""
        shelf, now = self._shelves[queue], time.monotonic()
        shelf.used = now
        wanted: dict[int, deque[Shadow]] = {}
        found, sure, doubtful = [], 0, 0
        for shadow in filter(self._is_safe, shadows):
            shadow.hold = shelf.spare(shadow.take.fingerprint) if shelf.spares else None
            if shadow.hold:
                found.append(shadow)
                continue
            wanted.setdefault(shadow.take.fingerprint, deque()).append(shadow)
            if shadow.take.contested or shadow.take.delayed or self._is_taken_here(shadow.take):
                doubtful += 1
            else:
                sure += 1
        await self._finish(found)
        beside_consumers = queue in self._planner.consumers_here
        in_order = beside_consumers or not self._planner.rivals.published_here
        patience = DEEP_SEARCH if now >= shelf.search_after else SEARCH
        patience = SEARCH_BESIDE_CONSUMERS if beside_consumers else patience
        # What another consumer has had, or has yet to arrive, is not worth a long search.
        missed, glance = 0, 1 if beside_consumers else SEARCH_BESIDE_CONSUMERS
        while wanted and missed < (patience if sure else glance):
            count = max(sure, min(missed, patience - missed), 1)
            count = min(count + min(doubtful, 2 * len(found)), 512)
            fetched = await shelf.fetch(count, in_order=in_order)
            if self._planner.rivals.delivered_here:
                self._capture()  # whatever a get can return was published where we can see it
            found = []
            for hold, got in fetched:
                fingerprint = got.message.fingerprint()
                if not (waiting := wanted.get(fingerprint)):
                    shelf.spares.setdefault(fingerprint, deque()).append(hold)
                    missed += 1
                    continue
                shadow = waiting.popleft()
                if not waiting:
                    del wanted[fingerprint]
                sure, doubtful = (sure - 1, doubtful) if sure else (0, doubtful - 1)
                if self._is_safe(shadow):
                    shadow.hold = hold
                    found.append(shadow)
                else:
                    shelf.spares.setdefault(fingerprint, deque()).append(hold)
            await self._finish(found)
            if len(fetched) < count:
                break
        if wanted and missed > SEARCH:
            shelf.search_after = now + SEARCH_PAUSE_S
        if beside_consumers:
            await shelf.put_spares_back()
        return [shadow for shadow in shadows if shadow.hold is None]

    async def _finish(self, shadows: list[Shadow]) -> None:
        groups = defaultdict(list)
        for shadow in shadows:
            if shadow.outcome and shadow.hold:
                groups[shadow.take.queue, shadow.outcome].append(shadow.hold)
        for (queue, outcome), holds in groups.items():
            if (shelf := self._shelves.get(queue)) is None:
                continue
            if outcome == "requeue":
                await shelf.put_back(holds)
            else:
                shelf.remove(holds, reject=outcome == "reject")

    async def put_spares_back(self, queue: Queue | None = None) -> None:
        for known, shelf in self._shelves.items():
            if shelf.spares and queue in (None, known):
                await shelf.put_spares_back()

    async def settled(self) -> None:
        """Wait until the broker has heard every settlement."""
        for shelf in self._shelves.values():
            await shelf.settled()

    async def forget(self, queue: Queue) -> None:
        """The queue is deleted."""
        self._late = [shadow for shadow in self._late if shadow.take.queue != queue]
        if shelf := self._shelves.pop(queue, None):
            for shadow in self._unsettled.values():
                if shadow.take.queue == queue:
                    shadow.hold = None
            await shelf.close()

    async def upkeep(self, now: float) -> None:
        late, self._late = self._late, []
        await self._find([shadow for shadow in late if shadow.outcome != "requeue"])
        for queue, shelf in list(self._shelves.items()):
            idle_s = now - shelf.used
            if shelf.spares and (idle_s > SPARE_S or queue in self._planner.consumers_here):
                await shelf.put_spares_back()
            if idle_s > IDLE_S and shelf.is_empty:
                await self._shelves.pop(queue).close()
            else:
                await shelf.tidy()
