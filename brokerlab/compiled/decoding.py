"""Decoding into dataclasses that may be compiled.

msgspec makes a dataclass without calling it, which leaves a compiled one half made. So it decodes
into structs of the same shape, and each dataclass is then called with its fields.
"""

import dataclasses
import operator
from collections.abc import Callable
from functools import cache, reduce
from types import GenericAlias, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from msgspec import UNSET, Struct, defstruct, structs

T = TypeVar("T")

_ORIGINALS: dict[type, type] = {}


def decode(with_msgspec: Callable[..., Any], data: bytes, kind: type[T]) -> T:
    """`with_msgspec` is such as `msgspec.json.decode`, and its errors are passed on."""
    shape = _shape_of(kind)  # type: ignore[arg-type]
    value: T = with_msgspec(data, type=shape)
    return value if shape == kind else _made(value)


@cache
def _shape_of(kind: Any) -> Any:
    """The same type with a struct for each dataclass in it."""
    if isinstance(kind, UnionType):
        return reduce(operator.or_, map(_shape_of, get_args(kind)))
    if isinstance(kind, GenericAlias):
        return GenericAlias(get_origin(kind), tuple(map(_shape_of, get_args(kind))))
    if not isinstance(kind, type):
        return kind
    if dataclasses.is_dataclass(kind):
        tag = None
        required = {
            each.name: each.default is each.default_factory is dataclasses.MISSING
            for each in dataclasses.fields(kind)
        }
    elif issubclass(kind, Struct):
        tag = kind.__struct_config__.tag
        required = {each.name: each.required for each in structs.fields(kind)}
    else:
        return kind
    hints = get_type_hints(kind)
    shapes = {name: _shape_of(hints[name]) for name in required}
    if issubclass(kind, Struct) and all(shapes[name] == hints[name] for name in shapes):
        return kind
    fields: list[Any] = [
        (name, shape) if required[name] else (name, shape, UNSET) for name, shape in shapes.items()
    ]
    _ORIGINALS[shape := defstruct(kind.__name__, fields, kw_only=True, tag=tag)] = kind
    return shape


def _made(value: Any) -> Any:
    if original := _ORIGINALS.get(type(value)):
        given = structs.asdict(value).items()
        return original(**{name: _made(each) for name, each in given if each is not UNSET})
    if type(value) in (list, tuple):
        return type(value)(map(_made, value))
    if type(value) is dict:
        return {key: _made(each) for key, each in value.items()}
    return value
