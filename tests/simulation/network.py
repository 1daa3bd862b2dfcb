"""Real controllers on fake switches that run their rules, and the wires between all parts."""

from random import Random

from brokerlab.controller_apps.controller import Controller
from brokerlab.controller_apps.openflow.rules import Disconnect
from brokerlab.controller_apps.switch_connections import LONGEST_STEP_S
from brokerlab.controller_apps.virtual_ip import policies
from tests.controller_apps.flow_table import Frame, Switch
from tests.simulation.clock import Process

TRUNK = 20
REDIAL_S = 0.3


class ControllerProcess(Process):
    """It does what `SwitchConnections` and the listeners' server do around a `Controller`."""

    def __init__(self, network, name):
        super().__init__(network.clock)
        self.network, self.name = network, name
        config, clock = network.config, network.clock
        policy = policies.load(config.cluster.policy, {})
        self.core = Controller(config, policy, Random(clock.rng.random()), lambda: 1e9 + clock.now)
        self._now, self._real_now, self._due = 0.0, clock.now, None
        self.view, self.sessions, self.listeners, self.unread = None, {}, {}, {}
        self.after(0, self._dial)
        self._wake(0)

    @property
    def cluster(self):
        return self.core.master and self.core.master.cluster

    def now(self):
        self._now += min(self.clock.now - self._real_now, LONGEST_STEP_S)
        self._real_now = self.clock.now
        return self._now

    def _dial(self):
        self.after(REDIAL_S * self.clock.rng.uniform(0.5, 1), self._dial)
        for dpid, switch in self.network.switches.items():
            if dpid not in self.sessions and not self.network.switches_down[dpid]:
                self.sessions[dpid] = object()
                self.core.connected(dpid, switch.connect(self), self.now())
                self._wake(0)
                return

    def switch_gone(self, dpid, session):
        if self.sessions.get(dpid) is session:
            del self.sessions[dpid]
            self.core.disconnected(dpid)

    def received(self, dpid, session, messages):
        if self.sessions.get(dpid) is session:
            urgencies = [self.core.received(dpid, message, self.now()) for message in messages]
            if any(urgencies):
                self._wake(0)
            else:
                self._carry_out(self.core.replies())

    def reported(self, listener, status):
        if self.listeners.get(status.broker) is not listener:
            self.listeners[status.broker] = listener
            self._announce(listener)
        if self.cluster and self.cluster.reported(status, self.now()):
            self._wake(0)

    def listener_left(self, listener):
        if self.listeners.get(listener.host.name) is listener:
            del self.listeners[listener.host.name]
            if self.cluster:
                self.cluster.members.listener_left(listener.host.name)
                self._wake(0)

    def _announce(self, listener):
        if self.view and not listener.host.isolated:
            listener.receive_from(self, listener.viewed, self.view)
        elif self.view:
            del self.listeners[listener.host.name]

    def _wake(self, delay_s):
        due = self.clock.now + delay_s
        if self._due is None or due < self._due:
            self._due = due
            self.clock.at(due, self.run, self._step, (due,))

    def _step(self, due):
        if due != self._due:
            return
        self._due = None
        self._carry_out(self.core.step(self.now()))
        self._wake(max(0.001, self.core.next_due - self.now()))

    def _carry_out(self, decided):
        self.network.world.decided(self, decided.events)
        for dpid, session in list(self.sessions.items()):
            if commands := [command for target, command in decided.commands if target == dpid]:
                if Disconnect() in commands:
                    self.network.switches[dpid].disconnect(self)
                    del self.sessions[dpid]
                else:
                    self.network.command(self, dpid, session, commands)
        if self.core.view is not self.view:
            self.view = self.core.view
            for listener in list(self.listeners.values()):
                self._announce(listener)


class Network:
    def __init__(self, world, config):
        self.world, self.clock, self.config = world, world.clock, config
        self._hosts = {(host.dpid, host.port): host for host in world.hosts.values()}
        dpids = sorted({dpid for dpid, _ in self._hosts})
        trunk = [TRUNK] if len(dpids) > 1 else []
        self.switches = {
            dpid: Switch(dpid, [port for at, port in self._hosts if at == dpid] + trunk)
            for dpid in dpids
        }
        self._agents = {dpid: Process(self.clock) for dpid in dpids}
        self.switches_down = dict.fromkeys(dpids, 0)
        self.trunk_down = 0
        self.controllers = {}

    def start_controller(self, name):
        self.controllers[name] = ControllerProcess(self, name)

    def kill_controller(self, name):
        controller = self.controllers.pop(name)
        controller.alive = False
        for dpid, switch in self.switches.items():
            self._agents[dpid].receive_from(controller, switch.disconnect, controller)

    def kill_switch(self, dpid):
        self._agents[dpid].alive = False
        self._agents[dpid] = Process(self.clock)
        self.switches[dpid].restart()
        for controller in self.controllers.values():
            if session := controller.sessions.get(dpid):
                controller.receive_from(dpid, controller.switch_gone, dpid, session)

    def update_carriers(self):
        for dpid, switch in self.switches.items():
            for port, was in list(switch.carriers.items()):
                if port == TRUNK:
                    carrier = not (self.trunk_down or self.switches_down[3 - dpid])
                else:
                    carrier = not self._hosts[dpid, port].unplugged
                if carrier != was:
                    self._take(dpid, switch.set_carrier(port, carrier))

    def command(self, controller, dpid, session, commands):
        self._agents[dpid].receive_from(controller, self._obey, controller, dpid, session, commands)

    def _obey(self, controller, dpid, session, commands):
        if not controller.alive:  # it died while it wrote
            commands = commands[: self.clock.rng.randrange(len(commands) + 1)]
        if controller.sessions.get(dpid) is session:
            switch = self.switches[dpid]
            self._take(dpid, [e for one in commands for e in switch.command(controller, one)])

    def _take(self, dpid, effects):
        for effect in effects:
            if not isinstance(effect, Frame):
                self._to_controller(effect.controller, dpid, effect.message)
            elif effect.port == TRUNK:
                self.clock.after(0, self._arrive, 3 - dpid, TRUNK, effect.frame)
            else:
                host = self._hosts[dpid, effect.port]
                if self._passes(host):
                    self.clock.after(host.delay_s, host.receive, effect.frame)

    def _to_controller(self, controller, dpid, message):
        """What a switch reports in one instant is read together."""
        batch = controller.unread.get(dpid)
        if batch is None or batch[0] != self.clock.now:
            batch = controller.unread[dpid] = self.clock.now, []
            session = controller.sessions.get(dpid)
            controller.receive_from(dpid, controller.received, dpid, session, batch[1])
        batch[1].append(message)

    def _passes(self, host):
        is_lost = host.loss and self.clock.rng.random() < host.loss
        return not (host.unplugged or host.silenced or is_lost)

    def from_host(self, host, frame):
        if self._passes(host):
            self.clock.after(host.delay_s, self._arrive, host.dpid, host.port, frame)

    def _arrive(self, dpid, port, frame):
        if not self.switches_down[dpid]:
            self._take(dpid, self.switches[dpid].receive(port, frame))

    def report(self, listener, status):
        if not listener.host.isolated:
            for controller in self.controllers.values():
                controller.receive_from(listener, controller.reported, listener, status)

    def listener_died(self, listener):
        for controller in self.controllers.values():
            controller.receive_from(listener, controller.listener_left, listener)
