"""YAML files checked against pydantic models, with errors that name file, line and cause."""

import contextlib
import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from brokerlab.formats.errors import BadInput
from brokerlab.formats.files import read_bounded

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 32
_TOO_LARGE = (
    f"with its aliases expanded, the file has more than {MAX_VALUES:,} values "
    f"or is nested more than {MAX_DEPTH} deep"
)
_TYPED = re.compile(
    r"true|false|-?(0|[1-9]\d{0,99})(\.\d{1,99})?(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE
)
_LONGEST_WORD = 200

Place = tuple[str | int, ...]


class Misplaced(ValueError):
    """Raised by a model's validator to blame one of its own keys, or something under one."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(cause)
        self.place = place


@contextlib.contextmanager
def blaming(*place: str | int) -> Iterator[None]:
    """Blame a part of the file for whatever is found wrong meanwhile."""
    try:
        yield
    except ValidationError as failure:
        raise Misplaced(place, explain(failure.errors()[0])[1]) from None
    except (ValueError, BadInput) as error:
        deeper: Place = error.place if isinstance(error, Misplaced) else ()
        raise Misplaced(place + deeper, str(error)) from None


class _Unquoted(str):
    """A file's number or truth value, as it was written. Only its field knows if it is text."""


def plain(value: Any) -> Any:
    """Options for a user's code: a file's unquoted numbers and truth values stop being text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, _Unquoted):
        return json.loads(value.lower())
    return value


Options = Annotated[dict[str, Any], AfterValidator(plain)]
"""The field type of keyword arguments for a user's code."""


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
"""A field of text that a script may give as a number or a truth value, as a file does."""


def abridged(message: str) -> str:
    """A message with any very long word cut short, since it may quote a huge value."""
    return re.sub(rf"(\S{{{_LONGEST_WORD}}})\S{{{_LONGEST_WORD},}}", r"\1...", message)


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a sentence that offers the nearest known word, or else lists them."""
    known = list(known)
    if nearest := difflib.get_close_matches(str(word).lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")


class Model(BaseModel):
    """A part of a file. Its keys, and words from a fixed list, may be in any letter case."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        fields = {info.alias or name: info for name, info in cls.model_fields.items()}
        tidy: dict[str, object] = {}
        for written, value in data.items():
            key = str(written).lower()
            if key not in fields:
                raise Misplaced((written,), f"unknown key; {suggestion(key, fields)}")
            if key in tidy:
                raise Misplaced((written,), "this key is given twice")
            tidy[key] = _word(value, fields[key].annotation)
        return tidy


def _word(value: object, annotation: object) -> object:
    """The fixed word that a text stands for, if the annotation has one; otherwise the value."""
    if isinstance(value, str):
        for option in (annotation, *get_args(annotation)):
            if get_origin(option) is Literal and value.lower() in get_args(option):
                return value.lower()
    return value


def one_of(kinds: Mapping[str, type[Model]], *, default: str | None = None) -> BeforeValidator:
    """Annotates a field whose `kind` key says which model holds it."""

    def choose(data: object, info: ValidationInfo) -> object:
        if not isinstance(data, dict):
            return data
        kind = next((value for key, value in data.items() if key.lower() == "kind"), default)
        if kind is None:
            raise ValueError(f"`kind` is required; choose from {', '.join(kinds)}")
        if model := kinds.get(str(kind).lower()):
            return model.model_validate(data, context=info.context)
        raise Misplaced(("kind",), f"unknown kind {kind!r}; {suggestion(kind, kinds)}")

    return BeforeValidator(choose)


M = TypeVar("M", bound=BaseModel)


@dataclass
class Document:
    """A file's plain data, and where each value came from."""

    name: str
    data: Any = None
    origins: dict[Place, str] = field(default_factory=dict)
    sha256: str = ""
    """Of the file as it was read."""
    original: Path | None = None
    """The file from whose folder its paths start, if that is another."""

    def blame(self, place: Sequence[str | int], cause: str) -> str:
        """One line of an error. Steps that the file does not have are passed over."""
        found: Place = ()
        for step in place:
            if (deeper := (*found, str(step).lower())) in self.origins:
                found = deeper
        keys = ".".join(map(str, found))
        return abridged(": ".join(filter(None, [self.origins.get(found, self.name), keys, cause])))

    def assign(self, assignment: str) -> None:
        """Apply one `KEY=VALUE`, where the key is a dotted path and the value is YAML.

        An empty value removes the key.
        """
        origin = f"--set {assignment}"
        path, equals, text = assignment.partition("=")
        if not (path and equals):
            raise BadInput(f"{origin}: write it as KEY=VALUE, like faults.0.at=2s")
        steps = path.strip().lower().split(".")
        value = parse(text, origin).data
        parent = self.data
        for depth, step in enumerate(steps, 1):
            key: str | int
            if isinstance(parent, dict):
                key = next((known for known in parent if known.lower() == step), step)
                parent.setdefault(key, {})
            elif isinstance(parent, list) and step.isdecimal() and int(step) < len(parent):
                key = int(step)
            else:
                raise BadInput(f"{origin}: {self.name} has no {'.'.join(steps[:depth])}")
            self.origins.setdefault(tuple(steps[:depth]), origin)
            if depth < len(steps):
                parent = parent[key]
            elif value is None:
                del parent[key]
            else:
                parent[key] = value
        for place in self.origins:
            if place[: len(steps)] == tuple(steps):
                self.origins[place] = origin

    def validate(self, model: type[M]) -> M:
        folder = (self.original or Path(self.name)).parent
        try:
            return model.model_validate(self.data, context={"folder": folder})
        except ValidationError as failure:
            lines = dict.fromkeys(self.blame(*explain(error)) for error in failure.errors())
            raise BadInput("\n".join(list(lines)[:20])) from None


