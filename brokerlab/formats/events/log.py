"""The base of all events, and the file of JSON lines that many processes append them to."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from brokerlab.formats import files

VERSION = 2
"""Of the events that this release writes. A line without `v` is of version 1."""

RawEvent = dict[str, Any]
"""An event as its JSON object, which is how users' scripts get it."""


class Event(msgspec.Struct, tag_field="event", kw_only=True):
    """Something that happened. A subclass gives its name in the file as `tag`.

    Stored histories must stay readable, so a field that is added later needs a default.
    """

    t: int = 0
    """CLOCK_MONOTONIC in nanoseconds, which all namespaces of a machine share."""
    by: str = ""
    """Who saw it."""
    v: int = 1

    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)


E = TypeVar("E", bound=Event)


class WarningEvent(Event, tag="warning"):
    """Something that the user should know. In a run it ends up in the result's `warnings`."""

    text: str


class Header(msgspec.Struct):
    """The fields that every event has, for sorting lines without decoding the rest."""

    event: str
    t: int
    v: int = 1


_encoder = msgspec.json.Encoder()
_header = msgspec.json.Decoder(Header)


def header(line: bytes) -> Header:
    """The common fields of a line. Raises ValueError if this release cannot read it."""
    found = _header.decode(line)
    if found.v > VERSION:
        raise ValueError(f"its events are of version {found.v}; upgrade brokerlab to read them")
    return found


def decode(line: bytes, kind: type[E]) -> E:
    """A line as an event of a known kind. Raises ValueError if it does not fit."""
    return msgspec.json.decode(line, type=kind)


class EventLog:
    """Appends one source's events to a file, or to standard error when there is none."""

    def __init__(self, path: str | Path | None, source: str) -> None:
        self._source = source
        self.path = Path(path) if path else None
        self._name = path or "standard error"
        self._descriptor = files.open_event_log(Path(path)) if path else os.dup(sys.stderr.fileno())

    def write(self, event: Event, t: int | None = None) -> int:
        """Record an event as of now or of `t`, and return that time."""
        event.t = time.monotonic_ns() if t is None else t
        event.by, event.v = self._source, VERSION
        self._append(_encoder.encode(event) + b"\n")
        return event.t

    def _append(self, line: bytes) -> None:
        # One write to an O_APPEND file: lines of different processes never interleave. One that
        # falls short has filled the disk, and the next says so.
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError as error:
            if error.errno in files.NO_SPACE:
                raise files.DiskFull(self._name) from None
            raise

    def warn(self, text: str) -> None:
        self.write(WarningEvent(text))

    def close(self) -> None:
        os.close(self._descriptor)


class EventReader:
    """Follows a file of events: each call yields what was added since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def lines(self) -> Iterator[bytes]:
        """The new lines that are whole."""
        with self._path.open("rb") as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                yield line

    def read(self, *kinds: type[E]) -> Iterator[E]:
        """The new events of these kinds. Others are passed over."""
        by_tag = {kind.tag(): kind for kind in kinds}
        for line in self.lines():
            if kind := by_tag.get(header(line).event):
                yield decode(line, kind)
