"""A capture whose packets the kernel writes into shared memory, so that reading makes no call.

The ring is of version 2 (packet(7)), with a slot for each packet. Version 3 packs them closer, but
shows a block only when it is full or its timer ends. A listener must be able to see now all that
was captured, and one that is held up for a moment would lose a whole block to each timeout.
"""

import mmap
import socket
import struct
from ipaddress import IPv4Address

from brokerlab.formats.errors import CannotRun
from brokerlab.listeners.capture.raw_socket import SOL_PACKET, Capture

BLOCKS = 768
_BLOCK_BYTES, _SLOTS_A_BLOCK = 1 << 16, 40
_SLOT_BYTES = 1632
"""Room for the kernel's header and a packet of Ethernet's usual size."""

_RX_RING, _COPY_THRESH, _VERSION, _V2 = 5, 7, 10, 1
_FILLED, _QUEUED_WHOLE = 1, 2
"""Bits of a slot's status, which is 0 while the slot is the kernel's."""
_HEADER = struct.Struct("4xII2xH")
"""The packet's length, how much of it the slot holds, and where."""


class Ring(Capture):
    """A packet that is larger than a slot, as offloads make them, waits whole in the socket."""

    def __init__(self, interface: str, client: IPv4Address, port: int) -> None:
        super().__init__(interface, client, port)
        shape = struct.pack("4I", _BLOCK_BYTES, BLOCKS, _SLOT_BYTES, BLOCKS * _SLOTS_A_BLOCK)
        try:
            self._socket.setsockopt(SOL_PACKET, _VERSION, _V2)
            self._socket.setsockopt(SOL_PACKET, _COPY_THRESH, 1)
            self._socket.setsockopt(SOL_PACKET, _RX_RING, shape)
            self._memory = mmap.mmap(self.fileno(), BLOCKS * _BLOCK_BYTES)
        except OSError as error:
            super().close()
            raise CannotRun(f"cannot make a capture ring on {interface}: {error}") from None
        self._words = memoryview(self._memory).cast("I")
        self._slots = [
            block * _BLOCK_BYTES + slot * _SLOT_BYTES
            for block in range(BLOCKS)
            for slot in range(_SLOTS_A_BLOCK)
        ]
        self._next = self._cut_short = 0

    def read(self, most: int = 0) -> list[bytes]:
        """The packets that are waiting, or the first `most` of them. Never blocks."""
        packets: list[bytes] = []
        memory, words, slots, at = self._memory, self._words, self._slots, self._next
        header, count = _HEADER.unpack_from, len(slots)
        for _ in range(most or count):
            slot = slots[at]
            status = words[slot >> 2]
            if not status & _FILLED:
                break
            length, held, start = header(memory, slot)
            if held == length:
                packets.append(memory[slot + start : slot + start + held])
            elif status & _QUEUED_WHOLE:
                packets += super().read(1)
            else:
                self._cut_short += 1
            words[slot >> 2] = 0
            at = (at + 1) % count
        self._next = at
        if not packets:
            # A link that went down leaves an error, which keeps the socket readable.
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        return packets

    def dropped(self) -> int:
        cut_short, self._cut_short = self._cut_short, 0
        return super().dropped() + cut_short

    def close(self) -> None:
        self._words.release()
        self._memory.close()
        super().close()
