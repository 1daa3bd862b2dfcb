"""Settling the local copy of a message as a consumer at another broker settles the original.

In doubt the copy stays: a duplicate is allowed, a loss is not. What was settled and not found is
remembered, and is removed once a comparison shows that the queue holds too many.
"""

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

from brokerlab.listeners.amqp.held_messages import CHANNEL_LOAD, HeldMessages, Hold, as_published
from brokerlab.listeners.amqp.operations import DeliveryId, Outcome, Settle, Take
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.queue_settings import QUORUM
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import DEAD_LETTERED, expired_from

DEEP_SEARCH = 100_000
SEARCH = 1000
"""How many other messages are looked at, for a while after a deep search found nothing."""
SEARCH_BESIDE_CONSUMERS = 16
SEARCH_PAUSE_S = 10.0
LATE_S = 1.5
"""How long a message that the local broker has yet to enqueue or dead-letter is waited for."""
EXPIRE_EARLY_S = 0.5
"""How long a settled message's copy may take to expire by itself into its queue."""
PREFETCHED_S = 0.2
IDLE_S = 2.0
MAX_SUSPECTS = 100_000
"""Of each queue."""


@dataclass(slots=True)
class RemoteDelivery:
    take: Take
    hold: Hold | None = None
    outcome: Outcome | None = None
    deadline: float = 0.0
    is_missing: bool = False
    """The search for its copy was given up."""
    was_hastened: bool = False


