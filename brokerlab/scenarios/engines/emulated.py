"""Performs a scenario in a real lab: time zero, the load and its faults, the wind-down."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from brokerlab.formats.events.log import Event, EventLog
from brokerlab.formats.events.run import (
    Environment,
    LinkBytes,
    LoadStopped,
    TimeZero,
    Usage,
)
from brokerlab.scenarios.engines import final_drain
from brokerlab.scenarios.engines.overtime import Overtime
from brokerlab.scenarios.engines.progress import Progress
from brokerlab.scenarios.engines.timeline import Heal, fault_timeline
from brokerlab.scenarios.model.faults import Firing
from brokerlab.scenarios.model.scenario import Scenario, ScenarioFile
from brokerlab.scenarios.workloads.base import MAX_DURATION_S, Activity, Failed, Stage
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.loopback import LoopbackWatch
from brokerlab.scenarios.workloads.ops_files import OpsFiles
from brokerlab.scenarios.workloads.taps import Taps
from brokerlab.testbed.host.processes import Died
from brokerlab.testbed.lab import Lab

_POLL_S = 0.02
_LINK_SAMPLE_S = 0.25
_USAGE_SAMPLE_S = 2.0
_WHOLE_WITHIN_S = 120


def lab_for(
    scenario: Scenario,
    folder: Path | None,
    progress: Callable[[str], None] = lambda step: None,
    *,
    history_exists: bool = False,
) -> Lab:
    return Lab(
        scenario.network,
        folder=folder,
        progress=progress,
        cluster=scenario.cluster,
        apps=scenario.apps,
        controller=scenario.controller,
        reach=scenario.reach,
        capture=scenario.capture,
        history_exists=history_exists,
        extensions=scenario.extensions,
    )


def perform(
    file: ScenarioFile,
    run_folder: Path,
    events: EventLog,
    progress: Callable[[str], None],
    interactive: bool = False,
) -> None:
    """Run a scenario. An `interactive` one has only its user's faults, and ends on `exit`."""
    scenario = file.scenario
    if interactive:
        if scenario.faults:
            progress("the file's faults are left out: inject your own at the prompt")
        scenario = scenario.model_copy(update={"faults": (), "duration": MAX_DURATION_S})
    is_elastic = scenario.overtime or any(fault.when for fault in scenario.faults)
    with lab_for(scenario, run_folder, progress, history_exists=True) as lab:
        events.write(Environment(lab.environment()))
        stage = Stage(
            lab=lab,
            topology=scenario.network,
            events=events,
            scenario_folder=file.folder,
            run_folder=run_folder,
            seed=scenario.seed,
            duration_s=None if is_elastic else scenario.duration_s,
            shared_queues=scenario.cluster.is_clustered,
            workloads=scenario.workloads,
        )
        try:
            execution = _Execution(scenario, stage, progress)
            if interactive:
                execution.load_with_prompt()
            else:
                execution.load()
            execution.wind_down()
        except Died as death:
            # A program that dies once the lab is up fails the run: the machine is not to blame.
            raise Failed(str(death)) from None


def _activities(scenario: Scenario, stage: Stage) -> list[Activity]:
    systems = [section.emulate(scenario, stage) for section in scenario.sections]
    workloads = [workload.prepare(stage) for workload in scenario.workloads]
    hosts = {each.host for each in scenario.workloads if isinstance(each, Command)}
    hosts -= set(stage.topology.named("sensor"))  # they have no way to the brokers
    watched = sorted(hosts) if scenario.cluster.has_brokers else []
    servers = [host for host in watched if host in stage.topology.named("broker", "proxy")]
    # A tap would take the connections that a proxy forwards for a program's.
    tapped = [host for host in watched if stage.topology.role(host) != "proxy"]
    has_background = any(isinstance(w, Command) and w.background for w in scenario.workloads)
    ops = [OpsFiles(stage, has_background)] if stage.ops_files else []
    return [*systems, *workloads, *ops, Taps(stage, tapped), LoopbackWatch(stage, servers)]


