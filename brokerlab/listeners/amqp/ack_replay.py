"""Settling the local copy of a message as a consumer at another broker settles the original.

In doubt the copy stays: a duplicate is allowed, a loss is not. What was settled and not found is
remembered, and is removed once a comparison shows that the queue holds too many.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace
from itertools import chain

from brokerlab.listeners.amqp.dead_letters import Stop, earlier_stops, later_stops, next_stops
from brokerlab.listeners.amqp.held_messages import CHANNEL_LOAD, HeldMessages, Hold, as_published
from brokerlab.listeners.amqp.operations import DeliveryId, Outcome, Settle, Take
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.queue_settings import QUORUM
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import DEAD_LETTERED, Message

DEEP_SEARCH = 100_000
SEARCH = 1000
"""How many other messages are looked at, for a while after a deep search found nothing."""
SEARCH_BESIDE_CONSUMERS = 16
SEARCH_PAUSE_S = 10.0
LATE_S = 1.5
"""How long a message that the local broker has yet to enqueue or dead-letter is waited for."""
HASTEN_S = 0.5
"""How long a delivered message's copy may take to expire by itself into its queue."""
ARRIVAL_S = 0.1
"""How long the local broker may take to pass a rejected message on."""
POLL_S = 0.01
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
    is_absent: bool = False
    """A search has reached the end of its queue."""
    was_hastened: bool = False
    stops: list[Stop] | None = None
    """The queues in which a late copy may still wait, once it is hastened."""


def _search_at(stop: Stop, take: Take, outcome: Outcome) -> RemoteDelivery:
    """What finds and settles a delivered message's copy in another queue."""
    there = replace(take, queue=stop.queue, fingerprint=stop.message.fingerprint())
    return RemoteDelivery(there, outcome=outcome)


