"""The simulated hosts: the programs on them, the messages between them, and their deaths."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from heapq import heappush
from itertools import count
from random import Random
from typing import Any

from brokerlab.systems.scheduling.events import AgentStopped
from brokerlab.systems.scheduling.logic.dispatcher import Dispatcher
from brokerlab.systems.scheduling.logic.messages import Assign, ToDispatcher, ToPeer, ToSource
from brokerlab.systems.scheduling.logic.recorder import Recorder
from brokerlab.systems.scheduling.logic.source import Source
from brokerlab.systems.scheduling.logic.worker_queue import WorkerQueue
from brokerlab.systems.scheduling.model import CENTRE, Data
from brokerlab.systems.scheduling.settings import Experiment
from brokerlab.systems.scheduling.simulator.kernel import Call, Kernel, Process
from brokerlab.systems.scheduling.simulator.network import Network, Way
from brokerlab.systems.scheduling.simulator.transfers import Transfer, Transfers


@dataclass(slots=True)
class _Channel:
    """One host's messages to another."""

    peer: "Agent | None" = None
    """None while they cannot get through."""
    delay: float = 0.0
    uneven: Way | None = None
    """The way, if it has jitter or loss."""
    last: float = 0.0
    """When the latest arrives. None overtakes it."""
    held: list[ToPeer] = field(default_factory=list)


@dataclass(slots=True)
class _Watch:
    """What a dispatcher's host knows of a worker."""

    known: "Agent"
    silent_since: float | None = None
    is_given_up: bool = False


class Agent(Process):
    """One life of the program on a host."""

    def __init__(self, world: "World", name: str) -> None:
        super().__init__()
        self.name, self.recorder, self.clock = name, world.recorder, world.clock
        self._world, self._queue, self._order = world, world.clock.queue, world.clock.order
        self._channels: dict[str, _Channel] = {}
        self._watches: dict[str, _Watch] = {}
        self.handlers: dict[type, Call] = {}
        self.worker: WorkerQueue | None = None
        self.dispatcher: Dispatcher | None = None
        self.frozen_at = 0.0

    def at(self, time: float, call: Call, argument: Any) -> None:
        heappush(self._queue, (time, next(self._order), self, call, argument))

    def send(self, to: str, message: ToPeer) -> None:
        channel = self._channels.get(to) or self._connect(to)
        if not (peer := channel.peer):
            channel.held.append(message)
            return
        delay = channel.uneven.draw_delay(self._world.random) if channel.uneven else channel.delay
        if (arrival := self.clock.now + delay) > channel.last:
            channel.last = arrival
        call = peer.handlers[type(message)]
        heappush(self._queue, (channel.last, next(self._order), peer, call, message))

    def tell_source(self, message: ToSource) -> None:
        self._world.source.handlers[type(message)](self.name, message)

    def fetch(self, data: Data, holder: str, done: Callable[[bool], None]) -> None:
        self._world.transfers.start(Transfer(holder, self.name, data.size, self, done))

    def execute(self, order: Assign, seconds: float, done: Callable[[bool], None]) -> None:
        """The simulator runs no command."""

    def watch(self, worker: str) -> None:
        if worker != self.name and worker not in self._watches:
            self._watches[worker] = _Watch(self._world.agents[worker])
            self._look_at(worker)

    def update(self) -> None:
        """The network or a host has changed."""
        for to in list(self._channels):
            channel = self._connect(to)
            if channel.peer:
                held, channel.held = channel.held, []
                for message in held:
                    Agent.send(self, to, message)
        for worker in self._watches:
            self._look_at(worker)

    def _connect(self, to: str) -> _Channel:
        channel = self._channels.setdefault(to, _Channel())
        peer, way = self._world.agents[to], self._world.network.message_way(self.name, to)
        channel.peer = peer if way and peer.is_alive else None
        if way:
            channel.delay, channel.uneven = way.delay, way if way.jitter or way.loss else None
        return channel

    def _look_at(self, worker: str) -> None:
        """Work out what heartbeats would show, without simulating each."""
        watch, world, now = self._watches[worker], self._world, self.clock.now
        peer, way = world.agents[worker], world.network.message_way(worker, self.name)
        if not (way and peer.is_awake):
            if watch.silent_since is None:
                watch.silent_since = now
                self.at(now + world.timeout_s, self._on_timeout, worker)
            return
        watch.silent_since = None
        if watch.is_given_up or watch.known is not peer:
            assert self.dispatcher
            watch.known, watch.is_given_up = peer, False
            self.at(now + way.delay, self.dispatcher.on_back, worker)

    def _on_timeout(self, worker: str) -> None:
        watch = self._watches[worker]
        since = watch.silent_since
        if since is not None and since + self._world.timeout_s <= self.clock.now:
            assert self.dispatcher
            watch.is_given_up = True
            self.dispatcher.on_silent(worker)


