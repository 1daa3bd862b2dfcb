"""Faults that the first release had, or that would be easy to make, as changes to today's code."""

from msgspec.structs import replace

from brokerlab.controller_apps.health import Health
from brokerlab.controller_apps.membership import recovery
from brokerlab.controller_apps.membership.brokers import Membership
from brokerlab.controller_apps.membership.roster import Roster
from brokerlab.formats.control import Holders
from brokerlab.listeners.life_cycle import LifeCycle
from tests.simulation import faults
from tests.simulation.listener import Listener


def nothing_waits_for_the_copy(patch):
    patch.setattr(Health, "chain", lambda health: [])


def a_listener_that_says_in_sync_is_believed(patch):
    learn = recovery.learn_from_disks

    def believe_the_first(roster):
        for name in roster.records:
            if (status := roster.status(name)) and status.copy_state == "in-sync":
                others = frozenset(roster.records) - {name}
                epoch = roster.next_epoch()
                roster.holders = Holders(epoch=epoch, origins=frozenset([name]), overridden=others)
                return
        learn(roster)

    patch.setattr(recovery, "learn_from_disks", believe_the_first)


def the_last_one_evicted_is_the_truth(patch):
    recover = recovery._recover

    def elect_the_last(roster, failover):
        if not roster.having("serving"):
            last = max(roster.records, key=lambda name: roster.watches[name].changed_at)
            failover.nominate([])
            roster.hand_over(roster.holders.origins, last)
        recover(roster, failover)

    patch.setattr(recovery, "_recover", elect_the_last)


def the_last_copy_that_serves_stands(patch):
    copy_failure = Membership._copy_failure

    def spare_the_last(members, name):
        cause, roster = copy_failure(members, name), members._roster
        if cause in ("listener", "stale") and members.serving() == [name]:
            members._failover.nominate([])
            roster.hand_over(roster.holders.origins, name)
            roster.records[name].offered = True
            return None
        return cause

    patch.setattr(Membership, "_copy_failure", spare_the_last)


def a_blocked_standby_keeps_the_origin_out(patch):
    recover = recovery._recover

    def only_if_none_serves(roster, failover):
        if not roster.having("serving"):
            recover(roster, failover)

    patch.setattr(recovery, "_recover", only_if_none_serves)


def dropped_packets_are_not_counted(patch):
    observed = LifeCycle._observed
    patch.setattr(
        LifeCycle, "_observed", lambda life, seen, now: observed(life, seen._replace(drops=0), now)
    )


def a_restart_of_the_origin_is_overlooked(patch):
    patch.setattr(Roster, "has_restarted", lambda roster, name: False)


def evidence_is_not_synced(patch):
    store = Listener._store

    def keep_the_older_holders(listener, evidence):
        older = listener.host.evidence.holders
        store(listener, evidence)
        if older and older.origins and not older.unused:
            listener.host.evidence = replace(evidence, holders=older, origin_among=frozenset())

    patch.setattr(Listener, "_store", keep_the_older_holders)


FOUND_BY = {
    nothing_waits_for_the_copy: [faults.degrade, faults.link_down],
    a_listener_that_says_in_sync_is_believed: [faults.cut_off, faults.reboot_switch_machine],
    the_last_one_evicted_is_the_truth: [faults.power_off, faults.kill_broker],
    the_last_copy_that_serves_stands: [faults.kill_listener, faults.freeze_listener],
    a_blocked_standby_keeps_the_origin_out: [faults.alarm],
    dropped_packets_are_not_counted: [faults.overflow_capture, faults.link_down],
    a_restart_of_the_origin_is_overlooked: [faults.kill_broker, faults.link_down],
    evidence_is_not_synced: [faults.kill_broker, faults.power_cut],
}
"""The kinds of fault that show each one soonest. All kinds together take more schedules."""
