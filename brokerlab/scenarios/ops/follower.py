"""Follows one command's $BROKERLAB_OPS as it grows."""

import os
import time
import zlib
from pathlib import Path

from brokerlab.formats import files
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.ops import MetricReported, OpsRejected, OpsReported, log_name
from brokerlab.scenarios.ops import lines

_CHUNK_BYTES = 1 << 20
_MOST_REJECTIONS = 5
_MOST_CUTS = 500
_REWRITTEN = "it was emptied or overwritten; only append to it, as with `>>`"


class Follower:
    """Stamps and records each line, and keeps a copy of the file in `logs`."""

    def __init__(
        self, command: str, host: str, path: Path, logs: Path, events: EventLog, since: int
    ) -> None:
        self._command, self._host, self._events, self._since = command, host, events, since
        self._path, self._copy = path, logs / log_name(command)
        self._descriptor = os.open(path, os.O_RDONLY)
        self._unended = b""
        self._lines = self._rejected = self._cuts = self._size = self._checksum = 0
        self._operations: list[lines.Operation] = []
        self._uncopied: list[bytes] = []

    def catch_up(self) -> bool:
        """Take in some of what was appended. Returns whether there was any."""
        chunk = os.read(self._descriptor, _CHUNK_BYTES)
        now = time.monotonic_ns()
        self._size += len(chunk)
        self._checksum = zlib.crc32(chunk, self._checksum)
        *whole, unended = (self._unended + chunk).split(b"\n")
        self._unended = unended[: lines.MAX_LINE_BYTES + 1]
        for line in whole:
            self._take(line, now)
        if chunk:
            self._uncopied.append(chunk)
        return bool(chunk)

    def flush(self) -> None:
        if self._operations:
            self._events.write(OpsReported(self._command, self._host, [*self._operations]))
            self._operations.clear()
        if self._uncopied:
            with files.writing(self._copy), os.fdopen(files.open_log(self._copy), "ab") as copy:
                copy.writelines(self._uncopied)
            self._uncopied.clear()

    def close(self) -> None:
        """Take in the rest, once the command has ended."""
        end = os.fstat(self._descriptor).st_size
        while self._size < end and self.catch_up():
            self.flush()
        self._take(self._unended, time.monotonic_ns(), is_ended=False)
        self.flush()
        os.close(self._descriptor)
        if (more := self._rejected - _MOST_REJECTIONS) > 0:
            cause = f"{more:,} more lines could not be used"
            self._events.write(OpsRejected(self._command, None, cause, more))
        if not self._is_as_read(end):
            self._events.write(OpsRejected(self._command, None, _REWRITTEN, count=None))

    def _take(self, line: bytes, now: int, *, is_ended: bool = True) -> None:
        self._lines += 1
        for entry in lines.read(line, self._since, now, is_ended=is_ended):
            if isinstance(entry, lines.Operation):
                self._operations.append(entry)
            elif isinstance(entry, lines.Metric):
                self._events.write(MetricReported(self._command, entry.name, entry.value), entry.t)
            else:
                self._reject(entry)

    def _reject(self, entry: lines.Rejected) -> None:
        """Only the first few are named. A line that was cut may be no fault of the program."""
        if entry.is_cut and self._cuts < _MOST_CUTS:
            self._cuts += 1
        else:
            self._rejected += 1
            if self._rejected > _MOST_REJECTIONS:
                return
        self._events.write(OpsRejected(self._command, self._lines, **entry._asdict()))

    def _is_as_read(self, size: int) -> bool:
        """Whether the file still holds what was read from it, and is the same file."""
        try:
            with self._path.open("rb") as file:
                return zlib.crc32(file.read(max(size, self._size))) == self._checksum
        except OSError:
            return False
