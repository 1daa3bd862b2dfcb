"""What a donor sends, and keeps, when its clients, its disk or its broker get in the way."""

import asyncio
import errno
import itertools
import os
import random
import tempfile
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest

from brokerlab.listeners import spool
from brokerlab.listeners.amqp import held_messages, local_broker, snapshot, snapshot_parts
from brokerlab.listeners.amqp.encoding import Part, decode
from brokerlab.listeners.amqp.local_broker import Count, LocalBroker
from brokerlab.listeners.replica import Diverged
from brokerlab.protocols.amqp.events import Queue
from tests.listeners.amqp.model import Client, Listener, deaths, leads_to, message

QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": -1}


@pytest.fixture(autouse=True)
def brief_waits(monkeypatch):
    monkeypatch.setattr(snapshot, "GRACE_S", 0)
    monkeypatch.setattr(snapshot, "CONSUMERS_S", 0)
    monkeypatch.setattr(snapshot, "POLL_S", 0)
    ticks = itertools.count()
    monkeypatch.setattr(snapshot, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 2000))


def snapshot_of(listener):
    applier = SimpleNamespace(turned_away=[], ack_replay=listener.ack_replay)
    return snapshot.DonorSnapshot(listener.planner, applier)


async def sent_by(reading):
    await reading.read()
    sent = defaultdict(list)
    for part in [part async for part in reading.parts()][1:]:
        for run in decode(part, Part).runs:
            sent[run.queue.name.decode()] += [one.body for one in run.decoded()]
    return sent


def test_a_donor_that_lags_does_not_send_what_was_acked():
    listener = Listener(work={}, wait=leads_to("work", 500))
    client = Client(listener, broker=1)
    for body in (b"acked", b"waiting"):
        client.publish("wait", body)
    client.ack(client.gets(b"acked", deaths("wait")))
    asyncio.run(listener.replay())
    assert asyncio.run(sent_by(snapshot_of(listener))) == {"wait": [b"waiting"]}


@pytest.mark.parametrize("ttl_ms", [None, 500])
@pytest.mark.parametrize("old", [[], [b"other"], [b"same"], [b"same", b"other", b"same"]])
@pytest.mark.parametrize("moment", range(8))
def test_what_is_rejected_while_the_donor_reads_is_left_to_replay(moment, old, ttl_ms):
    listener = Listener(work=leads_to("wait"), wait=leads_to("work", ttl_ms))
    client, broker, pauses = Client(listener, broker=0), listener.broker, []
    broker.ready["wait"] += [message("wait", body, deaths()) for body in old]
    tag = client.gets(b"same")

    async def catch_up():
        if len(pauses) == moment:
            client.reject(tag)
            broker.dead_letter("work", message("work", b"same"))
        pauses.append(None)

    listener.copy.context.catch_up = catch_up
    assert asyncio.run(sent_by(snapshot_of(listener)))["wait"] == old
    kept = old + [b"same"] * (len(pauses) > moment)
    assert sorted(broker.bodies().get("wait", [])) == sorted(kept)


@pytest.mark.parametrize("enters_by", ["publish", "reject"])
@pytest.mark.parametrize("body", [b"same", b"other"])
def test_what_passes_a_delay_queue_while_the_donor_reads_is_left_to_replay(enters_by, body):
    """At any two moments, and beside older messages that look the same."""
    for enters, expires in itertools.combinations_with_replacement(range(12), 2):
        for old in ({"wait": [body]}, {"due": [body]}, {"wait": [body] * 2, "due": [body]}):
            sent = read_beside_a_delay(enters_by, enters, expires, old)
            case = enters, expires, old, sent
            assert list(itertools.chain(*sent.values())) == list(itertools.chain(*old.values())), (
                case
            )


def read_beside_a_delay(enters_by, enters, expires, old):
    listener = Listener(work=leads_to("wait"), due={}, wait=leads_to("due", 500))
    client, broker, pauses = Client(listener, broker=0), listener.broker, itertools.count()
    for queue, bodies in old.items():
        headers = deaths() if queue == "due" or enters_by == "reject" else None
        broker.ready[queue] += [message(queue, body, headers) for body in bodies]
    tag = client.gets(b"same")

    async def catch_up():
        moment = next(pauses)
        if moment == enters and enters_by == "reject":
            client.reject(tag)
            broker.dead_letter("work", message("work", b"same"))
        elif moment == enters:
            client.publish("wait", b"same")
            broker.ready["wait"].append(message("wait", b"same"))
        if moment == expires:
            broker.expire("wait")

    listener.copy.context.catch_up = catch_up
    return asyncio.run(sent_by(snapshot_of(listener)))


