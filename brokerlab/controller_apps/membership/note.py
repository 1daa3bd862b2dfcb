"""The membership as the switches keep it for the next master, and the reading of older notes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from brokerlab.controller_apps.membership.roster import Record
from brokerlab.formats.control import Holders

VERSION = 2


class Note(msgspec.Struct, kw_only=True):
    version: int = VERSION
    epoch: int
    holders: Holders
    records: dict[str, Record]


def write(note: Note) -> dict[str, Any]:
    content: dict[str, Any] = msgspec.to_builtins(note, order="deterministic")
    return content


def read(content: Mapping[str, Any]) -> Note:
    """Raises ValueError for a note that this release does not understand."""
    version = content.get("version", 1)
    if version == 1:
        return _from_version_1(content)
    if version != VERSION:
        raise ValueError(f"it is of version {version}, which a newer brokerlab wrote")
    return msgspec.convert(content, Note)


def _from_version_1(content: Mapping[str, Any]) -> Note:
    """It did not say who had clients, so every broker that served counts as an origin."""
    records = msgspec.convert(content["records"], dict[str, Record])
    origins = {name for name, record in records.items() if record.standing == "serving"}
    if not origins and content["last_serving"]:
        origins = {content["last_serving"]}
    for name, record in records.items():
        record.offered = name in origins
        if record.standing == "joining":
            record.standing = "out"
    holders = Holders(
        epoch=content["epoch"] if origins else 0,
        origins=frozenset(origins),
        overridden=frozenset(records.keys() - origins),
    )
    return Note(epoch=content["epoch"], holders=holders, records=records)
