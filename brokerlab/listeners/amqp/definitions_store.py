"""The definitions on disk: a log of methods, one JSON array a line.

It keeps what the broker's own listing does not: the bytes that clients wrote, and the local names
of server-named queues. Wherever the two disagree, the listing holds.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from brokerlab.listeners.amqp.definitions import Definitions
from brokerlab.listeners.durable_files import replace_file
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue

SLACK_LINES = 1000


class Stored(NamedTuple):
    definitions: Definitions
    aliases: dict[Queue, bytes]


def _line(kind: str, *fields: bytes) -> str:
    return json.dumps([kind, *map(bytes.hex, fields)]) + "\n"


class DefinitionsStore:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "definitions.jsonl"
        self._lines = self._needed = 0
        self._aliases: dict[Queue, bytes] = {}

    def read(self) -> Stored:
        """A line that a power cut has damaged is left out, and the listing makes up for it."""
        stored = Stored(Definitions(), {})
        text = self.path.read_bytes() if self.path.exists() else b""
        whole, _, torn = text.rpartition(b"\n")
        if torn:
            os.truncate(self.path, len(text) - len(torn))
        for self._lines, line in enumerate(whole.splitlines(), 1):
            try:
                kind, *fields = json.loads(line)
                vhost, name, *alias = map(bytes.fromhex, fields)
                if kind == "alias":
                    stored.aliases[Queue(vhost, name)] = alias[0]
                    continue
                stored.definitions.apply(vhost, name)
            except (ValueError, TypeError, IndexError, codec.Malformed):
                continue
        stored.definitions.changes.clear()
        stored.definitions.changed.clear()
        self._aliases = dict(stored.aliases)
        return stored

    def append(self, definitions: Definitions, aliases: dict[Queue, bytes]) -> None:
        if not definitions.changes and aliases == self._aliases:
            return
        lines = [_line("method", *change) for change in definitions.changes]
        lines += [_line("alias", *q, name) for q, name in aliases.items() - self._aliases.items()]
        definitions.changes.clear()
        self._aliases = dict(aliases)
        self._lines += len(lines)
        try:
            with self.path.open("a") as file:
                file.writelines(lines)
        except OSError:
            self.path.unlink(missing_ok=True)  # a later line must not follow half of one
            raise

    @property
    def is_long(self) -> bool:
        return self._lines > 2 * self._needed + SLACK_LINES

    def rewrite(self, definitions: Definitions, aliases: dict[Queue, bytes]) -> None:
        lines = [_line("method", vhost, method) for vhost, method, _ in definitions.steps()]
        lines += [_line("alias", *queue, name) for queue, name in aliases.items()]
        definitions.changes.clear()
        self._aliases, self._lines, self._needed = dict(aliases), len(lines), len(lines)
        replace_file(self.path, "".join(lines).encode())
