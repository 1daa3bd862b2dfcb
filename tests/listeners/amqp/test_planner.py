from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pika import spec

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.amqp.definitions_store import DefinitionsStore
from brokerlab.listeners.amqp.encoding import Summary
from brokerlab.listeners.amqp.expiry import Expiry
from brokerlab.listeners.amqp.operations import Accepted, Compare, Settle, Take
from brokerlab.listeners.amqp.planner import AGE_S, Planner
from brokerlab.protocols.amqp.events import Published, Queue
from brokerlab.protocols.tcp import BROKER, CLIENT
from tests.protocols.traffic import OPENING, ack, deliver, method, publish

REMOTE = 1
QUEUE = Queue(b"/", b"q")


def new_planner(local=None):
    said = SimpleNamespace(warnings=[], resets=[], divergences=[])
    context = SimpleNamespace(
        config=SimpleNamespace(replay_delay=0.1),
        is_local=lambda stream: stream == local,
        is_stalled=lambda stream: False,
        keep=lambda stream, kept: None,
        warn=said.warnings.append,
        reset=lambda stream, reason: said.resets.append(stream),
        diverged=said.divergences.append,
        **vars(said),
    )
    copy = SimpleNamespace(context=context, catalog=Catalog(Definitions()), expiry=Expiry())
    return Planner(copy, [])


def planner_after(*talk):
    planner = new_planner()
    planner.opened(REMOTE)
    tell(planner, *OPENING, *talk)
    planner.operations(0.0, flush=True)
    return planner


def tell(planner, *talk):
    for side, data in talk:
        planner.received(REMOTE, side, data)


def busy_planner():
    planner = planner_after(*[publish(b"load", "elsewhere")] * 200)
    planner.operations(0.1, flush=False)
    return planner


def test_a_busy_standby_skips_what_is_consumed_at_once_and_nothing_else():
    planner = busy_planner()
    tell(planner, *map(publish, (b"acked", b"held", b"ready")), publish(b"routed", exchange="x"))
    tell(planner, deliver(1, b"acked"), deliver(2, b"held"), ack(CLIENT, 1))
    assert planner.operations(0.11, flush=False)[0] == []
    operations, _ = planner.operations(0.12, flush=True)
    assert [one.message.body for one in operations[:3]] == [b"held", b"ready", b"routed"]
    assert [one.delivery_id[1] for one in operations[3:]] == [2]


def test_a_message_that_expires_is_not_skipped_for_an_older_one_that_looks_the_same():
    planner = busy_planner()
    tell(planner, publish(b"same", expiration="10000"))
    assert planner.operations(0.3, flush=False)[0] == []
    assert len(planner.operations(0.5, flush=False)[0]) == 1
    tell(planner, *[publish(b"load", "elsewhere")] * 200)
    planner.operations(1.1, flush=False)
    tell(planner, publish(b"same", expiration="10000"))
    tell(planner, deliver(1, b"same", expiration="10000"), ack(CLIENT, 1))
    operations, _ = planner.operations(1.11, flush=True)
    assert [type(one) for one in operations[200:]] == [Published, Take, Settle]


@pytest.mark.parametrize(("consumer_lag", "spared"), [(1, True), (6, True), (20, False)])
def test_the_wait_follows_a_slow_consumer_but_only_so_far(consumer_lag, spared):
    planner, step_s, each, replayed = busy_planner(), 0.05, 20, []
    for step in range(60):
        tell(planner, *(publish(b"%d" % (step * each + n)) for n in range(each)))
        if (old := step - consumer_lag) >= 0:
            tell(planner, *(deliver(n + 1, b"%d" % n) for n in range(old * each, (old + 1) * each)))
            tell(planner, ack(CLIENT, (old + 1) * each, multiple=True))
        operations, _ = planner.operations(0.1 + (step + 1) * step_s, flush=False)
        replayed.append(sum(isinstance(one, Published) for one in operations))
    assert sum(replayed[40:]) == pytest.approx(
        0 if spared else 20 * each, abs=0 if spared else each
    )


