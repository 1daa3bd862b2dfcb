"""The two failures that `replication: mirror` documents as its limits, and that are no finds."""

from collections.abc import Sequence

from brokerlab.experiments.hunt.schedule import Schedule, gone
from brokerlab.formats.events.controller import BrokerEvicted, BrokersAwaited, BrokerServing
from brokerlab.formats.events.mqtt import MqttLimits
from brokerlab.formats.events.run import FaultInjected
from brokerlab.scenarios.history import NEVER, History
from brokerlab.scenarios.result import LossGroup

_SECOND = 10**9
_SAVING_NS = _SECOND
"""Mosquitto counts its interval in whole seconds, so a save may come this much later."""
_DETECTION_NS = _SECOND // 2
_RETURN_NS = 5 * _SECOND
"""After a broker was started again, the copies that it needs may take this long to merge."""


def awaits_lost_host(history: History, schedule: Schedule) -> bool:
    """Whether the cluster refuses clients because the host that is gone had the last whole copy.

    It takes a second fault to bring that about. One lost host alone must be survived.
    """
    host = gone(schedule)
    return len(schedule) > 1 and any(host in e.brokers for e in history.events(BrokersAwaited))


def lost_only_unsaved(history: History, losses: Sequence[LossGroup]) -> bool:
    """Whether each loss is what a lone Mosquitto would not have saved, when no copy outlived it."""
    cluster, limits = history.scenario["cluster"], history.first(MqttLimits)
    is_mirrored = (cluster["mode"], cluster["replication"]) == ("sdc", "mirror")
    if not (limits and is_mirrored and len(history.brokers) > 1):
        return False
    unsaved_ns = limits.save_interval_s * _SECOND + _SAVING_NS
    windows = [
        (_last_ran(history, crash) - unsaved_ns, crash.applied + _DETECTION_NS)
        for crash in history.faults
        if crash.do in ("kill", "power-off") and crash.target in history.brokers
        if history.healed(crash) < NEVER  # One that never returns must be waited for.
        if not any(_outlives(history, other, crash) for other in history.brokers)
    ]
    return all(
        any(
            history.offset_ms(since) <= at_ms <= history.offset_ms(until)
            for since, until in windows
        )
        for group in losses
        for at_ms in (group["first_confirmed_ms"], group["last_confirmed_ms"])
    )


def _last_ran(history: History, crash: FaultInjected) -> int:
    """A frozen broker saves nothing."""
    freezes = [
        fault.t
        for fault in history.faults
        if (fault.do, fault.target) == ("freeze", crash.target)
        if fault.t < crash.t <= history.healed(fault) + _SAVING_NS
    ]
    return min(freezes, default=crash.t)


def _outlives(history: History, broker: str, crash: FaultInjected) -> bool:
    """Whether a broker was in sync at the crash, and kept its copy until that could be used."""
    changes: list[BrokerServing | BrokerEvicted] = [
        *history.events(BrokerServing),
        *history.events(BrokerEvicted),
    ]
    before = [e for e in changes if e.broker == broker and e.t < crash.applied + _DETECTION_NS]
    if not (before and isinstance(max(before, key=lambda event: event.t), BrokerServing)):
        return False
    for fault in history.faults:
        if fault.target in (broker, f"listener-of:{broker}"):
            erases = fault.do in ("kill", "restart", "power-off") or history.healed(fault) == NEVER
            is_near = crash.t - _RETURN_NS < fault.t < history.healed(crash) + _RETURN_NS
            if erases and is_near and fault.do != "reset":
                return False
    return True
