"""A membership and its listeners, driven by what the probes are said to see."""

from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.formats.controller_config import VirtualCluster
from tests.controller_apps.ideal_listener import IdealListener
from tests.controller_apps.world import fields_of

RISE_S = 1


class Story:
    """Its listeners finish each join, and apply each view, unless they are `stuck`."""

    def __init__(self, replication="mirror", brokers=3, first_epoch=100, policy="primary"):
        names = [f"b{n}" for n in range(1, brokers + 1)]
        self.config = VirtualCluster(
            virtual_ip="10.0.0.100",
            brokers={name: {"address": f"10.0.0.{name[1]}"} for name in names},
            replication=replication,
            policy=policy,
            probes={"rise": RISE_S, "max_rise": 4 * RISE_S},
        )
        self.out, self.now = Outbox(), 0.0
        self.members = Membership(self.config, first_epoch, 0, self.out)
        self.troubles, self.clients = dict.fromkeys(names), {}
        self.listeners = {name: IdealListener(name) for name in names}
        self.stuck, self.mute, self.deaf = set(), set(), set()

    def say(self, name, **fields):
        self.listeners[name].says |= fields

    def wait(self, seconds=0.5):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            for _ in range(3):
                self._exchange()
        return self.members.serving()

    def _exchange(self):
        view = self.members.view()
        for name, listener in self.listeners.items():
            listener.stuck = name in self.stuck
            if name not in self.mute:
                told = listener.life.view if name in self.deaf else view
                self.members.reported(listener.answer(told, self.now), self.now)
        self.members.step(self.troubles, self.clients, self.now)

    def fail(self, *names, cause="silent"):
        self.troubles |= dict.fromkeys(names, cause)
        return self.wait(0.1)

    def mend(self, *names):
        self.troubles |= dict.fromkeys(names)

    def seconds_until_serving(self, name):
        start = self.now
        while name not in self.wait(0.1):
            assert self.now - start < 60
        return self.now - start

    def events(self, kind):
        return fields_of(self.out.events, kind)

    @property
    def warnings(self):
        return [fields["text"] for fields in self.events("warning")]


def begun(**settings):
    story = Story(**settings)
    assert story.wait() == list(story.troubles)
    story.members.used()
    return story
