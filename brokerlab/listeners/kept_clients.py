"""The master's list of clients, kept so that the next master can reset those that it finds gone."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from brokerlab.formats.control import Clients, encode
from brokerlab.listeners.durable_files import replace_file

NAME = "clients.json"
SAVE_S = 1.0


class KeptClients:
    """No message depends on it, so a file that cannot be read or written stops nothing."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._kept = Clients(master=0)
        with suppress(OSError, ValueError):
            self._kept = msgspec.json.decode(self._path.read_bytes(), type=Clients)

    def replace(self, latest: Clients) -> Clients | None:
        """Take a master's list. Returns the earlier master's, if this one has yet to get it.

        That one's clients are kept too until the next list, which is made knowing of them.
        """
        earlier, self._kept = self._kept, latest
        if earlier.master == latest.master or not earlier.clients:
            return None
        both = tuple(dict.fromkeys(earlier.clients + latest.clients))
        self._kept = Clients(master=latest.master, clients=both)
        return earlier

    async def keep_saving(self) -> NoReturn:
        saved = self._kept
        while True:
            await asyncio.sleep(SAVE_S)
            if (kept := self._kept) != saved:
                with suppress(OSError):
                    await asyncio.to_thread(replace_file, self._path, encode(kept))
                    saved = kept
