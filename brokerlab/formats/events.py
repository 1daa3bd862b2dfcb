"""Events, one JSON object a line, which many processes append to one file as things happen.

Every event has `t` (CLOCK_MONOTONIC in nanoseconds, which all namespaces of a machine share),
`by` (who saw it) and `event` (what it was). Agents import this, so it needs the standard library
only.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_encode = json.JSONEncoder(separators=(",", ":")).encode


class EventLog:
    """Appends one source's events to a file, or to standard error when there is none."""

    def __init__(self, path: str | Path | None, source: str) -> None:
        self._source = source
        self._descriptor = (
            os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
            if path
            else os.dup(sys.stderr.fileno())
        )

    def emit(self, event: str, /, *, t: int | None = None, **fields: object) -> int:
        """Record an event, now or at `t`, and return its time."""
        stamp = time.monotonic_ns() if t is None else t
        line = _encode({"t": stamp, "by": self._source, "event": event, **fields})
        # One write to an O_APPEND file: lines of different processes never interleave.
        os.write(self._descriptor, line.encode() + b"\n")
        return stamp

    def warn(self, text: str) -> None:
        """Tell the user. In a run, the text ends up in the result's `warnings`."""
        self.emit("warning", text=text)

    def close(self) -> None:
        os.close(self._descriptor)


class EventReader:
    """Follows a file of events: each call of `news` yields those added since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def news(self) -> Iterator[Event]:
        with self._path.open("rb") as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                yield json.loads(line)
