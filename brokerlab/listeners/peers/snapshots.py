"""The two ends of a snapshot's way from one listener to another."""

import asyncio
from collections.abc import AsyncIterator

from brokerlab.listeners.peers import messages
from brokerlab.listeners.peers.connection import PeerConnection

PARTS_IN_FLIGHT = 2
"""More would fill a busy receiver's TCP window, which the connection takes for silence."""


async def send(
    peer: PeerConnection, start: messages.SnapshotStart, parts: AsyncIterator[bytes]
) -> None:
    """Send the start with the first part, so that a donor that cannot read has wiped nothing."""
    sent = 0
    async for part in parts:
        if not sent:
            peer.post(start)
        await peer.send(messages.SnapshotPart(part))
        sent += 1
        if sent >= PARTS_IN_FLIGHT:
            await peer.expect(messages.Count)
        await asyncio.sleep(0)
    if not sent:
        peer.post(start)
    for _ in range(min(sent, PARTS_IN_FLIGHT - 1)):
        await peer.expect(messages.Count)


async def parts_from(peer: PeerConnection) -> AsyncIterator[bytes]:
    """The parts that follow a `SnapshotStart`. Raises OSError unless the donor ends them."""
    while not isinstance(message := await peer.receive(), messages.SnapshotEnd):
        if not isinstance(message, messages.SnapshotPart):
            raise ConnectionError(f"a peer sent {type(message).__name__} within a snapshot")
        peer.post(messages.Count(1))
        yield message.content
