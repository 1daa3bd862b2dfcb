"""Does not wait for a missing origin: whichever broker is up is promoted."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership import recovery


def promote_any(roster, awaited):
    for name in roster.records:
        is_up = roster.status(name) and roster.well_for_s(name) > 0
        if is_up and not roster.having("serving", "joining"):
            recovery.promote(roster, name)


recovery._warn_of_wait = promote_any


class Planted(OSKenApp):
    pass
