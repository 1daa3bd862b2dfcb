"""Judges what a script or a test does in a lab, as a scenario's commands are judged."""

import time
from collections.abc import Mapping, Sequence

from brokerlab.formats.documents import from_arguments
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.run import LoadStopped, Problem, RunEnded, RunStarted, TimeZero
from brokerlab.formats.events.verdict import Doubt
from brokerlab.scenarios.checkers.system import SystemChecker
from brokerlab.scenarios.engines import final_drain
from brokerlab.scenarios.model.expect import Expect
from brokerlab.scenarios.model.private_values import recordable
from brokerlab.scenarios.result import Result
from brokerlab.scenarios.run_folder import Run
from brokerlab.scenarios.workloads.base import Stage
from brokerlab.scenarios.workloads.taps import Taps
from brokerlab.testbed.host.processes import Died, Process
from brokerlab.testbed.lab import Lab

_GRACE_S = 2


class Watch:
    """Taps these hosts of a running lab from when it is made, which is time zero."""

    def __init__(self, lab: Lab, hosts: Sequence[str], systems: Sequence[SystemChecker]) -> None:
        self._lab, self._hosts, self._systems = lab, hosts, systems
        self._stage = Stage(
            lab=lab,
            topology=lab.topology,
            events=lab.events,
            scenario_folder=lab.folder,
            run_folder=lab.folder,
            seed=0,
            duration_s=None,
            shared_queues=lab.cluster.is_clustered,
        )
        self._taps: Taps | None = Taps(self._stage, hosts)
        final_drain.prepare(self._stage)
        self._zero = lab.events.write(TimeZero(time.time_ns()))

    def finish(self, expect: Mapping[str, object], programs: Sequence[Process] = ()) -> Result:
        """Stop these programs and the taps, drain the queues, and write and return the result."""
        bounds = from_arguments(Expect, "verdict", **expect)
        if not self._taps:
            raise BadInput("a lab gives one verdict, since that drains its queues; start a new lab")
        lab, taps, self._taps = self._lab, self._taps, None
        lab.events.write(self._description(bounds), self._zero)
        lab.events.write(LoadStopped())
        try:
            taps.stop_sending()
            lab.settle()
            for program in programs:
                program.stop(_GRACE_S)
            taps.stop()
            if final_drain.is_needed(self._stage):
                lab.settle()
                final_drain.drain(self._stage)
            else:
                lab.events.write(Doubt(self._nothing_seen()))
            lab.check()
        except Died as death:
            lab.events.write(Problem(str(death).partition("\n")[0]))
        lab.events.write(RunEnded())
        run = Run.read(lab.folder, self._systems)
        run.save_result()
        return run.result

    def _description(self, bounds: Expect) -> RunStarted:
        topology = self._lab.topology
        cluster = self._lab.cluster.model_dump(mode="json", by_alias=True, exclude_none=True)
        return RunStarted(
            scenario=recordable(
                {
                    "name": self._lab.folder.name,
                    "seed": 0,
                    "cluster": cluster,
                    "workloads": [{"kind": "command", "host": host} for host in self._hosts],
                    "expect": bounds.model_dump(mode="json", exclude_none=True),
                }
            ),
            command=[],
            nodes={node: topology.role(node) for node in topology.graph},
            links=[[link.near.node, link.far.node] for link in topology.links],
            environment=self._lab.environment(),
        )

    def _nothing_seen(self) -> str:
        return (
            f"nothing was published or consumed on {', '.join(self._hosts)}. "
            "Work through the lab's `url` before you ask for the verdict"
        )
