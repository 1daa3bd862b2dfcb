import asyncio
import os
import pickle
import socket

import pytest

from brokerlab.listeners.peers import messages
from brokerlab.listeners.peers.connection import PeerConnection
from brokerlab.protocols.tcp import Gap, StreamPosition


def received(send):
    """What a listener makes of what `send` writes to its connection."""

    async def exchange():
        with socket.create_server(("127.0.0.1", 0)) as server:
            reader, writer = await asyncio.open_connection(*server.getsockname())
            far = PeerConnection(*await asyncio.open_connection(sock=server.accept()[0]))
        send(PeerConnection(reader, writer), writer)
        try:
            return await far.receive()
        finally:
            writer.close()
            far.close()

    return asyncio.run(exchange())


def test_a_message_arrives_with_its_types_and_its_long_stream_ids():
    positions = [StreamPosition(2**80 - 1, 2**32 - 1, -1, False)]
    request = messages.RepairRequest(Gap(2**48 - 1, 1, 7), messages.pack_positions(positions), 0.1)
    got = received(lambda peer, _: peer.post(request))
    assert got == request
    assert messages.unpack_positions(got.positions) == positions


@pytest.mark.parametrize(
    ("version", "complaint"), [(1, "another release"), (messages.VERSION, "unreadable")]
)
def test_a_pickle_is_refused(version, complaint):
    data = pickle.dumps(os.getcwd)
    with pytest.raises(ConnectionError, match=complaint):
        received(lambda _, raw: raw.write(version.to_bytes(2) + len(data).to_bytes(6) + data))
