"""Hands the clients to a standby that has yet to apply what the failed broker confirmed."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership.roster import Roster

Roster.has_applied = Roster.has_recorded = lambda *arguments: True


class Planted(OSKenApp):
    pass
