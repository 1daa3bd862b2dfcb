from typing import Literal

import pytest
from pydantic import Field

from brokerlab.formats import documents
from brokerlab.formats.errors import BadInput
from brokerlab.formats.units import BANDWIDTH, DURATION, LENGTH, SIZE, Seconds


class Step(documents.Model):
    do: Literal["cut", "mend"]
    at: Seconds = 1.5


class Plan(documents.Model):
    name: str = ""
    steps: tuple[Step, ...] = ()
    options: documents.Options = Field(default_factory=dict)


CLEAN = "name: no\nsteps:\n  - {do: cut, at: 200ms}\n  - {do: mend}\n"


def load(tmp_path, source):
    path = tmp_path / "plan.yaml"
    path.write_bytes(source if isinstance(source, bytes) else source.encode())
    return documents.load(path, Plan)


@pytest.mark.parametrize(
    "source",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("steps", "Steps").replace("cut", "CUT").replace("200ms", "0.2 S"),
        f"\n\n---\n{CLEAN}\n\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(tmp_path, source):
    expected = Plan(name="no", steps=(Step(do="cut", at=0.2), Step(do="mend", at=1.5)))
    assert load(tmp_path, source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("name: a\nstep: []\n", "plan.yaml:2: step: unknown key; did you mean 'steps'?"),
        ("name:\xa0a\nsteps: []\n", "line 1 has a no-break space"),
        ("steps:\n\t- do: cut\n", "line 2 has a tab"),
        ("steps:\n  - do: cutt\n", "plan.yaml:2: steps.0.do: unknown value 'cutt'; did you mean"),
        ("steps:\n  - do: cut\n    at: 3\n", "plan.yaml:3: steps.0.at: 3 has no unit"),
        ("steps:\n  - at: 3s\n", "plan.yaml:2: steps.0: `do` is required"),
        ("name: a\nname: b\n", "plan.yaml:2: name: this key is given twice"),
        ("name: a\nName: b\n", "this key is given twice"),
        ("steps:\n  - {do: cut, at:3s}\n", "plan.yaml:2: `at:3s` has no value"),
        ("{name: 1,000}\n", "plan.yaml:1: `000` has no value"),
        ("name: a\nsteps: " + "[" * 2000, "plan.yaml:2: with its aliases expanded"),
        ("name: [a\n", "plan.yaml:2: not valid YAML"),
        ("# nothing\n", "plan.yaml: the file is empty"),
        ("name: caf\xe9\n".encode("latin-1"), "not text in UTF-8"),
        pytest.param("#" * (2 << 20), "larger than the limit of 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, source, message):
    with pytest.raises(BadInput) as refusal:
        load(tmp_path, source)
    assert message in str(refusal.value)


def test_aliases_cannot_expand_without_bound(tmp_path):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(BadInput, match="aliases expanded"):
        load(tmp_path, "\n".join(["k0: &k0 x", *levels]))


def test_an_assignment_is_blamed_for_its_own_value():
    document = documents.parse(CLEAN, "plan.yaml")
    document.assign("steps.1.at=2s")
    assert document.validate(Plan).steps[1].at == 2
    document.assign("steps.0.at=")
    assert document.validate(Plan).steps[0].at == 1.5
    document.assign("steps.0.at=soon")
    with pytest.raises(BadInput, match=r"^--set steps\.0\.at=soon: "):
        document.validate(Plan)


@pytest.mark.parametrize(
    ("dimension", "text", "value"),
    [
        (DURATION, "2 min", 120),
        (DURATION, "0", 0),
        (BANDWIDTH, "100Mbit", 1e8),
        (BANDWIDTH, "100 Mbps", 1e8),
        (BANDWIDTH, "100 MBPS", 1e8),
        (SIZE, "4KiB", 4096),
        (LENGTH, "100", 100),
        (LENGTH, "1.5 km", 1500),
    ],
)
def test_units_have_their_usual_spellings(dimension, text, value):
    assert dimension.parse(text) == value
    assert dimension.parse(dimension.spell(value)) == value


def test_an_option_is_a_number_only_if_it_is_written_bare(tmp_path):
    plan = load(tmp_path, """name: 1.10\noptions: {a: "1.10", b: 1.10, c: ['true', TRUE, 010]}""")
    assert (plan.name, type(plan.name)) == ("1.10", str)
    assert plan.options == {"a": "1.10", "b": 1.1, "c": ["true", True, "010"]}
    assert load(tmp_path, plan.model_dump_json()) == plan
    assert Plan(options={"a": "1.10"}).options == {"a": "1.10"}


def test_a_huge_value_is_refused_in_a_short_message(tmp_path):
    with pytest.raises(BadInput, match="is not a duration") as refusal:
        load(tmp_path, f"steps: [{{do: cut, at: {'1' * 200_000} x y}}]")
    assert len(str(refusal.value)) < 500