def test_skipping_goes_on_between_the_bursts_of_an_overloaded_broker_and_ends_with_the_load():
    planner, replayed = busy_planner(), []
    for step in range(40):
        if step % 4 == 3 and step < 20:
            tell(planner, *(publish(b"%d" % n) for n in range(100)))
            tell(planner, *(deliver(100 * step + n, b"%d" % n) for n in range(100)))
            tell(planner, ack(CLIENT, 100 * step + 99, multiple=True))
        replayed += planner.operations(0.1 + (step + 1) * 0.11, flush=False)[0]
    assert not any(
        isinstance(one, Published) and one.message.routing_key == b"q" for one in replayed
    )
    tell(planner, publish(b"alone"))
    assert [one.message.body for one in planner.operations(4.51, flush=False)[0]] == [b"alone"]


@given(st.lists(st.sampled_from(["a", "b", "deliver", "ack", "wait", "count"]), max_size=60))
@example(["a", "count", "b", "count", "deliver", "count", "ack", "deliver", "ack"])
@settings(max_examples=200, deadline=None)
def test_skipping_never_changes_what_a_copy_ends_up_with_or_how_it_is_counted(steps):
    planner, now, operations = busy_planner(), 0.1, []
    ready, unacked, tag = [], [], 0
    for step in steps:
        if step in "ab":
            ready.append(step.encode())
            tell(planner, publish(ready[-1]))
        elif step == "deliver" and ready:
            unacked.append(tag := tag + 1)
            tell(planner, deliver(tag, ready.pop(0)))
        elif step == "ack" and unacked:
            tell(planner, ack(CLIENT, unacked.pop()))
        elif step == "wait":
            tell(planner, *[publish(b"load", "elsewhere")] * 60)
            now += 0.04
        elif step == "count":
            planner.compare(Summary("peer", 0, {}, [], [], {QUEUE: len(ready)}, {}, False, {}), now)
        operations += planner.operations(now, flush=False)[0]
    copy, bodies, held = [], {}, set()
    for one in operations + planner.operations(now, flush=True)[0]:
        if isinstance(one, Published) and one.message.routing_key == b"q":
            copy.append(bodies.setdefault(one.message.fingerprint(), one.message.body))
        elif isinstance(one, Take):
            copy.remove(bodies[one.fingerprint])
            held.add(one.delivery_id)
        elif isinstance(one, Settle):
            assert held >= set(one.delivery_ids)
            held -= set(one.delivery_ids)
        elif isinstance(one, Compare):
            assert len(copy) + one.skipped[QUEUE] == one.summary.depths[QUEUE]
    assert (sorted(copy), sorted(tag for _, tag in held)) == (sorted(ready), unacked)


@pytest.mark.parametrize("local", [1, 2])
def test_consumers_on_two_brokers_are_warned_of_unless_ours_may_have_moved(local):
    planner = new_planner(local)
    warnings = planner.context.warnings
    for stream in 1, 2:
        planner.opened(stream)
        for side, data in OPENING:
            planner.received(stream, side, data)
    planner.upkeep(2 * AGE_S, up_to_date=True)
    assert len(warnings) == (local == 2)
    planner.upkeep(4 * AGE_S, up_to_date=True)
    assert "on different brokers" in warnings[-1]


def test_a_refused_nowait_method_leaves_the_definitions_as_they_were():
    bind = spec.Queue.Bind(queue="q", exchange="amq.topic", routing_key="k")
    bound = method(CLIENT, bind), method(BROKER, spec.Queue.BindOk())
    delete = method(CLIENT, spec.Queue.Delete(queue="q", nowait=True))
    before = list(planner_after(*bound).definitions.steps())
    assert not list(planner_after(*bound, delete).definitions.steps())
    refusal = method(BROKER, spec.Channel.Close(403, "", 50, 40))
    assert list(planner_after(*bound, delete, refusal).definitions.steps()) == before


