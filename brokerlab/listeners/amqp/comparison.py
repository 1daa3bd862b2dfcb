"""Comparing the local copy with the summary of a broker that has clients, and mending it.

Definitions and policies are mended in place, and so are messages that are known to be settled or
expired. Any other difference in a queue's messages raises Diverged.
"""

import math
import random
from collections import defaultdict

from brokerlab.listeners.amqp.ack_replay import AckReplay
from brokerlab.listeners.amqp.connection import LOCKED, NOT_FOUND
from brokerlab.listeners.amqp.definitions import Definitions, Difference, Step
from brokerlab.listeners.amqp.depth_history import SURPLUS_S, DepthHistory, Sample, Tolerance
from brokerlab.listeners.amqp.local_broker import for_each
from brokerlab.listeners.amqp.operations import Compare
from brokerlab.listeners.amqp.planner import Planner
from brokerlab.listeners.amqp.queue_settings import QUORUM
from brokerlab.listeners.amqp.repeats import Repeats
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue

SETTLING_S = 1.0
"""What clients changed this shortly before a peer's count is not compared."""
MAX_COUNTED = 200
"""Queues in one comparison, besides those that expire. Replay waits for them."""
RENEWALS = 4
"""In the time that an unused queue lasts."""
UNDECIDED_S = 2 * SURPLUS_S
"""The longest that differences which come and go keep a joiner from serving."""
BYPASSED_S = 15.0
"""How long a queue whose traffic bypasses the virtual IP must be quiet to be copied anew."""

_NOTHING = Difference(set(), set(), set())


class _PeerState:
    def __init__(self) -> None:
        self.depths: dict[Queue, DepthHistory] = {}
        self.missing = self.extra = _NOTHING
        self.policies_differ = False
        self.agreed: tuple[list[Step], int] = ([], -1)
        """The peer's steps and the local version, when they were last found equal."""


