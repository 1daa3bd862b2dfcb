"""A result as scripts and tests get it."""

from dataclasses import dataclass
from typing import Any

from brokerlab.scenarios.result import Result, section


@dataclass(frozen=True)
class Verdict:
    """True only for a pass, so it can be asserted. It is indexed as result.json is."""

    result: Result

    def __bool__(self) -> bool:
        return self.result["verdict"] == "pass"

    def __getitem__(self, key: str) -> Any:
        if key not in self.result:
            raise KeyError(key)
        return section(self.result, key)

    def __repr__(self) -> str:
        return " - ".join([self.result["verdict"].upper(), *self.result["reasons"]])
