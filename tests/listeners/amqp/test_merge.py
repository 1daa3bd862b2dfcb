"""What a merge adds, with a broker that only records it."""

import asyncio
from types import SimpleNamespace

import pytest

from brokerlab.listeners.amqp.catalog import Catalog
from brokerlab.listeners.amqp.definitions import Binding, Definitions
from brokerlab.listeners.amqp.listing import Export, Listing
from brokerlab.listeners.amqp.merge import Merge
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.codec import M
from brokerlab.protocols.amqp.events import Queue
from brokerlab.protocols.amqp.message import Message

MESSAGES = [Message(b"", b"", b"\x10\x00\x02", b"persistent"), Message(b"", b"", b"\0\0", b"brief")]


def with_queues(**durable):
    definitions = Definitions()
    for name, is_durable in durable.items():
        definitions.apply(
            b"/", codec.encode(M.QUEUE_DECLARE, 0, name.encode(), 2 * is_durable, b"")
        )
        definitions.bind(Binding(b"/", b"amq.fanout", name.encode(), True, b"", b""))
    return definitions


class EmptyCopy:
    def __init__(self, definitions):
        self.catalog, self.written = Catalog(definitions), {}
        self.management = self.writer = self
        self.broker = SimpleNamespace(count=self.nothing, finish=lambda work: work, feed_names=dict)

    async def nothing(self, *_):
        return None

    replace_policies = nothing

    async def listing(self):
        return Listing(Export(), [])

    async def declare(self, steps):
        for step in steps:
            self.catalog.definitions.apply(*step)

    async def write(self, queue, messages):
        self.written[queue.name.decode()] = [message.body.decode() for message in messages]
        return set()


@pytest.mark.parametrize(
    ("volatile_only", "expected"),
    [
        (False, {name: ["persistent", "brief"] for name in ("kept", "deleted", "transient")}),
        (True, {"kept": ["brief"], "transient": ["persistent", "brief"]}),
    ],
)
def test_a_restarted_broker_gets_back_only_what_a_restart_takes(volatile_only, expected):
    copy, theirs = EmptyCopy(with_queues(kept=1)), with_queues(kept=1, deleted=1, transient=0)

    async def merge_all():
        merge = Merge(copy, volatile_only)
        await merge.add_definitions(theirs, [])
        for queue in theirs.queues:
            await merge.add_messages(queue, MESSAGES)

    asyncio.run(merge_all())
    assert copy.written == expected
    bound = {binding.ends()[1] for binding in copy.catalog.definitions.all_bindings()}
    assert bound == {Queue(b"/", name.encode()) for name in expected}
