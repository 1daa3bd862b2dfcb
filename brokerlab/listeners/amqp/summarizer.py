"""Asking the local broker what it holds, for the catalog and for the peers."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from brokerlab.listeners.amqp.activity import short_id
from brokerlab.listeners.amqp.applier import Applier
from brokerlab.listeners.amqp.encoding import Summary
from brokerlab.listeners.amqp.held_messages import Hold
from brokerlab.listeners.amqp.listing import ListedQueue
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.queue_settings import CLASSIC, QUORUM
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue

REPLAY_S = 2.0
"""How long replay may take to reach the position of a summary."""
NOWAIT_S = 0.2
"""The broker may not yet have done a method that the feed showed this shortly before."""
REST_FACTOR = 8
REST_A_QUEUE_S = 0.002
MAX_REST_S = 4.0
"""A summary is followed by a rest of several times its own length, within these bounds."""


class Summarizer:
    def __init__(self, planner: Planner, applier: Applier) -> None:
        self._planner = planner
        self._applier = applier
        self._copy = planner.copy
        self._next = 0.0

    async def summarize(self, has_alarm: bool) -> Summary | None:
        """None if replay lags, or the broker does not answer."""
        copy, applier = self._copy, self._applier
        await asyncio.sleep(self._next - time.monotonic())
        await copy.context.catch_up()
        position = self._planner.mark()
        streams = {short_id(key): one.received for key, one in self._planner.connections.items()}
        with suppress(TimeoutError):
            async with asyncio.timeout(REPLAY_S):
                while applier.applied_until < position:
                    applier.reached_marker.clear()
                    await applier.reached_marker.wait()
        if applier.applied_until < position:
            return None
        started, holds = time.monotonic(), applier.ack_replay.oldest_holds()
        corrections = applier.ack_replay.depth_corrections()
        doubtful = dict(applier.comparison.doubtful)
        try:
            listing = await copy.management.listing()
            listed = listing.shared_queues(copy.broker.feed_names())
            depths = await self._depths(listed)
        except Diverged as error:
            copy.context.warn(f"{copy.context.config.broker} is not being compared: {error}")
            return None
        self._check_holds(holds, listed)
        await copy.context.catch_up()
        copy.reconcile(listing, position - NOWAIT_S)
        depths = {queue: depth + corrections[queue] for queue, depth in depths.items()}
        applier.comparison.counted(depths, started)
        steps = [(*step[:2], min(step[2], 1)) for step in copy.catalog.definitions.steps()]
        unseen, now = self._held_unseen(listed), time.monotonic()
        longest_s = min(REST_A_QUEUE_S * len(listed), MAX_REST_S)
        self._next = now + min(REST_FACTOR * (now - started), longest_s)
        name, policies = copy.context.config.broker, copy.catalog.policies
        return Summary(
            name, now - position, streams, steps, policies, depths, unseen, has_alarm, doubtful
        )

    async def count_messages(self) -> dict[Queue, int]:
        """How many are ready in each queue, however far replay has come."""
        listing = await self._copy.management.listing()
        listed = listing.shared_queues(self._copy.broker.feed_names())
        return await self._depths(listed)

    async def _depths(self, listed: dict[Queue, ListedQueue]) -> dict[Queue, int]:
        depths = {}
        for queue, one in listed.items():
            ready = one.messages_ready if one.type == CLASSIC else None
            if one.type == QUORUM and not one.is_down:
                count = await self._copy.broker.count(queue)
                ready = count.ready if count else None
            if isinstance(ready, int):
                depths[queue] = ready
        return depths

    def _held_unseen(self, listed: dict[Queue, ListedQueue]) -> dict[Queue, int]:
        held = Counter({queue: one.messages_unacknowledged or 0 for queue, one in listed.items()})
        held.subtract(self._applier.ack_replay.held_counts())
        for stream, connection in self._planner.connections.items():
            if self._copy.context.is_local(stream):
                for channel in connection.channels.values():
                    held.subtract(delivery.queue for delivery in channel.unsettled.values())
        return dict(+held)

    def _check_holds(self, before: dict[Queue, Hold], listed: dict[Queue, ListedQueue]) -> None:
        """The copy is incomplete if held messages are gone, as when their queue was made anew."""
        for queue, hold in self._applier.ack_replay.oldest_holds().items():
            if before.get(queue) is not hold or hold.channel.failure or queue not in listed:
                continue
            is_gone = listed[queue].type == CLASSIC and listed[queue].messages_unacknowledged == 0
            since = self._applier.applied_until - REPLAY_S
            if is_gone and not self._planner.was_emptied(queue, since):
                name = codec.text(queue.name)
                self._copy.context.diverged(f"its broker has lost the unsettled messages of {name}")
