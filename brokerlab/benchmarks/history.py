"""How the time and memory of checking and drawing a run grow with its history."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from brokerlab.benchmarks.shipped import say
from brokerlab.formats import mqtt_keys, operations
from brokerlab.formats.errors import CannotRun
from brokerlab.formats.events import amqp, mqtt
from brokerlab.formats.events.clients import Connected
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.messages import Drained
from brokerlab.formats.events.run import (
    FaultHealed,
    FaultInjected,
    LinkBytes,
    LoadStopped,
    RunEnded,
    RunStarted,
    TimeZero,
)
from brokerlab.formats.operations import Recorder
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.result import read_result

METHOD = (
    "The histories are made up: 10,000 messages a second, each sent, confirmed and received, "
    "with a fault every 10 s that loses 1,000. `brokerlab report` checks and draws each in a "
    "process of its own. A program's messages cost more: they are routed, and matched by body."
)
_STEP_NS = 100_000
_BATCH = 1000
_MESSAGES_PER_FAULT = 100_000
_CONFIRM_US = 500
_PUBLISHER, _CONSUMER = 0, 1
_QUEUE = "q"


def run(out: Path, quick: bool) -> list[Section]:
    rows = []
    for name, workload in _WORKLOADS.items():
        for size in (100_000, 500_000) if quick else (500_000, 2_500_000, 5_000_000):
            with tempfile.TemporaryDirectory(dir=out) as folder:
                planted = _make_up(Path(folder, "history.jsonl"), size // 3, workload)
                cpu_s, memory_mib = _report(folder)
                lost = read_result(Path(folder, "result.json"))["messages"]["lost"]
            say(f"{size:,} operations, {name}: {cpu_s:.1f} s, {memory_mib:.0f} MiB")
            rows.append([name, size, planted, lost, cpu_s, memory_mib])
    header = [
        "workload",
        "operations",
        "losses planted",
        "found",
        "CPU time (s)",
        "peak memory (MiB)",
    ]
    return [Section("Large histories", METHOD, tables=[Table("Report", header, rows)])]


def _report(folder: str) -> tuple[float, float]:
    argv = [sys.executable, "-Pm", "brokerlab", "report", folder]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise CannotRun("`brokerlab report` failed on a made-up history")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


class _BuiltIn:
    """Records what built-in clients would. Its subclasses record what a tap would."""

    kind = "publisher"

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def begin(self) -> None:
        for number, role in (_PUBLISHER, "publisher"), (_CONSUMER, "consumer"):
            self._recorder.introduce(number, role, "h1", _QUEUE, t=0, wire=self.kind == "command")
            self._recorder.events.write(Connected(number, "b1"), 0)

    def publish(self, t: int, seq: int) -> None:
        self._recorder.sent(t, _PUBLISHER, seq)
        self._recorder.confirmed(t + _CONFIRM_US * 1000, _PUBLISHER, seq)

    def deliver(self, t: int, seq: int) -> None:
        self._recorder.received(t, _CONSUMER, operations.body(_PUBLISHER, seq))


class _AmqpProgram(_BuiltIn):
    kind = "command"

    def begin(self) -> None:
        super().begin()
        for event in (
            amqp.QueueDeclared(_QUEUE, False, amqp.Settings(), vhost="/"),
            amqp.QueueUsed(_QUEUE, 1, vhost="/"),
            amqp.Routes(0, [amqp.Route("/", "", (_QUEUE,))]),
        ):
            self._recorder.events.write(event, 0)
        self._queue = amqp.queue_number("/", _QUEUE)

    def publish(self, t: int, seq: int) -> None:
        super().publish(t, seq)
        self._recorder.digested(t, _PUBLISHER, seq, operations.digest(seq.to_bytes(8)))
        answer = int(amqp.Answer.CONFIRMED)
        self._recorder.add(amqp.Published, t, _PUBLISHER, seq, 1, 0, 0, 8, answer, _CONFIRM_US, 0)

    def deliver(self, t: int, seq: int) -> None:
        checksum, outcome = operations.digest(seq.to_bytes(8)), int(amqp.Outcome.ACKED)
        self._recorder.add(amqp.Delivered, t, _CONSUMER, self._queue, checksum, 0, 0, outcome, 50)


class _MqttProgram(_BuiltIn):
    kind = "command"

    def begin(self) -> None:
        super().begin()
        subscription = mqtt.Filter(_QUEUE, qos=1, consumer=_CONSUMER)
        for t, event in enumerate(
            (
                mqtt.MqttTopic(_QUEUE),
                mqtt.MqttConnected(_PUBLISHER, "publisher", 0, True, 0, False),
                mqtt.MqttConnected(_CONSUMER, _QUEUE, 0, False, 1 << 30, False),
                mqtt.MqttSubscribed(_CONSUMER, [subscription], 0, 0),
            )
        ):
            self._recorder.events.write(event, t)

    def publish(self, t: int, seq: int) -> None:
        super().publish(t, seq)
        self._recorder.digested(t, _PUBLISHER, seq, operations.digest(seq.to_bytes(8)))
        topic, key = mqtt_keys.topic_hash(_QUEUE.encode()), self._key(seq)
        row = _PUBLISHER, seq, _PUBLISHER, seq, topic, key, 1, 0, 0, 8, 3
        self._recorder.add(mqtt.MqttPublished, t, *row)

    def deliver(self, t: int, seq: int) -> None:
        row = _CONSUMER, _CONSUMER, seq, self._key(seq), 1, 0, seq % 65535 + 1, 50
        self._recorder.add(mqtt.MqttDelivered, t, *row)

    def _key(self, seq: int) -> int:
        return mqtt_keys.key(_QUEUE.encode(), seq.to_bytes(8))


_WORKLOADS = {"built-in": _BuiltIn, "AMQP program": _AmqpProgram, "MQTT program": _MqttProgram}


def _make_up(path: Path, messages: int, workload: type[_BuiltIn]) -> int:
    """Write a history, and return how many messages it loses."""
    log = EventLog(path, "benchmark")
    recorder = Recorder(log)
    scenario = {"name": "made-up", "seed": 1, "workloads": [{"kind": workload.kind}], "expect": {}}
    nodes = {"h1": "client", "s1": "switch", "b1": "broker"}
    environment: dict[str, object] = {"versions": {}, "datapath": None, "cores": None}
    log.write(RunStarted(scenario, [], nodes, [["h1", "s1"], ["b1", "s1"]], environment), 0)
    log.write(TimeZero(), 0)
    clients, lost = workload(recorder), 0
    clients.begin()
    for seq in range(messages):
        t, place = (seq + 10) * _STEP_NS, seq % _MESSAGES_PER_FAULT
        clients.publish(t, seq)
        if _BATCH <= place < 2 * _BATCH:
            lost += 1
        else:
            clients.deliver(t + 9 * _STEP_NS, seq)
        if seq % _BATCH == 0:
            recorder.flush()
            log.write(LinkBytes(dict.fromkeys(["h1-s1", "b1-s1"], 300 * seq)), t)
        if place == 2 * _BATCH:
            log.write(FaultInjected(seq, "kill", "b1", applied=t), t)
            log.write(FaultHealed(seq), t + 10 * _STEP_NS)
    recorder.flush()
    end = (messages + 100) * _STEP_NS
    for event in LoadStopped(), Drained(["b1"], 1), RunEnded():
        log.write(event, end)
    log.close()
    return lost
