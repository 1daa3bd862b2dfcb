"""Tells the user what is happening in a run, by following its history."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from brokerlab.formats.events.amqp import Delivered
from brokerlab.formats.events.clients import Batch
from brokerlab.formats.events.controller import BrokerEvicted, BrokerServing
from brokerlab.formats.events.log import Event, EventReader, WarningEvent
from brokerlab.formats.events.messages import Confirmed, Foreign, Received, Sent
from brokerlab.formats.events.mqtt import MqttDelivered, MqttPublished
from brokerlab.formats.events.ops import OpsReported
from brokerlab.formats.events.run import CommandEnded, FaultHealed, FaultInjected, Problem, TimeZero

_COUNTED: dict[type[Event], str] = {
    Sent: "sent",
    Confirmed: "confirmed",
    Received: "received",
    Foreign: "received",
    Delivered: "received",
    MqttPublished: "sent",
    MqttDelivered: "received",
}
_REPORTED = {"send": "sent", "confirm": "confirmed", "receive": "received"}
_TOLD = (
    *(FaultInjected, FaultHealed, BrokerEvicted, BrokerServing),
    *(CommandEnded, WarningEvent, Problem),
)


class Progress:
    def __init__(self, history: Path, say: Callable[[str], None]) -> None:
        self._reader, self._say = EventReader(history), say
        self._zero: int | None = None
        self._faults: dict[int, str] = {}
        self._counts = Counter[str]()
        self._next_count_s = 1.0

    def catch_up(self) -> None:
        for event in self._reader.read(TimeZero, OpsReported, *_COUNTED, *_TOLD):
            if isinstance(event, TimeZero):
                self._zero = event.t
                self._say("running")
            elif isinstance(event, OpsReported):
                self._counts.update(_REPORTED[op] for _, op, _, _ in event.ops if op in _REPORTED)
            elif isinstance(event, Batch):
                self._counts[_COUNTED[type(event)]] += len(event.age_us)
            elif self._zero:
                self._tell((event.t - self._zero) / 1e9, self._describe(event))
        now_s = (time.monotonic_ns() - self._zero) / 1e9 if self._zero else 0
        if now_s >= self._next_count_s:
            self._next_count_s += _interval_s(now_s)
            words = [word for word in dict.fromkeys(_COUNTED.values()) if word in self._counts]
            counts = ", ".join(f"{self._counts[word]:,} {word}" for word in words)
            self._tell(now_s, counts if self._counts else "running")

    def _describe(self, event: Event) -> str:
        match event:
            case FaultInjected():
                self._faults[event.number] = event.title
                return self._faults[event.number]
            case FaultHealed():
                return f"{self._faults.get(event.number, 'a fault')} healed"
            case BrokerEvicted():
                return f"{event.broker} evicted: {event.cause}"
            case BrokerServing():
                return f"{event.broker} is serving"
            case CommandEnded():
                return f"{event.name} ended"
            case WarningEvent():
                return f"warning: {event.text}"
            case Problem():
                return event.text
        return event.tag()

    def _tell(self, at_s: float, text: str) -> None:
        self._say(f"{at_s:7.2f} s  {text}")


def _interval_s(now_s: float) -> float:
    """The time to the next line of counts, which grows as the run goes on."""
    if now_s < 3:
        return 1
    return 2 if now_s < 15 else 15
