"""What faults need of connections through the virtual IP.

A broker sees all its clients at the virtual IP, and a client sees only that too. Only the broker's
switch knows both ends of a connection, so that is where they are looked up, and cut.
"""

import itertools
import re
from collections.abc import Collection
from ipaddress import IPv4Address

from brokerlab.controller_apps.virtual_ip.pipeline import TO_BROKER, TO_CLIENT
from brokerlab.testbed.components.controllers import VirtualIp
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Undo
from brokerlab.testbed.host.sockets import Endpoint

_COOKIE = 0xB1AF << 48
_PRIORITIES = range(1000, 60_000)
"""Each partition has its own, since a rule would replace an equal one of another partition."""
_LOAD = re.compile(r"(?:load|set_field):(\w+)(?:/\w+)?->(?:NXM_NX_)?reg(\d)", re.IGNORECASE)
_numbers = itertools.count()


def separate(context: Context, near: Collection[str], far: Collection[str]) -> Undo:
    """Drop the packets between each broker on one side and its clients on the other."""
    topology, ovs, number = context.topology, context.network.ovs, next(_numbers)
    pairs = [*itertools.product(near, far), *itertools.product(far, near)]
    rules: dict[str, list[str]] = {}
    for frontend, (client, broker) in itertools.product(context.components_of(VirtualIp), pairs):
        if topology.role(broker) != "broker":
            continue
        link, address = topology.uplink(broker), IPv4Address(topology.address(client))
        drop = f"table={frontend.tables.rewrite},priority={_PRIORITIES[number % len(_PRIORITIES)]}"
        rules.setdefault(link.far.node, []).extend(
            f"{drop},tcp,{match},actions=drop"
            for match in (
                f"reg0={TO_BROKER},nw_src={address},dl_dst={link.near.mac}",
                f"reg0={TO_CLIENT},nw_src={topology.address(broker)},reg2={int(address)}",
            )
        )

    def pin(is_on: bool) -> None:
        for switch, own in rules.items():
            ovs.pin(switch, _COOKIE | number, own if is_on else ())
        if rules:
            ovs.purge_cache()

    pin(True)
    return lambda: pin(False)


def broker_ends(context: Context) -> dict[Endpoint, tuple[Endpoint, Endpoint]]:
    """For each client's end of a connection, the local end and the peer that its broker sees."""
    topology, ovs, found = context.topology, context.network.ovs, {}
    switches = {topology.uplink(broker).far.node for broker in topology.brokers} - ovs.removed
    for frontend, switch in itertools.product(context.components_of(VirtualIp), switches):
        for rule in ovs.ofctl("dump-flows", switch, f"table={frontend.tables.lookup}").splitlines():
            loads = {int(register): int(value, 0) for value, register in _LOAD.findall(rule)}
            if loads.get(0) == TO_CLIENT:
                match = dict(re.findall(r"(\w+)=([\d.]+)", rule))
                local = match["nw_src"], int(match["tp_src"])
                peer = frontend.address, int(match["tp_dst"])
                found[str(IPv4Address(loads[2])), loads[1]] = local, peer
    return found
