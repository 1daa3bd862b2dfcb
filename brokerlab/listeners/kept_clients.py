"""The master's list of clients, kept so that the next master can reset those that it finds gone.

With it go the clients that a switch has placed and no master has listed, as when none runs.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from brokerlab.formats.control import Client, Clients, encode
from brokerlab.listeners.durable_files import replace_file

NAME = "clients.json"
SAVE_S = 1.0
REPORTED_WITHIN_S = 1.0
MAX_PLACED = 1 << 15
"""A switch has no more ports to choose."""


class KeptClients:
    """No message depends on it, so a file that cannot be read or written stops nothing."""

    def __init__(self, folder: Path, read_placed: Callable[[], Iterable[Client]]) -> None:
        self._path = folder / NAME
        self._read_placed = read_placed
        self._kept = Clients(master=0)
        self._placed: deque[tuple[float, Client]] = deque(maxlen=MAX_PLACED)
        """Those that a switch has placed since the last list, or just before it."""
        with suppress(OSError, ValueError):
            self._kept = msgspec.json.decode(self._path.read_bytes(), type=Clients)

    def _all(self, now: float) -> Clients:
        self._placed.extend((now, client) for client in self._read_placed())
        placed = tuple(client for _, client in self._placed)
        return Clients(master=self._kept.master, clients=self._kept.clients + placed)

    def replace(self, latest: Clients, now: float) -> Clients | None:
        """Take a master's list. Returns the earlier master's, if this one has yet to get it.

        That one's clients are kept too until the next list, which is made knowing of them.
        """
        earlier, self._kept = self._all(now), latest
        while self._placed and now - self._placed[0][0] > REPORTED_WITHIN_S:
            self._placed.popleft()
        if earlier.master == latest.master or not earlier.clients:
            return None
        both = tuple(dict.fromkeys(earlier.clients + latest.clients))
        self._kept = Clients(master=latest.master, clients=both)
        return earlier

    async def keep_saving(self) -> NoReturn:
        saved = self._kept
        while True:
            await asyncio.sleep(SAVE_S)
            if (kept := self._all(time.monotonic())) != saved:
                with suppress(OSError):
                    await asyncio.to_thread(replace_file, self._path, encode(kept))
                    saved = kept
