from dataclasses import dataclass, field

import msgspec
import pytest

from brokerlab.compiled import decoding


@dataclass
class Inner:
    name: bytes
    sizes: list[int] = field(default_factory=list)

    def __new__(cls, *fields, **named):
        """As a compiled class, it is whole only if it was called."""
        made = super().__new__(cls)
        made.was_called = True
        return made


class Outer(msgspec.Struct, tag="outer"):
    inner: dict[int, tuple[Inner | bytes, Inner | None]]
    version: int = 1


class Other(msgspec.Struct, tag="other"):
    pass


@pytest.mark.parametrize("form", [msgspec.json, msgspec.msgpack])
def test_every_dataclass_is_called_wherever_it_is(form):
    value = Outer({1: (Inner(b"a", [1]), None), 2: (b"b", Inner(b"c"))}, 2)
    decoded = decoding.decode(form.decode, form.encode(value), Outer | Other)
    assert decoded == value
    assert decoded.inner[1][0].was_called and decoded.inner[2][1].was_called


def test_fields_keep_their_defaults_and_their_checks():
    assert decoding.decode(msgspec.json.decode, b'{"name": ""}', Inner) == Inner(b"")
    for bad in (b"{}", b'{"name": "", "sizes": ["x"]}'):
        with pytest.raises(msgspec.ValidationError):
            decoding.decode(msgspec.json.decode, bad, Inner)
