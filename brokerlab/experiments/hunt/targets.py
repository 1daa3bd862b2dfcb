"""What a scenario offers a hunt: its targets, the faults that each takes, and which are spare."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.messaging import Consumer
from brokerlab.testbed.faults import targets as selectors

_ENDING = ("kill", "restart", "power-off")


@dataclass(frozen=True)
class Targets:
    kinds: dict[str, list[str]]
    """For each target, the kinds of fault to try on it."""
    roles: dict[str, str]
    """For each target, a word that it shares with those like it."""
    hosts: list[str]
    """Those that a partition may put on either side."""
    spares: list[str]
    """Those of which any one may be gone for good."""
    replicas: dict[str, str]
    """For each target that is one of several servers or runs on one, that server."""
    consumers: list[str]
    """The hosts behind which messages pile up while they are cut off."""
    allows: Callable[[str, str, Mapping[str, str]], bool]
    """Whether a kind of fault takes these options on a target."""

    def peers(self, target: str) -> list[str]:
        """The other hosts of its role."""
        role = self.roles[target]
        return [host for host in self.hosts if host != target and self.roles.get(host) == role]


def targets_of(scenario: Scenario, only: Collection[str] = ()) -> Targets:
    """Raises BadInput if `only` names a kind of fault that hits nothing here."""
    network, commands = scenario.network, _commands(scenario)
    servers = _servers(scenario)
    idle = set() if scenario.cluster.has_brokers or scenario.sections else set(network.hosts)
    idle -= {command.host for command in commands if not command.after_load}
    idle |= {command.target for command in commands if command.target and command.after_load}
    # A command in the foreground is the test. To end it would fail the run and show nothing.
    tests = {
        target
        for command in commands
        if not command.background
        for target in (command.host, command.target)
    }
    offered = {
        target: [kind for kind in kinds if not (target in tests and kind in _ENDING)]
        for target, kinds in scenario.fault_targets().items()
        if idle.isdisjoint([target, target.partition("-")[0]])
        if target in network.graph
        or not selectors.depends_on_the_moment(target, scenario.extensions)
    }
    known = sorted({kind for kinds in offered.values() for kind in kinds})
    for kind in only:
        if kind not in known:
            hint = suggestion(kind, known)
            raise BadInput(f"--faults: {kind!r} hits nothing in this scenario; {hint}")
    chosen = {
        target: kept
        for target, kinds in offered.items()
        if (kept := [kind for kind in kinds if not only or kind in only])
    }
    roles = {
        target: "server" if target in servers else _role(scenario, target) for target in offered
    }
    homes = {target: target.removeprefix("listener-of:") for target in chosen}
    homes |= {command.target: command.host for command in commands if command.target}
    replicated = {*servers, *_spares(scenario)}
    return Targets(
        kinds=chosen,
        roles=roles,
        hosts=[host for host in network.hosts if "partition" in offered.get(host, ())],
        spares=[name for name in _spares(scenario) if name in chosen and name not in tests],
        replicas={target: host for target, host in homes.items() if host in replicated},
        consumers=[host for host in _consumers(scenario) if host in chosen],
        allows=scenario.allows,
    )


def _role(scenario: Scenario, target: str) -> str:
    network = scenario.network
    if target in network.graph:
        role = network.role(target)
        return _without_numbers(target) if role == "server" else role
    if network.link(target):
        return "link"
    if target in scenario.cluster.behaviour.controller_names(network):
        return "controller"
    word, colon, _ = target.partition(":")
    return word.removesuffix("-of") if colon else _without_numbers(target)


def _without_numbers(text: str) -> str:
    return re.sub(r"\d+", "", text)


def _commands(scenario: Scenario) -> list[Command]:
    return [each for each in scenario.workloads if isinstance(each, Command)]


def _servers(scenario: Scenario) -> set[str]:
    """In a lab without brokers: their hosts, and any that run the same program as another."""
    if scenario.cluster.has_brokers:
        return set()
    groups = _hosts_by_program(each for each in _commands(scenario) if each.background)
    return {host for group in groups if len(group) > 1 for host in group} | {
        *scenario.network.brokers
    }


def _spares(scenario: Scenario) -> list[str]:
    spares = [name for section in scenario.sections for name in section.spare_targets(scenario)]
    if not scenario.cluster.has_brokers:
        return spares + _spare_servers(_commands(scenario))
    brokers = scenario.network.brokers
    return spares + (brokers if len(brokers) > 1 else [])


def _spare_servers(commands: list[Command]) -> list[str]:
    """The hosts whose every program also runs on two others, which is a majority of three."""
    needed = {host for group in _hosts_by_program(commands) if len(group) < 3 for host in group}
    return sorted({command.host for command in commands} - needed)


def _hosts_by_program(commands: Iterable[Command]) -> list[set[str]]:
    hosts = defaultdict[str, set[str]](set)
    for command in commands:
        hosts[_program(command)].add(command.host)
    return list(hosts.values())


def _program(command: Command) -> str:
    """Its program and first operands, which for an interpreter are the script and its task."""
    operands = [word for word in command.run if not word.startswith("-")]
    return _without_numbers(" ".join(operands[:3]))


def _consumers(scenario: Scenario) -> list[str]:
    if scenario.is_simulated or not scenario.cluster.has_brokers:
        return []
    hosts = [command.host for command in _commands(scenario) if command.background]
    for workload in scenario.workloads:
        if isinstance(workload, Consumer):
            hosts += workload.host_names
    return hosts
