"""The bytes of AMQP 0-9-1: frames, the methods that replication needs, and field tables.

Names and tables stay bytes, so that whatever a client wrote is passed on exactly.
"""

import base64
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, Final

GREETING = b"AMQP\x00\x00\x09\x01"
GREETINGS = (GREETING, b"AMQP\x01\x01\x00\x09", b"AMQP\x01\x01\x08\x00", b"AMQP\x01\x01\x09\x01")
"""RabbitMQ also serves those of AMQP 0-9 and 0-8, with the same methods."""
METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
END: Final = 0xCE
FRAME = struct.Struct("!BHI")
MAX_FRAME_BYTES: Final = 512 << 20
MAX_DEPTH = 200
"""Of tables and arrays in each other. Compiled code has no RecursionError, and would crash."""
_NOT_TEXT = "Not UTF-8, base64 is: "
"""How the management API begins a string of other bytes."""


class Malformed(Exception):
    """Bytes that are not AMQP 0-9-1."""


def _method(class_id: int, method_id: int) -> int:
    return class_id << 16 | method_id


class M(IntEnum):
    START = _method(10, 10)
    START_OK = _method(10, 11)
    TUNE = _method(10, 30)
    TUNE_OK = _method(10, 31)
    OPEN = _method(10, 40)
    OPEN_OK = _method(10, 41)
    CLOSE = _method(10, 50)
    CLOSE_OK = _method(10, 51)
    BLOCKED = _method(10, 60)
    UNBLOCKED = _method(10, 61)
    UPDATE_SECRET = _method(10, 70)
    CHANNEL_OPEN = _method(20, 10)
    CHANNEL_OPEN_OK = _method(20, 11)
    CHANNEL_CLOSE = _method(20, 40)
    CHANNEL_CLOSE_OK = _method(20, 41)
    EXCHANGE_DECLARE = _method(40, 10)
    EXCHANGE_DECLARE_OK = _method(40, 11)
    EXCHANGE_DELETE = _method(40, 20)
    EXCHANGE_DELETE_OK = _method(40, 21)
    EXCHANGE_BIND = _method(40, 30)
    EXCHANGE_BIND_OK = _method(40, 31)
    EXCHANGE_UNBIND = _method(40, 40)
    EXCHANGE_UNBIND_OK = _method(40, 51)
    QUEUE_DECLARE = _method(50, 10)
    QUEUE_DECLARE_OK = _method(50, 11)
    QUEUE_BIND = _method(50, 20)
    QUEUE_BIND_OK = _method(50, 21)
    QUEUE_PURGE = _method(50, 30)
    QUEUE_PURGE_OK = _method(50, 31)
    QUEUE_DELETE = _method(50, 40)
    QUEUE_DELETE_OK = _method(50, 41)
    QUEUE_UNBIND = _method(50, 50)
    QUEUE_UNBIND_OK = _method(50, 51)
    QOS = _method(60, 10)
    QOS_OK = _method(60, 11)
    CONSUME = _method(60, 20)
    CONSUME_OK = _method(60, 21)
    CANCEL = _method(60, 30)
    CANCEL_OK = _method(60, 31)
    PUBLISH = _method(60, 40)
    RETURN = _method(60, 50)
    DELIVER = _method(60, 60)
    GET = _method(60, 70)
    GET_OK = _method(60, 71)
    GET_EMPTY = _method(60, 72)
    ACK = _method(60, 80)
    REJECT = _method(60, 90)
    NACK = _method(60, 120)
    RECOVER_ASYNC = _method(60, 100)
    RECOVER = _method(60, 110)
    RECOVER_OK = _method(60, 111)
    CONFIRM = _method(85, 10)
    CONFIRM_OK = _method(85, 11)
    TX = _method(90, 10)
    TX_OK = _method(90, 11)
    COMMIT = _method(90, 20)
    COMMIT_OK = _method(90, 21)
    ROLLBACK = _method(90, 30)
    ROLLBACK_OK = _method(90, 31)


