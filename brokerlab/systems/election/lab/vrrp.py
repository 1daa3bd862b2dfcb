"""Runs keepalived on a field's gateways, for `profile: keepalived`."""

import os
from pathlib import Path

from brokerlab.controller_apps.handover.ports import READINGS_PORT
from brokerlab.systems.election.agents import addresses
from brokerlab.systems.election.lab.radio_rules import RADIO_TABLE
from brokerlab.testbed.host import requirements
from brokerlab.testbed.lab import Lab
from brokerlab.topologies.sensor_field import SWITCH

_COOKIE = 0xB1AE << 48

# Priorities are as high as they go, since a backup waits the longer the lower its own is. With
# `nopreempt`, a gateway that returns causes no second interruption.
_CONFIG = """\
global_defs {{
    vrrp_version 3
    vrrp_priority -10
    notify_fifo {notices}
}}
vrrp_instance field {{
    state BACKUP
    nopreempt
    interface {interface}
    virtual_router_id 1
    priority {priority}
    advert_int {heartbeat_s:.2f}
    virtual_ipaddress {{
        {address}/32
    }}
}}
"""


class Vrrp:
    """keepalived on every gateway. Making one sets up its rules, and its pipes to the agents."""

    def __init__(self, lab: Lab, orders_file: Path) -> None:
        requirements.demand(requirements.VRRP)
        self._lab = lab
        self._notices = {name: f"{orders_file}.{name}" for name in lab.topology.named("gateway")}
        for path in self._notices.values():
            os.mkfifo(path)
        # An ordinary learning switch carries all that concerns the address; no controller does.
        address = addresses.VRRP_ADDRESS
        plain = f"arp,arp_spa={address}", f"arp,arp_tpa={address}", f"ip,nw_dst={address}"
        rules = [f"priority=60002,{match},actions=NORMAL" for match in (*plain, "ip,nw_proto=112")]
        rules += [f"priority=60002,udp,tp_src={READINGS_PORT},actions=goto_table:{RADIO_TABLE}"]
        lab.network.ovs.pin(SWITCH, _COOKIE, rules)

    def start(self, heartbeat_s: float) -> None:
        lab = self._lab
        for rank, (gateway, notices) in enumerate(self._notices.items()):
            config = lab.private / f"keepalived-{gateway}.conf"
            config.write_text(
                _CONFIG.format(
                    notices=notices,
                    interface=lab.topology.uplink(gateway).near.interface,
                    priority=254 - rank,
                    heartbeat_s=heartbeat_s,
                    address=addresses.VRRP_ADDRESS,
                )
            )
            argv = ["keepalived", "--vrrp", "--dont-fork", "--log-console", "--no-syslog"]
            argv += [f"--use-file={config}", f"--pid={config}.pid", f"--vrrp_pid={config}.vrrp"]
            process = lab.start(gateway, argv, name=f"keepalived-{gateway}", essential=True)
            lab.context.processes[gateway].append(process)
