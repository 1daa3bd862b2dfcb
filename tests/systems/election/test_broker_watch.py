"""When a gateway gives its sensors up for want of a broker."""

import pytest

from brokerlab.systems.election.agents.broker_watch import BrokerWatch


class Gateway:
    """Notes its watch's actions. While `others_answer`, each question gets a yes at once."""

    def __init__(self):
        self.watch = BrokerWatch([f"g{n}" for n in range(2, 8)], 1, self)
        self.now, self.others_answer = 0.0, True
        self.asked, self.vouched, self.done, self.probes = [], [], [], 0

    def run(self, until):
        while self.watch.due <= until:
            self.now = self.watch.due
            self.watch.advance(self.now)

    def probe(self):
        self.probes += 1

    def ask(self, gateway):
        self.asked.append(gateway)
        if self.others_answer:
            self.watch.vouched(self.now)

    def vouch(self, gateway):
        self.vouched.append(gateway)

    def resign(self, since):
        self.done.append(("resign", since, self.now))

    def rejoin(self):
        self.done.append("rejoin")


@pytest.fixture
def gateway():
    return Gateway()


def test_it_resigns_once_when_only_its_own_broker_is_silent_and_rejoins_on_an_answer(gateway):
    gateway.watch.reading_taken(2)
    gateway.watch.reading_taken(2.4)
    gateway.run(10)
    assert gateway.done == [("resign", 2, 3)]
    assert gateway.probes > 20
    gateway.watch.broker_answered()
    gateway.run(20)
    assert gateway.done[1:] == ["rejoin"]


def test_it_stays_while_no_gateway_has_a_broker_and_asks_them_all_in_turn(gateway):
    gateway.others_answer = False
    gateway.watch.reading_taken(0)
    gateway.run(60)
    assert (gateway.done, len(set(gateway.asked))) == ([], 6)


def test_it_stays_if_its_broker_is_back_just_after_the_others(gateway):
    gateway.others_answer = False
    gateway.watch.reading_taken(0)
    gateway.run(5)
    gateway.others_answer = True
    gateway.run(5.6)
    gateway.watch.broker_answered()
    gateway.run(60)
    assert gateway.done == []


def test_it_vouches_only_once_its_broker_has_answered_since_the_question(gateway):
    gateway.watch.broker_answered()
    gateway.watch.asked("g2")
    assert (gateway.probes, gateway.vouched) == (1, [])
    gateway.watch.broker_answered()
    assert gateway.vouched == ["g2"]
