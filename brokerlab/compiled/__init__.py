"""The listener's hot modules as mypyc compiled them, which are imported in place of their source.

The binaries lie apart from the source, with a digest of what they were made from. They are used
only while that matches, so an edit or a `git pull` can cost speed and nothing else.
"""

import functools
import hashlib
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

MODULES = (
    "brokerlab.protocols.tcp",
    "brokerlab.protocols.amqp.codec",
    "brokerlab.protocols.amqp.message",
    "brokerlab.protocols.amqp.events",
    "brokerlab.listeners.amqp.operations",
    "brokerlab.protocols.amqp.channel_state",
    "brokerlab.protocols.amqp.connection_state",
    "brokerlab.listeners.amqp.planner",
    "brokerlab.listeners.amqp.elision",
    "brokerlab.listeners.amqp.activity",
    "brokerlab.listeners.amqp.contested_queues",
    "brokerlab.listeners.amqp.concurrent_activity",
    "brokerlab.listeners.amqp.refusals",
    "brokerlab.protocols.mqtt.codec",
    "brokerlab.protocols.mqtt.connection_state",
    "brokerlab.listeners.mqtt.follower",
    "brokerlab.listeners.mqtt.planner",
    "brokerlab.listeners.mqtt.ledger",
    "brokerlab.listeners.mqtt.sessions",
    "brokerlab.listeners.mqtt.state",
    "brokerlab.listeners.mqtt.elision",
    "brokerlab.listeners.mqtt.keys",
    "brokerlab.listeners.mqtt.activity",
    "brokerlab.listeners.mqtt.held_messages",
)
LIBRARY = "brokerlab.compiled.hot"
"""mypyc's name for the file that has the code of them all."""

PACKAGE = Path(__file__).parents[1]
FOLDER = PACKAGE / "compiled" / "lib" / EXTENSION_SUFFIXES[0].split(".")[1]
DIGEST = FOLDER / "sources.sha256"
_IMPORTED = ("brokers", "compiled", "formats", "listeners", "protocols")
"""The packages whose types and constants may be built into the binaries."""


def is_wanted() -> bool:
    return os.environ.get("BROKERLAB_COMPILED") != "0"


def sources() -> dict[Path, bytes]:
    """What the binaries are made from, by its path in the package."""
    paths = sorted(path for name in _IMPORTED for path in (PACKAGE / name).rglob("[a-z_]*.py"))
    return {path.relative_to(PACKAGE): path.read_bytes() for path in paths}


def digest(files: dict[Path, bytes]) -> str:
    parts = (part for path, content in files.items() for part in (bytes(path), content))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def is_current() -> bool:
    return DIGEST.exists() and DIGEST.read_text() == digest(sources())


@functools.cache
def is_in_use() -> bool:
    """Decided once in a process, since the modules are compiled to call each other directly."""
    if not (is_wanted() and DIGEST.exists()):
        return False
    if not (is_usable := is_current()):
        print(
            "brokerlab's source has changed since it was compiled, so listeners run uncompiled "
            "and slower. Run scripts/setup, or install it again.",
            file=sys.stderr,
        )
    return is_usable


class Finder:
    """For `sys.meta_path`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (name in MODULES or name == f"{LIBRARY}__mypyc") and is_in_use():
            file = FOLDER / (name.replace(".", "/") + EXTENSION_SUFFIXES[0])
            return spec_from_file_location(name, file)
        return None
