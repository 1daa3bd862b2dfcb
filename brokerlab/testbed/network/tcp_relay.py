"""A program that carries TCP connections from one network namespace into its own.

It inherits listening sockets that were opened elsewhere. A reset on one side is a reset on the
other, and so is a connection that cannot be made.
"""

import asyncio
import contextlib
import socket
import struct
import sys

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


async def _pump(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, 1 << 18):
        await loop.sock_sendall(sink, data)
    sink.shutdown(socket.SHUT_WR)


async def _carry(near: socket.socket, destination: tuple[str, int]) -> None:
    with near, socket.socket() as far:
        try:
            far.setblocking(False)
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().sock_connect(far, destination)
            async with asyncio.TaskGroup() as pumps:
                pumps.create_task(_pump(near, far))
                pumps.create_task(_pump(far, near))
        except* OSError:
            for end in (near, far):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


async def _accept(door: socket.socket, destination: tuple[str, int]) -> None:
    door.setblocking(False)
    async with asyncio.TaskGroup() as connections:
        while True:
            with contextlib.suppress(ConnectionAbortedError):
                near, _ = await asyncio.get_running_loop().sock_accept(door)
                connections.create_task(_carry(near, destination))


async def _serve(routes: list[str]) -> None:
    """Each route is `descriptor:address:port`."""
    async with asyncio.TaskGroup() as doors:
        for descriptor, address, port in (route.split(":") for route in routes):
            doors.create_task(_accept(socket.socket(fileno=int(descriptor)), (address, int(port))))


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1:]))
