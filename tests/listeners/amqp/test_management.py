import asyncio
from unittest import mock

import msgspec

from brokerlab.listeners.amqp.listing import Export, ListedQueue
from brokerlab.listeners.amqp.management import Management


def listed(defined, *answers):
    """The queues of a listing, from a broker with these definitions and successive lists."""
    broker = mock.AsyncMock()
    broker.export.return_value = msgspec.json.decode(defined, type=Export)
    broker.queues.side_effect = answers
    return asyncio.run(Management.listing(broker)).queues


def test_a_broker_that_is_starting_is_not_taken_for_empty():
    kept = [ListedQueue("/", "kept")]
    assert listed(b'{"queues": [{"name": "kept"}]}', [], [], kept) == kept


def test_an_empty_broker_is_asked_once():
    assert listed(b'{"queues": []}', []) == []
