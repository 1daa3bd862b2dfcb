"""The event that says what a run was made from."""

from typing import TypedDict

from brokerlab.formats.events.log import Event


class Source(TypedDict):
    """Every hash is SHA-256."""

    file: str
    """The scenario file, which has the values that are not recorded."""
    sha256: str
    brokerlab: str
    """Its version, and a hash of its code."""
    settings: str
    """A hash of the whole scenario as it ran, `--set` included and the seed left out."""
    inputs: dict[str, str]
    """The hash of each other file that the run reads, by its path from the scenario's folder."""


class RunSource(Event, tag="source"):
    """Written at the start, and again at the end with the files that were found out meanwhile."""

    source: Source
