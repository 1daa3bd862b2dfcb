"""Refusing what the installed Mosquitto would ignore or could not load, by asking it."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from brokerlab.formats.documents import Misplaced

# Mosquitto 2.0 cannot be told only to read its config. It stops at the first line that it does
# not know, before it opens a port, so such a line ends the file.
_LAST_LINE = "end_of_check"
_COMPLAINT = re.compile(r"(?:Error|Warning): (.*)")


def check(program: str, config: Mapping[str, str]) -> None:
    """Raise Misplaced, at the first key of `config` that draws an error or has no effect."""
    lines = ["listener 1883"]
    for key, value in config.items():
        lines.append(f"{key} {value}")
        if complaint := _first_complaint(program, lines):
            raise Misplaced(("config", key), f"Mosquitto cannot use this: {complaint}")


def _first_complaint(program: str, lines: list[str]) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mosquitto.conf")
        path.write_text("\n".join([*lines, _LAST_LINE, ""]), "utf-8")
        done = subprocess.run(
            [program, "-c", path], capture_output=True, text=True, errors="replace"
        )
    for complaint in map(str, _COMPLAINT.findall(done.stderr)):
        if _LAST_LINE in complaint:
            return None
        if "deprecated" not in complaint:  # Such a key still works.
            return complaint
    return None
