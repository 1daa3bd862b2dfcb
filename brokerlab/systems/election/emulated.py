"""The election's part in the `emulated` engine: its agents, started and stopped with the run."""

from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.systems.election.lab.field import Agents
from brokerlab.systems.election.settings import Choice, ReadingPlan


class EmulatedField(Activity):
    """With no `start_s`, the election starts at once and time zero waits for a quiet field."""

    def __init__(
        self, choice: Choice, start_s: float | None, readings: ReadingPlan | None, stage: Stage
    ) -> None:
        self._start_s, self._readings, self._lab = start_s, readings, stage.lab
        sensors = len(stage.topology.named("sensor", "shared-sensor"))
        self._first_client = stage.client_numbers(sensors if readings else 0).start
        self._agents = Agents(stage.lab, choice, readings, stage.seed)

    def wait_ready(self) -> None:
        self._agents.__enter__()  # If the run is cut short, the lab ends the agents.
        if self._start_s is None:
            self._lab.progress("electing")
            self._agents.elect()
            self._agents.settle()

    def begin(self) -> None:
        if self._start_s is not None:
            self._agents.elect(after_s=self._start_s)
        if self._readings:
            self._agents.start_readings(self._first_client)

    def stop_sending(self) -> None:
        self._agents.stop_readings()

    def finish_sending(self) -> None:
        self._agents.finish_readings()

    def stop(self) -> None:
        self._agents.__exit__()