class _ChargedAgent(Agent):
    """Its messages leave only when its scheduler would really have decided."""

    def __init__(self, world: "World", name: str) -> None:
        super().__init__(world, name)
        self._outbox: list[tuple[str, ToPeer]] = []
        self._charged_s = self._busy_until = 0.0

    def send(self, to: str, message: ToPeer) -> None:
        if not self._outbox:
            self.at(self.clock.now, self._charge, None)
        self._outbox.append((to, message))

    def _charge(self, _: None) -> None:
        assert self.dispatcher
        took = self.dispatcher.deciding_s - self._charged_s
        self._charged_s += took
        self._busy_until = max(self._busy_until, self.clock.now) + took
        outbox, self._outbox = self._outbox, []
        self.at(self._busy_until, self._send_all, outbox)

    def _send_all(self, outbox: list[tuple[str, ToPeer]]) -> None:
        for to, message in outbox:
            super().send(to, message)


class World:
    """Every host of a run, and the source's own."""

    def __init__(self, experiment: Experiment, recorder: Recorder) -> None:
        scenario, setup = experiment.scenario, experiment.setup
        self._experiment, self.recorder, self.timeout_s = experiment, recorder, setup.timeout_s
        self.clock = Kernel()
        self.at = self.clock.at
        self.random = Random(f"links {setup.seed}")
        self.network = Network(scenario.network, experiment.cables, scenario.cluster.has_brokers)
        self.agents: dict[str, Agent] = {}
        self.transfers = Transfers(
            self.clock, self.network, self.agents, setup.timeout_s, experiment.settings
        )
        self.source = Source(self, experiment.load.releases(setup.seed), setup.timeout_s)
        self._workers = {worker.name: worker for worker in setup.workers}
        self._sites = dict.fromkeys(experiment.sites)
        self._incarnations = count()

    def begin(self) -> None:
        for name in (*self._workers, CENTRE):
            self._make(name)
        for site in self._sites:
            self._start_dispatcher(site)
        self.source.start()

    def tell_site(self, site: str, message: ToDispatcher) -> None:
        agent = self.agents[site]
        if agent.is_awake:
            agent.handlers[type(message)](message)
        else:
            agent.deferred.append((agent.handlers[type(message)], message))

    def living(self) -> Iterator[Agent]:
        return (agent for agent in self.agents.values() if agent.is_alive)

    def kill(self, name: str) -> None:
        agent = self.agents[name]
        agent.is_alive = agent.is_awake = False
        self.recorder.write(AgentStopped(name), self.clock.now)
        if agent.dispatcher:
            agent.dispatcher.record()
            self.source.on_site_stopped(name)

    def restart(self, name: str) -> None:
        self._make(name)
        if name in self._sites:
            self.update()
            self._start_dispatcher(name)

    def freeze(self, name: str) -> None:
        agent = self.agents[name]
        agent.is_awake, agent.frozen_at = False, self.clock.now

    def thaw(self, name: str) -> None:
        agent = self.agents[name]
        agent.is_awake = True
        if agent.worker:
            agent.worker.thaw(self.clock.now - agent.frozen_at)
        deferred, agent.deferred = agent.deferred, []
        for call, argument in deferred:
            agent.at(self.clock.now, call, argument)

    def update(self, reset: str | None = None) -> None:
        """Have everything take note of a fault, or of its end."""
        self.network.update()
        self.transfers.update(reset)
        for agent in self.living():
            agent.update()

    def _make(self, name: str) -> None:
        experiment = self._experiment
        settings, setup, routes = experiment.settings, experiment.setup, experiment.routes
        is_charged = settings.charge_deciding and name in self._sites
        agent = self.agents[name] = (_ChargedAgent if is_charged else Agent)(self, name)
        if name in self._workers:
            agent.worker = WorkerQueue(agent, self._workers[name], setup, routes)
            agent.handlers |= agent.worker.handlers
        if name in self._sites:
            number = next(self._incarnations)
            agent.dispatcher = Dispatcher(agent, settings.kind, setup, routes, number)
            agent.handlers |= agent.dispatcher.handlers
            if is_charged:  # This clock is slower to read, and other programs do not move it.
                agent.dispatcher.stopwatch = time.thread_time

    def _start_dispatcher(self, site: str) -> None:
        dispatcher = self.agents[site].dispatcher
        assert dispatcher
        dispatcher.start()
        self.source.on_site_started(site)
