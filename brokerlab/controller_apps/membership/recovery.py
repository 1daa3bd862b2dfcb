"""Serving again when no standby can simply take over.

The origins' own data has every confirmed message. A sole origin therefore just carries on with
what it holds, and several are merged into one. All other brokers then copy that one.
"""

import msgspec

from brokerlab.controller_apps.membership import joins
from brokerlab.controller_apps.membership.failover import Failover
from brokerlab.controller_apps.membership.roster import LISTENER_SILENT_S, Roster
from brokerlab.controller_apps.virtual_ip.probes import UNKNOWN
from brokerlab.formats.control import Holders, Join
from brokerlab.formats.events.controller import BrokerEvicted, BrokersAwaited

STANDBY_PATIENCE_S = 1.0
"""How long an origin that is back, and has lost nothing, waits for a standby to take over."""
RESTARTED_PATIENCE_S = 10.0
"""The same when the standby's copy is the better one."""
FRESH_STATUS_S = 0.5
RESERVE_S = 2.0
"""How long after its eviction a copy is still merged into an origin that restarts."""


def newest_on_disk(roster: Roster) -> Holders | None:
    """The newest record of holders that any listener has reported."""
    reported = (w.status.evidence.holders for w in roster.watches.values() if w.status)
    found = [holders for holders in reported if holders and holders.origins]
    return max(found, key=lambda holders: holders.epoch, default=None)


def learn_from_disks(roster: Roster) -> None:
    """Find the holders when no switch remembers them.

    Each member of the newest record may have a newer one, so all of them must be heard. Nothing
    shows that a standby was not bypassed meanwhile, so only the origins count as complete.
    """
    present = [name for name, record in roster.records.items() if not record.removed]
    statuses = {name: status for name in present if (status := roster.status(name))}
    members = {name for name, status in statuses.items() if status.evidence.is_member}
    unheard = set(present) - statuses.keys()
    if newest := newest_on_disk(roster):
        awaited = (newest.members - members) | (unheard if newest.unused else set())
        found = msgspec.structs.replace(newest, unused=False)
    elif members:  # they were run by a release that kept no record
        awaited = frozenset(unheard)
        found = Holders(epoch=0, origins=frozenset(members))
    else:  # only a listener that has never been a member shows that the cluster may be new
        has_waited = statuses and roster.now - roster.first_heard_at > LISTENER_SILENT_S
        if not unheard or has_waited:
            roster.holders = Holders(epoch=roster.next_epoch(), unused=True)
        return
    if awaited:
        _warn_of_wait(roster, awaited)
        return
    roster.holders = msgspec.structs.replace(found, epoch=roster.next_epoch())
    for name in roster.in_order(found.in_sync):
        roster.records[name].cause = "recovery"
        roster.out.emit(BrokerEvicted(name, "recovery"))


def forget_holders(roster: Roster, failover: Failover) -> None:
    """Stop serving, because what the switches remembered is older than what a disk does."""
    failover.nominate([])
    roster.evict_all("recovery")
    roster.unchain(roster.records)
    for record in roster.records.values():
        record.offered = False
    roster.holders = Holders(epoch=0)


def is_blocked_standby(roster: Roster, name: str) -> bool:
    """Whether only an obstacle keeps it from taking over, which no promotion would remove."""
    is_standby = roster.is_serving(name) and not roster.records[name].offered
    return is_standby and roster.is_complete(name) and bool(roster.obstacle(name))


def explain_blocked(roster: Roster, name: str) -> str:
    return f"{name} lacks nothing, and can take over once this is mended: {roster.obstacle(name)}"


def _warn_of_wait(roster: Roster, awaited: set[str] | frozenset[str]) -> None:
    for name in roster.records:
        if is_blocked_standby(roster, name):
            roster.warn_once(name, explain_blocked(roster, name))
        elif roster.status(name) and roster.well_for_s(name) > LISTENER_SILENT_S:
            text = (
                f"{name} is up but may have missed messages: clients are refused until "
                f"{' and '.join(sorted(awaited))} can be read, with a listener. Only if that host "
                f"is gone for good, run `brokerlab promote {name}`"
            )
            if roster.warn_once(name, text):
                roster.out.emit(BrokersAwaited(sorted(awaited)))


def is_readable(roster: Roster, name: str) -> bool:
    """Whether its listener can give a snapshot to a peer."""
    status = roster.status(name)
    return bool(
        status
        and status.process
        and status.evidence.is_member
        and not status.obstacle
        and roster.now - roster.watches[name].heard < FRESH_STATUS_S
        and roster.watches[name].trouble in (None, "lossy")
    )