@pytest.mark.parametrize("body", [b"same", b"other"])
@pytest.mark.parametrize("old_in", ["first", "second", "due"])
def test_what_passes_a_chain_of_delay_queues_while_the_donor_reads_is_left_to_replay(old_in, body):
    """At any three moments. The queues are declared against the flow."""
    for moments in itertools.combinations_with_replacement(range(8), 3):
        assert read_beside_a_chain(moments, old_in, body) == [body], moments


def read_beside_a_chain(moments, old_in, body):
    delays = {"second": leads_to("due", 500), "first": leads_to("second", 500)}
    listener = Listener(work={}, due={}, **delays)
    client, broker, pauses = Client(listener, broker=0), listener.broker, itertools.count()
    broker.ready[old_in].append(message(old_in, body, None if old_in == "first" else deaths()))

    async def catch_up():
        moment = next(pauses)
        if moment == moments[0]:
            client.publish("first", b"same")
            broker.ready["first"].append(message("first", b"same"))
        for queue, expires in zip(("first", "second"), moments[1:], strict=True):
            if moment == expires:
                broker.expire(queue)

    listener.copy.context.catch_up = catch_up
    return list(itertools.chain(*asyncio.run(sent_by(snapshot_of(listener))).values()))


def read_beside_twins(queue, window, seed):
    """How many of 5 old twins are sent while more keep coming, and how many are marked doubtful.

    At each look of the donor's, each stage between publisher and consumer may move on. With a
    `window` of 1 the publisher waits for each confirm; with more it never has fewer unconfirmed;
    with none it asks for no confirms.
    """
    listener, chance = Listener(work={}, idle={}), random.Random(seed)
    client, broker = Client(listener, broker=0, confirms=bool(window)), listener.broker
    broker.ready[queue] += [message(queue, b"same")] * 5
    done = Counter()

    def moves(stage, limit):
        is_moving = done[stage] < limit and chance.random() < 0.7
        done[stage] += is_moving
        return is_moving

    async def catch_up():
        if done["dequeued"] > done["delivered"]:  # within the grace, which is one look here
            done["delivered"] += 1
            client.ack(client.gets(b"same"))
        if moves("published", done["confirmed"] + window if window else done["enqueued"] + 2):
            client.publish(queue, b"same")
        if moves("enqueued", done["published"]):
            broker.ready[queue].append(message(queue, b"same"))
        if window and moves("confirmed", done["enqueued"] - window + 1):
            client.is_confirmed(done["confirmed"])
        if queue == "work" and queue not in broker.diverted and broker.ready[queue]:
            broker.ready[queue].popleft()
            done["dequeued"] += 1

    async def read():
        await (reading := snapshot_of(listener)).read()
        parts = [decode(part, Part) for part in [part async for part in reading.parts()][1:]]
        runs = [run for part in parts for run in part.runs]
        return sum(len(run.messages) for run in runs), sum(len(run.doubtful) for run in runs)

    listener.copy.context.catch_up = catch_up
    return asyncio.run(read())


@pytest.mark.parametrize("queue", ["idle", "work"])
def test_identical_messages_that_keep_coming_are_left_to_replay(queue):
    assert {read_beside_twins(queue, 1, seed) for seed in range(30)} == {(5, 0)}


@pytest.mark.parametrize("queue", ["idle", "work"])
def test_so_are_identical_messages_without_confirms(queue, monkeypatch):
    monkeypatch.setattr(snapshot, "GRACE_S", 0.02)  # some looks long, on the tests' clock
    monkeypatch.setattr(snapshot, "SAMPLING_S", 0.2)
    assert {read_beside_twins(queue, 0, seed) for seed in range(3)} == {(5, 0)}


@pytest.mark.parametrize("queue", ["idle", "work"])
def test_twins_that_are_always_in_flight_are_sent_as_doubtful_and_never_too_few(queue):
    for seed in range(5):
        sent, doubtful = read_beside_twins(queue, 3, seed)
        assert sent - doubtful <= 5 <= sent <= 5 + 3


def test_an_old_message_is_not_taken_for_a_twin_that_cannot_have_reached_its_queue():
    listener = Listener(work={}, unbound={})
    client, old = Client(listener, broker=0), message("nowhere", b"same")
    listener.broker.ready["unbound"].append(old)
    reading = snapshot_of(listener)
    client.publish("nowhere", b"same")
    assert asyncio.run(sent_by(reading)) == {"unbound": [b"same"]}


