"""The definitions on disk: a log of methods, one JSON array a line.

Decoding runs ahead of replay, so the broker may still hold what the log says was deleted. The
log is therefore shortened only while replay is up to date, and a wipe takes all that it names.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from brokerlab.listeners.amqp.definitions import ADDING, Definitions
from brokerlab.protocols.amqp import codec
from brokerlab.protocols.amqp.events import Queue

SLACK_LINES = 1000


class Stored(NamedTuple):
    current: Definitions
    ever: Definitions
    aliases: dict[Queue, bytes]


def _line(kind: str, *fields: bytes) -> str:
    return json.dumps([kind, *map(bytes.hex, fields)]) + "\n"


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "definitions.jsonl"
        self._lines = self._needed = 0
        self._aliases: dict[Queue, bytes] = {}

    def read(self) -> Stored:
        """Raises ValueError for a file that is not such a log."""
        stored = Stored(Definitions(), Definitions(), {})
        text = self.path.read_text() if self.path.exists() else ""
        whole, _, torn = text.rpartition("\n")
        if torn:
            os.truncate(self.path, len(text) - len(torn))
        for self._lines, line in enumerate(whole.splitlines(), 1):
            try:
                kind, *fields = json.loads(line)
                vhost, name, *alias = map(bytes.fromhex, fields)
                if kind == "alias":
                    stored.aliases[Queue(vhost, name)] = alias[0]
                    continue
                stored.current.apply(vhost, name)
                if codec.decode(name)[0] in ADDING:
                    stored.ever.apply(vhost, name)
            except (ValueError, TypeError, IndexError, codec.Malformed):
                raise ValueError(f"{self.path}:{self._lines}: damaged; remove the file") from None
        stored.current.changes.clear()
        stored.ever.changes.clear()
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
        with self.path.open("a") as file:
            file.writelines(lines)

    @property
    def is_long(self) -> bool:
        return self._lines > 2 * self._needed + SLACK_LINES

    def rewrite(self, definitions: Definitions, aliases: dict[Queue, bytes]) -> None:
        lines = [_line("method", vhost, method) for vhost, method, _ in definitions.steps()]
        lines += [_line("alias", *queue, name) for queue, name in aliases.items()]
        definitions.changes.clear()
        self._aliases, self._lines, self._needed = dict(aliases), len(lines), len(lines)
        fresh = self.path.with_suffix(".new")
        with fresh.open("w") as file:
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(self.path)
