"""Stands in for a broker: says its name on each of its ports, then echoes."""

import asyncio
import sys


class Greeter(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        transport.write(sys.argv[1].encode())

    def data_received(self, data):
        self.transport.write(data)


async def main():
    loop = asyncio.get_running_loop()
    for port in sys.argv[2:]:
        await loop.create_server(Greeter, "0.0.0.0", int(port), backlog=4096)
    await loop.create_future()


asyncio.run(main())
