"""The role handshake, between whole controllers and a fake switch."""

from collections import deque
from random import Random

from brokerlab.controller_apps.controller import Controller
from brokerlab.controller_apps.membership.controller_role import TAKEOVER_S
from brokerlab.controller_apps.virtual_ip.policies import Primary
from brokerlab.formats.controller_config import ControllerConfig
from tests.controller_apps.flow_table import FlowTables, Switch, ToController


class Controllers:
    def __init__(self, *names):
        self.now, self.switch, self.frozen, self.events = 0.0, Switch(1, [1, 2]), set(), []
        self.all = {
            name: Controller(ControllerConfig(), Primary(), Random(name), lambda: 1000 + self.now)
            for name in names
        }
        self.inboxes = {name: deque() for name in names}
        for name, controller in self.all.items():
            controller.connected(1, self.switch.connect(name), 0)

    def wait(self, seconds):
        for _ in range(round(seconds * 100)):
            self.now += 0.01
            for name in sorted(self.all.keys() - self.frozen):
                self._turn(name)

    def _turn(self, name):
        while self.inboxes[name]:
            self.all[name].received(1, self.inboxes[name].popleft(), self.now)
        decided = self.all[name].step(self.now)
        self.events += decided.events
        for _, command in decided.commands:
            for effect in self.switch.command(name, command):
                if isinstance(effect, ToController):
                    self.inboxes[effect.controller].append(effect.message)

    @property
    def masters(self):
        return [name for name, controller in self.all.items() if controller.master]


def test_of_two_that_start_together_one_stays_master():
    pair = Controllers("c1", "c2")
    pair.wait(3)
    [master] = pair.masters
    assert sorted(pair.switch.roles.values()) == ["master", "slave"]
    assert pair.switch.roles[master] == "master"


def test_a_standby_takes_over_from_a_frozen_master_which_yields_when_it_wakes():
    pair = Controllers("c1", "c2")
    pair.wait(1)
    [first] = pair.masters
    pair.frozen = {first}
    pair.wait(TAKEOVER_S - 0.1)
    assert pair.switch.roles[first] == "master"
    pair.wait(0.3)
    pair.frozen = set()
    pair.wait(2)
    assert pair.masters == [name for name in pair.all if name != first]


def test_rules_that_something_removed_are_put_back():
    alone = Controllers("c1")
    alone.wait(1)
    before = {found.cookie for found in alone.switch.tables.dump()}
    alone.switch.tables = FlowTables()
    alone.wait(0.3)
    assert {found.cookie for found in alone.switch.tables.dump()} == before != set()
    assert "removed the rules" in next(e.text for e in alone.events if e.tag() == "warning")
