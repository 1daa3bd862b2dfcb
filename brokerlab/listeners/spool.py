"""A queue that keeps its head in memory and the rest on disk."""

import io
import pickle
import tempfile
from collections import deque
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

MEMORY_BYTES = 8 << 20
FILE_BYTES = 16 << 20

T = TypeVar("T")


class Full(Exception):
    """The spool is at its limit, or its disk is."""


@dataclass
class _File:
    handle: IO[bytes]
    written: int = 0
    read: int = 0


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A compiled dataclass can only be made by a call with its fields."""
        if is_dataclass(kind := type(value)):
            return kind, tuple(getattr(value, name) for name in kind.__dataclass_fields__)
        return NotImplemented


class Spool(Generic[T]):
    """Its files have no names, so nothing of it outlives the process."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._memory: deque[tuple[T, int]] = deque()
        self._memory_bytes = 0
        self._files: deque[_File] = deque()
        self.disk_bytes = 0
        self.put_count = self.taken_count = 0

    def __len__(self) -> int:
        return self.put_count - self.taken_count

    def put(self, item: T, size: int) -> None:
        """`size` estimates the item's bytes."""
        if not self._files and (not self._memory or self._memory_bytes + size <= MEMORY_BYTES):
            self._memory.append((item, size))
            self._memory_bytes += size
        else:
            _Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(item)
            self._write(pickled.getvalue())
        self.put_count += 1

    def _write(self, data: bytes) -> None:
        if self.disk_bytes + len(data) > self._limit:
            raise Full(f"its spool reached the limit of {self._limit >> 20} MiB")
        try:
            if not self._files or self._files[-1].written >= FILE_BYTES:
                self._files.append(_File(tempfile.TemporaryFile(dir=self._folder)))  # noqa: SIM115
            last = self._files[-1]
            last.handle.seek(last.written)
            last.handle.write(data)
            last.handle.flush()
        except OSError as error:
            raise Full(f"its spool in {self._folder} failed: {error.strerror}") from None
        last.written += len(data)
        self.disk_bytes += len(data)

    def take(self) -> T:
        item: T
        self.taken_count += 1
        if self._memory:
            item, size = self._memory.popleft()
            self._memory_bytes -= size
            return item
        first = self._files[0]
        first.handle.seek(first.read)
        item = pickle.load(first.handle)
        self.disk_bytes -= first.handle.tell() - first.read
        first.read = first.handle.tell()
        if first.read == first.written:
            self._files.popleft().handle.close()
        return item

    def clear(self) -> None:
        while self._files:
            self._files.pop().handle.close()
        self._memory.clear()
        self._memory_bytes = self.disk_bytes = 0
        self.taken_count = self.put_count
