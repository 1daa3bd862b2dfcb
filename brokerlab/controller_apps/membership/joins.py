"""Bringing a broker in beside those that serve.

It loads a donor's copy, or in an unused cluster keeps its own. Then it enters the chain, so that
it misses nothing more, and compares itself with the origins for what it missed before.
"""

from brokerlab.controller_apps.membership.roster import LISTENER_SILENT_S, Roster
from brokerlab.formats.control import Join, Status


def is_rested(roster: Roster, name: str) -> bool:
    """Whether an evicted broker has been well, and out, for long enough to return."""
    record, wait_s = roster.records[name], roster.records[name].wait_s
    if not roster.having("serving"):
        wait_s = min(wait_s, roster.config.probes.rise)
    out_for_s = roster.now - roster.watches[name].changed_at
    return not record.drained and min(roster.well_for_s(name), out_for_s) >= wait_s


def has_unclaimed_messages(roster: Roster, name: str) -> bool:
    """Whether by its own disk it had clients in a history that this controller does not know."""
    holders, status = roster.holders, roster.status(name)
    if status is None or name in holders.origins or name in holders.overridden:
        return False
    among = status.evidence.origin_among
    return bool(among) and holders.successors.get(name) not in among


def admit(roster: Roster, name: str) -> None:
    """Start an evicted broker's join, if its copy is not needed and a complete one is at hand."""
    holders, status = roster.holders, roster.status(name)
    if status is None or not is_rested(roster, name):
        return
    if not status.process:
        if roster.well_for_s(name) > LISTENER_SILENT_S:
            roster.warn_once(name, f"{name} answers, but its listener sees no broker on its `port`")
        return
    if name in holders.members or roster.records[name].chained:
        return
    is_needed = name in holders.reserves and holders.origin_restarted
    if is_needed or has_unclaimed_messages(roster, name):
        return
    donors = [
        other
        for other in roster.having("serving")
        if roster.is_complete(other) and roster.has_applied(other)
    ]
    if holders.unused and not (status.evidence.is_member and donors):
        roster.keep_reserves(holders.reserves - {name})
        roster.start_join(name)
    elif donors and all(map(roster.is_serving, holders.origins)):
        donor = min(donors, key=lambda one: (not roster.keeps_up(one), roster.watches[one].clients))
        roster.keep_reserves(holders.reserves - {name})
        roster.start_join(name, donor)


def follow(roster: Roster, name: str, join: Join) -> None:
    """Take a joiner that is no origin through its next step."""
    record, status, holders = roster.records[name], roster.status(name), roster.holders
    if _has_lost_its_source(roster, join):
        roster.evict(name, "donor")
    elif status is None or status.joined != join.epoch:
        return
    elif status.copy_state != "in-sync":
        roster.evict(name, "stale")
    elif holders.unused and (status.had_messages or not roster.having("serving")):
        _found(roster, name, status)
    elif not roster.having("serving"):
        roster.evict(name, "donor")
    elif not record.chained:
        record.chained = roster.epoch + 1
        roster.change_holders(in_sync=holders.in_sync | {name})
    elif status.verified == record.chained and _is_known_to_all(roster, name):
        roster.finish_join(name)
        roster.serve(name)
    elif roster.now - roster.watches[name].changed_at > LISTENER_SILENT_S:
        _evict_laggards(roster, name)


def _has_lost_its_source(roster: Roster, join: Join) -> bool:
    """A failover during a join is not replayed: the join starts again."""
    if join.donor and not roster.is_serving(join.donor):
        return True
    return any(record.ended > join.epoch for record in roster.records.values())


def _found(roster: Roster, name: str, status: Status) -> None:
    """Make it the cluster's first origin. Messages that it brings with it win over none."""
    if status.had_messages:
        roster.evict_all("recovery", spare=name)
    roster.unchain(roster.having("out"))
    roster.hand_over(roster.holders.origins, name)
    roster.change_holders(unused=not status.had_messages)
    roster.finish_join(name)
    roster.serve(name)


def _laggards(roster: Roster, name: str) -> list[str]:
    """Those that have yet to end the joiner's old connections, and would end its new ones too."""
    ended = roster.records[name].ended
    statuses = {other: roster.status(other) for other in roster.having("serving")}
    return [other for other, status in statuses.items() if status and status.applied < ended]


def _is_known_to_all(roster: Roster, name: str) -> bool:
    """Whether the origins' disks name it, so that no later recovery can overlook it."""
    chained, origins = roster.records[name].chained, roster.holders.origins
    is_recorded = all(roster.has_recorded(origin, chained) for origin in origins)
    return is_recorded and not _laggards(roster, name)


def _evict_laggards(roster: Roster, name: str) -> None:
    for other in _laggards(roster, name):
        if not roster.keeps_up(other) and other not in roster.holders.origins:
            roster.evict(other, "blocked")
