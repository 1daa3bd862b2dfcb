"""Writes histories by hand, through the real recorder. Times are milliseconds from time zero."""

import json
from pathlib import Path

from brokerlab.formats import operations
from brokerlab.formats.events.log import EventLog
from brokerlab.scenarios.history import History
from brokerlab.scenarios.judge import judge
from brokerlab.systems.table import CHECKERS

ZERO = 10**9
PUBLISHER, CONSUMER, DRAIN = 0, 1, 99


def ns(ms):
    return ZERO + round(ms * 1e6)


class Script:
    """A star with a publisher on h1 and a consumer on h2, both connected to b1."""

    def __init__(self, folder: Path, *, consumer=True, name="scripted", kind="publisher", **expect):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.log = EventLog(folder / "history.jsonl", "test")
        self.recorder = operations.Recorder(self.log)
        self.next_seq = {}
        roles = {"s1": "switch", "b1": "broker", "b2": "broker", "h1": "client", "h2": "client"}
        scenario = {
            "name": name,
            "seed": 1,
            "topology": {"kind": "star"},
            "workloads": [{"kind": kind}],
            "expect": expect,
        }
        self.at(
            -5,
            "run",
            v=2,
            scenario=scenario,
            command=["brokerlab", "run", "my scenario.yaml"],
            nodes=roles,
            links=[[host, "s1"] for host in roles if host != "s1"],
            environment={"versions": {"brokerlab": "0"}, "datapath": "userspace", "cores": 2},
        )
        self.at(0, "zero")
        if kind == "publisher":
            self.client(PUBLISHER, "publisher", "h1")
        if consumer:
            self.client(CONSUMER, "consumer", "h2")

    def at(self, ms, event, **fields):
        line = json.dumps({"event": event, "t": ns(ms), **fields}, separators=(",", ":"))
        with (self.folder / "history.jsonl").open("a") as history:
            print(line, file=history)

    def client(self, number, role, host, ms=0, server="b1"):
        self.at(ms, "client", client=number, role=role, host=host, queue="q", window=100)
        if server:
            self.at(ms, "connected", client=number, server=server)

    def send(self, ms, *, confirm=1, deliver=2, publisher=PUBLISHER, to=CONSUMER, late=0):
        """One message; `confirm` and `deliver` are delays, or None for never."""
        seq = self.next_seq.get(publisher, 0)
        self.next_seq[publisher] = seq + 1
        self.recorder.sent(ns(ms), publisher, seq, round(late * 1e6))
        if confirm is not None:
            self.recorder.confirmed(ns(ms + confirm), publisher, seq)
        if deliver is not None:
            self.deliver(ms + deliver, seq, publisher, to)
        return seq

    def flow(self, start, end, step=10, **how):
        for ms in range(start, end, step):
            self.send(ms, **how)

    def deliver(self, ms, seq, publisher=PUBLISHER, to=CONSUMER):
        self.recorder.received(ns(ms), to, operations.body(publisher, seq))

    def fault(self, ms, do="link-down", target="b1", number=1, **settings):
        self.at(ms, "fault", number=number, do=do, target=target, applied=ns(ms + 2), **settings)

    def drop(self, client, ms, back=None):
        self.at(ms, "disconnected", client=client, cause="reset", wire_bytes=0)
        if back is not None:
            self.at(back, "connected", client=client, server="b2")

    def end(self, ms=2000, failure=None):
        self.at(ms, "stop")
        self.at(ms, "client", client=DRAIN, role="drain", host="h1", queue="")
        self.at(ms, "drained", emptied=["b2"], wanted=1, failure=failure)
        self.at(ms, "end")
        return self.judge()

    def judge(self):
        self.recorder.flush()
        return judge(History.read(self.folder), systems=CHECKERS)
