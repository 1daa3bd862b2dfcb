import os

import pytest

from brokerlab.listeners import spool
from brokerlab.listeners.spool import Full, Spool
from brokerlab.protocols.amqp.connection_state import ConnectionState
from brokerlab.protocols.tcp import CLIENT
from tests.protocols.traffic import OPENING, ack, deliver, publish


def test_it_keeps_order_through_memory_and_disk_up_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 3000)
    monkeypatch.setattr(spool, "FILE_BYTES", 2500)
    queue, items = Spool(tmp_path, 10_000), [os.urandom(1000) for _ in range(12)]
    for item in items:
        queue.put(item, 1000)
    assert queue.disk_bytes > 9000
    with pytest.raises(Full, match="limit"):
        queue.put(bytes(1000), 1000)
    assert [queue.take() for _ in range(6)] == items[:6]
    queue.put(b"last", 4)
    assert [queue.take() for _ in range(len(queue))] == [*items[6:], b"last"]
    assert queue.disk_bytes == 0
    assert not list(tmp_path.iterdir())


def test_operations_come_back_from_disk_whether_or_not_they_are_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    events, queue, connection = [], Spool(tmp_path, 1 << 20), ConnectionState(1)
    for side, data in [*OPENING, publish(b"x"), deliver(1, b"x"), ack(CLIENT, 1)]:
        connection.receive(side, data, events)
    queue.put([], 1)
    queue.put(events, 1)
    assert queue.disk_bytes and (queue.take(), queue.take()) == ([], events)
