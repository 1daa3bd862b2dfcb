"""On a worker: a private folder that stands for the root of the caller's disk, and runs in it."""

import atexit
import json
import os
import re
import shutil
import time
from functools import cache
from pathlib import Path

import msgspec

from brokerlab.experiments.remote import messages, run_folders
from brokerlab.experiments.remote.messages import InputFile, Order, Placement, Reply
from brokerlab.experiments.run_processes import run_in_child
from brokerlab.experiments.simulation_pool import simulate
from brokerlab.formats import files, sudo_user, user_code
from brokerlab.formats.errors import BadInput, BrokerlabError
from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.source import RunSource, Source
from brokerlab.scenarios import input_files
from brokerlab.scenarios.provenance import code_version
from brokerlab.scenarios.result import Result

_NAMING_PATHS = ("history.jsonl", "result.json", "scenario.yaml")


def carry_out(order: bytes, folder: Path, worker: str) -> bytes:
    """The reply to an order. It needs a process of its own, which owns the `folder` from now on."""
    return messages.encode(_mirror(folder).run(messages.decode_order(order), worker))


@cache
def _mirror(folder: Path) -> "Mirror":
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # The worker may be dead by then.
    sudo_user.give(folder)
    return Mirror(folder.resolve())


class Mirror:
    def __init__(self, folder: Path) -> None:
        self._root, self._out = folder / "files", folder / "run"
        self._held: dict[str, InputFile] = {}
        self._documents: dict[str, bytes] = {}

    def run(self, order: Order, worker: str) -> Reply:
        if order.source["brokerlab"] != code_version():
            ours, theirs = code_version(), order.source["brokerlab"]
            return messages.Refused(f"it has version {ours} of brokerlab, and not {theirs}")
        lacking = {path for path, file in order.inputs.items() if self._held.get(path) != file}
        if not lacking <= order.contents.keys():
            return messages.LacksContents()
        try:
            self._lay_out(order, lacking)
            return self._perform(order, worker)
        except BrokerlabError as error:
            text = str(error).replace(str(self._root), "")
            return messages.Failed(text, isinstance(error, BadInput))
        finally:
            shutil.rmtree(self._out, ignore_errors=True)

    def _local(self, path: str | Path) -> Path:
        return self._root.joinpath(*input_files.tidy(path).parts[1:])

    def _lay_out(self, order: Order, lacking: set[str]) -> None:
        for folder in (order.working_folder, *order.folders):
            files.make_folder(self._local(folder))
        documents = {p: self._redirected(text, order) for p, text in order.documents.items()}
        new = {path: text for path, text in documents.items() if self._documents.get(path) != text}
        for path, content in (new | {path: order.contents[path] for path in lacking}).items():
            files.make_folder(self._local(path).parent)
            files.write_file(self._local(path), content)
        for path in lacking:
            self._local(path).chmod(0o755 if order.inputs[path].is_executable else 0o644)
            self._held[path] = order.inputs[path]
        self._documents = documents
        os.chdir(self._local(order.working_folder))

    def _redirected(self, text: bytes, order: Order) -> bytes:
        """With the absolute names of the inputs leading into the mirror."""
        names = {os.fsencode(word): path for word, path in order.absolute_names.items()}
        if not names:
            return text
        words = b"|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        whole_word = rb"(?<![\w./~-])(%b)(?![\w./-])" % words
        return re.sub(whole_word, lambda found: bytes(self._local(names[found[1]])), text)

    def _perform(self, order: Order, worker: str) -> Reply:
        started = time.time()
        file = self._local(order.file) if Path(order.file).is_absolute() else Path(order.file)
        settings = [os.fsdecode(self._redirected(os.fsencode(s), order)) for s in order.settings]
        result = (simulate if order.is_simulated else run_in_child)(file, self._out, settings)
        self._record_source(result, order)
        finished = run_folders.pack(self._out)
        for name in _NAMING_PATHS:
            finished.files[name] = finished.files[name].replace(bytes(self._root), b"")
        finished.not_found = [
            str("/" / path.relative_to(self._root))
            for path in map(input_files.tidy, user_code.files_read())
            if path.is_relative_to(self._root) and not path.exists()
        ]
        placement = Placement(worker, started, time.time())
        finished.files[run_folders.PLACEMENT] = msgspec.json.encode(placement) + b"\n"
        return finished

    def _record_source(self, result: Result, order: Order) -> None:
        """Record the caller's files as the source, where the mirror's hashes differ from them."""
        assert result["source"]
        read, folder = result["source"]["inputs"], order.scenario_folder
        sent = {os.path.relpath(path, folder): file.sha256 for path, file in order.inputs.items()}
        # What was sent and is not among those read, the run has written.
        inputs = {
            name: sha256
            for name, sha256 in sorted((order.source["inputs"] | sent).items())
            if name in read or name not in sent
        }
        source: Source = {**order.source, "inputs": inputs}
        if {**result["source"], "file": source["file"]} != source:
            events = EventLog(self._out / "history.jsonl", "runner")
            events.write(RunSource(source))
            events.close()
            text = json.dumps({**result, "source": source}, indent=2)
            files.write_file(self._out / "result.json", text + "\n")
