"""Which publishes and declarations no other copy could follow."""

import pytest
from pika import spec

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Binding, Definitions
from brokerlab.listeners.amqp.refusals import UNREAD_S, Refusals
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import DURABLE, EXCLUSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Login, Published, Queue, Source
from brokerlab.protocols.amqp.message import Message
from brokerlab.protocols.tcp import BROKER, CLIENT
from tests.listeners.amqp.model import Listener, message
from tests.protocols.traffic import OPENING, content, method


def cluster(kind, queues=(b"a", b"b"), flags=DURABLE):
    """The exchange `x` leads to the queues, and the key `on` leads to it from amq.direct."""
    definitions = Definitions()
    definitions.apply(b"/", codec.encode(M.EXCHANGE_DECLARE, 0, b"x", kind, 0, b""))
    definitions.bind(Binding(b"/", b"amq.direct", b"x", False, b"on", b""))
    for name in queues:
        definitions.apply(b"/", codec.encode(M.QUEUE_DECLARE, 0, name, flags, b""), stream=7)
        definitions.bind(Binding(b"/", b"x", name, True, b"1", b""))
    return Refusals(Catalog(definitions))


def why(refusals, exchange, key=b"on", **headers):
    sent = Message(exchange, key, message("", b"", headers).properties, b"")
    return refusals.why_not_published(Published(Source(1, 1), Login(b"/", b"", b""), sent, 1, True))


@pytest.mark.parametrize("kind", [b"x-random", b"x-local-random"])
def test_a_random_exchange_is_refused_where_its_choice_matters(kind):
    assert "'x', which would pick another queue" in why(cluster(kind), b"x")
    assert why(cluster(kind), b"amq.direct")
    assert not why(cluster(kind), b"amq.direct", b"past")
    assert not why(cluster(kind, [b"only"]), b"x")
    assert not why(cluster(kind, flags=EXCLUSIVE), b"x")


def test_only_a_delayed_message_is_refused_by_a_delayed_exchange():
    assert "no rejoin can copy" in why(cluster(b"x-delayed-message"), b"x", **{"x-delay": 5})
    assert not why(cluster(b"x-delayed-message"), b"x")
    assert not why(cluster(b"direct"), b"x", **{"x-delay": 5})


def test_another_plugins_exchange_is_refused_once_its_queues_keep_differing():
    refusals = cluster(b"x-consistent-hash")
    assert not refusals.keeps_differing(Queue(b"/", b"unrelated"))
    assert not why(refusals, b"x")
    assert refusals.keeps_differing(Queue(b"/", b"a"))
    assert "routes differently" in why(refusals, b"x")
    assert not cluster(b"fanout").keeps_differing(Queue(b"/", b"a"))


class Unnamed:
    """Client 1 has declared a server-named queue, and bound it to amq.fanout."""

    NAME = "amq.gen-1"

    def __init__(self, monkeypatch, **flags):
        self.now, self.reset = 0.0, set()
        monkeypatch.setattr("time.monotonic", lambda: self.now)
        listener = Listener()
        listener.copy.context.warn = lambda text: None
        listener.copy.context.reset = lambda stream, reason: self.reset.add(stream)
        self.planner = listener.planner
        for client in (1, 2):
            self.planner.opened(client)
            self.tell(client, *OPENING[:7])
        self.ask(1, spec.Queue.Declare(**flags), spec.Queue.DeclareOk(self.NAME, 0, 0))
        self.ask(1, spec.Queue.Bind(0, self.NAME, "amq.fanout"), spec.Queue.BindOk())

    def tell(self, client, *talk):
        for side, data in talk:
            self.planner.received(client, side, data)

    def ask(self, client, question, answer):
        self.tell(client, method(CLIENT, question), method(BROKER, answer))

    def publish(self, client, exchange, confirms=True):
        if confirms:
            self.ask(client, spec.Confirm.Select(), spec.Confirm.SelectOk())
        self.tell(client, content(CLIENT, spec.Basic.Publish(0, exchange, self.NAME), b"body"))


@pytest.mark.parametrize(
    ("client", "exchange", "at_once", "later"),
    [(1, "", {1}, {1}), (2, "", set(), {2}), (2, "amq.fanout", set(), {1})],
)
def test_a_durable_server_named_queue_may_not_collect_confirmed_messages_unread(
    monkeypatch, client, exchange, at_once, later
):
    queue = Unnamed(monkeypatch, durable=True)
    queue.publish(client, exchange)
    assert queue.reset == at_once
    queue.now += 2 * UNREAD_S
    queue.publish(client, exchange)
    assert queue.reset == later


@pytest.mark.parametrize("exchange", ["", "amq.fanout"])
@pytest.mark.parametrize(
    "use", ["consumed", "polled", "deleted", "unconfirmed", "transient", "exclusive", "auto_delete"]
)
def test_a_subscribers_or_a_callers_server_named_queue_resets_no_one(monkeypatch, use, exchange):
    flags = {use: True} if use in ("exclusive", "auto_delete") else {}
    queue = Unnamed(monkeypatch, durable=use != "transient", **flags)
    if use == "consumed":
        queue.ask(1, spec.Basic.Consume(0, queue.NAME, "c"), spec.Basic.ConsumeOk("c"))
        queue.planner.closed(1)
    elif use == "polled":
        queue.ask(1, spec.Basic.Get(0, queue.NAME), spec.Basic.GetEmpty())
    elif use == "deleted":
        queue.ask(1, spec.Queue.Delete(0, queue.NAME), spec.Queue.DeleteOk(0))
    queue.now += 2 * UNREAD_S
    queue.publish(2, exchange, confirms=use != "unconfirmed")
    assert not queue.reset


def test_a_queue_that_a_dead_subscriber_left_unread_does_not_harm_its_exchange(monkeypatch):
    queue = Unnamed(monkeypatch, durable=True)
    queue.planner.closed(1)
    queue.now += 2 * UNREAD_S
    queue.publish(2, "amq.fanout")
    assert not queue.reset
