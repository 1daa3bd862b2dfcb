"""What a listener concludes from its broker's listing."""

import msgspec
import pytest
from pika import data

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Binding, Definitions
from brokerlab.listeners.amqp.listing import Export, ListedQueue, Listing
from brokerlab.protocols.amqp.events import Queue

JOBS = Queue(b"/", b"jobs")


def listing(*queues, **export):
    listed = [{"vhost": "/", "name": "jobs", "durable": True} | queue for queue in queues]
    return Listing(msgspec.convert(export, Export), msgspec.convert(listed, list[ListedQueue]))


def catalog_of(*queues, **export):
    catalog = Catalog(Definitions())
    catalog.reconcile(listing(*queues, **export), {}, position=0)
    return catalog


def binding(source, destination, key="", kind="queue", **arguments):
    ends = {"source": source, "destination": destination, "destination_type": kind}
    return {"vhost": "/", "routing_key": key, "arguments": arguments} | ends


def test_the_lowest_of_an_argument_a_policy_and_an_operator_policy_holds():
    rule = {"pattern": "^j", "apply-to": "queues", "priority": 0}
    policy = rule | {"vhost": "/", "name": "p", "definition": {"expires": 2000, "message-ttl": 900}}
    value = rule | {"definition": {"max-length": 5, "expires": 9000}}
    operators = {"component": "operator_policy", "vhost": "/", "name": "o", "value": value}
    queue = {"policy": "p", "arguments": {"x-message-ttl": 500}}
    settings = catalog_of(queue, policies=[policy], parameters=[operators]).settings(JOBS)
    assert (settings.ttl_s, settings.expires_s, settings.is_limited) == (0.5, 2, True)


@pytest.mark.parametrize(
    ("version", "arguments", "limited"),
    [
        ("4.2.5", {}, True),
        ("4.2.5", {"x-delivery-limit": -1}, False),
        ("3.10.8", {}, False),
        ("3.10.8", {"x-delivery-limit": 0}, True),
    ],
)
def test_a_quorum_queues_delivery_limit_depends_on_the_release(version, arguments, limited):
    catalog = catalog_of({"type": "quorum", "arguments": arguments}, rabbit_version=version)
    assert catalog.settings(JOBS).limits_deliveries is limited


def test_flags_that_a_release_writes_as_no_boolean_are_unset():
    catalog = catalog_of({"auto_delete": "undefined", "exclusive": None, "arguments": []})
    assert not catalog.definitions.queues[JOBS].auto_delete


def test_a_listed_binding_is_the_one_that_a_client_wrote_in_fewer_bits():
    pieces = []
    data.encode_table(pieces, {"n": 1})
    written = Binding(b"/", b"amq.match", b"jobs", True, b"", b"".join(pieces)[4:])
    catalog = catalog_of({})
    catalog.definitions.bind(written)
    catalog.stamp_changes(0)
    catalog.reconcile(listing({}, bindings=[binding("amq.match", "jobs", n=1)]), {}, position=1)
    assert list(catalog.definitions.all_bindings()) == [written]


@pytest.mark.parametrize(("position", "is_kept"), [(4, True), (6, False)])
def test_a_listing_overrules_only_what_replay_had_done_by_then(position, is_kept):
    catalog = Catalog(Definitions())
    catalog.definitions.know(JOBS)
    catalog.stamp_changes(5)
    catalog.reconcile(listing(), {}, position)
    assert (JOBS in catalog.definitions.queues) is is_kept


def test_a_message_may_reach_queues_through_bindings_and_alternate_exchanges():
    exchanges = [
        {
            "vhost": "/",
            "name": "x",
            "type": "topic",
            "arguments": {"alternate-exchange": "amq.fanout"},
        }
    ]
    bindings = [
        binding("x", "jobs", "a.#"),
        binding("x", "never", "b.*"),
        binding("amq.fanout", "rest"),
        binding("amq.direct", "x", "a.b", "exchange"),
    ]
    names = ({"name": name} for name in ("jobs", "never", "rest"))
    catalog = catalog_of(*names, exchanges=exchanges, bindings=bindings)
    assert {q.name for q in catalog.reach(Queue(b"/", b"amq.direct"), b"a.b")} == {b"jobs", b"rest"}


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (b"a.*", [b"a.b"], [b"a", b"a.b.c", b"b.b"]),
        (b"a.#.z", [b"a.z", b"a.b.c.z"], [b"a.b", b"z"]),
        (b"#", [b"", b"a.b"], []),
        (b"*", [b"a"], [b"", b"a.b"]),
    ],
)
def test_a_topic_binding_is_sure_to_route_only_the_keys_that_match(pattern, matching, others):
    catalog = Catalog(Definitions())
    for exchange in (b"amq.topic", b"amq.headers"):
        catalog.definitions.bind(Binding(b"/", exchange, b"q", True, pattern, b""))
    keys = matching + others
    assert [key for key in keys if catalog.sure_reach(Queue(b"/", b"amq.topic"), key)] == matching
    assert not catalog.sure_reach(Queue(b"/", b"amq.headers"), matching[0])
