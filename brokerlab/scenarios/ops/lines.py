"""The format of $BROKERLAB_OPS: one JSON object to a line. A cause never quotes a value."""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from brokerlab.formats.events.ops import Op

MAX_LINE_BYTES = 4096
_MESSAGE_KEYS = ("op", "t", "id", "queue")
_KEYS = dict.fromkeys(get_args(Op), _MESSAGE_KEYS) | {"metric": ("op", "t", "name", "value")}
_LONGEST_KEY = 30


class Operation(NamedTuple):
    t: int
    op: Op
    queue: str
    id: str


class Metric(NamedTuple):
    t: int
    name: str
    value: int | float


class Rejected(NamedTuple):
    cause: str
    is_cut: bool = False
    is_metric: bool = False


Entry = Operation | Metric | Rejected


def read(line: bytes, since: int, now: int, *, is_ended: bool = True) -> Iterator[Entry]:
    """What a line says. It was written between two times, and `is_ended` if a newline followed.

    A program that is killed may leave the start of a line, to which its successor appends.
    """
    if len(line) > MAX_LINE_BYTES:
        yield Rejected(f"longer than {MAX_LINE_BYTES:,} bytes; end each object with a newline")
        return
    text = line.decode("utf-8-sig", "surrogateescape").strip()
    if not text:
        return
    first, *rest = _split(text)
    yield _parse(first, since, now, may_be_cut=bool(rest) or not is_ended)
    for piece in rest:
        yield _parse(piece, since, now, may_be_cut=False)


def _split(text: str) -> list[str]:
    """A line's start, and the whole objects that were appended to it."""
    pieces, start = [], len(text)
    while text.startswith("{") and (start := text.rfind("{", 1, start)) > 0:
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text[start:])
            pieces.append(text[start:])
            text = text[:start]
    return [text, *reversed(pieces)]


def _parse(text: str, since: int, now: int, *, may_be_cut: bool) -> Entry:
    try:
        return _entry(_decode(text), since, now)
    except json.JSONDecodeError as error:
        if may_be_cut and text.startswith("{") and not text.rstrip().endswith("}"):
            return Rejected("it breaks off before its end", is_cut=True)
        return Rejected(f"not JSON in UTF-8: {error.msg.lower()} at column {error.colno}")
    except (ValueError, RecursionError) as error:
        return Rejected(str(error))


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {key.lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise ValueError("a key is given twice")
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_fields).decode


def _entry(fields: object, since: int, now: int) -> Entry:
    if not isinstance(fields, dict):
        return Rejected('not an object, like {"op": "send", "id": "order-17"}')
    op: Any = str(fields.get("op")).lower()
    if op not in _KEYS:
        return Rejected(f"`op` must be one of {', '.join(_KEYS)}")
    try:
        for key in fields.keys() - _KEYS[op]:
            known = ", ".join(_KEYS[op])
            raise ValueError(f"unknown key {key[:_LONGEST_KEY]!r}; `{op}` takes {known}")
        t = now if fields.get("t") is None else int(_number(fields, "t"))
        if not since <= t <= now:
            raise ValueError(
                "`t` is not within the run; give the monotonic clock in nanoseconds, or no `t`"
            )
        if op == "metric":
            if not (name := _text(fields, "name").strip()).isprintable() or not name:
                raise ValueError("`name` must be printable text")
            return Metric(t, name, _number(fields, "value"))
        queue = "" if fields.get("queue") in (None, "") else _text(fields, "queue")
        return Operation(t, op, queue, _text(fields, "id"))
    except ValueError as error:
        return Rejected(str(error), is_metric=op == "metric")


def _number(fields: dict[str, Any], key: str) -> int | float:
    value = fields.get(key)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 2**63:
            return value
        if abs(value) <= sys.float_info.max:
            return float(value)
    raise ValueError(f"`{key}` must be a finite number, without quotes")


def _text(fields: dict[str, Any], key: str) -> str:
    """A name. Programs differ in whether they quote a number, so 17, 17.0 and "17" are one."""
    value = fields.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, float):
        value = str(_number(fields, key))
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError(f"`{key}` must be a number, or text that is not empty")
    try:
        return str(value).encode().decode()
    except UnicodeError:
        raise ValueError(f"`{key}` is not in UTF-8") from None
