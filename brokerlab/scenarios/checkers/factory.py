"""How long the factory took over its kits, and how much of that was messaging."""

import statistics
from typing import Any

from brokerlab.scenarios.history import History, milliseconds


def summary(history: History) -> dict[str, Any] | None:
    kits = []
    for event in history.events("kit"):
        total_ms, motion_ms = milliseconds(event["t"] - event["start"]), event["motion_ms"]
        times = {"total_ms": total_ms, "motion_ms": motion_ms, "messaging_ms": total_ms - motion_ms}
        kits.append({name: round(value, 3) for name, value in times.items()})
    if not kits:
        return None
    medians = {name: round(statistics.median(kit[name] for kit in kits), 3) for name in kits[0]}
    return {"finished": len(kits), **medians, "kits": kits}
