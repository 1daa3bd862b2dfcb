"""The kernel's rule that sends the chain's frames back to the switch.

A packet socket sees a frame before this rule does, so whatever is sent back has been captured, or
counted as dropped. Clients depend on the rule for as long as this broker is in the chain, which
is why it outlives the listener.
"""

from contextlib import AbstractContextManager

import psutil

from brokerlab.formats.errors import CannotRun
from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture import kernel_table
from brokerlab.protocols.chain import PREFIX


def installed(config: ListenerConfig) -> AbstractContextManager[None]:
    """Install the rule, and keep it installed."""
    interface = config.interface
    table = f"netdev brokerlab_chain_{interface.encode().hex()}"
    return kernel_table.kept(table, lambda: _rules(interface))


def _rules(interface: str) -> str:
    addresses = psutil.net_if_addrs().get(interface, ())
    mac = next((each.address for each in addresses if each.family == psutil.AF_LINK), None)
    if mac is None:
        raise CannotRun(f"there is no Ethernet interface {interface}")
    tagged = f"ether daddr {mac} @ll,48,{8 * len(PREFIX)} 0x{PREFIX.hex()}"
    swap = f"ether daddr set ether saddr ether saddr set {mac}"
    return f"""
        chain send_back {{
            type filter hook ingress device "{interface}" priority -500
            {tagged} {swap} fwd to "{interface}"
        }}"""
