"""Which MAC address each neighbour has, so that connections follow one that changes it.

A connection's rules hold the MAC address that its SYN came from: the client's own, or a router's.
An ARP packet that gives a known IP address a new one moves those connections.
"""

from collections.abc import Mapping

from brokerlab.controller_apps.fabric.switching import MAX_HOSTS
from brokerlab.controller_apps.virtual_ip.connections import Connections

MAX_ROUTERS = 256


class NextHops:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._macs: dict[str, str] = {}
        self.routers: dict[str, str] = {}
        """The neighbours through which clients have come. A new master reads them in a note."""

    def recall(self, routers: Mapping[str, str]) -> None:
        self._macs = {**routers, **self._macs}
        self.routers = {address: self._macs[address] for address in (*routers, *self.routers)}

    def client_came(self, address: str, mac: str) -> None:
        if self._macs.get(address) == mac or mac in self.routers.values():
            return
        found = {neighbour: mac for neighbour, known in self._macs.items() if known == mac}
        self.routers = dict([*self.routers.items(), *found.items()][-MAX_ROUTERS:])

    def announced(self, address: str, mac: str) -> None:
        """The sender of an ARP packet."""
        before = self._macs.get(address)
        if before == mac or address == "0.0.0.0":
            return
        if before is None and len(self._macs) >= MAX_HOSTS:
            del self._macs[next(iter(self._macs))]
        self._macs[address] = mac
        if address in self.routers:
            self.routers = self.routers | {address: mac}
        for known in self._connections:
            client = known.client
            routed = client.mac == before and self._macs.get(client.ip) != before
            if routed or (client.ip == address and client.mac != mac):
                self._connections.move(known, mac)
            elif client.mac == mac:
                self.client_came(client.ip, mac)