def step(roster: Roster, failover: Failover) -> None:
    _release_reserves(roster, failover)
    _merge_reserves(roster, failover)
    origins = roster.in_order(failover.origins)
    if origins and all(roster.records[name].standing == "out" for name in origins):
        _postpone_merges(roster, origins)
        _recover(roster, failover)
    elif len(origins) == 1 and roster.is_serving(origins[0]):
        _keep_listener_following(roster, origins[0])


def _keep_listener_following(roster: Roster, name: str) -> None:
    """A sole origin's broker is right whatever its listener has missed, so it stays in place."""
    record, status = roster.records[name], roster.status(name)
    if status is None or roster.is_complete(name):
        return
    join = record.join
    if join is None or join.run != status.run or status.joined == join.epoch:
        roster.watches[name].stale_reason = status.reason
        roster.next_epoch()
        roster.order_join(name)


def _release_reserves(roster: Roster, failover: Failover) -> None:
    """One is of no use once it has restarted too, or the origins have outlived its eviction."""
    holders = roster.holders
    if not (reserves := holders.reserves - holders.origins):
        return
    are_well = all(roster.is_serving(o) and roster.is_complete(o) for o in failover.origins)
    spent = set(filter(roster.has_restarted, reserves))
    if are_well and not holders.origin_restarted:
        for name in roster.in_order(reserves):
            if roster.now - roster.watches[name].bypassed_at > RESERVE_S:
                spent.add(name)
    roster.keep_reserves(holders.reserves - spent)


def _merge_reserves(roster: Roster, failover: Failover) -> None:
    """Stop everything for a copy that turns up with messages that the origins may lack."""
    holders = roster.holders
    needed = holders.reserves - holders.origins if holders.origin_restarted else frozenset()
    found = [
        name
        for name in roster.records
        if name in needed or joins.has_unclaimed_messages(roster, name)
        if is_readable(roster, name)
    ]
    if found:
        failover.nominate([])
        roster.evict_all("recovery")
        roster.add_origins(found)
        roster.change_holders(unused=False)
        for record in roster.records.values():
            record.joined = 0


def _postpone_merges(roster: Roster, origins: list[str]) -> None:
    """A reserve is an origin only for the time of its merge, and is not waited for as one."""
    reserves = [name for name in origins if name in roster.holders.reserves]
    if others := [name for name in origins if name not in reserves]:
        roster.hand_over([name for name in reserves if not is_readable(roster, name)], others[0])


def _recover(roster: Roster, failover: Failover) -> None:
    origins, rise_s = failover.origins, roster.config.probes.rise

    def is_back(name: str) -> bool:
        record = roster.records[name]
        return not record.drained and roster.well_for_s(name) >= min(record.wait_s, rise_s)

    returned = list(filter(is_back, roster.in_order(origins)))
    is_unharmed = len(origins) == len(returned) == 1 and not roster.has_restarted(returned[0])
    standbys = [
        name
        for name, record in roster.records.items()
        if roster.is_complete(name) and not roster.obstacle(name) and not record.drained
        if roster.watches[name].trouble is None
        if not (is_unharmed and record.standing == "out")
    ]
    evicted = [name for name in standbys if not roster.is_serving(name) and is_back(name)]
    patience_s = STANDBY_PATIENCE_S if is_unharmed else RESTARTED_PATIENCE_S
    if evicted == standbys and (ready := list(filter(roster.has_applied, evicted))):
        failover.nominate([])
        roster.hand_over(origins, ready[0])
        roster.start_join(ready[0])
    elif standbys and failover.down_for_s < patience_s:
        return
    elif returned:
        watches, reserves = roster.watches, roster.holders.reserves
        best = min(returned, key=lambda name: (name in reserves, watches[name].blocked_at))
        _start_from_origins(roster, failover, best)
    elif not standbys:
        _warn_of_wait(roster, origins)


def _start_from_origins(roster: Roster, failover: Failover, name: str) -> None:
    origins, status = failover.origins, roster.status(name)
    unreadable = {origin for origin in origins if not is_readable(roster, origin)}
    has_lost_its_state = status is not None and not status.evidence.is_member
    if unreadable and (len(origins) > 1 or has_lost_its_state):
        _warn_of_wait(roster, unreadable)
        return
    standbys = _unrestarted_standbys(roster, origins)
    merged = origins - {name}
    if standbys and any(map(roster.has_restarted, origins)):
        unreadable = {standby for standby in standbys if not is_readable(roster, standby)}
        awaited = unreadable & roster.holders.in_sync
        if awaited and not (status and status.syncs_confirms):
            _warn_of_wait(roster, awaited)
            return
        if status is None:
            return
        merged |= standbys - unreadable
    if status and status.process:
        failover.nominate([])
        _start_merge(roster, name, merged)
    elif status is None and _needs_no_listener(roster, name):
        failover.nominate([])
        _serve_alone(roster, name)