def test_definitions_outlive_the_listener(tmp_path):
    declare = spec.Exchange.Declare(exchange="x", type="topic", auto_delete=True, nowait=True)
    bind = spec.Queue.Bind(queue="q", exchange="x", arguments={"b": 1, "a": 2}, nowait=True)
    known = planner_after(method(CLIENT, declare), method(CLIENT, bind)).definitions
    store, before, aliases = (
        DefinitionsStore(tmp_path),
        list(known.steps()),
        {(b"/", b"q"): b"alias"},
    )
    store.append(known, aliases)
    assert list(DefinitionsStore(tmp_path).read().definitions.steps()) == before
    known.drop_queue(next(iter(known.queues)))  # an auto-delete exchange goes with its last binding
    store.append(known, aliases)
    with store.path.open("a") as file:
        file.write('["method", "2f", "00')  # as a crash leaves it
    stored = DefinitionsStore(tmp_path).read()
    assert (list(stored.definitions.steps()), stored.aliases) == ([], aliases)


@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=4))
@settings(max_examples=200, deadline=None)
def test_damaged_bytes_spare_other_connections(damage):
    bind = spec.Queue.Bind(queue="q", exchange="x", arguments={"a": [1]}, nowait=True)
    declare = spec.Queue.Declare(queue="r", exclusive=True, arguments={"x-expires": 9}, nowait=True)
    talk = [
        *OPENING,
        method(CLIENT, bind),
        method(CLIENT, declare),
        publish(b"x"),
        deliver(1, b"x"),
    ]
    talk = [(side, bytearray(data)) for side, data in talk]
    for place, value in damage:
        data = talk[place % len(talk)][1]
        data[place // len(talk) % len(data)] = value
    planner = planner_after()
    planner.opened(2)
    for side, data in talk:
        planner.received(2, side, bytes(data))
    planner.closed(2)
    tell(planner, publish(b"fine"))
    assert planner.operations(1.0, flush=True)[0][-1].message.body == b"fine"


def test_a_queue_that_refuses_when_full_gets_only_what_its_origin_confirmed():
    limit = {"x-max-length": 2, "x-overflow": "reject-publish"}
    declare = spec.Queue.Declare(queue="short", arguments=limit)
    planner = planner_after(
        method(CLIENT, declare), method(BROKER, spec.Queue.DeclareOk("short", 0, 0))
    )
    tell(planner, publish(b"refused", "short"), publish(b"taken", "short"))
    assert planner.operations(0.1, flush=False)[0] == []
    tell(planner, method(BROKER, spec.Basic.Nack(1)), ack(BROKER, 2))
    [operation], _ = planner.operations(0.2, flush=False)
    assert isinstance(operation, Accepted) and operation.publish.message.body == b"taken"


@pytest.mark.parametrize(
    ("talk", "is_incomplete"),
    [
        ([(CLIENT, b"\x03\x00\x01\x00\x00\x00\x02oops")], False),
        ([ack(CLIENT, 99), publish(b"unseen"), ack(BROKER, 1)], True),
    ],
)
def test_a_connection_that_cannot_be_followed_is_reset(talk, is_incomplete):
    context = planner_after(*talk).context
    assert (context.resets, bool(context.divergences)) == ([REMOTE], is_incomplete)


def test_a_consumer_with_no_tag_and_no_answer_is_followed():
    consume = spec.Basic.Consume(queue="q", consumer_tag="", nowait=True)
    planner = planner_after(method(CLIENT, consume))
    side, frames = deliver(1, b"job")
    tell(planner, (side, frames.replace(b"\x01c", b"\x01d", 1)), ack(CLIENT, 1))
    assert [type(one) for one in planner.operations(0.1, flush=True)[0]] == [Take, Settle]