class _Execution:
    def __init__(self, scenario: Scenario, stage: Stage, progress: Callable[[str], None]) -> None:
        self._scenario, self._stage, self._progress = scenario, stage, progress
        self._lab, self._events = stage.lab, stage.events
        self._agenda = fault_timeline(scenario.faults, scenario.seed, self)
        self._prompt_left = False
        self._activities = _activities(scenario, stage)
        for activity in self._activities:
            activity.wait_ready()
        final_drain.prepare(stage)

    def load(self) -> None:
        end_s, overtime = self._scenario.duration_s or math.inf, None
        if limit_s := self._scenario.overtime:
            overtime = Overtime(self._lab, end_s, limit_s)
            end_s += limit_s
        progress_lines = Progress(self._stage.run_folder / "history.jsonl", self._progress)
        self._sample_usage()
        self._sample_links()
        self._zero = self._events.write(TimeZero(time.time_ns()))
        for activity in self._activities:
            activity.begin()
        links_due, usage_due = _LINK_SAMPLE_S, _USAGE_SAMPLE_S
        while True:
            now = self.elapsed_s()
            self._agenda.advance(now, end_s)
            self._lab.check()
            for activity in self._activities:
                activity.poll(now)
            if overtime:
                has_work = self._has_work() or any(each.is_stalled for each in self._activities)
                over = overtime.is_over(self._agenda.now_s, has_work=has_work)
            else:
                over = self._agenda.now_s >= end_s if end_s < math.inf else not self._has_work()
            if over or self._prompt_left:
                break
            if now >= links_due:
                links_due = self._sample_links(now)
            if now >= usage_due:
                usage_due = self._sample_usage(now)
            progress_lines.catch_up()
            next_s = min(now + _POLL_S, self._agenda.next_s(end_s))
            time.sleep(max(0, next_s - self.elapsed_s()))
        self._agenda.close()
        self._events.write(LoadStopped())
        self._sample_links()
        self._sample_usage()

    def load_with_prompt(self) -> None:
        """Run the load, with no progress lines, for as long as the user stays at the prompt."""
        say, self._progress = self._progress, lambda text: None
        with ThreadPoolExecutor(1) as background:
            load = background.submit(self.load)
            load.add_done_callback(
                lambda _: self._prompt_left or say("\nThe run is over; type `exit`.")
            )
            try:
                self._lab.prompt()
            finally:
                self._prompt_left = True
        self._progress = say
        load.result()

    def wind_down(self) -> None:
        self._lab.wait_until(lambda: not self._lab.is_healing, "the last restart")
        for activity in self._activities:
            activity.stop_sending()
        for activity in self._activities:
            activity.finish_sending()
        for activity in self._activities:
            activity.after_load()
        if self._stage.queues:
            self._progress("waiting for the last deliveries, then draining the queues")
            self._lab.settle()
        for activity in self._activities:
            activity.stop()
        if final_drain.is_needed(self._stage):
            self._lab.settle()
            final_drain.drain(self._stage)
            final_drain.ask_for_counts(self._stage)
        self._lab.check()

    def elapsed_s(self) -> float:
        return (time.monotonic_ns() - self._zero) / 1e9

    def _has_work(self) -> bool:
        if self._agenda or self._lab.is_healing:
            return True
        return any(a.holds_run_open for a in self._activities)

    def may_fire(self, firing: Firing, waited_s: float) -> bool:
        assert firing.when
        if waited_s > _WHOLE_WITHIN_S:
            raise Failed(
                f"{firing.do} of {firing.target} waited {_WHOLE_WITHIN_S} s for `when: "
                f"{firing.when}`; serving then: {', '.join(self._lab.serving()) or 'no broker'}"
            )
        return self._lab.steer_to(firing.when, firing.target)

    def inject(self, firing: Firing) -> Heal:
        return self._lab.inject(firing.do, firing.target, hold=True, **firing.settings).heal

    def has_happened(self, event: str, since_s: float) -> bool:
        return self._lab.journal.first_time(event, self._zero + round(since_s * 1e9)) is not None

    def report(self, event: Event) -> None:
        self._events.write(event)

    def _sample_links(self, now_s: float = 0) -> float:
        self._events.write(LinkBytes(self._lab.link_bytes()))
        return now_s + _LINK_SAMPLE_S

    def _sample_usage(self, now_s: float = 0) -> float:
        usage = {p.name: list(used) for p in self._lab.network.processes if (used := p.usage())}
        self._events.write(Usage(usage))
        return now_s + _USAGE_SAMPLE_S
