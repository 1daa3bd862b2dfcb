"""What a run was made from, as hashes: its settings, the files that it reads, and brokerlab."""

import hashlib
import json
import os
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from brokerlab.formats import user_code
from brokerlab.formats.events.source import Source
from brokerlab.scenarios import input_files
from brokerlab.scenarios.model.scenario import ScenarioFile

_UNREADABLE = "unreadable"

_Stamp = tuple[int, ...] | None


class Provenance:
    """A scenario's sources as they are when this is made."""

    def __init__(self, file: ScenarioFile) -> None:
        self._folder = file.folder
        self._certain, mentioned = input_files.find(file)
        self._stamps = {path: _stamp(path) for path in mentioned}
        self.source = Source(
            file=os.path.normpath(file.path.absolute()),
            sha256=file.document.sha256,
            brokerlab=code_version(),
            settings=_settings_hash(file),
            inputs=self._hashes(self._certain | mentioned),
        )

    def after_run(self) -> Source:
        """The source, with what a user's code opened here, and without what its programs wrote."""
        written = {path for path, stamp in self._stamps.items() if _stamp(path) != stamp}
        opened = {path for path in user_code.files_read() if path.is_file()}
        inputs = self._hashes(opened) | self.source["inputs"]
        for path in written - opened:
            del inputs[self._name(path)]
        return {**self.source, "inputs": dict(sorted(inputs.items()))}

    def difference(self, recorded: Source | None) -> str | None:
        """Why a run with that source is not a run of this scenario as it is now. None if it is."""
        if recorded is None or recorded["brokerlab"] != self.source["brokerlab"]:
            return "another version of brokerlab ran it"
        if recorded["settings"] != self.source["settings"]:
            return "it ran other settings"
        inputs = recorded["inputs"]
        for name in sorted({*inputs, *map(self._name, self._certain)}):
            now = self.source["inputs"].get(name) or file_hash(self._folder / name)
            if inputs.get(name) != now:
                return f"{name} has changed"
        return None

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)

    def _hashes(self, paths: set[Path]) -> dict[str, str]:
        return {self._name(path): file_hash(path) for path in sorted(paths)}


@cache
def code_version() -> str:
    """The version alone would not tell two checkouts apart."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('brokerlab')}+{digest.hexdigest()[:12]}"


def file_hash(path: Path) -> str:
    return _hash_as_of(path, _stamp(path))


@lru_cache(maxsize=4096)
def _hash_as_of(path: Path, stamp: _Stamp) -> str:
    try:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return _UNREADABLE


def _stamp(path: Path) -> _Stamp:
    """What changes whenever a file is written."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _settings_hash(file: ScenarioFile) -> str:
    """The same wherever the scenario's folder is, and from whichever folder it is run."""

    def portable(value: object) -> object:
        if isinstance(value, dict):
            return {key: portable(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(portable, value))
        if isinstance(value, str) and os.sep in value and input_files.named_file(value):
            return os.path.relpath(value, file.folder)
        return value

    settings: dict[str, Any] = {"name": file.name} | file.scenario.resolved()
    del settings["seed"]
    settings["inputs"] = [os.path.relpath(path, file.folder) for path in file.scenario.inputs]
    workloads = settings.pop("workloads")  # Their words already start from the scenario's folder.
    for workload in workloads:
        if "path" in workload:
            workload["path"] = portable(workload["path"])
    return hashlib.sha256(json.dumps([portable(settings), workloads]).encode()).hexdigest()
