"""Leaves a standby serving when its copy is out of sync, so that it never catches up."""

from os_ken.base.app_manager import OSKenApp

from brokerlab.controller_apps.membership.brokers import Membership

copy_failure = Membership._copy_failure


def spare_a_standby(members, name):
    is_standby = name not in members._failover.origins
    return None if is_standby else copy_failure(members, name)


Membership._copy_failure = spare_a_standby


class Planted(OSKenApp):
    pass
