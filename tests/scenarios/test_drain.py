"""The final drain, against a stand-in for a broker."""

import asyncio
from types import SimpleNamespace

import pytest
from pika import spec

from brokerlab.formats.events.controller import BrokerJoinFailed, BrokerJoining, BrokerServing
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.messages import Drained, Foreign, QueuesNotDrained
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients import drain
from brokerlab.scenarios.engines import final_drain
from brokerlab.scenarios.history import History


class Clock:
    """Time that passes only when the drain sleeps."""

    now = 1000.0

    def monotonic(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(drain, "time", clock)
    monkeypatch.setattr(drain, "asyncio", SimpleNamespace(sleep=clock.sleep, gather=asyncio.gather))
    return clock


@pytest.fixture
def run(tmp_path, monkeypatch, clock):
    def run(answer, queues=("orders",), linger_s=0, **options):
        """`answer(connection, method)` plays the broker. It may return the count of consumers."""

        class Connection(drain._Connection):
            async def open(self, url, ca):
                self.server = "b1"

            async def call(self, method):
                consumers = answer(self, method) or 1
                return SimpleNamespace(consumer_tag="", message_count=0, consumer_count=consumers)

        monkeypatch.setattr(drain, "_Connection", Connection)
        log = tmp_path / "history.jsonl"
        job = drain.Drain(
            url="",
            ca=None,
            host="h1",
            queues=[drain.DrainedQueue(name, name) for name in queues],
            numbers=range(1),
            recorder=Recorder(EventLog(log, "test")),
            records_routes=False,
            linger_s=linger_s,
            **options,
        )
        asyncio.run(job.run())
        return History(log.read_bytes().splitlines())

    return run


def test_a_queue_that_cannot_be_read_leaves_the_others_to_be_drained(run):
    consumed = set()

    def answer(connection, method):
        if isinstance(method, spec.Basic.Consume):
            if method.queue == "stuck":
                raise TimeoutError
            consumed.add(method.queue)

    history = run(answer, ["stuck", "orders"])
    assert consumed == {"orders"}
    assert [event.queues for event in history.events(QueuesNotDrained)] == [["stuck"]]
    assert [(each.emptied, each.failure) for each in history.events(Drained)] == [(["b1"], None)]


@pytest.mark.parametrize("holder", ["consumer", "rejoin"])
@pytest.mark.parametrize(("held_s", "is_found"), [(20, True), (1000, False)])
def test_the_drain_waits_for_a_dead_consumer_or_a_donor_to_return_what_it_holds(
    run, clock, holder, held_s, is_found
):
    released, held = clock.now + held_s, [b"order"]

    def answer(connection, method):
        if clock.now >= released and held:
            connection.on_delivery(int(clock.now * 1e9), held.pop())
        return 2 if holder == "consumer" and held else 1

    def was_rejoining(since):
        return holder == "rejoin" and since < released

    history = run(answer, linger_s=30, was_rejoining=was_rejoining)
    assert len(history.columns(Foreign)["t"]) == is_found
    causes = [event.cause for event in history.events(QueuesNotDrained)]
    assert [holder in cause for cause in causes] == ([] if is_found else [True])


@pytest.mark.parametrize(
    ("ends", "since_s", "expected"),
    [
        ([], 99, True),
        ([(BrokerServing, "b1", 5)], 99, True),
        ([(BrokerServing, "b2", 20)], 99, True),
        ([(BrokerServing, "b1", 20)], 19, True),
        ([(BrokerServing, "b1", 20)], 21, False),
        ([(BrokerJoinFailed, "b1", 20)], 21, True),
        ([(BrokerJoinFailed, "b1", 20)], 23, False),
    ],
)
def test_a_rejoin_counts_until_it_has_ended_and_its_donor_has_put_all_back(ends, since_s, expected):
    events = {BrokerJoining: [SimpleNamespace(broker="b1", donor="b2", t=10e9)]}
    for kind, broker, at_s in ends:
        events[kind] = [SimpleNamespace(broker=broker, t=at_s * 1e9)]
    journal = SimpleNamespace(events=lambda kind: events.get(kind, []))
    stage = SimpleNamespace(lab=SimpleNamespace(journal=journal))
    assert final_drain._was_rejoining(stage, since_s) == expected
