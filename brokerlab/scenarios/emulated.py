"""The `emulated` engine: a scenario's field as agents in its lab."""

from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.scenarios.workloads.readings import Readings
from brokerlab.testbed.field import Agents


class LiveField(Activity):
    def __init__(self, scenario: Scenario, stage: Stage) -> None:
        assert scenario.election
        self._start_s, self._lab = scenario.election.start, stage.lab
        self._readings = next((w for w in scenario.workloads if isinstance(w, Readings)), None)
        sensors = len(stage.topology.named("sensor", "shared-sensor"))
        self._first_client = stage.client_numbers(sensors if self._readings else 0).start
        self._field = Agents(stage.lab, scenario.election, self._readings, stage.seed)

    def wait_ready(self) -> None:
        self._field.__enter__()  # If the run is cut short, the lab ends the agents.
        if self._start_s is None:
            self._lab.progress("electing")
            self._field.elect()
            self._field.settle()

    def begin(self) -> None:
        if self._start_s is not None:
            self._field.elect(after_s=self._start_s)
        if self._readings:
            self._field.start_readings(self._first_client)

    def stop_sending(self) -> None:
        self._field.stop_readings()

    def finish_sending(self) -> None:
        self._field.settle()
        self._field.finish_readings()

    def stop(self) -> None:
        self._field.__exit__()
