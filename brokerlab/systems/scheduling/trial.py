"""One simulated run with no run folder, for benchmarks and tests."""

import contextlib
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from brokerlab.formats.documents import explain
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.log import EventLog, EventReader
from brokerlab.formats.events.run import Problem, RunEnded
from brokerlab.scenarios.engines import simulated
from brokerlab.scenarios.history import History
from brokerlab.scenarios.model.scenario import scenario_model
from brokerlab.systems.scheduling.checking import rows
from brokerlab.systems.scheduling.checking.figures import measure
from brokerlab.systems.scheduling.checking.records import Records
from brokerlab.systems.scheduling.checking.rules import RULES
from brokerlab.systems.scheduling.section import Scheduling


class Trial:
    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        """Its history."""
        history = History(lines)
        records = Records.of(history)
        assert records
        self.records = records
        self.result = measure(records)
        self.problems = [problem.text for problem in history.events(Problem)]
        """What broke a rule. Bounds are not checked."""
        self.problems += [breach for rule in RULES for breach in rule(records)]

    @cached_property
    def attempts(self) -> list[rows.Row]:
        return list(map(rows.Row._make, rows.rows(self.records)))


def simulate(scenario: Mapping[str, Any]) -> Trial:
    """Run a scenario file's data. Raises BadInput, or Failed if the scheduler does."""
    try:
        checked = scenario_model(Scheduling).model_validate({"engine": "simulated", **scenario})
    except ValidationError as failure:
        place, cause = explain(failure.errors()[0])
        raise BadInput(f"{'.'.join(map(str, place))}: {cause}") from None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.jsonl")
        with contextlib.closing(EventLog(path, "runner")) as events:
            simulated.perform(checked, events, lambda _: None)
            events.write(RunEnded(), t=0)
        return Trial(list(EventReader(path).lines()))
