"""A listener's life in the cluster, without I/O or a clock: `step(event, now)` returns actions.

    new, stale, in-sync -> catching-up   the controller orders a join
    catching-up -> in-sync               the join's jobs are done
    any but new -> stale                 it was bypassed, missed packets, or its broker restarted

The controller judges whether a copy is complete. A listener answers for two things only: that it
says `in-sync` while it has missed nothing since its join, and that the controller's record of
holders is on its disk before it says so, and before its broker is wiped.
"""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from brokerlab.formats.control import CopyState, Evidence, Join, Member, Status, View
from brokerlab.formats.events.listener import ListenerApplied, ListenerJoinFailed, ListenerState
from brokerlab.formats.events.log import Event, WarningEvent
from brokerlab.listeners.jobs import Adopt, FailOver, Job, Leave, Load, Merge, Save, Verify

RETRY_S, MAX_RETRY_S = 0.25, 5.0
SLOW_JOIN_S = 5.0


class Observed(NamedTuple):
    """What the host shows now. It comes ten times a second, and just before each `Done`."""

    process: int
    """The broker's process, or 0."""
    drops: int
    """How many packets the kernel has had no room for, in all."""


class Stored(NamedTuple):
    evidence: Evidence


class StoreFailed(NamedTuple):
    reason: str


class Done(NamedTuple):
    job: Job
    saved: int = 0


class Failed(NamedTuple):
    job: Job
    reason: str


class Broken(NamedTuple):
    """The copy is not, or may not be, what the feed says."""

    reason: str


@dataclass(frozen=True)
class Store:
    """Sync this to disk, and answer with `Stored` or `StoreFailed`."""

    evidence: Evidence


@dataclass(frozen=True)
class Run:
    """Cancel the job that runs, and start this one if any. Answer with `Done` or `Failed`."""

    job: Job | None


Input = View | Observed | Stored | StoreFailed | Done | Failed | Broken
Action = Store | Run | Event


@dataclass
class _Joining:
    order: Join
    since: float
    stages: list[Job]
    """Those that are left."""


