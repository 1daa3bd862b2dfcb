"""The tap of a host in a lab with TLS. The lab holds the keys, so it opens each connection."""

import asyncio
import contextlib
import resource
import signal
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from brokerlab.protocols.tcp import UNTAPPED_MARK
from brokerlab.scenarios.tap.client_identity import Parting
from brokerlab.scenarios.tap.link import Link, Reader, TappedHost
from brokerlab.scenarios.tap.plan import TapPlan
from brokerlab.scenarios.tap.tls_diversion import Diversion, Syn
from brokerlab.scenarios.tap.tls_relay import Relay, reset

_POLL_S = 0.05
_LAST_WORDS_S = 1.0
"""How long the connections of programs that have just ended get to close."""


class TlsConnections:
    """Relays the host's connections to the plan's servers, and hands their plain bytes on."""

    def __init__(
        self, host: TappedHost, plan: TapPlan, make_reader: Callable[[Link], Reader]
    ) -> None:
        assert plan.tls
        self._host, self._plan, self._make_reader = host, plan, make_reader
        self._as_client = ssl.create_default_context(cafile=plan.tls.ca)
        self._as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._as_server.load_cert_chain(plan.tls.certificate, plan.tls.key)
        self._diversion = Diversion(plan.interface, plan.address, plan.servers, plan.port)
        self._connections: dict[tuple[str, int, int], asyncio.Task[None]] = {}
        self._connecting: dict[asyncio.Timeout, int] = {}
        """The timer of each connection that is not yet relayed, and its program's port."""
        self._admitted: dict[tuple[str, int], tuple[Syn, asyncio.Future[socket.socket]]] = {}

    async def serve(self, ready: Callable[[], None], flush: Callable[[], None]) -> None:
        """Run until SIGTERM, which must be blocked."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._report)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
        with self._diversion as diversion:
            async with asyncio.TaskGroup() as self._tasks:
                loop.add_reader(diversion.raw, self._take_syns)
                for listener in diversion.listeners:
                    loop.add_reader(listener, self._accept)
                ready()
                while signal.SIGTERM not in signal.sigpending():
                    waiting = dict(self._connecting)
                    await asyncio.sleep(_POLL_S)
                    self._drop_abandoned(waiting)
                    flush()
                loop.remove_reader(diversion.raw)
                if self._connections:
                    await asyncio.wait(self._connections.values(), timeout=_LAST_WORDS_S)
                for task in self._connections.values():
                    task.cancel()

    def _report(self, loop: asyncio.AbstractEventLoop, failure: dict[str, Any]) -> None:
        """asyncio would only drop the connection and carry on."""
        loop.default_exception_handler(failure)
        self._host.doubt(f"the tap failed on a connection. See logs/{self._plan.name}.log")

    def _take_syns(self) -> None:
        for syn in self._diversion.syns():
            if (key := syn[:3]) not in self._connections:
                self._connections[key] = self._tasks.create_task(self._carry(syn))
            elif (admitted := self._admitted.get(syn[:2])) and admitted[0].seq == syn.seq:
                self._diversion.admit(syn)  # The kernel dropped the first.

    def _accept(self) -> None:
        for server, port, program in self._diversion.accepted():
            _, waiting = self._admitted.pop((server, port), (None, None))
            if waiting and not waiting.done():
                waiting.set_result(program)
            else:
                reset(program)
                program.close()

    def _drop_abandoned(self, waiting: dict[asyncio.Timeout, int]) -> None:
        """A program that gives up a connect sends no packet to say so."""
        if timers := waiting.keys() & self._connecting.keys():
            ports = self._diversion.ports_in_use()
            for timer in timers:
                if waiting[timer] not in ports and not timer.expired():
                    timer.reschedule(0)

    async def _carry(self, syn: Syn) -> None:
        bypassed = self._plan.servers[syn.server]
        link = Link(self._host, time.monotonic_ns(), "", self._make_reader, bypassed)
        broker = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        broker.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, UNTAPPED_MARK)
        try:
            async with self._while_wanted(syn):
                await asyncio.get_running_loop().sock_connect(broker, (syn.server, self._plan.port))
            link.server = "{}:{}".format(*broker.getsockname())
            program = await self._admit(syn)
        except OSError as error:
            self._diversion.refuse(syn, error)
            reset(broker)
            broker.close()
            if not isinstance(error, TimeoutError):
                link.end(time.monotonic_ns(), Parting.BROKEN)
        else:
            relay = Relay(link, (program, self._as_server), (broker, self._as_client), syn.server)
            await relay.run()
        finally:
            link.end(time.monotonic_ns(), Parting.HUNG_UP)
            del self._connections[syn[:3]]

    @contextlib.asynccontextmanager
    async def _while_wanted(self, syn: Syn) -> AsyncIterator[None]:
        """Raises TimeoutError once the program's socket is gone. A busy tap is only slow."""
        async with asyncio.timeout(None) as timer:
            self._connecting[timer] = syn.port
            try:
                yield
            finally:
                del self._connecting[timer]

    async def _admit(self, syn: Syn) -> socket.socket:
        accepted = asyncio.Future[socket.socket]()
        if (earlier := self._admitted.get(syn[:2])) and not earlier[1].done():
            earlier[1].set_exception(TimeoutError())  # Its port has gone to another socket.
        self._admitted[syn[:2]] = syn, accepted
        try:
            self._diversion.admit(syn)
            self._accept()  # On the loopback, the handshake is nearly always over by now.
            if not accepted.done():
                async with self._while_wanted(syn):
                    await accepted
            return accepted.result()
        finally:
            if self._admitted.get(syn[:2]) == (syn, accepted):
                del self._admitted[syn[:2]]
