"""Which brokers serve, which are catching up and which are out.

    out -> joining       it has been well for long enough, and has a donor or is an origin
    joining -> serving   its listener has finished that join
    either -> out        it failed, fell out of sync or was drained

Without listeners there is no `joining`. Each change takes a new epoch. This file evicts, and takes
the operator's commands; `failover`, `joins` and `recovery` decide who holds and gets what.
"""

import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from brokerlab.controller_apps.membership import joins, note, recovery
from brokerlab.controller_apps.membership.failover import Failover
from brokerlab.controller_apps.membership.roster import LISTENER_SILENT_S, Record, Roster, Watch
from brokerlab.controller_apps.openflow.rules import Outbox
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.control import Member, Status, View
from brokerlab.formats.controller_config import VirtualCluster
from brokerlab.formats.documents import suggestion
from brokerlab.formats.errors import BadInput

BLOCKED_PRIMARY_S = 3.0
"""How long a primary may block its publishers while a standby would not. RabbitMQ raises short
alarms to slow them down, and a backlog soon raises the same alarm on every copy."""

_TOLERATED_ALONE = {"frozen": "seems frozen", "not-forwarding": "does not pass packets on"}


class Membership:
    def __init__(self, config: VirtualCluster, first_epoch: int, now: float, out: Outbox) -> None:
        self._config = config
        self._roster = roster = Roster(config, first_epoch, now, out)
        self._failover = Failover(roster)
        self._first_epoch = first_epoch
        self._recalled = 0
        self._is_used = False
        self.records, self.watches = roster.records, roster.watches

    @property
    def epoch(self) -> int:
        return self._roster.epoch

    def note(self) -> dict[str, Any]:
        holders = self._roster.holders
        return note.write(note.Note(epoch=self.epoch, holders=holders, records=self.records))

    def recall(self, content: Mapping[str, Any], now: float) -> bool:
        """Continue from another master's note, unless something newer is known.

        A rival that drew the same generation leaves one that is ahead of all of ours.
        """
        roster = self._roster
        try:
            found = note.read(content)
        except ValueError as error:
            roster.out.warn(f"a switch's note is unreadable, so the listeners are asked: {error}")
            return False
        if found.epoch <= self._recalled or self._first_epoch <= found.epoch <= self.epoch:
            return False
        if found.holders.epoch < roster.holders.epoch and not roster.holders.unused:
            return False
        self._recalled, roster.holders = found.epoch, found.holders
        self._failover = Failover(roster)
        for name, record in found.records.items():
            given = self._config.brokers.get(name)
            if given and not record.added:
                if str(given.address) != record.address:
                    continue
                record.weight = given.weight
            elif not record.added:
                record.removed = record.drained = True
            self.records[name] = record
            self.watches.setdefault(name, Watch(now))
        roster.epoch = max(self.epoch, self._recalled) + 1
        # The last master may have bypassed those that it was taking out of the chain.
        for name, record in self.records.items():
            if record.chained and name not in found.holders.in_sync:
                roster.bypass(name)
        return True

    def view(self) -> View:
        members = {
            name: Member(standing=r.standing, ended=r.ended, chained=r.chained, join=r.join)
            for name, r in self.records.items()
        }
        holders = self._roster.holders
        return View(epoch=self.epoch, members=members, holders=holders if holders.epoch else None)

    def serving(self) -> list[str]:
        return self._roster.having("serving")

    def chain(self) -> list[str]:
        """The brokers whose hosts every packet of a client's connection must pass through."""
        return [name for name, record in self.records.items() if record.chained]

    def taking_clients(self) -> list[str]:
        """The brokers that new connections may be placed on. Some may be `holding` them."""
        if not self._config.has_listeners:
            return self._undrained()
        origins = [name for name in self._undrained() if name in self._roster.holders.origins]
        return list(filter(self._roster.keeps_up, origins)) or origins

    def _undrained(self) -> list[str]:
        return [name for name in self.serving() if not self.records[name].drained]

    def expects_service(self) -> bool:
        """Whether a failover is under way, so that a new connection should wait and not fail."""
        standbys = (name for name in self._undrained() if not self._roster.obstacle(name))
        return self._config.has_listeners and not self.taking_clients() and any(standbys)

    def holding(self, name: str) -> bool:
        """Whether a broker's new connections must wait for a failover to be completed."""
        if not self._config.has_listeners:
            return False
        if not self.records[name].offered or self._failover.is_bypass_pending():
            return True
        if self._failover.origins != {name}:
            return not (self._roster.is_complete(name) and self._roster.has_applied(name))
        # The broker may have restarted while nothing probed it, which its listener is about to say.
        watch = self.watches[name]
        is_unheard = watch.status is None or watch.heard < watch.unprobed_at
        return is_unheard and not watch.listener_lost and len(self.chain()) > 1

    def unapplied(self) -> list[str]:
        """The evicted brokers whose clients' last acts some listener in the chain is to apply."""
        statuses = filter(None, map(self._roster.status, self.chain()))
        applied = (s.applied for s in statuses if s.copy_state == "in-sync" and not s.obstacle)
        oldest = min(applied, default=self.epoch)
        return [name for name, record in self.records.items() if record.ended > oldest]

    def is_complete(self, name: str) -> bool:
        """Whether a broker has all that was confirmed, or its listener is about to apply it."""
        is_sole_origin = self._failover.origins == {name} and self._roster.is_serving(name)
        return is_sole_origin or self._roster.is_complete(name)

    def lacks_listener(self, name: str) -> bool:
        return self._config.has_listeners and self.watches[name].status is None

    def reported(self, status: Status, now: float) -> bool:
        """Take a listener's status in. Returns whether it has changed in more than its figures."""
        if (watch := self.watches.get(status.broker)) is None:
            return False
        figures = {"lag_ms": status.lag_ms, "spooled_bytes": status.spooled_bytes}
        is_news = watch.status is None or replace(watch.status, **figures) != status
        for queue in sorted(set(status.unreplicated).difference(self.unreplicated())):
            self._roster.out.warn(
                f"the queue {queue} is not replicated: it is a stream, or of a plugin's type"
            )
        watch.status, watch.heard, watch.listener_lost = status, now, False
        self._roster.first_heard_at = min(self._roster.first_heard_at, now)
        if status.epoch > self.epoch:  # our wall clock is behind an earlier master's
            self._first_epoch = self._roster.epoch = status.epoch + 1
        return is_news

    def unreplicated(self) -> list[str]:
        """The queues whose type no listener can replicate."""
        statuses = filter(None, map(self._roster.status, self.records))
        return sorted({queue for status in statuses for queue in status.unreplicated})

    def listener_left(self, name: str) -> None:
        if watch := self.watches.get(name):
            watch.status, watch.listener_lost = None, True

    def is_starting(self) -> bool:
        """Whether no client has come, and a broker that may be the better one has yet to serve."""
        awaited = (r.cause == "starting" and not r.drained for r in self.records.values())
        is_unused = self._roster.holders.unused if self._config.has_listeners else not self._is_used
        return is_unused and any(awaited)

    def used(self) -> None:
        """A client is about to be served."""
        self._is_used = True
        if self._roster.holders.unused:
            self._roster.change_holders(unused=False)

    def step(
        self, troubles: Mapping[str, str | None], clients: Mapping[str, int], now: float
    ) -> list[str]:
        """Apply the rules above, and return the brokers whose connections must now be ended."""
        roster = self._roster
        roster.now = now
        for name, trouble in troubles.items():
            self._observe(name, trouble, clients.get(name, 0))
        # The one with the clients goes last, since a last broker that only seems frozen stays.
        for name in sorted(roster.having("serving", "joining"), key=lambda n: clients.get(n, 0)):
            if cause := self._failure(name):
                roster.evict(name, cause)
        if not self._config.has_listeners:
            for name in roster.having("out"):
                if joins.is_rested(roster, name):
                    roster.serve(name)
        elif any(trouble != UNKNOWN for trouble in troubles.values()):
            self._replicate()
        evicted, roster.evicted = roster.evicted, []
        return evicted

    def _observe(self, name: str, trouble: str | None, clients: int) -> None:
        watch, now = self.watches[name], self._roster.now
        is_needed = self._failover.origins == {name} and not self._roster.is_serving(name)
        if is_needed and trouble in ("not-forwarding", "lossy"):
            trouble = None  # these bar only a standby, and it would serve alone
        watch.trouble, watch.clients = trouble, clients
        watch.well_since = math.inf if trouble else min(watch.well_since, now)
        if now - watch.heard > LISTENER_SILENT_S:
            self.listener_left(name)
        if self._roster.obstacle(name):
            watch.blocked_at, watch.blocked_since = now, min(watch.blocked_since, now)
        else:
            watch.blocked_since = math.inf
        if trouble == UNKNOWN:
            watch.unprobed_at = now
        if trouble == "refused":
            self.records[name].refused = True

    def _replicate(self) -> None:
        roster, failover = self._roster, self._failover
        newest = recovery.newest_on_disk(roster)
        if newest and 0 < roster.holders.epoch < newest.epoch < self._first_epoch:
            recovery.forget_holders(roster, failover)
        if not roster.holders.epoch:
            recovery.learn_from_disks(roster)
        if not roster.holders.epoch:
            return
        for name, record in self.records.items():
            if record.join and record.standing != "out":
                follow = recovery.follow if name in failover.origins else joins.follow
                follow(roster, name, record.join)
        recovery.step(roster, failover)
        failover.step()
        for name in roster.having("out"):
            joins.admit(roster, name)

    def _failure(self, name: str) -> str | None:
        """Why a broker that is not out must go."""
        roster, record, watch = self._roster, self.records[name], self.watches[name]
        if record.drained and roster.now >= watch.drain_at:
            return "drain"
        if watch.trouble in _TOLERATED_ALONE and record.standing == "serving":
            if any(other != name and not roster.obstacle(other) for other in self.serving()):
                return watch.trouble
            problem = _TOLERATED_ALONE[watch.trouble]
            roster.warn_once(name, f"{name} {problem}; it stays, as no other broker serves")
        elif watch.trouble not in (None, UNKNOWN):
            return watch.trouble
        if not self._config.has_listeners:
            return None
        if record.standing == "serving":
            return self._copy_failure(name)
        is_new_run = watch.status and record.join and watch.status.run != record.join.run
        return "listener" if watch.listener_lost or is_new_run else None

    def _copy_failure(self, name: str) -> str | None:
        roster, watch = self._roster, self.watches[name]
        origins, status = self._failover.origins, watch.status
        if status is None and not watch.listener_lost:
            return None
        successors = [n for n in roster.able() if n != name and not self.records[n].drained]
        if status is None:
            if origins != {name} or successors:
                return "listener"
            roster.warn_once(
                name, f"{name} has lost its listener; it stays, as no other broker is in sync"
            )
        elif roster.is_complete(name):
            if status.obstacle:
                roster.warn_once(name, f"{name} cannot store messages: {status.obstacle}")
                if name in origins and self._has_better(name, successors):
                    return "blocked"
        elif roster.has_restarted(name) and not self._is_adopting_alone(name):
            return "refused"
        elif origins != {name}:
            roster.out.warn(f"{name} is out of sync and must catch up: {status.reason}")
            return "stale"
        return None

    def _has_better(self, blocked: str, successors: list[str]) -> bool:
        """Whether the clients of a broker that cannot store should move to one of these."""
        if not self._failover.has_one_primary:
            return bool(successors)
        since = self._roster.now - BLOCKED_PRIMARY_S
        is_lasting = self.watches[blocked].blocked_since < since
        return is_lasting and any(self.watches[name].blocked_at < since for name in successors)

    def _is_adopting_alone(self, name: str) -> bool:
        """Whether it already serves after a restart, and its listener has yet to follow."""
        return self.records[name].join is not None and set(self.chain()) <= {name}

    def _record(self, name: str) -> Record:
        names = [known for known, record in self.records.items() if not record.removed]
        if name not in names:
            raise BadInput(f"there is no broker {name!r}; {suggestion(name, names)}")
        return self.records[name]

    def drain(self, name: str, grace_s: float, force: bool, now: float) -> None:
        record = self._record(name)
        able = [other for other in self._undrained() if not self._roster.obstacle(other)]
        if name in self._undrained() and set(able) <= {name} and not force:
            raise BadInput(f"{name} is the only broker that serves; `--force` takes it out anyway")
        record.drained, self.watches[name].drain_at = True, now + grace_s
        self._roster.next_epoch()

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
        if address not in present and len(present) >= self._config.max_brokers:
            raise BadInput(f"this cluster can have at most {self._config.max_brokers} brokers")
        if record is None:
            record = self.records[name] = Record(address, 1)
            self.watches[name] = Watch(now)
        given = self._config.brokers.get(name)
        record.added = given is None or str(given.address) != address
        record.address, record.weight = address, weight or record.weight
        record.drained = record.removed = False
        self._roster.next_epoch()

    def promote(self, name: str, now: float) -> None:
        """Serve from a copy that may be incomplete, because a host that is needed is gone."""
        record, watch = self._record(name), self.watches[name]
        if not self._config.has_listeners:
            raise BadInput(f"`replication: {self._config.replication}` has no copies to promote")
        if recovery.is_blocked_standby(self._roster, name):
            raise BadInput(recovery.explain_blocked(self._roster, name))
        if active := self._roster.having("serving", "joining"):
            raise BadInput(f"{active[0]} is {self.records[active[0]].standing}: no need to promote")
        if watch.trouble or watch.status is None:
            raise BadInput(f"{name} or its listener is not up; start them first")
        record.drained = False
        self._failover.nominate([])
        recovery.promote(self._roster, name)
        self._roster.out.warn(
            f"{name} was promoted: a broker that returns with other messages saves them to a file"
        )
