"""How long an election took, and the messages that it needed."""

import math
from collections import Counter
from dataclasses import dataclass

from brokerlab.systems.election.algorithms.base import ELECTED
from brokerlab.systems.election.trace import Trace


@dataclass
class ElectionCost:
    duration: float
    phases: dict[str, float]
    messages: Counter[str]
    bytes: Counter[str]
    settled: bool
    """Whether the leaders stopped changing."""


def election_cost(trace: Trace, unsettled_after: float = math.inf) -> ElectionCost | None:
    """From the first message to the last change of leader, or None if no sensor was led.

    A fault that comes while gateways are still electing is part of the election. What follows any
    later one is a handover, or a repair. An election whose leaders still change after
    `unsettled_after` has no last change, and lasts until each sensor had its first leader.
    """
    led = [c for c in trace.changes if c.state.get("leader") and c.t <= trace.settled]
    if not (led and trace.sent):
        return None
    # A sensor may know its leader before any message.
    start, phase_ends = min(trace.sent[0].t, led[0].t), _phase_ends(trace)
    decided = max([led[0].t, *phase_ends.values()])
    later = [each.t for each in trace.disruptions] + [each.t for each in trace.resignations]
    disrupted = min((t for t in later if t > decided), default=math.inf)
    led = [change for change in led if change.t < disrupted]
    settled = led[-1].t <= unsettled_after
    first_led = {change.node: change.t for change in reversed(led)}
    end = led[-1].t if settled else max(first_led.values())

    cost = ElectionCost(end - start, {}, Counter(), Counter(), settled)
    for phase, ended in phase_ends.items():
        cost.phases[phase] = max(0, min(ended, end) - start)
        start += cost.phases[phase]
    if cost.phases:
        cost.phases[list(cost.phases)[-1]] += end - start
    for t, node, messages, size in trace.sent:
        if t <= end:
            cost.messages[node] += messages
            cost.bytes[node] += size
    return cost


def _phase_ends(trace: Trace) -> dict[str, float]:
    """When the last gateway left each phase. One that is disrupted counts only until then."""
    disrupted = {node: t for t, node, _ in reversed(trace.disruptions)}
    for resignation in trace.resignations:
        gateway = resignation.gateway
        disrupted[gateway] = min(resignation.t, disrupted.get(gateway, math.inf))
    phases: dict[str, str] = {}
    ends: dict[str, float] = {}
    for t, node, state in trace.changes:
        if "phase" in state and t < disrupted.get(node, math.inf):
            before, phases[node] = phases.get(node), state["phase"]
            if before and before not in (state["phase"], ELECTED):
                ends[before] = t
    return ends