class Comparison:
    def __init__(self, planner: Planner, ack_replay: AckReplay, repeats: Repeats) -> None:
        self._planner = planner
        self._copy = planner.copy
        self._catalog = planner.copy.catalog
        self._ack_replay = ack_replay
        self._repeats = repeats
        self._peers: defaultdict[str, _PeerState] = defaultdict(_PeerState)
        self._own_depths: dict[Queue, int] = {}
        """From the latest local summary. A queue whose depth is the peer's is not counted again."""
        self._own_depths_at = -math.inf
        self.tolerances: dict[Queue, Tolerance] = {}
        self.doubtful: dict[Queue, int] = {}
        """How many loaded messages may still be extra. A peer must not take them for its lack."""
        self.bypassed: dict[Queue, float] = {}
        """Queues that something outside the virtual IP keeps changing, and when it last did."""
        self.is_first_after_load = False
        self._first_run = -math.inf
        self._may_have_surplus = False
        self._last_run = -math.inf
        self._agreed_depths: dict[Queue, int] = {}
        self._renewed_at: dict[Queue, float] = {}

    async def run(self, operation: Compare) -> None:
        peer = self._peers[operation.summary.broker]
        self._may_have_surplus = False
        if self.is_first_after_load:
            self._first_run = operation.planned
        await self._compare_policies(operation, peer)
        await self._compare_definitions(operation, peer)
        await self._compare_depths(operation, peer)
        self.is_first_after_load, self._last_run = False, operation.planned

    def is_undecided(self, now: float) -> bool:
        """Whether the copy was just loaded, and has yet to show that it equals its peer's."""
        if self.is_first_after_load:
            return True  # a peer that is busy gives no summary
        return self._may_have_surplus and now - self._first_run < UNDECIDED_S

    def doubt(self, queue: Queue, count: int) -> None:
        """So many messages that were loaded into a queue, or may expire into it, may be extra."""
        self.doubtful[queue] = self.doubtful.get(queue, 0) + count
        self.tolerances[queue] = Tolerance(surplus=self.doubtful[queue])

    def counted(self, depths: dict[Queue, int], started: float) -> None:
        """Take in the depths of a local summary."""
        self._own_depths, self._own_depths_at = depths, started
        for queue, count in list(self.doubtful.items()):
            tolerated = self.tolerances.get(queue, Tolerance()).surplus
            self.doubtful[queue] = int(min(count, tolerated, depths.get(queue, count)))
            if self.doubtful[queue] <= 0:
                del self.doubtful[queue]

    async def _compare_policies(self, operation: Compare, peer: _PeerState) -> None:
        summary, catalog = operation.summary, self._catalog
        differed, peer.policies_differ = peer.policies_differ, summary.policies != catalog.policies
        if not (differed and peer.policies_differ):
            return
        if not self._planner.only_follows:
            self._copy.context.warn(f"{self._name} and {summary.broker} have different policies")
            return
        present = (await self._copy.management.export()).all_policies()
        await self._copy.management.replace_policies(present, summary.policies)
        peer.policies_differ = False

    @property
    def _name(self) -> str:
        return self._copy.context.config.broker

    async def _compare_definitions(self, operation: Compare, peer: _PeerState) -> None:
        summary, ours = operation.summary, self._catalog.definitions
        if peer.agreed == (summary.steps, ours.version):
            return
        theirs = Definitions.from_steps(summary.steps)
        changing = self._catalog.changed_since(operation.counted_after - SETTLING_S)
        missing = Difference.between(theirs, ours, changing)
        extra = Difference.between(ours, theirs, changing)
        if missing == extra == _NOTHING and not changing:
            peer.agreed = summary.steps, ours.version
        lasting = missing.common(peer.missing), extra.common(peer.extra)
        peer.missing, peer.extra = missing, extra
        await self._add(lasting[0], theirs, operation)
        if self._planner.only_follows:
            await self._remove(lasting[1], summary.broker)

    async def _add(self, missing: Difference, theirs: Definitions, operation: Compare) -> None:
        summary, held = operation.summary, self._ack_replay.oldest_holds()
        for queue in missing.queues:
            if summary.depths.get(queue) or queue in held:
                name = codec.text(queue.name)
                raise Diverged(f"its broker lacks the queue {name}, which {summary.broker} has")
        await self._copy.declare(missing.additions(theirs))

    async def _remove(self, extra: Difference, peer: str) -> None:
        broker = self._copy.broker
        for queue in extra.queues:
            count, settings = await broker.count(queue), self._catalog.settings(queue)
            if count and count.ready != 0 and not settings.expires_s:
                name = codec.text(queue.name)
                raise Diverged(f"its broker keeps messages in {name}, a queue that {peer} lacks")
            await self._ack_replay.forget(queue)
        for binding in extra.bindings:
            local = broker.name(binding.ends()[1]) if binding.to_queue else binding.destination
            await self._copy.management.unbind(binding._replace(destination=local))
        for vhost, method, _ in extra.removals():
            if codec.decode(method)[0] in (M.QUEUE_DELETE, M.EXCHANGE_DELETE):
                await broker.attempt(vhost, method, NOT_FOUND, LOCKED)
            self._catalog.definitions.apply(vhost, method)

    def _is_comparable(self, queue: Queue, operation: Compare) -> bool:
        planner, since = self._planner, operation.counted_after - SETTLING_S
        if planner.is_contested(queue, since):
            self.tolerances[queue] = Tolerance(math.inf, math.inf)
            return False
        declared = planner.definitions.queues.get(queue)
        return bool(declared and not declared.owner and not planner.was_emptied(queue, since))

    def _to_count(self, operation: Compare, peer: _PeerState) -> list[Queue]:
        """The queues to count now: first those that differed before, and last the busy ones."""
        own = self._own_depths if self._own_depths_at > self._last_run - SETTLING_S else {}
        in_flight, differing, expiring = operation.in_flight, [], []
        for queue, theirs in operation.summary.depths.items():
            if not self._is_comparable(queue, operation):
                continue
            unused_s = operation.planned - self._renewed_at.get(queue, -math.inf)
            if unused_s > (self._catalog.settings(queue).expires_s or math.inf) / RENEWALS:
                self._renewed_at[queue] = operation.planned
                expiring.append(queue)  # a count renews it, for as long as the peer has it
            elif own.get(queue) != theirs or queue in peer.depths:
                differing.append(queue)
            elif not (in_flight.left[queue] or in_flight.entered[queue]):
                self._agree(queue, theirs)
        random.shuffle(differing)
        busy = in_flight.left.keys() | in_flight.entered.keys()
        differing.sort(key=lambda queue: (queue not in peer.depths, queue in busy))
        return expiring + differing[:MAX_COUNTED]

    def _agree(self, queue: Queue, depth: int) -> None:
        self._agreed_depths[queue] = depth
        self.tolerances.pop(queue, None)
        self.bypassed.pop(queue, None)

    async def _compare_depths(self, operation: Compare, peer: _PeerState) -> None:
        summary, in_flight = operation.summary, operation.in_flight
        queues = self._to_count(operation, peer)
        counts = await for_each(self._copy.broker.count, queues)
        self._copy.context.capture()
        corrections = self._ack_replay.depth_corrections()
        earlier, peer.depths = peer.depths, {}
        for queue, count in zip(queues, counts, strict=True):
            if (count and count.ready is None) or not self._is_comparable(queue, operation):
                continue
            ours = ((count and count.ready) or 0) + corrections[queue] + operation.skipped[queue]
            is_bounded = self._planner.only_follows and not summary.has_alarm
            is_bounded &= queue not in in_flight.unbounded
            entered = in_flight.entered[queue] + summary.held_unseen.get(queue, 0)
            left = in_flight.left[queue] + summary.doubtful.get(queue, 0)
            sample = Sample(
                operation.planned, ours, summary.depths[queue], left, entered, is_bounded
            )
            if sample.ours == sample.theirs and not (sample.left or sample.entered):
                self._agree(queue, ours)
            elif queue in self.tolerances:
                self.tolerances[queue] = self.tolerances[queue].after(sample)
            if self.is_first_after_load and sample.ours > sample.theirs:
                self._may_have_surplus = True  # the next comparison allows for less traffic
            history = earlier.get(queue) or DepthHistory()
            if not history.add(sample):
                continue
            if await self._mend(queue, history):
                self._may_have_surplus = True
            else:
                peer.depths[queue] = history
        if peer.depths:
            await self._judge(peer.depths, operation)
        known = self._planner.definitions.queues
        self.tolerances = {q: one for q, one in self.tolerances.items() if q in known and any(one)}
        for by_queue in (self._agreed_depths, self._renewed_at, self._ack_replay.suspects):
            for gone in by_queue.keys() - known.keys():
                del by_queue[gone]

    async def _mend(self, queue: Queue, history: DepthHistory) -> bool:
        """Remove what is known to be the surplus, and return whether there was any."""
        if not (surplus := history.likely_surplus()):
            return False
        removed = await self._ack_replay.remove_suspects(queue, surplus)
        return bool(removed or await self._ack_replay.expire(queue, surplus))

    async def _judge(self, histories: dict[Queue, DepthHistory], operation: Compare) -> None:
        peer, now = operation.summary.broker, operation.planned
        catalog, known = self._catalog, self._planner.definitions.queues
        dropping = {queue for queue in known if catalog.settings(queue).drops}
        dropping |= self._planner.activity.expiring
        fed_by_drops = {one for queue in dropping for one in catalog.dead_letter_targets(queue)}
        fed = {one for queue in known for one in catalog.dead_letter_targets(queue)}
        for queue, history in histories.items():
            drifts = queue in dropping or queue in fed
            tolerance, name = self.tolerances.get(queue, Tolerance()), codec.text(queue.name)
            lack, surplus = history.lack(drifts=drifts), history.surplus(drifts=drifts)
            if self.is_first_after_load and not drifts and not self._repeats.is_recent(queue, now):
                lack = history.latest.lack
            is_evicting = queue not in dropping | fed_by_drops and not tolerance.surplus
            if history.latest.surplus > 0 and (is_evicting or self._ack_replay.suspects.get(queue)):
                self._may_have_surplus = True
            if lack > tolerance.lack:
                with_readers = await self._lack_counting_readers(queue, history.latest)
                lack = min(lack, with_readers - operation.skipped[queue])
            if lack > tolerance.lack:
                reason = f"its copy of {name} lacks {lack} of the messages that {peer} holds"
            elif surplus > tolerance.surplus and queue not in dropping | fed_by_drops:
                reason = f"its copy of {name} keeps {surplus} more messages than {peer} does"
            else:
                continue
            if not self._is_bypassed(queue, history, now):
                raise Diverged(reason)

    async def _lack_counting_readers(self, queue: Queue, sample: Sample) -> int:
        """Someone may be looking at the copy's messages, and will put them back."""
        broker, ack_replay = self._copy.broker, self._ack_replay
        await ack_replay.sync()
        local = Queue(queue.vhost, broker.name(queue))
        ready, unacknowledged = await self._copy.management.totals(local)
        if self._catalog.settings(queue).type == QUORUM:
            count = await broker.count(queue)  # its totals are seconds old
            ready = (count and count.ready) or 0
        read_by_others = max(0, unacknowledged - ack_replay.held_counts()[queue])
        ours = ready + read_by_others + ack_replay.depth_corrections()[queue]
        return sample._replace(ours=ours).lack

    def _is_bypassed(self, queue: Queue, history: DepthHistory, now: float) -> bool:
        """Whether the peer's queue keeps changing unseen, so that a rejoin would not help."""
        if queue in self.bypassed:
            self.bypassed[queue] = now if history.has_grown() else self.bypassed[queue]
            return now - self.bypassed[queue] < BYPASSED_S
        only_theirs_changed = history.latest.ours == self._agreed_depths.get(queue)
        if not (history.is_growing() or only_theirs_changed or self.is_first_after_load):
            return False
        if self._repeats.count(queue, now) < (2 if history.is_growing() else 3):
            return False
        self.bypassed[queue] = now
        if self._planner.refusals.keeps_differing(queue):
            return True
        self._copy.context.warn(
            f"queue {codec.text(queue.name)} is used past the virtual IP, as by a shovel or a "
            "client of a broker's own address: what that does is not replicated until it stops"
        )
        return True
