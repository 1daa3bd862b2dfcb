"""A listener's real life cycle, in a shell whose jobs act on the model broker.

Each job is a generator that yields how long it waits. It asks of its peers what the real ones ask.
"""

from collections import deque

from msgspec.structs import replace

from brokerlab.formats.control import END_MARKER_FLAGS
from brokerlab.listeners import jobs, life_cycle
from brokerlab.listeners.life_cycle import LifeCycle
from tests.simulation.clock import Process
from tests.simulation.hosts import CONFIRM, SETTLED, is_transient

TICK_S = 0.25
POLL_S = 0.02


class JobFailed(Exception):
    pass


class Listener(Process):
    def __init__(self, host):
        super().__init__(host.clock)
        self.host, self.broker, self.world = host, host.broker, host.world
        self.life = LifeCycle(host.name, next(host.world.numbers), host.evidence)
        self._queue, self._markers, self._settled = deque(), {}, set()
        self._is_following = self._is_suspended = False
        self._drops, self._job, self._reported = 0, None, None
        self.slowness = 1.0
        host.forwards = True
        self.after(0, self._tick)

    def _tick(self):
        self.after(TICK_S, self._tick)
        self._observe()
        self._apply()
        self._report(always=True)

    def _observe(self):
        self.step(life_cycle.Observed(self.broker.process, self._drops))

    def viewed(self, view):
        self._observe()
        self.step(view)

    def step(self, event):
        for action in self.life.step(event, self.clock.now):
            if isinstance(action, life_cycle.Store):
                self.after(3 * self.clock.latency_s(), self._store, action.evidence)
            elif isinstance(action, life_cycle.Run):
                self.clock.log(self.host.name, "runs", action.job)
                self._job = action.job and (action.job, self._work(action.job))
                self.after(0, self._resume, self._job)
            else:
                self.clock.log(self.host.name, action)
        self._report()

    def _report(self, always=False):
        status = self.life.status()
        alarm = "alarm" if self.broker.alarm and (self._is_following or self._queue) else ""
        status = replace(
            status, obstacle=status.obstacle or alarm, syncs_confirms=self.broker.syncs
        )
        if always or status != self._reported:
            self._reported = status
            self.world.network.report(self, status)

    def _store(self, evidence):
        if self.host.disk_full:
            self.step(life_cycle.StoreFailed("the disk failed"))
        else:
            self.host.evidence = evidence
            self.after(self.clock.latency_s(), self.step, life_cycle.Stored(evidence))

    def capture(self, packet):
        """The kernel's part, which goes on while the listener is frozen."""
        if self.host.overflowing:
            self._drops += 1
        elif not self._is_following:
            return
        elif packet.flags == END_MARKER_FLAGS:
            self._markers[packet.target.ip] = packet.seq
        elif packet.size in (CONFIRM, SETTLED) and packet.source.ip != self.host.ip:
            self._queue.append((packet.size, packet.seq))
            self.after(self.slowness * self.clock.latency_s(), self._apply)
        elif packet.size == SETTLED:
            self._settled.add(packet.seq)

    def is_sure(self):
        """Whether it is in sync, and has checked for all that its capture dropped."""
        return self.life.state == "in-sync" and self.life._drops_verified == self._drops

    def will_add(self, message):
        return (CONFIRM, message) in self._queue

    def _apply(self):
        if self._is_suspended or not self._queue:
            return
        if self.broker.process != self._process:
            self._queue.clear()
            self.step(life_cycle.Broken("its broker closed the connection"))
        while self._queue and self.broker.responds and not self.broker.alarm:
            kind, message = self._queue.popleft()
            if kind == SETTLED:
                self._settled.add(message)
                self.broker.messages.discard(message)
            elif message not in self._settled:
                self.broker.messages.add(message)

    def _resume(self, running):
        if running is None or running is not self._job:
            return
        job, work = running
        try:
            self.after(next(work), self._resume, running)
            return
        except StopIteration as end:
            outcome = life_cycle.Done(job, end.value or 0)
        except JobFailed as error:
            outcome = life_cycle.Failed(job, str(error))
        self._observe()
        if running is self._job:
            self._job = None
            self.step(outcome)

    def _work(self, job):
        yield self.clock.latency_s()
        match job:
            case jobs.Save():
                yield from self._leave()
                yield from self._use_broker()
                self.host.saved |= self.broker.messages
                return len(self.broker.messages)
            case jobs.Adopt(_, in_place):
                if not in_place:
                    yield from self._leave()
                    self._begin()
                yield from self._use_broker()
            case jobs.Merge(epoch, peers, volatile_only):
                for name in peers:
                    yield from self._merge(name, epoch, name in volatile_only)
            case jobs.Load(epoch, donor):
                yield from self._load(donor, epoch)
            case jobs.FailOver(ended):
                expected = {self.world.hosts[name].ip: epoch % 2**32 for name, epoch in ended}
                while not expected.items() <= self._markers.items():
                    yield POLL_S
                yield from self._drain()
            case jobs.Verify(peers):
                for name in peers:
                    yield from self._verify(name)
            case jobs.Leave():
                yield from self._leave()
        return 0

    def _begin(self):
        self._is_following, self._is_suspended = True, False
        self._process, self._settled = self.broker.process, set()
        self._queue.clear()
        self.broker.connections.clear()
        self.broker.restarted_between_probes = False

    def _use_broker(self):
        yield self.slowness * self.clock.rng.uniform(0.002, 0.05)
        while self.broker.frozen and self.broker.process:
            yield POLL_S
        if not self.broker.process or (self._is_following and self.broker.process != self._process):
            raise JobFailed("its broker is gone")

    def _drain(self):
        yield from self._use_broker()
        self._apply()
        while self._queue:
            yield from self._use_broker()
            self._apply()
        self.broker.save()

    def _leave(self):
        self._is_following = False
        if self._queue and not self._is_suspended and self.broker.process == self._process:
            try:
                yield from self._drain()
            except JobFailed:
                self._queue.clear()
        self._queue.clear()

    def _peer(self, name, is_ready):
        """A peer that is in sync, as `PeerServer` demands."""
        host, deadline = self.world.hosts[name], self.clock.now + 5
        while True:
            yield self.clock.latency_s()
            peer = host.listener
            is_cut = any(end.isolated or end.unplugged or end.silenced for end in (host, self.host))
            if peer is None or is_cut or self.clock.now > deadline:
                raise JobFailed(f"{name} does not answer")
            if not (peer.frozen or host.broker.frozen) and is_ready(peer):
                break
            yield POLL_S
        peer._observe()
        if peer.life.state != "in-sync":
            raise JobFailed(f"{name} is not in sync")
        return peer

    def _snapshot(self, name, is_ready):
        def is_drained(peer):
            peer._apply()
            return is_ready(peer.life) and not peer._queue

        peer = yield from self._peer(name, is_drained)
        return set(peer.broker.messages), set(peer._settled)

    def _store_all(self, messages):
        yield from self._use_broker()
        while self.broker.alarm:
            yield from self._use_broker()
        self.broker.messages |= messages

    def _merge(self, name, epoch, volatile_only):
        messages, _ = yield from self._snapshot(name, lambda life: life.joined == epoch)
        if volatile_only and self.broker.syncs:
            messages = set(filter(is_transient, messages))
        self.world.ledger.merged |= messages if volatile_only else messages | self.broker.messages
        yield from self._store_all(messages)
        self.broker.save()

    def _load(self, donor, epoch):
        self._begin()
        self._is_suspended = True
        messages, self._settled = yield from self._snapshot(
            donor, lambda life: life.applied >= epoch
        )
        yield from self._use_broker()
        self.world.ledger.wiping(self.host)
        self.broker.messages, self.broker.restored = set(), set()
        self.broker.save()
        yield self.clock.rng.uniform(0, 0.3)
        yield from self._store_all(messages)
        self._is_suspended = False
        yield from self._drain()

    def _verify(self, name):
        """It stands for the repair of gaps from the origin's listener."""
        epoch = self.life.view.holders.epoch
        peer = yield from self._peer(name, lambda peer: True)
        if peer.life.view.holders.epoch != epoch:
            raise JobFailed("the two have heard of different holders")
        self._queue += [(CONFIRM, one) for one in sorted(peer.broker.messages)]
        self._queue += [(SETTLED, one) for one in sorted(peer._settled)]
        yield from self._drain()
