"""Reads a workflow in Pegasus DAX, versions 2 and 3."""

import math
from pathlib import Path
from xml.parsers import expat

from brokerlab.systems.scheduling.inputs.graph import BadStep, Step, size_edges

_PROFILES = {"runtime": "runtime", "cores": "cores", "request_cpus": "cores"}


def read(path: Path, content: bytes) -> list[Step]:
    """Raises ValueError, with the file and the line."""
    reader = _Reader(path)
    try:
        reader.parser.Parse(content, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise ValueError(f"{path}:{error.lineno}: not XML: {cause}") from None
    except LookupError as error:
        raise ValueError(f"{path}:1: {error}") from None
    return reader.finish()


class _Reader:
    """It takes elements as they come, since only then does the parser know their lines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.parser = expat.ParserCreate(namespace_separator=" ")
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._open, self._close
        self._text: list[str] = []
        self.parser.CharacterDataHandler = self._text.append
        self._inside: list[tuple[str, dict[str, str]]] = []
        self._steps: list[Step] = []
        self._reads: dict[str, dict[str, float]] = {}
        self._writes: dict[str, dict[str, float]] = {}
        self._edges: list[tuple[str, str, str]] = []
        """The place, the parent and the child."""

    @property
    def _place(self) -> str:
        return f"{self._path}:{self.parser.CurrentLineNumber}"

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        self._inside.append((name.rpartition(" ")[2], attributes))
        self._text.clear()
        match [tag for tag, _ in self._inside[:4]]:
            case [root] if root != "adag":
                raise ValueError(f"{self._place}: not a DAX: it begins with <{root}>, not <adag>")
            case [_, "dax" | "dag"]:
                raise ValueError(f"{self._place}: a sub-workflow cannot be read; flatten it")
            case [_, "job"]:
                id_ = self._needed(attributes, "id")
                self._steps.append(Step(id_, self._place, math.nan))
                self._reads[id_], self._writes[id_] = {}, {}
                for key in attributes.keys() & {"runtime", "cores"}:
                    self._set(key, attributes[key])
            case [_, "job", "uses"]:
                self._add_file(attributes)
            case [_, "child", "parent"]:
                child = self._needed(self._inside[1][1], "ref")
                self._edges.append((self._place, self._needed(attributes, "ref"), child))

    def _close(self, _: str) -> None:
        match self._inside:
            case [_, ("job", _), ("profile", {"key": key})] if key in _PROFILES:
                self._set(_PROFILES[key], "".join(self._text))
        self._inside.pop()

    def _set(self, key: str, text: str) -> None:
        if key == "runtime":
            self._steps[-1].work = self._number(key, text)
        else:
            self._steps[-1].cores = math.ceil(self._number(key, text))

    def _add_file(self, attributes: dict[str, str]) -> None:
        id_, link = self._steps[-1].id, attributes.get("link", "").lower()
        name = attributes.get("name") or self._needed(attributes, "file")
        size = self._number("size", attributes.get("size", "0"))
        if link in ("input", "inout"):
            self._reads[id_][name] = size
        if link in ("output", "inout"):
            self._writes[id_][name] = size

    def _needed(self, attributes: dict[str, str], key: str) -> str:
        if not attributes.get(key):
            raise ValueError(f"{self._place}: `{key}` is missing")
        return attributes[key]

    def _number(self, key: str, text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            cause = "negative" if number < 0 else "not a number"
            job = self._steps[-1].id
            raise ValueError(f"{self._place}: task {job!r} has a {key} that is {cause}: {text!r}")
        return number

    def finish(self) -> list[Step]:
        by_id = {step.id: step for step in self._steps}
        for step in self._steps:
            if math.isnan(step.work):
                raise BadStep(step, "has no `runtime`, as an attribute or as a profile")
        for place, parent, child in self._edges:
            if child not in by_id:
                raise ValueError(f"{place}: the child {child!r} is unknown: no job has that id")
            if parent not in by_id:
                raise ValueError(f"{place}: task {child!r} has the unknown parent {parent!r}")
            by_id[child].parents[parent] = 0
        size_edges(self._steps, self._reads, self._writes)
        return self._steps