def _unrestarted_standbys(roster: Roster, origins: frozenset[str]) -> frozenset[str]:
    others = (roster.holders.in_sync | roster.holders.reserves) - origins
    return frozenset(name for name in others if not roster.has_restarted(name))


def _needs_no_listener(roster: Roster, name: str) -> bool:
    """A host that was away may have rebooted, and its listener is given time to say so."""
    record = roster.records[name]
    waited = record.cause == "listener" or roster.well_for_s(name) > LISTENER_SILENT_S
    return record.offered and roster.watches[name].listener_lost and waited


def _start_merge(roster: Roster, name: str, merged: frozenset[str]) -> None:
    for other in roster.in_order(merged):
        if roster.records[other].standing != "out":
            roster.evict(other, "recovery")
    if standbys := merged - roster.holders.origins:
        roster.keep_reserves(roster.holders.reserves | standbys, origin_restarted=True)
        roster.add_origins(standbys)
    roster.start_join(name, None, roster.in_order(merged))


def _serve_alone(roster: Roster, name: str) -> None:
    """Make it the only holder. The standbys' copies are kept until its listener has spoken."""
    holders = roster.holders
    reserves = _unrestarted_standbys(roster, holders.origins)
    restarted = any(map(roster.has_restarted, holders.origins))
    roster.evict_all("recovery", spare=name)
    roster.unchain(set(roster.records) | holders.in_sync)
    for other in roster.in_order(holders.origins - {name}):
        roster.records[other].join = None
    roster.hand_over(holders.origins, name)
    roster.keep_reserves(reserves, origin_restarted=restarted)
    for other in roster.in_order(reserves & holders.in_sync):
        roster.watches[other].bypassed_at = roster.now
    roster.serve(name)


def follow(roster: Roster, name: str, join: Join) -> None:
    """Take an origin that is told to keep its own copy through its next step."""
    status, is_joining = roster.status(name), not roster.is_serving(name)
    if status and status.joined == join.epoch and status.copy_state == "in-sync":
        if is_joining:
            _serve_alone(roster, name)
        elif reason := roster.watches[name].stale_reason:
            roster.warn_once(name, f"{name} has the clients, so its copy stands, although {reason}")
        roster.keep_reserves(roster.holders.reserves, origin_restarted=roster.has_restarted(name))
        roster.finish_join(name)
    elif not is_joining:
        return
    elif status and status.joined == join.epoch:
        roster.evict(name, "stale")
    elif not all(_takes_part(roster, other) for other in join.merge):
        roster.evict(name, "donor")
    elif roster.obstacle(name) and not all(map(roster.obstacle, join.merge)):
        roster.evict(name, "blocked")
    elif roster.records[name].offered and not join.merge and _is_slow(roster, name):
        _serve_alone(roster, name)


def _is_slow(roster: Roster, name: str) -> bool:
    return roster.now - roster.watches[name].changed_at > LISTENER_SILENT_S


def _takes_part(roster: Roster, name: str) -> bool:
    join, status = roster.records[name].join, roster.status(name)
    if roster.watches[name].trouble not in (None, "lossy", UNKNOWN):
        return False
    if status is None:
        return not roster.watches[name].listener_lost
    if join is None or status.run != join.run:
        return False
    return status.joined != join.epoch or status.copy_state == "in-sync"


def promote(roster: Roster, name: str) -> None:
    """Serve from this copy and the origins that can be read, and give up on all others."""
    holders = roster.holders if roster.holders.epoch else newest_on_disk(roster) or roster.holders
    merged = [
        other
        for other in roster.in_order(holders.origins | holders.reserves)
        if other != name and is_readable(roster, other)
    ]
    kept = frozenset({name, *merged})
    roster.unchain(roster.records)
    for record in roster.records.values():
        record.offered = False
    overridden = (holders.members | holders.overridden | roster.records.keys()) - kept
    roster.holders = Holders(epoch=roster.next_epoch(), origins=kept, overridden=overridden)
    roster.start_join(name, None, merged)