# A method's fields: integers as `struct` writes them (B also holds a run of bits), `s` a short
# string, `S` a long string or a table.
LAYOUTS: dict[int, str] = {
    M.START_OK: "SsSs",
    M.TUNE: "HIH",
    M.TUNE_OK: "HIH",
    M.OPEN: "ssB",
    M.CLOSE: "HsHH",
    M.BLOCKED: "s",
    M.UPDATE_SECRET: "Ss",
    M.CHANNEL_OPEN: "s",
    M.CHANNEL_CLOSE: "HsHH",
    M.EXCHANGE_DECLARE: "HssBS",
    M.EXCHANGE_DELETE: "HsB",
    M.EXCHANGE_BIND: "HsssBS",
    M.EXCHANGE_UNBIND: "HsssBS",
    M.QUEUE_DECLARE: "HsBS",
    M.QUEUE_DECLARE_OK: "sII",
    M.QUEUE_BIND: "HsssBS",
    M.QUEUE_PURGE: "HsB",
    M.QUEUE_PURGE_OK: "I",
    M.QUEUE_DELETE: "HsB",
    M.QUEUE_DELETE_OK: "I",
    M.QUEUE_UNBIND: "HsssS",
    M.QOS: "IHB",
    M.CONSUME: "HssBS",
    M.CONSUME_OK: "s",
    M.CANCEL: "sB",
    M.CANCEL_OK: "s",
    M.PUBLISH: "HssB",
    M.RETURN: "Hsss",
    M.DELIVER: "sQBss",
    M.GET: "HsB",
    M.GET_OK: "QBssI",
    M.GET_EMPTY: "s",
    M.ACK: "QB",
    M.REJECT: "QB",
    M.NACK: "QB",
    M.CONFIRM: "B",
}
_SIZES = {"B": 1, "H": 2, "I": 4, "Q": 8, "s": 1, "S": 4}
_VALUE_SIZES = {
    ord(kind): size
    for kinds, size in {"V": 0, "tbB": 1, "su": 2, "Iif": 4, "D": 5, "lLdT": 8}.items()
    for kind in kinds
}


def unpack(layout: str, data: bytes, at: int) -> tuple[list[Any], int]:
    values: list[Any] = []
    for kind in layout:
        end = at + _SIZES[kind]
        value = int.from_bytes(data[at:end])
        if kind in "sS":
            at = end + value
            values.append(data[end:at])
        else:
            at = end
            values.append(value)
    if at > len(data):
        raise Malformed("a field is longer than its frame")
    return values, at


def pack(layout: str, *values: Any) -> bytes:
    return b"".join(
        len(value).to_bytes(_SIZES[kind]) + value if kind in "sS" else value.to_bytes(_SIZES[kind])
        for kind, value in zip(layout, values, strict=True)
    )


def decode(payload: bytes) -> tuple[int, list[Any]]:
    """A method's id and fields. One that has no layout above has no fields."""
    method = int.from_bytes(payload[:4])
    return method, unpack(LAYOUTS.get(method, ""), payload, 4)[0]


def encode(method: int, *values: Any) -> bytes:
    return method.to_bytes(4) + pack(LAYOUTS.get(method, ""), *values)


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return b"%b%b\xce" % (FRAME.pack(kind, channel, len(payload)), payload)


def after_rest(rest: bytearray, data: bytes) -> bytes:
    """The bytes to look for frames in, which leave `rest`. Empty while its frame is not whole."""
    if not rest:
        return data
    rest += data
    if len(rest) >= 7 and len(rest) - 8 < FRAME.unpack_from(rest)[2] <= MAX_FRAME_BYTES:
        return b""
    data = bytes(rest)
    rest.clear()
    return data


def payload_end(data: bytes, at: int) -> int:
    """Where the payload of the frame at `at` ends. 0 if that frame is not whole."""
    if at + 7 > len(data):
        return 0
    size = data[at + 3] << 24 | data[at + 4] << 16 | data[at + 5] << 8 | data[at + 6]
    if size > MAX_FRAME_BYTES:
        raise Malformed(f"a frame claims {size} bytes")
    end = at + 7 + size
    if end >= len(data):
        return 0
    if data[end] != END:
        raise Malformed("a frame does not end where it says")
    return end


