"""An nftables table of the listener's own, which stays in the kernel when the listener ends."""

import logging
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from brokerlab.formats.errors import CannotRun

CHECK_EVERY_S = 2.0

_log = logging.getLogger(__name__)


def _nft(*arguments: str, script: str = "") -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(["nft", *arguments], input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise CannotRun("the listener needs the program `nft`; install nftables") from None


def _load(table: str, body: str) -> None:
    """Replace the table's rules in one transaction. Its sets keep their elements."""
    script = f"add table {table}\nflush table {table}\ntable {table} {{\n{body}\n}}\n"
    if (done := _nft("-f", "-", script=script)).returncode:
        raise CannotRun(f"cannot load the nftables table `{table}`: {done.stderr.strip()}")


def _listing(table: str) -> str:
    return _nft("--stateless", "--terse", "list", "table", *table.split()).stdout


@contextmanager
def kept(table: str, body: Callable[[], str]) -> Iterator[None]:
    """Load a table, such as `ip brokerlab`, and meanwhile load it again if it is changed.

    Reloading a host's firewall commonly flushes every table.
    """
    loaded = body()
    _load(table, loaded)
    listed, ended = _listing(table), threading.Event()

    def watch() -> None:
        nonlocal loaded, listed
        while not ended.wait(CHECK_EVERY_S):
            try:
                if (wanted := body()) != loaded or _listing(table) != listed:
                    _load(table, wanted)
                    loaded, listed = wanted, _listing(table)
            except (CannotRun, OSError) as error:
                _log.warning("%s", error)

    watcher = threading.Thread(target=watch, name=f"nftables {table}", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