class AckReplay:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._copy = planner.copy
        self._held: dict[Queue, HeldMessages] = {}
        self._unsettled: dict[DeliveryId, RemoteDelivery] = {}
        self._late: list[RemoteDelivery] = []
        self.suspects: dict[Queue, dict[int, list[Outcome]]] = {}
        """By fingerprint: messages that should not be in a queue and may be, and how they went."""

    @property
    def is_idle(self) -> bool:
        return not self._late and not any(held.prefetched for held in self._held.values())

    def depth_corrections(self) -> Counter[Queue]:
        """What to add to each queue's ready messages, for those prefetched or yet to be taken."""
        found = Counter[Queue]()
        for queue, held in self._held.items():
            found[queue] = sum(map(len, held.prefetched.values()))
        found.subtract(delivery.take.queue for delivery in self._late)
        return found

    def held_counts(self) -> Counter[Queue]:
        return Counter({queue: held.count() for queue, held in self._held.items()})

    def oldest_holds(self) -> dict[Queue, Hold]:
        return {queue: hold for queue, held in self._held.items() if (hold := held.oldest())}

    def _held_of(self, queue: Queue) -> HeldMessages:
        if queue not in self._held:
            self._held[queue] = HeldMessages(self._copy, queue)
        self._held[queue].used = time.monotonic()
        return self._held[queue]

    async def run(self, takes: list[Take], settles: list[Settle]) -> None:
        """No take may depend on one of these settlements."""
        wanted = [RemoteDelivery(take) for take in takes]
        self._unsettled.update((delivery.take.delivery_id, delivery) for delivery in wanted)
        settled, returned = [], []
        for settle in settles:
            for delivery_id in settle.delivery_ids:
                if not (delivery := self._unsettled.pop(delivery_id, None)):
                    continue
                if delivery.hold and delivery.hold.channel.failure:
                    delivery.hold = None  # the broker took it back, as `consumer_timeout` does
                    wanted.append(delivery)
                if settle.outcome == "requeue" and self._return_shows(delivery.take):
                    returned.append(delivery)
                    continue
                delivery.outcome = settle.outcome
                if delivery.hold or delivery.is_missing:
                    settled.append(delivery)
        await self._finish(settled)
        await self._find([delivery for delivery in wanted if delivery.outcome != "requeue"])
        for delivery in returned:
            delivery.outcome = "requeue"
        await self._finish(returned)

    def _return_shows(self, take: Take) -> bool:
        """Whether a copy must be taken even if it is back already, to be marked or counted."""
        return not take.redelivered or self._copy.catalog.settings(take.queue).type == QUORUM

    async def _find(self, deliveries: list[RemoteDelivery]) -> None:
        by_queue = defaultdict(list)
        for delivery in deliveries:
            by_queue[delivery.take.queue].append(delivery)
        for queue, group in by_queue.items():
            missing, now = await self._search(queue, group), time.monotonic()
            for delivery in missing:
                delivery.deadline = delivery.deadline or now + LATE_S
                if now < delivery.deadline and self._may_come(delivery.take):
                    self._late.append(delivery)
                else:
                    delivery.is_missing = True
            await self._finish([delivery for delivery in missing if delivery.is_missing])

    def _may_come(self, take: Take) -> bool:
        concurrent = self._planner.concurrent
        if self._is_taken_here(take):
            return False
        here = concurrent.published_here.get(take.fingerprint, 0)
        is_latest = here == concurrent.published.get(take.fingerprint, 0)
        return take.delayed or (is_latest and 0 < here < take.position)

    def _is_taken_here(self, take: Take) -> bool:
        """Whether a local consumer has lately had this message, or one just like it."""
        delivered = self._planner.concurrent.delivered_here
        return bool(delivered and delivered.get((take.queue, take.fingerprint), 0))

    def _is_safe(self, delivery: RemoteDelivery) -> bool:
        """False if what matches may be a later, identical message."""
        take = delivery.take
        was_missed = delivery.deadline and not take.delayed
        if not was_missed and not self._is_taken_here(take):
            return True
        concurrent, position = self._planner.concurrent, take.position
        if self._copy.context.config.replication == "forward":
            # A peer's packets may come long after the local ones that followed them.
            key = take.queue, take.fingerprint
            position = min(position, concurrent.delivered_here.get(key, position))
        return concurrent.published.get(take.fingerprint, 0) < position

    async def _search(self, queue: Queue, deliveries: list[RemoteDelivery]) -> list[RemoteDelivery]:
        """Find and hold what can be found, and return the rest."""
        held, now = self._held_of(queue), time.monotonic()
        wanted: dict[int, deque[RemoteDelivery]] = {}
        found, sure, doubtful = [], 0, 0
        for delivery in filter(self._is_safe, deliveries):
            take = delivery.take
            delivery.hold = held.take_prefetched(take.fingerprint) if held.prefetched else None
            if delivery.hold:
                found.append(delivery)
                continue
            wanted.setdefault(take.fingerprint, deque()).append(delivery)
            may_be_held = take.delayed and DEAD_LETTERED not in take.message.properties
            if take.contested or may_be_held or delivery.deadline or self._is_taken_here(take):
                doubtful += 1
            else:
                sure += 1
        await self._finish(found)
        beside_consumers = queue in self._planner.consumers_here
        in_order = beside_consumers or not self._planner.concurrent.published_here
        patience = DEEP_SEARCH if now >= held.search_after else SEARCH
        patience = SEARCH_BESIDE_CONSUMERS if beside_consumers else patience
        # What another consumer has had, or has yet to arrive, is not worth a long search.
        missed, glance = 0, 1 if beside_consumers else SEARCH_BESIDE_CONSUMERS
        while wanted and missed < (patience if sure else glance):
            count = max(sure, min(missed, patience - missed), 1)
            count = min(count + min(doubtful, 2 * len(found)), CHANNEL_LOAD)
            fetched = await held.fetch(count, in_order=in_order)
            if self._planner.concurrent.delivered_here:
                self._copy.context.capture()  # whatever a get can return has been captured
            found = []
            for hold, got in fetched:
                fingerprint = got.message.fingerprint()
                if not (waiting := wanted.get(fingerprint)):
                    held.keep_prefetched(fingerprint, hold)
                    missed += 1
                    continue
                delivery = waiting.popleft()
                if not waiting:
                    del wanted[fingerprint]
                if sure:
                    sure -= 1
                else:
                    doubtful -= 1
                if self._is_safe(delivery):
                    delivery.hold = hold
                    found.append(delivery)
                else:
                    held.keep_prefetched(fingerprint, hold)
            await self._finish(found)
            if len(fetched) < count:
                break
        if wanted and missed > SEARCH:
            held.search_after = now + SEARCH_PAUSE_S
        if beside_consumers:
            await held.put_prefetched_back()
        return [delivery for delivery in deliveries if delivery.hold is None]

    async def _finish(self, deliveries: list[RemoteDelivery]) -> None:
        groups, owed = defaultdict(list), defaultdict(list)
        for delivery in deliveries:
            take, outcome = delivery.take, delivery.outcome
            if outcome and delivery.hold:
                groups[take.queue, outcome].append(delivery.hold)
            elif not (outcome and delivery.is_missing) or take.contested:
                continue
            elif outcome != "requeue":
                self._suspect_copies_of(take, outcome)
            elif self._is_owed(take):
                owed[take.queue].append(take.message)
        for (queue, outcome), holds in groups.items():
            if (held := self._held.get(queue)) is None:
                continue
            if outcome == "requeue":
                await held.requeue(holds)
            else:
                held.remove(holds, reject=outcome == "reject")
        for queue, messages in owed.items():
            settings = self._copy.catalog.settings(queue)
            await self._copy.writer.write(queue, [as_published(one, settings) for one in messages])

    def _is_owed(self, take: Take) -> bool:
        """Whether a requeued message that the copy lacks must be put there."""
        declared = self._copy.catalog.definitions.queues.get(take.queue)
        if not declared or declared.owner or take.expires or self._is_taken_here(take):
            return False
        is_replicated = self._copy.catalog.settings(take.queue).is_replicated
        return is_replicated and DEAD_LETTERED not in take.message.properties

    def _suspect_copies_of(self, take: Take, outcome: Outcome) -> None:
        self.suspect(take.queue, take.fingerprint, outcome)
        if outcome == "ack" and (take.expires or take.limited):
            # The copy may have been dead-lettered just before it was wanted.
            catalog, message = self._copy.catalog, take.message
            key = catalog.settings(take.queue).dead_letter_key or message.routing_key
            for target in catalog.dead_letter_targets(take.queue, key):
                self.suspect(target, replace(message, routing_key=key).fingerprint(), outcome)

    def suspect(self, queue: Queue, fingerprint: int, outcome: Outcome = "ack") -> None:
        suspects = self.suspects.setdefault(queue, {})
        if len(suspects) < MAX_SUSPECTS:
            suspects.setdefault(fingerprint, []).append(outcome)

    async def remove_suspects(self, queue: Queue, most: int) -> int:
        """Settle up to this many of a queue's suspects, and return how many were found."""
        suspects, held, removed = self.suspects.get(queue), self._held_of(queue), 0
        if not suspects:
            return 0
        await held.put_prefetched_back()
        looked_at, count = 0, min(most, CHANNEL_LOAD)
        while removed < most and looked_at < DEEP_SEARCH and (fetched := await held.fetch(count)):
            for hold, got in fetched:
                fingerprint = got.message.fingerprint()
                if removed < most and suspects.get(fingerprint):
                    held.remove([hold], reject=suspects[fingerprint].pop() == "reject")
                    removed += 1
                else:
                    held.keep_prefetched(fingerprint, hold)
            looked_at += len(fetched)
            count = max(count, looked_at)
        if removed < most:
            del self.suspects[queue]
        await held.put_prefetched_back()
        return removed

    async def expire(self, queue: Queue, at_least: int = 0) -> int:
        """Dead-letter the loaded messages whose originals have expired, and return how many."""
        expiry = self._copy.expiry
        if not expiry.due(queue, time.monotonic(), at_least):
            return 0
        held, expired = self._held_of(queue), 0
        await held.put_prefetched_back()
        while due := expiry.due(queue, time.monotonic(), at_least - expired)[:CHANNEL_LOAD]:
            fetched = await held.fetch(len(due))
            await self._copy.context.catch_up()  # a local consumer may just have had one
            waiting = Counter(expiry.due(queue, time.monotonic(), at_least - expired))
            holds = []
            for hold, got in fetched:
                if waiting[fingerprint := got.message.fingerprint()]:
                    waiting[fingerprint] -= 1
                    holds.append(hold)
                else:
                    held.keep_prefetched(fingerprint, hold)
            held.remove(holds, reject=True)
            expiry.remove(queue, due)
            expired += len(holds)
            if len(holds) < len(due):
                break
        await held.put_prefetched_back()
        return expired

    async def hasten(self, waited_s: float = 0.0) -> None:
        """Expire the copies of messages that have expired, and then been settled, at their origin.

        A copy's TTL starts when it is replayed, so it lags by as much as replay did.
        """
        latest = time.monotonic() - waited_s + LATE_S
        due = [
            one
            for one in self._late
            if one.outcome in ("ack", "reject") and one.deadline <= latest and not one.was_hastened
        ]
        for delivery in due:
            delivery.was_hastened, delivery.deadline = True, time.monotonic() + LATE_S
        has_moved = bool(due)
        while has_moved:  # once for each round of a retry loop
            await self.sync()
            await self._find_late()
            due = [one for one in due if not (one.hold or one.is_missing)]
            left = await self._expire_early(due)
            has_moved, due = len(left) < len(due), left

    async def _expire_early(self, deliveries: list[RemoteDelivery]) -> list[RemoteDelivery]:
        """Dead-letter their copies where they wait, and return those that were not found."""
        by_queue, searches = defaultdict(list), []
        for delivery in deliveries:
            take = delivery.take
            if take.delayed and (source := expired_from(take.message.properties)):
                queue, message = Queue(take.queue.vhost, source[0]), take.message
                if take.queue in self._copy.catalog.dead_letter_targets(queue, source[1]):
                    fingerprint = replace(message, routing_key=source[1]).fingerprint()
                    there = replace(take, queue=queue, fingerprint=fingerprint)
                    by_queue[queue].append(search := RemoteDelivery(there, outcome="reject"))
                    searches.append((delivery, search))
        for queue, group in by_queue.items():
            held = self._held_of(queue)
            held.search_after = time.monotonic() + SEARCH_PAUSE_S  # they are near the head
            await self._search(queue, group)
            await held.put_prefetched_back()
        return [delivery for delivery, search in searches if not search.hold]

    async def _find_late(self) -> None:
        late, self._late = self._late, []
        await self._find([delivery for delivery in late if delivery.outcome != "requeue"])

    async def renew(self, queue: Queue) -> None:
        """Keep a queue from expiring."""
        count = await self._copy.broker.count(queue)
        if count and count.ready == 0 and (await self._copy.settings(queue)).type == QUORUM:
            held = self._held_of(queue)  # a declare is no use of such a queue, and a get is
            for hold, got in await held.fetch(1):
                held.keep_prefetched(got.message.fingerprint(), hold)

    async def put_prefetched_back(self, queue: Queue | None = None) -> None:
        for known, held in self._held.items():
            if held.prefetched and queue in (None, known):
                await held.put_prefetched_back()

    async def sync(self) -> None:
        """Wait until the broker has had every settlement."""
        for held in self._held.values():
            await held.sync()

    async def forget(self, queue: Queue) -> None:
        """The queue is deleted."""
        self._late = [delivery for delivery in self._late if delivery.take.queue != queue]
        self.suspects.pop(queue, None)
        if held := self._held.pop(queue, None):
            unsettled = self._unsettled.items()
            self._unsettled = {key: one for key, one in unsettled if one.take.queue != queue}
            await held.close()

    async def upkeep(self, now: float, up_to_date: bool) -> None:
        if up_to_date:
            for queue in list(self._copy.expiry.queues):
                await self.expire(queue)
        await self._find_late()
        await self.hasten(EXPIRE_EARLY_S)
        for queue, held in list(self._held.items()):
            if (oldest := held.oldest()) and oldest.channel.connection.failure:
                name = codec.text(queue.name)
                raise Diverged(f"it lost its broker while it held unsettled messages of {name}")
            idle_s = now - held.used
            if held.prefetched and (idle_s > PREFETCHED_S or queue in self._planner.consumers_here):
                await held.put_prefetched_back()
            if idle_s > IDLE_S and held.is_empty:
                await self._held.pop(queue).close()
            else:
                await held.close_unused_channels()
