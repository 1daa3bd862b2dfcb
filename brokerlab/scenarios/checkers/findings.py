"""What a checker answers. A checker that finds nothing has passed."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["fail", "unknown", "warning"]
    text: str


def failure(text: str) -> Finding:
    """A bound was broken."""
    return Finding("fail", text)


def unknown(text: str) -> Finding:
    """A bound can be shown neither to hold nor to be broken. Say why, and what to change."""
    return Finding("unknown", text)


def warning(text: str) -> Finding:
    """Something that the user should know, and that leaves the verdict as it is."""
    return Finding("warning", text)
