"""Which publishes and declarations no other copy could follow."""

import pytest

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Binding, Definitions
from brokerlab.listeners.amqp.refusals import Refusals
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.channel_state import AUTO_DELETE, DURABLE, EXCLUSIVE
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Login, Published, Queue, Source
from brokerlab.protocols.amqp.message import Message
from tests.listeners.amqp.model import message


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


@pytest.mark.parametrize(
    ("flags", "is_refused"),
    [(DURABLE, True), (0, False), (DURABLE | EXCLUSIVE, False), (DURABLE | AUTO_DELETE, False)],
)
def test_a_server_named_queue_is_refused_if_it_is_meant_to_last(flags, is_refused):
    assert bool(why(cluster(b"direct", [b"amq.gen-1"], flags), b"", b"amq.gen-1")) == is_refused