class LifeCycle:
    def __init__(self, name: str, run: int, evidence: Evidence) -> None:
        self._name = name
        self._run = run
        self._wanted = self._stored = evidence
        self._is_storing = False
        self._store_failure, self._store_at = "", 0.0
        self.view = View(epoch=evidence.holders.epoch - 1 if evidence.holders else 0, members={})
        self.state: CopyState = "stale" if evidence.is_member else "new"
        self._reason = "its listener was restarted" if evidence.is_member else ""
        self.joined = self.applied = self._verified = 0
        self._process = self._drops = self._drops_verified = 0
        self._is_following = self._has_saved = self._had_messages = False
        self._joining: _Joining | None = None
        self._job: Job | None = None
        self._retry_at, self._retry_s = 0.0, RETRY_S
        self._actions: list[Action] = []

    def status(self) -> Status:
        """The part of the status that needs no I/O."""
        return Status(
            broker=self._name,
            copy_state=self.state,
            reason=self._reason,
            run=self._run,
            process=self._process,
            evidence=self._stored,
            epoch=self.view.epoch,
            joined=self.joined,
            had_messages=self._had_messages,
            verified=self._verified,
            applied=self.applied,
            obstacle=self._store_failure,
        )

    @property
    def trusted_process(self) -> int:
        """The broker's process, if it may take new clients with no controller's word. Else 0."""
        holders = self._wanted.holders
        if holders is None or holders.processes.get(self._name) != self._process:
            return 0
        return self._process if self.state == "in-sync" or holders.origins == {self._name} else 0

    def member(self, name: str) -> Member:
        return self.view.members.get(name) or Member()

    def peers(self, *standings: str) -> list[str]:
        members = self.view.members.items()
        return [name for name, m in members if m.standing in standings and name != self._name]

    def is_origin(self, name: str) -> bool:
        return self.view.holders is not None and name in self.view.holders.origins

    def step(self, event: Input, now: float) -> list[Action]:
        match event:
            case Observed():
                self._observed(event, now)
            case View() if event.epoch > self.view.epoch:
                self._viewed(event, now)
            case Stored(evidence):
                self._stored, self._is_storing, self._store_failure = evidence, False, ""
            case StoreFailed(reason):
                self._is_storing, self._store_failure = False, reason
                self._store_at = now + RETRY_S
            case Done(job, saved) if job == self._job:
                self._job = None
                self._done(job, saved, now)
            case Failed(job, reason) if job == self._job:
                self._job = None
                self._failed(job, reason, now)
            case Broken(reason):
                self._broken(reason, now)
        self._act(now)
        actions, self._actions = self._actions, []
        return actions

    def _observed(self, seen: Observed, now: float) -> None:
        before, self._process, self._drops = self._process, seen.process, seen.drops
        if before and seen.process != before:
            self._is_following = False
            self._broken("its broker stopped", now)

    def _viewed(self, view: View, now: float) -> None:
        was, self.view = self.member(self._name), view
        own = self.member(self._name)
        if holders := view.holders:
            self._wanted = replace(self._wanted, holders=holders)
            if self._name in holders.origins and not holders.unused:
                self._wanted = replace(self._wanted, origin_among=holders.members)
        order = own.join if own.join and own.join.run == self._run else None
        if order and order.epoch != self.joined:
            if self._joining is None or self._joining.order != order:
                self._joining = _Joining(order, now, self._stages(order))
                self._retry_at, self._retry_s = now, RETRY_S
                self._become("catching-up")
        elif self._joining:
            self._joining = None
            self._become("stale" if self._wanted.is_member else "new", "its join was called off")
        elif order is None and own.standing == "out" and not own.chained and own != was:
            self._broken("it was evicted", now)

    def _stages(self, order: Join) -> list[Job]:
        stages: list[Job] = []
        is_overridden = self.view.holders is not None and self._name in self.view.holders.overridden
        if not self._wanted.is_member or (is_overridden and order.donor and not self._has_saved):
            stages.append(Save())
        if order.donor:
            return [*stages, Load(order.epoch, order.donor)]
        in_place = self._is_following and self.member(self._name).standing == "serving"
        stages.append(Adopt(order.epoch, in_place))
        if order.merge:
            stages.append(Merge(order.epoch, order.merge, order.volatile_only))
        return stages

    def _become(self, state: CopyState, reason: str = "") -> None:
        self.state, self._reason = state, reason
        self._actions.append(ListenerState(self._name, state, reason))

    def _broken(self, reason: str, now: float) -> None:
        if self._joining and self._job:
            self._retry_join(self._joining, reason, now)
        elif self._joining:
            self._joining.stages = self._stages(self._joining.order)
        elif self.state == "in-sync":
            self._become("stale", reason)

    def _retry_join(self, joining: _Joining, reason: str, now: float) -> None:
        joining.stages, self._reason = self._stages(joining.order), reason
        self._retry_at, self._retry_s = now + self._retry_s, min(2 * self._retry_s, MAX_RETRY_S)
        self._actions.append(ListenerJoinFailed(self._name, reason))
        if now - joining.since > SLOW_JOIN_S:
            self._actions.append(WarningEvent(f"{self._name} cannot catch up: {reason}"))

    def _failed(self, job: Job, reason: str, now: float) -> None:
        if self._joining:
            self._retry_join(self._joining, reason, now)
        elif isinstance(job, Verify):
            self._retry_at = now + RETRY_S
        elif isinstance(job, Leave):
            self._is_following = False
        else:
            self._broken(reason, now)

    def _done(self, job: Job, saved: int, now: float) -> None:
        match job:
            case Save():
                self._has_saved = True
                self._had_messages = saved > 0 and not self._wanted.is_member
            case Adopt() | Load():
                self._is_following, self._has_saved = True, False
            case FailOver() if self._drops != self._drops_verified:
                self._become("stale", "it dropped packets, and their broker can no longer check")
            case FailOver():
                self.applied = self.view.epoch
                self._actions.append(ListenerApplied(self._name, self.applied))
            case Verify(_, chained, drops):
                self._verified, self._drops_verified = chained, drops
                self._retry_at = now + RETRY_S
            case Leave():
                self._is_following = False
        if self._joining:
            del self._joining.stages[0]
            if not self._joining.stages:
                self.joined = self.applied = self._joining.order.epoch
                self._joining, self._retry_at = None, 0.0
                self._become("in-sync")

    def _act(self, now: float) -> None:
        job = self._next_of_join(self._joining, now) if self._joining else self._next_job(now)
        if self._wanted != self._stored and not self._is_storing and now >= self._store_at:
            self._is_storing = True
            self._actions.append(Store(self._wanted))
        if job != self._job:
            self._job = job
            self._actions.append(Run(job))

    def _next_of_join(self, joining: _Joining, now: float) -> Job | None:
        stage = joining.stages[0]
        if now < self._retry_at or not self._process:
            return None
        if stage == self._job or isinstance(stage, Merge):
            return stage
        if not isinstance(stage, Save):
            self._wanted = replace(self._wanted, is_member=True)
        if isinstance(stage, Load):
            self._wanted = replace(self._wanted, origin_among=frozenset())
        if self._wanted != self._stored:
            return None
        if not (isinstance(stage, Adopt) and stage.in_place):
            self._is_following = False
            self._drops_verified = self._drops
        return stage

    def _next_job(self, now: float) -> Job | None:
        own = self.member(self._name)
        if self.state != "in-sync":
            has_left = own.standing == "out" and not own.chained
            return Leave() if has_left and self._is_following else None
        members = self.view.members.items()
        ended = [(n, m.ended) for n, m in members if m.ended > self.applied and n != self._name]
        if ended:
            return FailOver(tuple(ended))
        self.applied = self.view.epoch
        origins = tuple(name for name in self.peers("serving") if self.is_origin(name))
        is_unverified = own.standing == "joining" and own.chained > self._verified
        if not is_unverified and self._drops == self._drops_verified:
            return None
        if isinstance(self._job, Verify) and self._job.peers == origins:
            return self._job
        return Verify(origins, own.chained, self._drops) if now >= self._retry_at else None
