"""Evicts a broker whose carrier drops or whose program ends, but not one that falls silent."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership.brokers import Membership

observe = Membership._observe


def overlook_silence(members, name, trouble, clients):
    observe(members, name, None if trouble == "silent" else trouble, clients)


Membership._observe = overlook_silence


class Planted(OSKenApp):
    pass
