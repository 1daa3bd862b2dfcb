"""Which brokers serve, which are catching up and which are out.

    out -> joining   it has been well for long enough, and has a donor or is itself the truth
    joining -> serving   its listener has finished that join
    either -> out    it failed, fell out of sync or was drained

Without listeners there is no `joining`. Each change takes a new epoch.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.control import Member, Status, View
from brokerlab.formats.controller_config import MAX_BROKERS, VirtualCluster
from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.controller import (
    BrokerEvicted,
    BrokerJoinFailed,
    BrokerJoining,
    BrokerServing,
)

DONOR_LAG_MS = 1000
"""A donor must first work off its own lag."""
LISTENER_SILENT_S = 3.0
RELAPSE_WITHIN = 10
"""A failure is a relapse if the broker has served for less than this many times its last wait."""


@dataclass
class Record:
    """What outlives a controller, in a note in each switch."""

    address: str
    weight: int
    standing: Literal["serving", "joining", "out"] = "out"
    since: int = 0
    ended: int = 0
    donor: str | None = None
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
    well_since: float | None = None
    serving_since: float = float("-inf")
    drain_at: float = 0.0
    warned: set[str] = field(default_factory=set)


class Membership:
    def __init__(self, config: VirtualCluster, first_epoch: int, now: float, out: Outbox) -> None:
        self._config = config
        self._out = out
        self._first_epoch = self.epoch = first_epoch
        self._recalled = 0
        self._started = now
        self.records = {
            name: Record(str(broker.address), broker.weight)
            for name, broker in config.brokers.items()
        }
        self.watches = {name: Watch(now) for name in self.records}
        self.pristine = True
        """No client has been served yet, so a new broker has missed nothing."""
        self.last_serving: str | None = None
        self._evicted: list[str] = []

    def note(self) -> dict[str, Any]:
        records = {name: asdict(record) for name, record in self.records.items()}
        return {
            "epoch": self.epoch,
            "pristine": self.pristine,
            "last_serving": self.last_serving,
            "records": records,
        }

    def recall(self, note: Mapping[str, Any], now: float) -> bool:
        """Continue from another master's note, unless a newer one has been read.

        A rival that drew the same generation leaves one that is ahead of all of ours.
        """
        if note["epoch"] <= self._recalled or self._first_epoch <= note["epoch"] <= self.epoch:
            return False
        self._recalled, self.pristine, self.last_serving = (
            note[key] for key in ("epoch", "pristine", "last_serving")
        )
        for name, fields in note["records"].items():
            record, given = Record(**fields), self._config.brokers.get(name)
            if given and not record.added:
                if str(given.address) != record.address:
                    continue
                record.weight = given.weight
            elif not record.added:
                record.removed = record.drained = True
            self.records[name] = record
            self.watches.setdefault(name, Watch(now))
        self.epoch = max(self.epoch, self._recalled) + 1
        return True

    def view(self) -> View:
        members = {
            name: Member(standing=r.standing, since=r.since, ended=r.ended, donor=r.donor)
            for name, r in self.records.items()
        }
        return View(epoch=self.epoch, members=members)

    def serving(self) -> list[str]:
        return [name for name, record in self.records.items() if record.standing == "serving"]

    def chain(self) -> list[str]:
        """The brokers whose hosts every packet of a client's connection must pass through."""
        return self.serving()

    def taking_clients(self) -> list[str]:
        return [name for name in self.serving() if not self.records[name].drained]

    def holding(self, name: str, now: float) -> bool:
        """Whether a broker has yet to apply what a failed one's clients last did."""
        if not self._config.has_listeners or self._listener_lost(name, now):
            return False
        status = self.watches[name].status
        return (status.applied if status else 0) < max(r.ended for r in self.records.values())

    def unapplied(self) -> list[str]:
        """The evicted brokers whose clients' last acts some listener has yet to apply."""
        applied = (
            status.applied for name in self.serving() if (status := self.watches[name].status)
        )
        oldest = min(applied, default=self.epoch)
        return [name for name, record in self.records.items() if record.ended > oldest]

    def lacks_listener(self, name: str) -> bool:
        return self._config.has_listeners and self.watches[name].status is None

    def _listener_lost(self, name: str, now: float) -> bool:
        return now - self.watches[name].heard > LISTENER_SILENT_S

    def _in_sync(self, name: str, now: float) -> bool:
        status = self.watches[name].status
        return bool(
            status and status.copy_state == "in-sync" and not self._listener_lost(name, now)
        )

    def reported(self, status: Status, now: float) -> None:
        if watch := self.watches.get(status.broker):
            watch.status, watch.heard = status, now

    def listener_left(self, name: str) -> None:
        if watch := self.watches.get(name):
            watch.status, watch.heard = None, float("-inf")

    def used(self) -> None:
        if self.pristine:
            self.pristine = False
            self.epoch += 1

    def step(
        self, troubles: Mapping[str, str | None], clients: Mapping[str, int], now: float
    ) -> list[str]:
        """Apply the rules above, and return the brokers whose connections must now be ended."""
        # When several fail together, the one with the clients has the newest data: it goes last.
        for name in sorted(troubles, key=lambda name: clients.get(name, 0)):
            record, watch, trouble = self.records[name], self.watches[name], troubles[name]
            if trouble:
                watch.well_since = None
            elif watch.well_since is None:
                watch.well_since = now
            if record.standing != "out" and (cause := self._failure(name, trouble, now)):
                self._evict(name, cause, now)
        for name, trouble in troubles.items():
            record = self.records[name]
            if record.standing == "joining":
                self._follow_join(name, now)
            elif record.standing == "out" and not trouble and not record.drained:
                self._admit(name, clients, now)
        evicted, self._evicted = self._evicted, []
        return evicted

    def _failure(self, name: str, trouble: str | None, now: float) -> str | None:
        record, watch = self.records[name], self.watches[name]
        others = [other for other in self.serving() if other != name]
        if record.drained and now >= watch.drain_at:
            return "drain"
        if trouble == "frozen" and record.standing == "serving" and not others:
            self._warn_once(name, f"{name} seems frozen; it stays, as no other broker serves")
        elif trouble not in (None, UNKNOWN):
            return trouble
        if not self._config.has_listeners:
            return None
        lost = self._listener_lost(name, now)
        if record.standing == "joining":
            return "listener" if lost else None
        if not lost and not (watch.status and watch.status.copy_state == "stale"):
            return None
        if any(self._in_sync(other, now) for other in others):
            return "listener" if lost else "stale"
        problem = "has lost its listener" if lost else "is out of sync"
        self._warn_once(name, f"{name} {problem}; it stays, as no other broker is in sync")
        return None

    def _warn_once(self, name: str, text: str) -> None:
        if text not in self.watches[name].warned:
            self.watches[name].warned.add(text)
            self._out.warn(text)

    def _change(
        self, name: str, standing: Literal["serving", "joining", "out"], donor: str | None = None
    ) -> None:
        self.epoch += 1
        record = self.records[name]
        record.standing, record.since, record.donor = standing, self.epoch, donor

    def _evict(self, name: str, cause: str, now: float) -> None:
        record, watch, probes = self.records[name], self.watches[name], self._config.probes
        served = record.standing == "serving"
        self._change(name, "out")
        record.cause, watch.well_since = cause, None
        if cause == "drain":
            record.wait_s = 0
        elif served:
            relapse = now - watch.serving_since < RELAPSE_WITHIN * record.wait_s
            record.wait_s = min(2 * record.wait_s, probes.max_rise) if relapse else probes.rise
        else:
            record.wait_s = max(record.wait_s, probes.rise)
        if not served:
            self._out.emit(BrokerJoinFailed(name, cause))
            return
        record.ended = self.epoch
        self.last_serving = name
        self._evicted.append(name)
        self._out.emit(BrokerEvicted(name, cause))
        if cause == "stale" and watch.status:
            self._out.warn(f"{name} is out of sync and must catch up: {watch.status.reason}")

    def _admit(self, name: str, clients: Mapping[str, int], now: float) -> None:
        record, watch, serving = self.records[name], self.watches[name], self.serving()
        wait_s = record.wait_s if serving else min(record.wait_s, self._config.probes.rise)
        if watch.well_since is None or now - watch.well_since < wait_s:
            return
        if not self._config.has_listeners:
            self._serve(name, now)
            return
        if watch.status is None or self._listener_lost(name, now):
            return
        state = watch.status.copy_state
        donors = [other for other in serving if self._in_sync(other, now)]
        if not (record.since or self._recalled) and state != "new":
            self.used()  # the cluster is older than the switches' memory of it
            if state == "in-sync":
                self._serve(name, now)
                return
        if self.pristine and state == "new":
            everyone = all(other.status for other in self.watches.values())
            if everyone or now - self._started > LISTENER_SILENT_S:
                self._join(name, None)
        elif donors:
            self._join(name, min(donors, key=lambda one: (self._lags(one), clients.get(one, 0))))
        elif serving or any(other.standing == "joining" for other in self.records.values()):
            return
        elif self.pristine or (name == self.last_serving and state != "new"):
            self._join(name, None)
        elif now - watch.well_since > LISTENER_SILENT_S:
            self._warn_once(
                name,
                f"{name} is up but may have missed messages, and no broker is in sync: clients are "
                f"refused until {self.last_serving or 'one'} returns or you run "
                f"`brokerlab promote {name}`",
            )

    def _lags(self, name: str) -> bool:
        status = self.watches[name].status
        return status is not None and status.lag_ms > DONOR_LAG_MS

    def _join(self, name: str, donor: str | None) -> None:
        self._change(name, "joining", donor)
        self._out.emit(BrokerJoining(name, donor))

    def _follow_join(self, name: str, now: float) -> None:
        record, status = self.records[name], self.watches[name].status
        if record.donor and self.records[record.donor].ended > record.since:
            self._evict(name, "donor", now)
        elif status and status.joined == record.since and status.copy_state == "in-sync":
            self._serve(name, now)

    def _serve(self, name: str, now: float) -> None:
        self._change(name, "serving")
        self.records[name].cause, self.watches[name].serving_since = "", now
        for watch in self.watches.values():
            watch.warned.clear()
        self._out.emit(BrokerServing(name))

    def _record(self, name: str) -> Record:
        names = [known for known, record in self.records.items() if not record.removed]
        if name not in names:
            raise BadInput(f"there is no broker {name!r}; {suggestion(name, names)}")
        return self.records[name]

    def drain(self, name: str, grace_s: float, force: bool, now: float) -> None:
        record = self._record(name)
        if self.taking_clients() == [name] and not force:
            raise BadInput(f"{name} is the only broker that serves; `--force` takes it out anyway")
        record.drained, self.watches[name].drain_at = True, now + grace_s
        self.epoch += 1

    def remove(self, name: str, force: bool, now: float) -> None:
        self.drain(name, 0, force, now)
        self.records[name].removed = True

    def add(self, name: str, address: str | None, weight: int | None, now: float) -> None:
        """Bring in a new broker, or let a drained or removed one return."""
        record = self.records.get(name)
        present = {r.address: known for known, r in self.records.items() if not r.removed}
        address = address or (record.address if record else None)
        if address is None:
            raise BadInput(f"{name} is new: give its address with `--address`")
        owner = (present | {str(self._config.virtual_ip): "the virtual IP"}).get(address, name)
        if owner != name:
            raise BadInput(f"{address} is already the address of {owner}")
        if record and record.address != address and not record.removed:
            raise BadInput(f"{name} is at {record.address}; remove it first")
        if address not in present and len(present) >= MAX_BROKERS:
            raise BadInput(f"a cluster has at most {MAX_BROKERS} brokers")
        if record is None:
            record = self.records[name] = Record(address, 1)
            self.watches[name] = Watch(now)
        given = self._config.brokers.get(name)
        record.added = given is None or str(given.address) != address
        record.address, record.weight = address, weight or record.weight
        record.drained = record.removed = False
        self.epoch += 1

    def promote(self, name: str, now: float) -> None:
        """Declare a stale broker's copy the truth."""
        record, watch = self._record(name), self.watches[name]
        if not self._config.has_listeners:
            raise BadInput(f"`replication: {self._config.replication}` has no copies to promote")
        if active := [other for other, r in self.records.items() if r.standing != "out"]:
            raise BadInput(f"{active[0]} is {self.records[active[0]].standing}: no need to promote")
        if watch.well_since is None or self._listener_lost(name, now):
            raise BadInput(f"{name} or its listener is not up; start them first")
        record.drained, self.last_serving = False, name
        self._join(name, None)
        self._out.warn(f"{name} was promoted: what it missed is lost")
