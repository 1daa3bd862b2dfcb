"""The delegates' chains in a run folder: `ledger/d1.jsonl` and so on, a block a line."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from brokerlab.formats import files
from brokerlab.systems.footprint.chain import VERSION, Block
from brokerlab.systems.footprint.events import ChainsSaved
from brokerlab.systems.footprint.journal import Appended, Record

FOLDER = "ledger"


def name_of(delegate: str) -> str:
    return f"{FOLDER}/{delegate}.jsonl"


def encode(journal: Iterable[Record]) -> bytes:
    """The chain in a delegate's journal."""
    blocks = [record.block for record in journal if isinstance(record, Appended)]
    return msgspec.json.Encoder().encode_lines(blocks)


def decode(content: bytes) -> list[Block]:
    """Raises ValueError, which names the line."""
    blocks = []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            blocks.append(msgspec.json.decode(line, type=Block))
        except ValueError as error:
            raise ValueError(f"line {number} is not a block: {error}") from None
        if blocks[-1].version > VERSION:
            raise ValueError(f"line {number} is of a later version; upgrade brokerlab")
    return blocks


def describe(chains: Mapping[str, bytes]) -> ChainsSaved:
    """The event by which a chain that was cut short later is told from one that lagged."""
    return ChainsSaved({name: content.count(b"\n") for name, content in chains.items()})


def save(run_folder: Path, chains: Mapping[str, bytes]) -> ChainsSaved:
    files.make_subfolder(run_folder / FOLDER)
    for name, content in chains.items():
        files.write_file(run_folder / name_of(name), content)
    return describe(chains)


def load(run_folder: Path, delegates: Iterable[str]) -> dict[str, bytes]:
    """Those that are there."""
    paths = {name: run_folder / name_of(name) for name in delegates}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
