"""A command's `ready:`: the check that holds back time zero until the program is up."""

import re
from collections.abc import Callable
from typing import Self

from pydantic import Field, field_validator, model_validator

from brokerlab.formats.documents import Model
from brokerlab.scenarios.workloads.base import Period, Word
from brokerlab.testbed.host.processes import Process


class Ready(Model):
    """With neither `log` nor `run`, it is ready once its host connects to the cluster."""

    log: str | None = Field(default=None, min_length=1)
    """A regular expression that its output comes to match."""
    run: list[Word] | None = Field(default=None, min_length=1)
    """A probe, run as the command is, until it exits 0."""
    within: Period = 60

    @field_validator("log")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _one_check(self) -> Self:
        if self.log and self.run:
            raise ValueError("give `log` or `run`, not both")
        return self

    def watcher(
        self, program: Process, start: Callable[[list[str]], Process], connected: Callable[[], bool]
    ) -> Callable[[], bool]:
        """A function that tells, without blocking, whether the program is ready."""
        if pattern := self.log:
            return lambda: bool(re.search(pattern, program.output(), re.M))
        if not self.run:
            return connected
        probe = start(self.run)

        def probed() -> bool:
            if code := probe.own_exit():
                probe.start()
            return code == 0

        return probed


def from_word(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lower() != "connected":
        raise ValueError("write `connected`, `{log: PATTERN}` or `{run: [PROGRAM, ...]}`")
    return {}
