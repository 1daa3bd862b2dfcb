"""The file in a listener's state folder that says what its broker's copy is worth.

It has two slots of a fixed size, which are overwritten in turn. A write that a power cut tears
leaves the other slot whole, and a write needs no free space on the disk.
"""

import os
import struct
import zlib
from pathlib import Path

import msgspec

from brokerlab.formats.control import Evidence
from brokerlab.formats.errors import BadInput
from brokerlab.listeners.durable_files import replace_file

VERSION = 2
NAME = "evidence"
VERSION_1_NAME = "member"
"""An empty file, which said only that the broker had held a copy."""
SLOT_BYTES = 16 << 10

_HEAD = struct.Struct("!HQI")
"""The version, the number of the write, and the length of the JSON. A CRC-32 follows the JSON."""


def _slot(number: int, evidence: Evidence) -> bytes:
    body = msgspec.json.encode(evidence, order="deterministic")
    content = _HEAD.pack(VERSION, number, len(body)) + body
    return (content + zlib.crc32(content).to_bytes(4)).ljust(SLOT_BYTES, b"\0")


class EvidenceFile:
    def __init__(self, folder: Path) -> None:
        """Open the file, or make it. Raises OSError, or BadInput if it is damaged."""
        self._path = folder / NAME
        older = folder / VERSION_1_NAME
        if not self._path.exists():
            first = Evidence(is_member=older.exists())
            replace_file(self._path, _slot(0, first) + _slot(1, first))
        older.unlink(missing_ok=True)
        content = self._path.read_bytes()
        slots = [self._parse(content[at : at + SLOT_BYTES]) for at in (0, SLOT_BYTES)]
        if not any(slots):
            raise BadInput(f"{self._path} is damaged; remove it, and the broker counts as new")
        self._number, self.evidence = max(filter(None, slots), key=lambda slot: slot[0])

    def _parse(self, slot: bytes) -> tuple[int, Evidence] | None:
        if len(slot) < SLOT_BYTES:
            return None
        version, number, length = _HEAD.unpack_from(slot)
        end = _HEAD.size + length
        if slot[end : end + 4] != zlib.crc32(slot[:end]).to_bytes(4):
            return None
        if version != VERSION:
            raise BadInput(f"{self._path} is of version {version}; upgrade brokerlab to read it")
        return number, msgspec.json.decode(slot[_HEAD.size : end], type=Evidence)

    def store(self, evidence: Evidence) -> None:
        """Returns once it is on the disk. Raises OSError."""
        number = self._number + 1
        with self._path.open("r+b") as file:
            file.seek(number % 2 * SLOT_BYTES)
            file.write(_slot(number, evidence))
            file.flush()
            os.fdatasync(file.fileno())
        self._number, self.evidence = number, evidence
