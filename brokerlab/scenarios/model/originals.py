"""A scenario file that is a copy without secrets, and names the `original` that has them."""

from pathlib import Path
from typing import Any

from brokerlab.formats import documents
from brokerlab.formats.documents import Document
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.private_values import recordable


def read_with_original(path: Path) -> Document:
    """A file's data, with the values that it does not record taken from its original."""
    document = documents.read(path)
    if (name := _original_of(document)) is None:
        return document
    document.original = (path.parent / name).resolve()
    try:
        original = documents.read(document.original)
    except BadInput as error:
        raise BadInput(document.blame(("original",), str(error))) from None
    if _original_of(original) is not None:
        cause = f"{document.original} is a copy too; name its original"
        raise BadInput(document.blame(("original",), cause))
    document.data = _filled_in(document.data, original.data, ())
    return document


def _original_of(document: Document) -> str | None:
    name = _entry(document.data, "original")
    return name if isinstance(name, str) and "\0" not in name else None


def _entry(data: object, key: str) -> Any:
    items = data.items() if isinstance(data, dict) else ()
    return next((value for own, value in items if own.lower() == key.lower()), None)


def _filled_in(value: Any, original: Any, place: tuple[str, ...]) -> Any:
    """A value is taken only from the same place, so a command gets no other program's words."""
    if original is None:
        return value
    if value == recordable(original, place):
        return original
    if isinstance(value, dict):
        return {
            key: _filled_in(item, _entry(original, key), (*place, key.lower()))
            for key, item in value.items()
        }
    if place == ("workloads",) and isinstance(value, list) and isinstance(original, list):
        originals = dict(enumerate(original))
        return [
            _filled_in(item, originals.get(n), (*place, str(n))) for n, item in enumerate(value)
        ]
    return value