def split(rest: bytearray, data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The frames that `data` completes, as (kind, channel, payload). The rest stays in `rest`."""
    data, at = after_rest(rest, data), 0
    while end := payload_end(data, at):
        yield data[at], data[at + 1] << 8 | data[at + 2], data[at + 7 : end]
        at = end + 1
    rest += data[at:]


def _value_end(data: bytes, at: int) -> int:
    """Where a value ends. Nested tables and arrays are skipped whole."""
    kind = data[at : at + 1]
    if kind and kind[0] in _VALUE_SIZES:
        return at + 1 + _VALUE_SIZES[kind[0]]
    if kind not in (b"S", b"x", b"F", b"A"):
        raise Malformed(f"a table holds a value of type {kind!r}")
    return at + 5 + int.from_bytes(data[at + 1 : at + 5])


def table(data: bytes) -> dict[bytes, bytes]:
    """A field table's values by name, each still encoded, with its type first."""
    entries: dict[bytes, bytes] = {}
    at = 0
    while at < len(data):
        start = at + 1 + data[at]
        end = _value_end(data, start)
        entries.setdefault(data[at + 1 : start], data[start:end])  # RabbitMQ reads the first
        at = end
    if at > len(data):
        raise Malformed("a value is longer than its table")
    return entries


def array(data: bytes) -> list[bytes]:
    """A field array's values, each still encoded."""
    values, at = [], 0
    while at < len(data):
        end = _value_end(data, at)
        values.append(data[at:end])
        at = end
    return values


def pack_table(entries: dict[bytes, bytes]) -> bytes:
    return b"".join(pack("s", name) + value for name, value in entries.items())


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise Malformed(f"a table is nested more than {MAX_DEPTH} deep")
    return depth + 1


def comparable(value: bytes, depth: int = 0) -> Any:
    """An encoded value as a hashable one that is equal however a broker writes it anew."""
    kind, data = value[:1], value[1:]
    if kind in b"bsIlL":
        return int.from_bytes(data, signed=True)
    if kind in b"BuiT":
        return int.from_bytes(data)
    if kind in b"Sx":
        return data[4:]
    if kind == b"t":
        return data != b"\x00"
    if kind in b"fd":
        return repr(struct.unpack("!" + kind.decode(), data)[0])
    if kind == b"D":
        return repr(int.from_bytes(data[1:]) / 10 ** data[0])
    if kind == b"A":
        return tuple(comparable(each, _deeper(depth)) for each in array(data[4:]))
    if kind == b"F":
        return comparable_table(data[4:], _deeper(depth))
    return None


def comparable_table(data: bytes, depth: int = 0) -> frozenset[tuple[bytes, Any]]:
    return frozenset((name, comparable(value, depth)) for name, value in table(data).items())


def from_json(value: Any, depth: int = 0) -> bytes:
    """A JSON value, encoded as RabbitMQ does when it imports definitions."""
    match value:
        case bool():
            return b"t" + bytes([value])
        case int():
            return b"l" + (value % 2**64).to_bytes(8)
        case float():
            return b"d" + struct.pack("!d", value)
        case str() if value.startswith(_NOT_TEXT):
            return b"S" + pack("S", base64.b64decode(value.removeprefix(_NOT_TEXT)))
        case str():
            return b"S" + pack("S", value.encode())
        case list():
            return b"A" + pack("S", b"".join(from_json(each, _deeper(depth)) for each in value))
        case dict():
            return b"F" + pack("S", table_from_json(value, _deeper(depth)))
    return b"V"


def table_from_json(entries: dict[str, Any], depth: int = 0) -> bytes:
    return pack_table({name.encode(): from_json(entries[name], depth) for name in sorted(entries)})


def text(name: bytes) -> str:
    """A name as a message shows it."""
    return repr(name.decode(errors="replace"))
