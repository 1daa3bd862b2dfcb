"""Never takes back a broker that was evicted for the loss of its listener."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership import joins

is_rested = joins.is_rested
joins.is_rested = lambda roster, name: (
    roster.records[name].cause != "listener" and is_rested(roster, name)
)


class Planted(OSKenApp):
    pass
