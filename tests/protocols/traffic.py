"""Packets and AMQP bytes for tests, made by scapy and pika and not by the code under test."""

from pika import frame, spec
from scapy.layers.inet import IP, TCP

from brokerlab.protocols.tcp import BROKER, CLIENT

PORT = 5672


class Connection:
    """Makes the packets of one TCP connection."""

    def __init__(self, port=2000, first=(1000, 2**32 - 40), broker="10.0.0.1"):
        self.ends = [("10.0.0.100", port), (broker, PORT)]
        self.next = list(first)

    def packet(self, side, flags, payload=b"", seq=None, ack=None, ttl=64):
        (source, sport), (target, dport) = self.ends[side], self.ends[1 - side]
        seq = self.next[side] if seq is None else seq
        ack = self.next[1 - side] if ack is None else ack
        tcp = TCP(sport=sport, dport=dport, flags=flags, seq=seq % 2**32, ack=ack % 2**32, chksum=0)
        return bytes(IP(src=source, dst=target, ttl=ttl, chksum=0) / tcp / payload)

    def send(self, side, payload=b"", flags="A"):
        packet = self.packet(side, flags, payload)
        self.next[side] += len(payload) + ("S" in flags) + ("F" in flags)
        return packet

    def handshake(self):
        return [self.send(CLIENT, flags="S"), self.send(BROKER, flags="SA")]


class Transcript:
    """A Reader that keeps what it is told."""

    def __init__(self):
        self.bytes, self.ends = {}, []

    def opened(self, stream):
        self.bytes[stream] = [b"", b""]

    def received(self, stream, side, data):
        self.bytes[stream][side] += data

    def closed(self, stream, failed):
        self.ends.append(failed)


def method(side, said, channel=1):
    return side, frame.Method(channel, said).marshal()


def content(side, said, body, channel=1, piece=4096, **properties):
    frames = [
        frame.Method(channel, said),
        frame.Header(channel, len(body), spec.BasicProperties(**properties)),
        *(frame.Body(channel, body[at : at + piece]) for at in range(0, len(body), piece)),
    ]
    return side, b"".join(one.marshal() for one in frames)


def publish(body, key="q", exchange="", **more):
    return content(CLIENT, spec.Basic.Publish(exchange=exchange, routing_key=key), body, **more)


def deliver(tag, body, key="q", **more):
    return content(BROKER, spec.Basic.Deliver("c", tag, False, "", key), body, **more)


def ack(side, tag, multiple=False):
    return method(side, spec.Basic.Ack(tag, multiple))


OPENING = [
    (CLIENT, b"AMQP\x00\x00\x09\x01"),
    method(BROKER, spec.Connection.Start(server_properties={}), 0),
    method(CLIENT, spec.Connection.StartOk({}, "PLAIN", "\0user\0secret"), 0),
    method(CLIENT, spec.Connection.Open("/"), 0),
    method(BROKER, spec.Connection.OpenOk(), 0),
    method(CLIENT, spec.Channel.Open()),
    method(BROKER, spec.Channel.OpenOk()),
    method(CLIENT, spec.Confirm.Select()),
    method(BROKER, spec.Confirm.SelectOk()),
    method(CLIENT, spec.Queue.Declare(queue="q", durable=True)),
    method(BROKER, spec.Queue.DeclareOk("q", 0, 0)),
    method(CLIENT, spec.Basic.Consume(queue="", consumer_tag="")),
    method(BROKER, spec.Basic.ConsumeOk("c")),
]