def test_a_donor_whose_disk_is_full_gives_up_and_keeps_its_messages(monkeypatch, tmp_path):
    def no_room(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(snapshot_parts, "PART", 2)
    listener, bodies = Listener(tmp_path, work={}, backlog={}), [b"%d" % n for n in range(9)]
    client = Client(listener, broker=0)
    listener.broker.ready["backlog"] += [message("backlog", body) for body in bodies]
    reading = snapshot_of(listener)
    client.publish("backlog", b"0")  # so the backlog waits on disk for the second pass

    with pytest.raises(Diverged, match="No space left"):
        asyncio.run(reading.read())
    assert listener.broker.bodies() == {"backlog": bodies}

    async def joiner():
        return [part async for part in reading.parts()]

    with pytest.raises(Diverged, match="No space left"):
        asyncio.run(joiner())


@pytest.mark.parametrize("queue", ["work", "unconsumed"])
@pytest.mark.parametrize("counted", [Count(None, 0), Count(0, 0)])
def test_a_quorum_queue_that_counts_none_is_read_all_the_same(queue, counted):
    listener, bodies = Listener(work=QUORUM, unconsumed=QUORUM), [b"%d" % n for n in range(40)]
    Client(listener, broker=0)
    listener.broker.ready[queue] += [message(queue, body) for body in bodies]

    async def count(_):
        return counted

    listener.broker.count = count
    assert asyncio.run(sent_by(snapshot_of(listener))) == {queue: bodies}
    assert sorted(listener.broker.bodies()[queue]) == sorted(bodies)


@pytest.mark.parametrize(
    ("answers", "expected"),
    [([(0.01, 0)], 0), ([(0.25, 0), (0.01, 7)], 7), ([(0.25, 7)], 7), ([(0.25, 0)] * 3, None)],
)
def test_a_count_of_none_that_took_long_is_not_believed(monkeypatch, answers, expected):
    clock, waiting = [0.0], list(answers)

    async def call(*_):
        took_s, ready = waiting.pop(0)
        clock[0] += took_s
        return b"q", ready, 0

    monkeypatch.setattr(local_broker, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    counting = LocalBroker.count(SimpleNamespace(call=call), Queue(b"/", b"q"))
    assert asyncio.run(counting).ready == expected


def test_an_alarm_while_the_donor_puts_back_leaves_its_consumers_their_messages(monkeypatch):
    monkeypatch.setattr(snapshot, "ALARM_S", 0)
    monkeypatch.setattr(held_messages, "BATCH_BYTES", 1)
    limited = QUORUM | {"x-delivery-limit": 2}
    listener = Listener(first=limited, second=limited, classic={})
    broker, copy = listener.broker, listener.copy
    for queue in ("first", "second", "classic"):
        broker.ready[queue] += [
            message(queue, b"%d" % count, {"x-delivery-count": count}) for count in range(3)
        ]
    blocked, warned, cleared = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def write(queue, messages):
        blocked.set()
        await cleared.wait()
        broker.ready[queue.name.decode()] += messages
        return set()

    async def alarms():
        return ["memory"] if blocked.is_set() else []

    def ready():
        return {queue: b"".join(sorted(bodies)) for queue, bodies in broker.bodies().items()}

    async def main():
        reading = asyncio.create_task(snapshot_of(listener).read())
        await asyncio.wait_for(warned.wait(), 30)
        # One is being published, and one in each quorum queue has no delivery to spare.
        assert ready() == {"first": b"1", "second": b"01", "classic": b"012"}
        cleared.set()
        await reading

    copy.writer, copy.management.alarms = SimpleNamespace(write=write), alarms
    copy.context.config.broker, copy.context.warn = "b1", lambda text: warned.set()
    asyncio.run(main())
    assert ready() == dict.fromkeys(["first", "second", "classic"], b"012")


def test_a_donor_does_not_hold_its_backlog_while_an_alarm_blocks_a_confirm():
    listener = Listener(work={}, backlog={})
    client, ready = Client(listener, broker=0, confirms=True), listener.broker.ready["backlog"]
    ready.append(message("backlog", b"old"))
    blocked = []

    async def catch_up():
        if not (ready or blocked):
            blocked.append(client.publish("work", b"never confirmed"))

    async def alarms():
        return ["memory"]

    listener.copy.context.catch_up, listener.copy.management.alarms = catch_up, alarms
    with pytest.raises(Diverged, match="consumers need what it has read"):
        asyncio.run(snapshot_of(listener).read())
    assert listener.broker.bodies() == {"backlog": [b"old"]}
