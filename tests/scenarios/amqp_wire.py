"""Plays both ends of AMQP connections to the tap, packet by packet. pika encodes the frames."""

import json
import struct
from collections import Counter
from socket import inet_aton

from pika import frame, spec

from brokerlab.brokers.definitions import Definitions
from brokerlab.formats import operations
from brokerlab.formats.events import amqp
from brokerlab.scenarios.checkers.fates.account import Fate
from brokerlab.scenarios.checkers.ledger import Ledger
from brokerlab.scenarios.history import History
from brokerlab.scenarios.tap.amqp import AmqpTap
from brokerlab.scenarios.tap.amqp_arguments import from_definitions
from brokerlab.scenarios.tap.connections import Connections
from brokerlab.scenarios.tap.link import TappedHost
from tests.scenarios.script import DRAIN, Script, ns

CLUSTER, HOST, STANDBY = "10.0.0.100", "10.0.0.1", "10.0.0.2"
Basic, Connection, Queue, Exchange = spec.Basic, spec.Connection, spec.Queue, spec.Exchange
FLAGS = {"F": 1, "S": 2, "R": 4, "A": 16}


class Wire(Script):
    def __init__(self, folder, **options):
        super().__init__(folder, **{"kind": "command", "consumer": False} | options)
        host = TappedHost("h1", range(10, 90), self.recorder)
        self.tap = AmqpTap(host)
        servers = {CLUSTER: None, STANDBY: "b2"}
        self.connections = Connections(host, HOST, servers, 5672, self.tap)
        self.ms, self.port = 0, 40_000

    def connect(self, **options):
        self.port += 1
        return Program(self, **options)

    def define(self, **content):
        for event in from_definitions(Definitions.model_validate(json.loads(json.dumps(content)))):
            self.log.write(event, 0)

    def strike(self, program, **fault):
        """A fault now, which resets the program's connection. Returns its next one."""
        self.fault(self.ms + 1, **fault)
        self.ms += 20
        program.reset()
        return self.connect(server="b2")

    def end(self, left=None):
        """`left` gives the bodies that the drain finds in each queue."""
        self.connections.finish(ns(5000))
        self.tap.flush()
        for queue, bodies in (left or {}).items():
            for body in bodies:
                number, checksum = amqp.queue_number("/", queue), operations.checksum(body)
                self.recorder.add(amqp.Delivered, ns(5000), DRAIN, number, checksum, 0, 0, 0, 0)
        self.result = super().end(5000)
        return self.result

    def fates(self, left=None):
        """For each queue, the count of each fate."""
        self.end(left)
        self.ledger = ledger = Ledger(History.read(self.folder))
        found = {}
        for queue, fate in zip(ledger.debts.queue, ledger.debts.fate, strict=True):
            found.setdefault(ledger.queues[queue], Counter())[Fate(fate).key] += 1
        return found


class Program:
    """One connection with one channel. Each packet takes a tenth of a millisecond."""

    def __init__(self, wire, *, confirms=True, to=CLUSTER, answered=True, **login):
        self.wire, self.ends, self.next = wire, [(HOST, wire.port), (to, 5672)], [1000, 5000]
        self.confirms, self.published, self.delivered = confirms, 0, 0
        self.segment(0, flags="S")
        if answered:
            self._log_in(**login)

    def _log_in(self, product="mine", vhost="/", server="b1"):
        self.segment(1, flags="SA")
        self.segment(0, frame.ProtocolHeader().marshal())
        self.say(1, Connection.Start(server_properties={"cluster_name": server}), channel=0)
        self.say(0, Connection.StartOk({"product": product}, response="\0a\0b"), channel=0)
        self.ask(Connection.Open(vhost), Connection.OpenOk(), channel=0)
        self.ask(spec.Channel.Open(), spec.Channel.OpenOk())
        if self.confirms:
            self.ask(spec.Confirm.Select(), spec.Confirm.SelectOk())

    def segment(self, side, data=b"", flags="A", seen=True, window=1000):
        (source, sport), (target, dport) = self.ends[side], self.ends[1 - side]
        numbers, bits = (self.next[side], self.next[1 - side]), sum(map(FLAGS.get, flags))
        ip = struct.pack("!BxH4xBB2x", 0x45, 40 + len(data), 64, 6)
        tcp = struct.pack("!HHIIBBH4x", sport, dport, *numbers, 5 << 4, bits, window)
        self.next[side] += len(data) + ("S" in flags)
        self.wire.ms += 0.1
        if seen:
            packet = ip + inet_aton(source) + inet_aton(target) + tcp + data
            self.wire.connections.packet(ns(self.wire.ms), packet)

    def say(self, side, method, body=None, channel=1, **properties):
        frames = [frame.Method(channel, method)]
        if body is not None:
            header = frame.Header(1, len(body), spec.BasicProperties(**properties))
            frames += [header, frame.Body(1, body)]
        self.segment(side, b"".join(each.marshal() for each in frames))

    def ask(self, request, answer, channel=1):
        self.say(0, request, channel=channel)
        self.say(1, answer, channel=channel)

    def declare(self, queue="q", exclusive=False, auto_delete=False, **arguments):
        """`message_ttl=5` stands for `x-message-ttl`."""
        named = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        options = {"exclusive": exclusive, "auto_delete": auto_delete, "arguments": named}
        self.ask(Queue.Declare(queue=queue, **options), Queue.DeclareOk(queue, 0, 0))
        return self

    def exchange(self, name, kind, **arguments):
        self.ask(
            Exchange.Declare(exchange=name, type=kind, arguments=arguments), Exchange.DeclareOk()
        )

    def bind(self, queue, exchange, key="", arguments=None):
        self.ask(Queue.Bind(0, queue, exchange, key, arguments=arguments), Queue.BindOk())

    def publish(self, body, answer=Basic.Ack, returned=False, key="q", exchange="", **properties):
        self.say(0, Basic.Publish(0, exchange, key, mandatory=returned), body, **properties)
        self.published += 1
        if returned:
            self.say(1, Basic.Return(312, "NO_ROUTE", exchange, key), body, **properties)
        if answer and self.confirms:
            self.say(1, answer(self.published))

    def consume(self, queue="q", no_ack=True):
        consume = Basic.Consume(queue=queue, consumer_tag=queue, no_ack=no_ack)
        self.ask(consume, Basic.ConsumeOk(queue))

    def deliver(self, body, queue="q", again=False, exchange="", key="q", **properties):
        self.delivered += 1
        self.say(1, Basic.Deliver(queue, self.delivered, again, exchange, key), body, **properties)

    def ack(self):
        self.say(0, Basic.Ack(self.delivered))

    def reject(self, requeue=False):
        self.say(0, Basic.Reject(self.delivered, requeue))

    def heartbeat(self):
        self.segment(1, frame.Heartbeat().marshal())

    def close(self):
        self.ask(Connection.Close(200, "", 0, 0), Connection.CloseOk(), channel=0)

    def reset(self):
        """As the controller does it: a byte outside the window, and then the reset."""
        self.next[1] += 1 << 30
        self.segment(1, b"?")
        self.next[1] -= (1 << 30) + 1
        self.segment(1, flags="R")
