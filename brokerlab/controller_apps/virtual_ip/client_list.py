"""The list of clients that listeners keep for the next master.

Only the switches' rules say who the clients are, and only the master knows whom it is resetting.
Once both are gone, a client that merely waits would wait for ever. So a listener hands its list
back to a new master, which resets those of them that it has found no connection for. Asking one
that has closed, or whose rules are in a switch that has yet to connect, does no harm.
"""

from brokerlab.controller_apps.virtual_ip.connections import Connections
from brokerlab.formats.control import Clients

PAUSE_S = 0.1
PAUSE_PER_CLIENT_S = 0.0005
"""The whole list is sent each time, so a long one is sent less often."""


class ClientList:
    def __init__(self, connections: Connections, master: int) -> None:
        self._connections = connections
        self._master = master
        self._due = float("-inf")
        self._made_for: object = None
        self.latest: Clients | None = None
        """A new object whenever listeners are to be sent it."""

    def refresh(self, now: float) -> None:
        """A connection that came and went calls for a list too, so that listeners forget it."""
        if now < self._due:
            return
        current = Clients(master=self._master, clients=self._connections.clients())
        if (state := (current, self._connections.added)) != self._made_for:
            self.latest, self._made_for = current, state
        self._due = now + PAUSE_S + PAUSE_PER_CLIENT_S * len(current.clients)

    def ask_back(self) -> None:
        """A switch that connects may have placed clients meanwhile, and then lost its rules."""
        self._master += 1

    def handed_back(self, earlier: Clients, now: float) -> None:
        self._connections.reset_unknown(earlier.clients, now)
        self._made_for = None
