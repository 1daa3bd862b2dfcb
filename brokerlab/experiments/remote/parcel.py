"""A scenario's files, gathered for a worker that has none of them."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from brokerlab.experiments.remote.messages import MAX_BYTES, InputFile, Order
from brokerlab.formats import user_code
from brokerlab.formats.errors import BadInput, CannotRun
from brokerlab.scenarios import input_files
from brokerlab.scenarios.provenance import Provenance, file_hash
from brokerlab.systems.table import load_scenario

_ALWAYS_SENT_BYTES = 32 << 10
_SYSTEM_FOLDERS = ("bin", "etc", "lib", "sbin", "usr")


class Parcel:
    """Makes the orders for the runs of one scenario, whatever their seeds."""

    def __init__(self, path: Path, overrides: Sequence[str]) -> None:
        file = load_scenario(path, overrides)
        self._folder = file.folder
        if file.document.original:  # Its way to the original starts from where it really is.
            path = path.resolve()
        documents = {input_files.tidy(each) for each in (path, file.original)}
        source = Provenance(file).after_run()
        named = {input_files.tidy(file.folder / name) for name in source["inputs"]}
        folders = {input_files.tidy(each) for each in file.scenario.inputs if each.is_dir()}
        absolute = input_files.absolute_names(file.document.data)
        by_absolute_name = set(absolute.values())
        sent = {each for each in named if not self._is_installed(each, each in by_absolute_name)}
        self._order = Order(
            source=source,
            is_simulated=file.scenario.is_simulated,
            file=str(path),
            working_folder=str(Path.cwd()),
            scenario_folder=str(file.folder),
            documents={str(each): each.read_bytes() for each in documents},
            inputs={},
            folders=sorted(map(str, folders)),
            absolute_names={
                word: str(each)
                for word, each in absolute.items()
                if each in sent | folders | documents
            },
        )
        self._add(sent - documents)

    def order(self, settings: tuple[str, ...], *, with_large_files: bool) -> Order:
        order = replace(self._order, settings=settings)
        if with_large_files or self._bytes <= _ALWAYS_SENT_BYTES:
            return replace(order, contents={p: _read(p, f) for p, f in order.inputs.items()})
        return order

    def take_in(self, not_found: Iterable[str], order: Order) -> bool:
        """Add the files that a run looked for in vain, and return whether any is here.

        A user's code may compute a file's name, which then shows only when it runs.
        """
        paths = {input_files.tidy(name) for name in not_found if name not in order.inputs}
        paths = set(filter(Path.is_file, paths))
        for path in paths:
            if not path.is_relative_to(self._folder):
                raise BadInput(f"{path}: the run reads it, so list it under `inputs`")
        self._add(paths)
        return bool(paths)

    def _add(self, paths: set[Path]) -> None:
        sizes = {path: path.stat().st_size for path in {*paths, *map(Path, self._order.inputs)}}
        self._bytes = sum(sizes.values())
        if self._bytes > MAX_BYTES:
            raise BadInput(
                f"{max(sizes, key=sizes.__getitem__)}: with it the scenario's files come to "
                f"{self._bytes >> 20:,} MiB, and a worker takes {MAX_BYTES >> 20:,} MiB"
            )
        added = {str(path): InputFile(file_hash(path), os.access(path, os.X_OK)) for path in paths}
        self._order = replace(self._order, inputs=self._order.inputs | added)

    def _is_installed(self, path: Path, has_absolute_name: bool) -> bool:
        """Whether it belongs to the machine, as /bin/sh does. A worker has its own of those."""
        is_near = path.parts[:2] == self._folder.parts[:2]
        if path.is_relative_to(self._folder) or (is_near and not has_absolute_name):
            return False
        in_environment = (path.parent.parent / "pyvenv.cfg").exists()
        return path.parts[1] in _SYSTEM_FOLDERS or in_environment or not user_code.is_users(path)


def _read(path: str, expected: InputFile) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise CannotRun(f"{path}: {error.strerror}") from None
    if hashlib.sha256(content).hexdigest() != expected.sha256:
        raise CannotRun(f"{path} has changed")
    return content
