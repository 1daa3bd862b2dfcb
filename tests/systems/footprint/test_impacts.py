"""The table of impacts, as people save it."""

import pytest

from brokerlab.systems.footprint.impacts import read_impacts

HEADING = "category,production_kg,use_kg\n"


def read(tmp_path, text):
    (tmp_path / "i.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_impacts(tmp_path / "i.csv")


@pytest.mark.parametrize(
    "text",
    [
        HEADING + "Thé vert,0.5,1200\n",
        "\ufeffMy table\r\n\r\nUse (kg);Note;Category;Production (kg)\r\n;;;\r\n1200;;Thé vert;0,5",
        'category\tproduction kg\tuse-kg\r"Thé vert"\t 5e-1 \t1200.00\t\t\r',
    ],
)
def test_every_form_gives_the_same_table(tmp_path, text):
    assert read(tmp_path, text) == {"Thé vert": (500_000, 1_200_000_000)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tea,1,2\n", "names the columns `category`"),
        (HEADING, "has 0 categories"),
        (HEADING + "tea,1\n", r"i.csv:2: `use_kg` is ''"),
        (HEADING + "tea,nan,2\n", "plain number"),
        (HEADING + "tea,1e12,2\n", "beyond the limit"),
        (HEADING + "tea,1,200,2\n", "4 cells under 3 headings"),
        (HEADING + "tea,1,2\n\nTea,1,2\n", "i.csv:4: 'Tea' is already at .*i.csv:2"),
        (HEADING + "tea,1,2\nTotal,1,2\n", "i.csv:3: a row of totals"),
        (HEADING + ",1,2\n", "give a `category`"),
        ("category;production_kg;use_kg\ntea;1.200;2\n", "may be thousands"),
        (HEADING[:-1] + ',note\ntea,1,2,"7 inch\ncar,3,4,\n', "i.csv:2: a quote is left open"),
        (HEADING.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_place_and_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)
