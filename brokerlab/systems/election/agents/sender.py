"""Puts one sensor's readings on the wire, and records what became of each."""

import socket
import time
from collections.abc import Callable

from brokerlab.controller_apps.handover.ports import READINGS_PORT
from brokerlab.formats.operations import MIN_BODY_BYTES, Recorder, body
from brokerlab.nodes.station import send
from brokerlab.systems.election.agents.readings import Readings


class Sender:
    def __init__(
        self, handle: socket.socket, readings: Readings, recorder: Recorder, client: int, size: int
    ) -> None:
        self.readings = readings
        self._handle, self._recorder, self._client = handle, recorder, client
        self._filler = bytes(size - MIN_BODY_BYTES)

    def send(self, now: float, address: str, header: bytes, pay: Callable[[int], bool]) -> None:
        """`pay` is given each reading's bytes, and says whether the battery can send them."""
        sendings = self.readings.to_send(now)
        if fresh := [sending.seq for sending in sendings if sending.first]:
            t = time.monotonic_ns()
            for seq in fresh:
                late_ns = max(0, t - round(self.readings.taken_at(seq) * 1e9))
                self._recorder.sent(t, self._client, seq, late_ns)
            self._recorder.flush()  # first, or a sensor killed now has sent what nobody recorded
        for sending in sendings:
            reading = body(self._client, sending.seq, self._filler)
            if pay(len(reading)):
                send(self._handle, header + reading, address, READINGS_PORT)

    def acknowledged(self, datagram: bytes, header: bytes) -> bool:
        """Take an acknowledgement, unless it is from another leader or an earlier term."""
        seq = int.from_bytes(datagram[-4:])
        if datagram.startswith(header) and self.readings.acknowledge(seq):
            self._recorder.confirmed(time.monotonic_ns(), self._client, seq)
            return True
        return False
