"""The final drain, against a stand-in for a broker."""

import asyncio
from types import SimpleNamespace

from pika import spec

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.messages import Drained, QueuesNotDrained
from brokerlab.formats.operations import Recorder
from brokerlab.scenarios.clients import drain
from brokerlab.scenarios.history import History


def test_a_queue_that_cannot_be_read_leaves_the_others_to_be_drained(tmp_path, monkeypatch):
    consumed = set()

    class Connection(drain._Connection):
        async def open(self, url, ca):
            self.server = "b1"

        async def call(self, method):
            if isinstance(method, spec.Basic.Consume):
                if method.queue == "stuck":
                    raise TimeoutError
                consumed.add(method.queue)
            return SimpleNamespace(consumer_tag="", message_count=0, consumer_count=1)

    monkeypatch.setattr(drain, "_Connection", Connection)
    log = tmp_path / "history.jsonl"
    job = drain.Drain(
        url="",
        ca=None,
        host="h1",
        queues=[drain.DrainedQueue(name, name) for name in ("stuck", "orders")],
        numbers=range(1),
        recorder=Recorder(EventLog(log, "test")),
        records_routes=False,
        linger_s=0,
    )
    asyncio.run(job.run())
    history = History(log.read_bytes().splitlines())
    assert consumed == {"orders"}
    assert [event.queues for event in history.events(QueuesNotDrained)] == [["stuck"]]
    assert [(each.emptied, each.failure) for each in history.events(Drained)] == [(["b1"], None)]
