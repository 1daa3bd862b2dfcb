"""A class that a file chooses by name, whose annotated attributes are its `options`."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints

from pydantic import ValidationError, ValidationInfo, create_model

from brokerlab.formats import user_code
from brokerlab.formats.documents import Misplaced, Model, explain, plain, suggestion
from brokerlab.formats.units import Seconds
from brokerlab.nodes.node import Duration


def locate(text: str, built_in: Collection[str], noun: str, info: ValidationInfo) -> str:
    """A built-in name, or `file.py:Class` with the file's whole path. Raises ValueError."""
    if text.lower() in built_in:
        return text.lower()
    file, _, name = text.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        hint = suggestion(text, built_in)
        raise ValueError(f"{text!r} is neither a built-in {noun} nor `file.py:Class`; {hint}")
    path = (Path((info.context or {}).get("folder", "")) / file).absolute()
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return f"{path}:{name}"


def checked(kind: type, given: Mapping[str, Any]) -> Model:
    """The options of a class, with its defaults. Raises pydantic's ValidationError."""
    fields: dict[str, Any] = {
        name: (_with_units(hint), getattr(kind, name, ...))
        for name, hint in get_type_hints(kind, include_extras=True).items()
        if not name.startswith("_") and get_origin(hint) is not ClassVar
    }
    untyped = {name for name, (hint, _) in fields.items() if _is_untyped(hint)}
    values = {key: plain(v) if key.lower() in untyped else v for key, v in given.items()}
    return create_model("Options", __base__=Model, **fields).model_validate(values)


@contextlib.contextmanager
def blamed(key: str, user_file: str | None) -> Iterator[None]:
    """Blame `options` for a value that is refused meanwhile, and `key` for any other error."""
    try:
        yield
    except ValidationError as failure:
        place, cause = explain(failure.errors()[0])
        raise Misplaced(("options", *place), cause) from None
    except Misplaced:
        raise
    except (ValueError, TypeError) as error:
        raise Misplaced(("options",), str(error)) from None
    except (Exception, SystemExit) as error:  # A user's class can raise anything.
        raise Misplaced((key,), user_code.describe(error, user_file)) from None


def _with_units(hint: Any) -> Any:
    """The hint, with each `Duration` in it read as a file writes one."""
    arguments, mark = get_args(hint), get_args(Duration)[1]
    if get_origin(hint) is Annotated and mark in arguments:
        rest = [each for each in arguments[1:] if each != mark]
        return Annotated[(Seconds, *rest)] if rest else Seconds
    if get_origin(hint) is Union:
        return Union[tuple(map(_with_units, arguments))]  # noqa: UP007 (made at run time)
    return hint


def _is_untyped(hint: object) -> bool:
    """Whether an annotation leaves it to the file to say if a value is a number or text."""
    return hint in (Any, object, list, dict) or any(map(_is_untyped, get_args(hint)))
