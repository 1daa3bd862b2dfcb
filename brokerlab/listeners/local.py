"""The parts of a listener that its jobs and its peers' requests share."""

from collections.abc import Callable
from dataclasses import dataclass

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.life_cycle import LifeCycle
from brokerlab.listeners.replication import Replication


@dataclass
class Local:
    config: ListenerConfig
    events: EventLog
    life: LifeCycle
    repair_buffer: RepairBuffer
    read_capture: Callable[[], None]
    """Takes in the packets that are waiting."""
    observe: Callable[[], None]
    """Tells the life cycle of dropped packets and of a restart of the broker, now."""
    broken: Callable[[str], None]
    """Tells it that the copy is incomplete."""
    warn: Callable[[str], None]
    replication: Replication | None = None
    began_epoch: int = 0
    """The view's when that replication began. Older progress is of streams that it never saw."""

    @property
    def holders_epoch(self) -> int:
        return self.life.view.holders.epoch if self.life.view.holders else 0
