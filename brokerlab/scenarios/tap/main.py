"""The process that watches one host's wire until SIGTERM. Its argument is a `TapPlan` in JSON."""

import asyncio
import contextlib
import fcntl
import signal
import struct
import sys
import time
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import Protocol

import msgspec

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.run import WorkloadReady
from brokerlab.formats.operations import Recorder
from brokerlab.listeners.capture.raw_socket import Capture
from brokerlab.scenarios.tap.amqp import AmqpTap
from brokerlab.scenarios.tap.connections import LOWER_THE_LOAD, Connections
from brokerlab.scenarios.tap.link import Link, Reader, TappedHost
from brokerlab.scenarios.tap.mqtt import MqttTap
from brokerlab.scenarios.tap.plan import POWER_OFF, TapPlan
from brokerlab.scenarios.tap.tls import TlsConnections

_SIOCGSTAMPNS = 0x8907
_TIMESPEC = struct.Struct("ll")
_PAUSE_S = 0.1
_BATCH = 5000


class ProtocolTap(Protocol):
    """Makes the reader of each connection of one host."""

    def __call__(self, link: Link) -> Reader: ...

    def flush(self) -> None:
        """Write what it has collected. The recorder is flushed next."""


PROTOCOLS: dict[str, Callable[[TappedHost, TapPlan], ProtocolTap]] = {
    "amqp": lambda host, plan: AmqpTap(host),
    "mqtt": MqttTap,
}


class _Tap:
    def __init__(self, plan: TapPlan) -> None:
        self._plan, self._recorder = plan, Recorder(EventLog(plan.history, plan.name))
        self._host = TappedHost(plan.host, range(*plan.client_numbers), self._recorder)
        self._protocol = PROTOCOLS[plan.protocol](self._host, plan)

    def run(self) -> None:
        if self._plan.tls:
            relays = TlsConnections(self._host, self._plan, self._protocol)
            asyncio.run(relays.serve(self._report_ready, self._flush))
            self._host.clients.finish()
        else:
            self._read_packets()
        self._flush()

    def _report_ready(self) -> None:
        self._recorder.events.write(WorkloadReady(self._plan.name))

    def _read_packets(self) -> None:
        plan = self._plan
        self._connections = Connections(
            self._host, plan.address, plan.servers, plan.port, self._protocol
        )
        self._capture = Capture(plan.interface, IPv4Address(plan.address), plan.port)
        with contextlib.suppress(FileNotFoundError):  # The first request turns the stamps on.
            self._arrival_ns()
        self._report_ready()
        while True:
            caught = signal.sigtimedwait([signal.SIGTERM, POWER_OFF], _PAUSE_S)
            self._catch_up()
            if caught and caught.si_signo == POWER_OFF:
                self._connections.lose_all(time.monotonic_ns())
            elif caught:
                break
        self._connections.finish(time.monotonic_ns())

    def _catch_up(self) -> None:
        started = time.monotonic_ns()
        # Of several readings, the least is the one that no other process came between.
        offset = min(-time.time_ns() + time.monotonic_ns() for _ in range(3))
        count = 0
        while packets := self._capture.read(1):
            self._connections.packet(self._arrival_ns() + offset, packets[0])
            count += 1
            if count % _BATCH == 0:
                self._flush()
        if self._capture.dropped():
            self._host.doubt(f"packets came faster than the tap could read them. {LOWER_THE_LOAD}")
        self._connections.advance(started)
        self._flush()

    def _arrival_ns(self) -> int:
        """When the kernel saw the packet last read, by the wall clock, however late we read it."""
        stamp = fcntl.ioctl(self._capture.fileno(), _SIOCGSTAMPNS, bytes(_TIMESPEC.size))
        seconds, nanoseconds = _TIMESPEC.unpack(stamp)
        return int(seconds * 10**9 + nanoseconds)

    def _flush(self) -> None:
        self._protocol.flush()
        self._recorder.flush()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, POWER_OFF])
    _Tap(msgspec.json.decode(sys.argv[1], type=TapPlan)).run()