def _by_queue(deliveries: list[RemoteDelivery]) -> dict[Queue, list[RemoteDelivery]]:
    groups = defaultdict(list)
    for delivery in deliveries:
        groups[delivery.take.queue].append(delivery)
    return groups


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
        if self._late:
            # An earlier round of a retry loop looks the same, and must have the copy first.
            kinds = {delivery.take.fingerprint for delivery in wanted}
            wanted[:0] = [one for one in self._late if one.take.fingerprint in kinds]
            self._late = [one for one in self._late if one.take.fingerprint not in kinds]
        await self._find([delivery for delivery in wanted if delivery.outcome != "requeue"])
        for delivery in returned:
            delivery.outcome = "requeue"
        await self._finish(returned)

    def _return_shows(self, take: Take) -> bool:
        """Whether a copy must be taken even if it is back already, to be marked or counted."""
        return not take.redelivered or self._copy.catalog.settings(take.queue).type == QUORUM

    async def _find(self, deliveries: list[RemoteDelivery]) -> None:
        for queue, group in _by_queue(deliveries).items():
            missing, now = await self._search(queue, group), time.monotonic()
            for delivery in missing:
                delivery.deadline = delivery.deadline or now + LATE_S
                is_awaited = now < delivery.deadline or not delivery.was_hastened
                if is_awaited and self._may_come(delivery.take):
                    self._late.append(delivery)
                else:
                    delivery.is_missing = True
            await self._finish([delivery for delivery in missing if delivery.is_missing])

    def _may_come(self, take: Take) -> bool:
        concurrent = self._planner.concurrent
        if self._is_taken_here(take):
            return False
        if take.delayed and self._planner.contested.is_delivered_twice(
            take.queue, take.fingerprint
        ):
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

    async def _search(
        self, queue: Queue, deliveries: list[RemoteDelivery], depth: int = DEEP_SEARCH
    ) -> list[RemoteDelivery]:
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
        patience = depth if now >= held.search_after else SEARCH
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
                for delivery in chain.from_iterable(wanted.values()):
                    delivery.is_absent = True
                break
        if wanted and missed > SEARCH:
            held.search_after = now + SEARCH_PAUSE_S
        if beside_consumers:
            await held.put_prefetched_back()
        return [delivery for delivery in deliveries if delivery.hold is None]

    async def _finish(self, deliveries: list[RemoteDelivery]) -> None:
        groups, owed, expired = defaultdict(list), defaultdict(list), []
        for delivery in deliveries:
            take, outcome = delivery.take, delivery.outcome
            if outcome and delivery.hold:
                groups[take.queue, outcome].append(delivery.hold)
            elif not (outcome and delivery.is_missing) or take.contested:
                continue
            elif outcome == "ack" and self._has_just_expired(delivery):
                expired.append(take)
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
        if expired:
            await self._remove_dead_letters(expired)

    def _has_just_expired(self, delivery: RemoteDelivery) -> bool:
        """Whether the copy has gone on to a dead-letter queue, where the original never went."""
        take, planner = delivery.take, self._planner
        if not (take.expires and delivery.is_absent and planner.only_follows):
            return False
        stops = next_stops(self._copy.catalog, take.queue, take.message)
        since = delivery.deadline - 2 * LATE_S
        is_emptied = any(planner.was_emptied(stop.queue, since) for stop in stops)
        return time.monotonic() < delivery.deadline and not is_emptied

    async def _remove_dead_letters(self, takes: list[Take]) -> None:
        """Ack the copies of these messages in the queues that they have expired into."""
        searches = []
        for take in takes:
            stops = next_stops(self._copy.catalog, take.queue, take.message)
            searches.append([_search_at(stop, take, "ack") for stop in stops])
        for queue, group in _by_queue(list(chain.from_iterable(searches))).items():
            held = self._held_of(queue)
            if time.monotonic() >= held.search_after and await self._search_head(queue, group):
                held.search_after = time.monotonic() + SEARCH_PAUSE_S
        for take, some in zip(takes, searches, strict=True):
            if not (some and all(search.hold for search in some)):
                self._suspect_copies_of(take, "ack")

    async def _search_head(
        self, queue: Queue, searches: list[RemoteDelivery]
    ) -> list[RemoteDelivery]:
        """Search the start of a queue whose other messages are not about to be wanted."""
        missing = await self._search(queue, searches, SEARCH)
        await self._held_of(queue).put_prefetched_back()
        return missing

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
            self.suspect_dead_letters(take.queue, take.message)

    def suspect_dead_letters(self, queue: Queue, message: Message) -> None:
        for stop in later_stops(self._copy.catalog, queue, message):
            self.suspect(stop.queue, stop.message.fingerprint())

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

    async def hasten_all(self) -> None:
        """Leave no delivered message's copy on its way, as before the copy serves or is read."""
        await self._find_late()
        await self._hasten([one for one in self._late if one.take.delayed], ARRIVAL_S)

    async def _hasten(self, deliveries: list[RemoteDelivery], patience_s: float) -> None:
        """Take late copies through the queues that their originals have already expired from.

        A copy's TTL starts when it is replayed, so it lags by as much as replay did.
        """
        now, catalog = time.monotonic(), self._copy.catalog
        for delivery in deliveries:
            if delivery.stops is None and delivery.take.delayed:
                delivery.stops = earlier_stops(catalog, delivery.take.queue, delivery.take.message)
            if not delivery.was_hastened and delivery.stops:
                delivery.deadline = now + LATE_S
            delivery.was_hastened = True
        until, has_moved = now + patience_s, True
        while deliveries:  # once for each queue in a chain, and each round of a retry loop
            has_moved = has_moved and await self._expire_early(deliveries)
            await self.sync()
            await self._find_late()
            has_moved |= any(one.hold for one in deliveries)
            deliveries = [
                one
                for one in deliveries
                if not (one.hold or one.is_missing or one.outcome == "requeue")
            ]
            if has_moved:
                until = time.monotonic() + ARRIVAL_S
            elif time.monotonic() < until:
                await asyncio.sleep(POLL_S)
            else:
                return

    async def _expire_early(self, deliveries: list[RemoteDelivery]) -> bool:
        """Dead-letter each copy from the nearest queue that has it. False if none was found."""
        has_moved, distance = False, 0
        while searches := [
            (one, _search_at(one.stops[distance], one.take, "reject"))
            for one in deliveries
            if one.stops and distance < len(one.stops) and one.outcome != "requeue"
        ]:
            for queue, group in _by_queue([search for _, search in searches]).items():
                await self._search_head(queue, group)
            for delivery, search in searches:
                if search.hold and delivery.stops:
                    del delivery.stops[distance:]
                    has_moved = True
            distance += 1
        return has_moved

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
        latest = now - HASTEN_S + LATE_S
        overdue = [one for one in self._late if one.deadline <= latest and not one.was_hastened]
        await self._hasten(overdue, 0)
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
