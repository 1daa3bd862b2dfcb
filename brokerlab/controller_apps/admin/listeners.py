"""The controller's end of its connections to the listeners: their statuses in, its views out."""

import asyncio
import contextlib
from collections.abc import Callable

from brokerlab.controller_apps.switch_connections import SwitchConnections
from brokerlab.formats import control
from brokerlab.formats.control import Clients, Status, View
from brokerlab.formats.events.controller import ControllerEvent, ControllerWarning


class Listeners:
    def __init__(
        self, switches: SwitchConnections, emit: Callable[[ControllerEvent], None]
    ) -> None:
        self._switches = switches
        self._emit = emit
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._outdated: set[str] = set()
        switches.tell_listeners = self._announce

    def _announce(self, message: View | Clients) -> None:
        line = control.encode(message)
        for writer in self._writers.values():
            if writer.transport.get_write_buffer_size() > control.MAX_MESSAGE_BYTES:
                writer.transport.abort()  # it reads nothing, and is told anew when it connects
            else:
                writer.write(line)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, ValueError, asyncio.CancelledError):
            try:
                while line := await reader.readline():
                    message = control.decode(line, Status)
                    if isinstance(message, Status):
                        self._reported(message, writer)
                    else:
                        self._handed_back(message)
            except control.OtherVersion as error:
                host = writer.get_extra_info("peername")[0]
                if host not in self._outdated:
                    self._outdated.add(host)
                    self._emit(ControllerWarning(f"the listener at {host} {error}"))
        writer.transport.abort()
        for name in [name for name, known in self._writers.items() if known is writer]:
            del self._writers[name]
            if self._switches.master and self._switches.master.cluster:
                self._switches.master.cluster.members.listener_left(name)
                self._switches.wake()

    def _handed_back(self, clients: Clients) -> None:
        switches = self._switches
        if switches.master and switches.master.cluster:
            switches.master.cluster.client_list.handed_back(clients, switches.now())
            switches.wake()

    def _reported(self, status: Status, writer: asyncio.StreamWriter) -> None:
        switches, known = self._switches, self._writers.get(status.broker)
        if writer.is_closing():
            return  # the listener has connected again, and this is what it said before
        if known is not writer:
            if known:
                known.transport.abort()
            self._writers[status.broker] = writer
            if switches.view:
                writer.write(control.encode(switches.view))
            if switches.clients:
                writer.write(control.encode(switches.clients))
        if switches.master and switches.master.cluster:
            switches.wake(decide=switches.master.cluster.reported(status, switches.now()))
