"""A message between nodes as bytes: JSON, in parts if it is too long for a datagram."""

import json
import struct
from collections.abc import Iterator
from typing import Any

MAX_PAYLOAD = 1400
"""Longer messages are sent in parts: a switch that rewrites addresses corrupts IP fragments."""
_PART = struct.Struct("!cHHH")

_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(kind: str, /, **fields: object) -> bytes:
    return _json([kind, fields]).encode()


def decode(payload: bytes) -> tuple[str, dict[str, Any]] | None:
    """A message's kind and fields, or None if it is not a message."""
    try:
        kind, fields = json.loads(payload)
    except (ValueError, TypeError, RecursionError):
        return None
    return (kind, fields) if isinstance(kind, str) and isinstance(fields, dict) else None


class Parts:
    """Splits one node's long messages, and joins those of the others."""

    def __init__(self) -> None:
        self._sent = 0
        self._arriving: dict[str, tuple[int, dict[int, bytes]]] = {}

    def split(self, payload: bytes) -> Iterator[bytes]:
        if len(payload) <= MAX_PAYLOAD:
            yield payload
            return
        self._sent = (self._sent + 1) % 0x10000
        starts = range(0, len(payload), MAX_PAYLOAD)
        for index, start in enumerate(starts):
            head = _PART.pack(b"+", self._sent, index, len(starts))
            yield head + payload[start : start + MAX_PAYLOAD]

    def join(self, sender: str, datagram: bytes) -> bytes | None:
        """The whole message, if this completes one. A sender's newer message drops an older."""
        if not datagram.startswith(b"+") or len(datagram) < _PART.size:
            return datagram
        _, number, index, count = _PART.unpack_from(datagram)
        if self._arriving.get(sender, (None,))[0] != number:
            self._arriving[sender] = number, {}
        parts = self._arriving[sender][1]
        parts[index] = datagram[_PART.size :]
        if len(parts) < count:
            return None
        del self._arriving[sender]
        return b"".join(parts[index] for index in sorted(parts))
