"""What the controller knows of each broker and its copy, and the elementary changes to that."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.control import Holders, Join, Standing, Status
from brokerlab.formats.controller_config import VirtualCluster
from brokerlab.formats.events.controller import (
    BrokerEvicted,
    BrokerJoinFailed,
    BrokerJoining,
    BrokerServing,
)

LISTENER_SILENT_S = 3.0
MAX_LAG_MS = 1000
"""A broker that lags by more gets no new clients, and is the last choice for a donor."""
RELAPSE_WITHIN = 10
"""A failure is a relapse if the broker has served for less than this many times its last wait."""


class Record(msgspec.Struct):
    """What outlives a controller, in a note in each switch."""

    address: str
    weight: int
    standing: Standing = "out"
    ended: int = 0
    chained: int = 0
    join: Join | None = None
    joined: int = 0
    """The join since which it has missed no packet. 0 once it may have."""
    offered: bool = False
    """It may get clients, since its own disk says that it is an origin."""
    refused: bool = False
    """Its port has been seen closed since it joined."""
    cause: str = "starting"
    wait_s: float = 0.0
    """How long it must be well before it returns."""
    drained: bool = False
    added: bool = False
    removed: bool = False


@dataclass
class Watch:
    """What this controller has seen of a broker itself."""

    heard: float
    status: Status | None = None
    """None also once its listener is lost."""
    listener_lost: bool = False
    trouble: str | None = UNKNOWN
    clients: int = 0
    well_since: float = math.inf
    changed_at: float = -math.inf
    """When it took its standing."""
    blocked_at: float = -math.inf
    """When its listener last reported an obstacle. One that follows nothing cannot see any."""
    blocked_since: float = math.inf
    unprobed_at: float = -math.inf
    """When the probes last could not tell how it was, as while its switch is away."""
    bypassed_at: float = -math.inf
    stale_reason: str = ""
    """Why it was last told to read its own broker anew while it served."""
    drain_at: float = 0.0
    warned: set[str] = field(default_factory=set)


class Roster:
    def __init__(self, config: VirtualCluster, first_epoch: int, now: float, out: Outbox) -> None:
        self.config = config
        self.out = out
        self.epoch = first_epoch
        self.now = now
        self.first_heard_at = math.inf
        """When a listener first reported to this master."""
        self.records = {
            name: Record(str(broker.address), broker.weight)
            for name, broker in config.brokers.items()
        }
        self.watches = {name: Watch(now) for name in self.records}
        self.holders = Holders(epoch=0)
        """Of epoch 0 while they are unknown."""
        self.evicted: list[str] = []
        """Those whose connections have yet to be ended."""

    def having(self, *standings: Standing) -> list[str]:
        return [name for name, record in self.records.items() if record.standing in standings]

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Those of the names that are known, in the config's order."""
        wanted = set(names)
        return [name for name in self.records if name in wanted]

    def status(self, name: str) -> Status | None:
        return self.watches[name].status if name in self.watches else None

    def is_serving(self, name: str) -> bool:
        return name in self.records and self.records[name].standing == "serving"

    def well_for_s(self, name: str) -> float:
        """Negative while it has a trouble."""
        return self.now - self.watches[name].well_since

    def is_complete(self, name: str) -> bool:
        """Whether it holds, or its living listener is about to apply, all that was confirmed."""
        status = self.status(name)
        return bool(
            status
            and status.copy_state == "in-sync"
            and status.joined == self.records[name].joined
            and name in self.holders.in_sync
            and not self.has_restarted(name)
        )

    def has_restarted(self, name: str) -> bool:
        """Whether the broker is known to have stopped since it joined."""
        if name in self.records and self.records[name].refused:
            return True
        status = self.status(name)
        return status is not None and status.process != self.holders.processes.get(name)

    def has_applied(self, name: str) -> bool:
        """Whether it has applied all that the clients of evicted brokers did."""
        status = self.status(name)
        return (status.applied if status else 0) >= max(r.ended for r in self.records.values())

    def has_recorded(self, name: str, epoch: int) -> bool:
        """Whether the holders of that epoch, or newer ones, are on its listener's disk."""
        status = self.status(name)
        return bool(status and status.evidence.holders and status.evidence.holders.epoch >= epoch)

    def obstacle(self, name: str) -> str:
        status = self.status(name)
        return status.obstacle if status else ""

    def keeps_up(self, name: str) -> bool:
        status = self.status(name)
        return status is None or (not status.obstacle and status.lag_ms <= MAX_LAG_MS)

    def able(self) -> list[str]:
        """The brokers that could take clients on: serving, complete and keeping up."""
        serving = self.having("serving")
        return [name for name in serving if self.is_complete(name) and self.keeps_up(name)]

    def next_epoch(self) -> int:
        self.epoch += 1
        return self.epoch

    def change_holders(self, **changes: Any) -> None:
        changed = msgspec.structs.replace(self.holders, **changes)
        if changed != self.holders:
            self.holders = msgspec.structs.replace(changed, epoch=self.next_epoch())

    def add_origins(self, names: Iterable[str]) -> None:
        origins = self.holders.origins | set(names)
        successors = {
            old: new for old, new in self.holders.successors.items() if old not in origins
        }
        self.change_holders(origins=origins, successors=successors)

    def hand_over(self, names: Iterable[str], successor: str) -> None:
        """These are origins no longer, because the successor has all that they confirmed."""
        former = self.in_order(set(names) - {successor})
        for name in former:
            self.records[name].offered = False
        self.add_origins([successor])
        self.change_holders(
            origins=self.holders.origins - (set(names) - {successor}),
            successors=self.holders.successors | dict.fromkeys(former, successor),
        )

    def keep_reserves(self, names: frozenset[str], *, origin_restarted: bool = False) -> None:
        is_certain = bool(names) and (origin_restarted or self.holders.origin_restarted)
        self.change_holders(reserves=names, origin_restarted=is_certain)

    def unchain(self, names: Iterable[str]) -> None:
        """Let packets bypass these hosts, whose copies are then no longer complete."""
        for name in self.in_order(names):
            record = self.records[name]
            if record.chained or record.joined:
                record.chained = record.joined = 0
                self.next_epoch()
        self.change_holders(in_sync=self.holders.in_sync - set(names))

    def bypass(self, name: str) -> None:
        """Take an evicted broker out of the chain, and keep its copy as a reserve."""
        self.unchain([name])
        self.watches[name].bypassed_at = self.now
        if not (name in self.holders.origins or self.has_restarted(name)):
            self.keep_reserves(self.holders.reserves | {name})

    def order_join(self, name: str, donor: str | None = None, merge: Sequence[str] = ()) -> None:
        """Give a listener an order of the present epoch."""
        status, reserves = self.status(name), self.holders.reserves
        assert status
        self.records[name].join = Join(
            epoch=self.epoch,
            run=status.run,
            donor=donor,
            merge=tuple(merge),
            volatile_only=() if name in reserves else tuple(n for n in merge if n in reserves),
        )

    def start_join(self, name: str, donor: str | None = None, merge: Sequence[str] = ()) -> None:
        self._change(name, "joining")
        self.order_join(name, donor, merge)
        for other in merge:
            self.order_join(other)
        self.out.emit(BrokerJoining(name, donor))

    def finish_join(self, name: str) -> None:
        """Trust the copy that its listener reports, from here on."""
        record, status = self.records[name], self.status(name)
        assert status
        record.join, record.joined, record.refused = None, status.joined, False
        record.chained = record.chained or self.epoch + 1
        self.next_epoch()
        self.change_holders(
            in_sync=self.holders.in_sync | {name},
            overridden=self.holders.overridden - {name},
            processes=self.holders.processes | {name: status.process},
        )

    def serve(self, name: str) -> None:
        self._change(name, "serving")
        self.records[name].cause = ""
        for watch in self.watches.values():
            watch.warned.clear()
        self.out.emit(BrokerServing(name))

    def evict(self, name: str, cause: str) -> None:
        record, probes = self.records[name], self.config.probes
        served, served_s = record.standing == "serving", self.now - self.watches[name].changed_at
        for other in record.join.merge if record.join else ():
            self.records[other].join = None
        self._change(name, "out")
        record.cause, record.join = cause, None
        if cause in ("drain", "recovery"):
            record.wait_s = 0
        elif served and served_s < RELAPSE_WITHIN * record.wait_s:
            record.wait_s = min(2 * record.wait_s, probes.max_rise)
        else:
            record.wait_s = probes.rise if served else max(record.wait_s, probes.rise)
        if not served:
            self.unchain([name])
            self.out.emit(BrokerJoinFailed(name, cause))
            return
        if record.offered:
            record.ended = self.epoch
        self.evicted.append(name)
        self.out.emit(BrokerEvicted(name, cause))

    def evict_all(self, cause: str, spare: str = "") -> None:
        for name in self.having("serving", "joining"):
            if name != spare:
                self.evict(name, cause)

    def _change(self, name: str, standing: Standing) -> None:
        self.next_epoch()
        self.records[name].standing, self.watches[name].changed_at = standing, self.now

    def warn_once(self, name: str, text: str) -> bool:
        """Returns whether this was the first time."""
        if text in self.watches[name].warned:
            return False
        self.watches[name].warned.add(text)
        self.out.warn(text)
        return True