def explain(error: ErrorDetails) -> tuple[Place, str]:
    place, context = error["loc"], error.get("ctx", {})
    match error["type"], context.get("error"):
        case _, Misplaced() as cause:
            return place + cause.place, str(cause)
        case _, ValueError() as cause:
            return place, str(cause)
        case "missing", _:
            return place[:-1], f"`{place[-1]}` is required"
        case "literal_error", _:
            words = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return place, f"unknown value {error['input']!r}; {suggestion(error['input'], words)}"
        case "too_short" | "too_long", _:
            bound = "at least {min_length}" if "min_length" in context else "at most {max_length}"
            return place, f"should list {bound.format_map(context)}"
        case "int_parsing" | "int_parsing_size", _:
            return place, "should be a whole number, in digits"
        case "float_parsing", _:
            return place, "should be a number, like 2.5"
        case "bool_parsing", _:
            return place, "should be true or false"
        case "model_type" | "dict_type", _:
            return place, "should hold keys and values, like `key: value`"
        case "list_type" | "tuple_type", _:
            return place, "should be a list, like `[a, b]`"
    return place, error["msg"].removeprefix("Input ")


class _TooLarge(Exception):
    """Holds the line, counted from 0."""


class _Loader(yaml.SafeLoader):
    """Stops at the limits, where parsing the rest of a file would take many seconds."""

    _values = _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        if index is not None:  # A key has no index.
            self._values += 1
        if self._values > MAX_VALUES or self._depth > MAX_DEPTH:
            raise _TooLarge(self.line)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def parse(source: str | bytes, name: str) -> Document:
    """Plain data from YAML. Scalars stay as typed, so `no` and `010` are text until validated."""
    document = Document(name)
    try:
        root = yaml.compose(source, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{start})" if error.context else ""
        hint = _whitespace_hint(error.problem_mark)
        raise BadInput(f"{name}:{line}: not valid YAML: {error.problem}{context}{hint}") from None
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{name}: not text in UTF-8 or UTF-16: {cause}") from None
    except _TooLarge as error:
        raise BadInput(f"{name}:{error.args[0] + 1}: {_TOO_LARGE}") from None
    if root is not None:
        document.origins[()] = f"{name}:{root.start_mark.line + 1}"
        document.data = _Builder(document).build(root, ())
    return document


def _whitespace_hint(mark: yaml.Mark | None) -> str:
    """Names a character near a syntax error that looks like a space, and is none to YAML."""
    if not (mark and mark.buffer):
        return ""
    first = max(mark.line - 1, 0)
    for number, line in enumerate(mark.buffer.split("\n")[first : mark.line + 1], first + 1):
        for character, noun in (("\xa0", "no-break space"), ("\t", "tab")):
            if character in line:
                return f"; line {number} has a {noun}, so use plain spaces there"
    return ""


class _Builder:
    """Turns YAML nodes into plain data, noting lines and bounding what aliases expand to."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0

    def build(self, node: yaml.Node, place: Place) -> object:
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise BadInput(f"{self._line(node)}: {_TOO_LARGE}")
        if isinstance(node, yaml.SequenceNode):
            return [self._child(item, item, place, str(i)) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if node.tag.endswith(":null"):
            return None
        is_bare = isinstance(node, yaml.ScalarNode) and not node.style
        return _Unquoted(node.value) if is_bare and _TYPED.fullmatch(node.value) else node.value

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, object]:
        inherited: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{self._line(key)}: a key must be a word")
            if key.tag.endswith(":merge"):
                merged = self.build(value, (*place, "<<"))
                for mapping in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(mapping, dict):
                        raise BadInput(f"{self._line(key)}: `<<` merges keys and values only")
                    inherited = mapping | inherited
            elif node.flow_style and value.tag.endswith(":null") and not value.value:
                # YAML reads `{lost:0}` as one key, and `{rate: 1,000}` as two.
                raise BadInput(
                    f"{self._line(key)}: `{key.value}` has no value; between braces, put a space "
                    "after each key's colon, and quotes round a value that holds a comma"
                )
            elif key.value in own:
                raise BadInput(f"{self._line(key)}: {key.value}: this key is given twice")
            else:
                own[key.value] = self._child(key, value, place, key.value.lower())
        # `key:` with nothing after it is how a section looks with its lines commented out.
        return {key: value for key, value in (inherited | own).items() if value is not None}

    def _child(self, start: yaml.Node, node: yaml.Node, place: Place, step: str) -> object:
        self._document.origins[(*place, step)] = self._line(start)
        return self.build(node, (*place, step))

    def _line(self, node: yaml.Node) -> str:
        return f"{self._document.name}:{node.start_mark.line + 1}"


def read(path: Path) -> Document:
    try:
        source = read_bounded(path, MAX_FILE_BYTES)
    except ValueError as error:
        raise BadInput(str(error)) from None
    document = parse(source, str(path))
    document.sha256 = hashlib.sha256(source).hexdigest()
    if document.data is None:
        raise BadInput(f"{path}: the file is empty")
    return document


def load(path: Path, model: type[M]) -> M:
    """Read and check a file. Validators find its folder in their context, under `folder`."""
    return read(path).validate(model)


def from_arguments(model: type[M], function: str, /, **arguments: object) -> M:
    """Check a function's arguments as strictly as a file's keys."""
    origins: dict[Place, str] = {(key.lower(),): f"{function}()" for key in arguments}
    return Document(f"{function}()", arguments, origins).validate(model)
