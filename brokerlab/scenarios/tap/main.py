"""The process that watches one host's wire until SIGTERM.

`tap HISTORY NAME HOST INTERFACE ADDRESS CLUSTER FIRST_CLIENT CLIENTS`
"""

import contextlib
import fcntl
import signal
import struct
import sys
import time
from ipaddress import IPv4Address

from brokerlab.brokers.rabbitmq import PORT
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.operations import Recorder
from brokerlab.listeners.capture.raw_socket import Capture
from brokerlab.scenarios.tap.amqp import Observer

_SIOCGSTAMPNS = 0x8907
_TIMESPEC = struct.Struct("ll")
_NAP_S = 0.1
_BATCH = 5000


def _arrival_ns(capture: Capture) -> int:
    """When the kernel saw the packet last read, by the wall clock, however late we read it."""
    stamp = fcntl.ioctl(capture.fileno(), _SIOCGSTAMPNS, bytes(_TIMESPEC.size))
    seconds, nanoseconds = _TIMESPEC.unpack(stamp)
    return int(seconds * 10**9 + nanoseconds)


def _catch_up(capture: Capture, observer: Observer, recorder: Recorder) -> None:
    # Of several readings, the least is the one that no other process came between.
    offset = min(-time.time_ns() + time.monotonic_ns() for _ in range(3))
    count = 0
    while packets := capture.read(1):
        observer.packet(_arrival_ns(capture) + offset, packets[0])
        count += 1
        if count % _BATCH == 0:
            recorder.flush()
    if capture.dropped():
        observer.warn("packets came faster than they could be read, so the counts may be wrong")
    recorder.flush()


def _watch(
    history: str, name: str, host: str, interface: str, address: str, cluster: str, *clients: str
) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    recorder = Recorder(EventLog(history, name))
    first, count = map(int, clients)
    observer = Observer(host, cluster, PORT, range(first, first + count), recorder)
    capture = Capture(interface, IPv4Address(address), PORT)
    with contextlib.suppress(FileNotFoundError):  # The first request turns the stamps on.
        _arrival_ns(capture)
    recorder.events.emit("workload-ready", name=name)
    while not signal.sigtimedwait([signal.SIGTERM], _NAP_S):
        _catch_up(capture, observer, recorder)
    _catch_up(capture, observer, recorder)
    observer.finish(time.monotonic_ns())


if __name__ == "__main__":
    _watch(*sys.argv[1:])
