"""Goes on waiting for a join whose listener has died, though its next run knows of no join."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership.brokers import Membership

failure = Membership._failure


def spare_a_joiner(members, name):
    cause = failure(members, name)
    return None if (cause, members.records[name].standing) == ("listener", "joining") else cause


Membership._failure = spare_a_joiner


class Planted(OSKenApp):
    pass
