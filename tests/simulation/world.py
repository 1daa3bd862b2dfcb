"""One simulated cluster, and one schedule of overlapping faults on it, all drawn from a seed."""

import itertools
from contextlib import ExitStack, suppress
from types import SimpleNamespace

from msgspec import json

from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.controller import BrokerEvicted, BrokerJoining
from tests.simulation import faults
from tests.simulation.clock import Clock
from tests.simulation.hosts import VIRTUAL_IP, BrokerHost, Client
from tests.simulation.ledger import Ledger
from tests.simulation.listener import Listener
from tests.simulation.network import Network

PROBES = {"interval": 0.05, "silent_after": 0.12, "frozen_after": 0.6, "rise": 0.2, "max_rise": 1}
SERVED_WITHIN_S = 6
WHOLE_WITHIN_S = 20
FOR_GOOD_S = 1000
_QUIET = ("connection-opened", "connection-closed", "connection-refused", "client-reset")


class World:
    def __init__(self, seed, verbose=False, kinds=faults.ALL, **fixed):
        self._kinds = kinds
        self.clock = clock = Clock(seed, verbose)
        drawn = {
            "brokers": clock.rng.choice([2, 2, 2, 2, 3, 3, 3, 4, 5]),
            "switches": clock.rng.choice([1, 1, 1, 1, 2]),
            "controllers": clock.rng.choice([1, 1, 2]),
            "policy": clock.rng.choice(["primary"] * 4 + ["round-robin", "hash"]),
            "side_network": clock.rng.random() < 0.6,
            "syncs": clock.rng.random() < 0.5,
        }
        self.shape = shape = SimpleNamespace(**drawn | fixed)
        clock.log(shape)
        self.numbers, self.ledger = itertools.count(1), Ledger(self)
        self.brokers = [
            BrokerHost(self, f"b{n}", n, 1 + n % shape.switches, shape.syncs)
            for n in range(1, shape.brokers + 1)
        ]
        self.clients = [Client(self, f"h{n}", 10 + n, 1 + n % shape.switches) for n in (1, 2)]
        self.hosts = {host.name: host for host in [*self.brokers, *self.clients]}
        addresses = {host.name: {"address": host.ip} for host in self.brokers}
        cluster = {"virtual_ip": VIRTUAL_IP, "brokers": addresses, "probes": PROBES}
        config = ControllerConfig(credentials="unused", cluster=cluster | {"policy": shape.policy})
        self.network = Network(self, config)
        names = [f"c{n}" for n in range(1, shape.controllers + 1)]
        self.controller_states = {name: SimpleNamespace(stopped=0) for name in names}
        self.newest, self.events, self.faults = None, [], 0
        self._on_event, self._healed_at = [], 0.0
        for name in names:
            self.network.start_controller(name)
        for host in self.brokers:
            self.start_listener(host)
        for client in self.clients:
            clock.after(0.3, client.connect)

    def start_listener(self, host):
        host.listener = Listener(host)
        host.listener.slowness = self.clock.rng.choice([1, 1, 1, 10])

    def masters(self):
        return [c for c in self.network.controllers.values() if c.cluster and not c.frozen]

    def decided(self, controller, events):
        for event in events:
            if event.tag() not in _QUIET:
                self.events.append((round(self.clock.now, 6), controller.name, event))
                self.clock.log(controller.name, event)
            if isinstance(event, BrokerJoining | BrokerEvicted) and self._on_event:
                self.clock.after(self.clock.rng.uniform(0, 0.05), self._on_event.pop())
        view = controller.core.view
        if view and view.holders and (self.newest is None or view.epoch > self.newest.epoch):
            if self.newest is None or view.holders != self.newest.holders:
                self.clock.log(
                    controller.name, json.encode(view.holders, order="deterministic").decode()
                )
            self.newest = view

    def standbys_in_sync(self):
        """Those that a master would fail over to."""
        return [
            host
            for controller in self.masters()
            if controller.view and controller.view.epoch >= self.newest.epoch
            for host in self.brokers
            if controller.cluster.members.records[host.name].standing == "serving"
            if controller.cluster.members.is_complete(host.name)
        ]

    def holding_hosts(self):
        holders = self.newest.holders
        joiners = {name for name, m in self.newest.members.items() if m.standing == "joining"}
        names = holders.origins | holders.reserves | (holders.in_sync - joiners)
        return [host for host in self.brokers if host.name in names]

    def awaits_reserves(self):
        ahead = (master.cluster.members.view().holders for master in self.masters())
        holders = max(filter(None, [self.newest.holders, *ahead]), key=lambda each: each.epoch)
        listeners = [self.hosts[name].listener for name in holders.origins]
        is_unheard = not all(each and each.life.state == "in-sync" for each in listeners)
        return bool(holders.reserves) and (holders.origin_restarted or is_unheard)

    def accepted(self, host):
        """docs/replication.md lists the case in which nothing can know of a restart in time."""
        if not host.broker.restarted_between_probes:
            self.ledger.serves(host)

    def delivering(self, message):
        if self.shape.policy == "primary":
            self.ledger.delivered(message)

    def inject(self, fault, target, for_s):
        self.faults += 1
        name = f"{fault.__name__} {getattr(target, 'name', target)}"
        self.clock.log("FAULT", name, f"for {for_s:.3f} s")
        stack = ExitStack()
        stack.enter_context(fault(self, target))
        if self.newest:
            self.ledger.excuse()
        self.clock.after(for_s, self.clock.log, "HEAL", name)
        self.clock.after(for_s, stack.close)
        self._healed_at = max(self._healed_at, self.clock.now + for_s)

    def _strike(self):
        rng = self.clock.rng
        fault = rng.choice(self._kinds)
        if fault in faults.OF_HOSTS:
            targets = self.brokers + [host for host in self.brokers if host.broker.connections]
        elif fault in faults.OF_CONTROLLERS:
            targets = list(self.controller_states)
        else:
            targets = list(self.network.switches)
        for_s = rng.choice([0.02, 0.2, 0.2, 0.6, 0.6, 1.2, 4]) * rng.uniform(0.7, 1.3)
        self.inject(fault, rng.choice(targets), for_s)

    def wait_for(self, condition, within_s, clause, text):
        deadline = self.clock.now + within_s
        while not condition():
            if self.clock.now > deadline:
                self.ledger.fail(clause, text)
            self.clock.run_until(self.clock.now + 0.1)

    def _is_served(self, since):
        return all(client.confirmed_at > since for client in self.clients)

    def wait_until_served(self):
        """Unavailable only as long as needed."""
        since = self.clock.now
        self.wait_for(lambda: self._is_served(since), SERVED_WITHIN_S, 7, "clients are not served")

    def _all_serve(self):
        for controller in self.masters():
            members = controller.cluster.members
            for name, record in members.records.items():
                if record.drained:
                    with suppress(BadInput):
                        members.add(name, None, None, controller.now())
            names = [host.name for host in self.brokers]
            if members.serving() == names and all(map(members.is_complete, names)):
                return all(host.listener.is_sure() for host in self.brokers)
        return False

    def wait_until_whole(self):
        """What one plain broker would survive, the cluster survives."""
        since = self.clock.now

        def is_whole():
            return self._all_serve() and self._is_served(since) and self.ledger.is_everywhere()

        self.wait_for(is_whole, WHOLE_WITHIN_S, 3, "not every broker serves, with every message")

    def run(self):
        """Raises Violation."""
        clock, rng = self.clock, self.clock.rng
        if rng.random() < 0.9:
            self.wait_until_whole()
        for _ in range(rng.randint(2, 7)):
            if rng.random() < 0.25:
                self._on_event.append(self._strike)
            else:
                self._strike()
                clock.run_until(clock.now + rng.choice([0, 0.01, 0.03, 0.2, 0.8]) * rng.random())
        while clock.now < self._healed_at:
            clock.run_until(self._healed_at)
        self._on_event.clear()
        clock.run_until(clock.now + 0.06)  # for a fault that an event has just set off
        clock.run_until(max(clock.now, self._healed_at))
        self.wait_until_whole()
        if rng.random() < 0.5:
            self._strike_for_good()
            clock.run_until(clock.now + 0.3)
            self.wait_until_served()

    def _strike_for_good(self):
        """Faults that are never healed, and that leave a complete broker well."""
        rng, ending = self.clock.rng, "one host"
        if self.shape.policy == "primary":
            ending = rng.choice(["one host", "standbys", "listeners"])
        if ending == "one host":
            fault = rng.choice(
                [faults.power_off, faults.freeze_broker, faults.blackhole, faults.alarm]
            )
            self.inject(fault, rng.choice(self.brokers), FOR_GOOD_S)
        elif ending == "standbys":
            [primary] = [host for host in self.brokers if host.name in self.newest.holders.origins]
            for host in self.brokers:
                if host is not primary:
                    self.inject(rng.choice([faults.alarm, faults.cut_off]), host, FOR_GOOD_S)
            self.clock.run_until(self.clock.now + rng.choice([0.02, 1]) * rng.random())
            restarts = self.shape.syncs and rng.random() < 0.5
            self.inject(faults.kill_broker if restarts else faults.link_down, primary, 0.3)
        else:
            for host in rng.sample(self.brokers, len(self.brokers)):
                self.inject(faults.kill_listener, host, FOR_GOOD_S)
                self.clock.run_until(self.clock.now + 0.05 * rng.random())
