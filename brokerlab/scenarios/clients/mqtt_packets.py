"""The two MQTT 5 packets that carry a load: a PUBLISH at QoS 1 with no properties, and its PUBACK.

paho takes longer over these than the broker does, and would set the pace of a benchmark.
"""

import struct
from functools import lru_cache

PUBLISH, PUBACK = 0x32, 0x40
"""Their first bytes."""
_FIRST_FAILURE_CODE = 0x80
_PUBACK = struct.Struct("!BBH")


def bounds(data: bytes, start: int) -> tuple[int, int] | None:
    """Where the body of the packet at `start` begins and ends. None until it is whole."""
    size = shift = 0
    for at in range(start + 1, len(data)):
        size |= (data[at] & 127) << shift
        if data[at] < 128:
            return (at + 1, at + 1 + size) if at + size < len(data) else None
        shift += 7
    return None


@lru_cache(maxsize=64)
def _publish_head(topic: str, payload_size: int) -> bytes:
    """What precedes the packet id."""
    name, head = topic.encode(), [PUBLISH]
    size = 2 + len(name) + 3 + payload_size
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + len(name).to_bytes(2) + name


def publish(topic: str, packet_id: int, payload: bytes) -> bytes:
    return b"%b%b\0%b" % (_publish_head(topic, len(payload)), packet_id.to_bytes(2), payload)


def read_publish(body: bytes) -> tuple[int, bytes] | None:
    """The packet id and the payload. None if it has properties, or is cut short."""
    at = 2 + int.from_bytes(body[:2])
    if body[at + 2 : at + 3] != b"\0":
        return None
    return int.from_bytes(body[at : at + 2]), body[at + 3 :]


def puback(packet_id: int) -> bytes:
    return _PUBACK.pack(PUBACK, 2, packet_id)


def read_puback(body: bytes) -> tuple[int, bool]:
    """The packet id, and whether the broker took the message."""
    return int.from_bytes(body[:2]), len(body) < 3 or body[2] < _FIRST_FAILURE_CODE
