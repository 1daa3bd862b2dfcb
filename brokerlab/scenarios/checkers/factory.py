"""How long the factory took over its kits, and how much of that was messaging."""

from statistics import median

from brokerlab.formats.events.clients import KitFinished
from brokerlab.scenarios.history import History, milliseconds
from brokerlab.scenarios.result import Factory, Kit


def summary(history: History) -> Factory | None:
    kits = [_kit(event) for event in history.events(KitFinished)]
    if not kits:
        return None
    return Factory(
        finished=len(kits),
        total_ms=round(median(kit["total_ms"] for kit in kits), 3),
        motion_ms=round(median(kit["motion_ms"] for kit in kits), 3),
        messaging_ms=round(median(kit["messaging_ms"] for kit in kits), 3),
        kits=kits,
    )


def _kit(event: KitFinished) -> Kit:
    total_ms = milliseconds(event.t - event.start)
    return Kit(
        total_ms=total_ms,
        motion_ms=round(event.motion_ms, 3),
        messaging_ms=round(total_ms - event.motion_ms, 3),
    )
