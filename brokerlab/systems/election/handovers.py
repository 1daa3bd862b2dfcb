"""How long the sensors of each failed leader took to follow another."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from brokerlab.systems.election.trace import Trace
from brokerlab.topologies.radio import Radio


class Handover(NamedTuple):
    at: float
    gateway: str
    duration: float
    """Until the last of its sensors had a new leader. Infinite if one never had."""
    handed_over: list[str]
    stranded: int
    """Sensors that had a live gateway in range to the end, and never a leader again."""
    messages: int
    """All that the field sent until the last sensor that was handed over had its new leader."""


class _Failure(NamedTuple):
    at: float
    gateway: str
    back: float


def handovers(trace: Trace, radio: Radio, still_s: float) -> list[Handover]:
    """One for each failure of a leader, of whose sensors any has another gateway in range."""
    failures = sorted(f for f in _failures(trace) if radio.sites[f.gateway].kind == "gateway")
    found = []
    for failure in failures:
        at, gateway, back = failure
        repeats = [other.at for other in failures if other.gateway == gateway and other.at > at]
        # A takeover that was under way when the leader came back still counts.
        deadline = min([back + still_s, *repeats])
        if handover := _follow(trace, radio, failure, deadline):
            found.append(handover)
    return found


def _failures(trace: Trace) -> Iterator[_Failure]:
    """Each time that a node went out of the field, or a gateway lost only its brokers."""
    spans: dict[str, list[_Failure]] = {}
    faults: dict[str, int] = {}
    for t, node, change in trace.disruptions:
        before = faults.get(node, 0)
        faults[node] = before + change
        if change == 1 and before == 0:
            spans.setdefault(node, []).append(_Failure(t, node, math.inf))
        elif change == -1 and before == 1:
            spans[node][-1] = spans[node][-1]._replace(back=t)
    for failures in spans.values():
        yield from failures
    for since, t, back, gateway in trace.resignations:
        if not any(span.at <= t and since <= span.back for span in spans.get(gateway, ())):
            yield _Failure(since, gateway, back)


def _follow(trace: Trace, radio: Radio, failure: _Failure, deadline: float) -> Handover | None:
    at, gateway, back = failure
    led = {sensor for sensor, leader in trace.leaders(at).items() if leader == gateway}
    waiting = _reachable(led, radio, trace.dead(math.nextafter(at, math.inf)) | {gateway})
    if not waiting:
        return None
    end, moved = at, []
    following = set(waiting)  # Those whose last known leader is the failed one.
    for t, sensor, state in trace.changes:
        if t < at or sensor not in waiting or (t >= deadline and sensor in following):
            continue
        if state["leader"] == gateway:
            following.add(sensor)
        elif state["leader"] is None:
            following.discard(sensor)
        else:
            waiting.remove(sensor)
            moved.append(sensor)
            end = t
    # A sensor that a later fault left with nowhere to go is not this handover's failure.
    left = _reachable(waiting, radio, trace.dead(deadline) | {gateway})
    stranded = left if back == math.inf else left - following
    duration = end - at if moved and not left else math.inf
    messages = sum(sent.messages for sent in trace.sent if at <= sent.t <= end)
    return Handover(at, gateway, duration, moved, len(stranded), messages)


def _reachable(sensors: set[str], radio: Radio, dead: set[str]) -> set[str]:
    return {name for name in sensors - dead if not dead.issuperset(radio.around(name, "gateway"))}
