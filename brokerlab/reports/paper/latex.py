"""A table as LaTeX that needs only the booktabs package. Every cell stays text."""

import re
from collections.abc import Iterable

from brokerlab.reports.tables import Table

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': "''",
        # After a row's end, LaTeX would take these for its options.
        "[": "{[}",
        "*": "{*}",
    }
)


def tabular(table: Table) -> str:
    alignment = "".join("l" if n < table.labels else "r" for n in range(len(table.header)))
    lines = [
        f"% {_escaped(table.title)}. Needs \\usepackage{{booktabs}}.",
        f"\\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(table.header),
        r"\midrule",
        *map(_row, table.cells),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(_escaped, cells)) + r" \\"


def _escaped(text: str) -> str:
    one_line = "".join(each if each.isprintable() else " " for each in text)
    return re.sub("-(?=-)", "-{}", one_line.translate(_ESCAPES))  # Two would become one dash.
