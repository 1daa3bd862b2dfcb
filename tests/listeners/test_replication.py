"""What a listener does when the code for a protocol fails, or packets are missing."""

import asyncio
import time
from unittest import mock

import pytest

from brokerlab.formats.listener_config import ListenerConfig
from brokerlab.listeners.capture.feed import Checkpoint
from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.listeners.peers.client import PeerClient
from brokerlab.listeners.replica import Replica
from brokerlab.listeners.replication import Owner, Replication
from brokerlab.protocols.tcp import BROKER, CLIENT, Reassembler
from tests.protocols.traffic import PORT, Connection, Transcript

LOCAL, REMOTE = "10.0.0.1", "10.0.0.2"


@pytest.fixture
def config(tmp_path):
    brokers = {
        f"b{number}": {"address": address, "listener": f"{address}:6656"}
        for number, address in enumerate((LOCAL, REMOTE), 1)
    }
    return ListenerConfig(
        broker="b1",
        brokers=brokers,
        virtual_ip="10.0.0.100",
        interface="eth0",
        controllers=["127.0.0.1:6654"],
        credentials="unused",
        login={"user": "listener", "password": "unused"},
        state=tmp_path,
    )


@pytest.fixture
def parts(config):
    replica = mock.create_autospec(Replica, instance=True)
    replica.operations.return_value = [], 0
    owner = Owner(*(mock.Mock() for _ in Owner._fields))
    return Replication(config, lambda context: replica, owner), replica, owner


@pytest.mark.parametrize(("origin", "is_incomplete"), [(REMOTE, True), (LOCAL, False)])
def test_an_exception_in_a_decoder_resets_that_connection_alone(parts, origin, is_incomplete):
    replication, replica, owner = parts
    read = []

    def decode(stream, side, data):
        if data == b"odd":
            raise KeyError("a password")
        read.append(data)

    replica.received.side_effect = decode
    odd, plain = Connection(2000, broker=origin), Connection(2001, broker=origin)
    packets = [*odd.handshake(), *plain.handshake(), odd.send(CLIENT, b"odd")]
    packets += plain.send(CLIENT, b"plain"), odd.send(CLIENT, b"rest")

    async def follow():
        replication.put(packets)
        await replication.catch_up()

    asyncio.run(follow())
    assert read == [b"plain"]
    [((stream, reason), _)] = owner.reset.call_args_list
    assert (stream >> 32 & 0xFFFF, reason) == (2000, "a fault in the listener (KeyError)")
    assert owner.broken.called == is_incomplete


def test_an_exception_in_replay_makes_the_copy_incomplete(parts):
    replication, replica, owner = parts
    replica.apply.side_effect = ValueError

    async def replay():
        await replication.adopt()
        replica.operations.return_value = ["publish"], 1
        await replication.fail_over(set())
        replication.close()

    asyncio.run(replay())
    owner.broken.assert_called_with("a fault in the listener (ValueError)")


@pytest.mark.parametrize(("side", "is_incomplete"), [(BROKER, False), (CLIENT, True)])
def test_bytes_that_the_chain_kept_from_the_client_are_not_missed(parts, side, is_incomplete):
    replication, _, owner = parts
    owner.fetch.side_effect = mock.AsyncMock(return_value=None)
    connection, origin = Connection(2000, broker=REMOTE), Reassembler(PORT, Transcript())
    handshake = connection.handshake()
    for packet in (*handshake, connection.send(side, b"seen by the origin alone")):
        origin.feed(packet)

    async def follow():
        replication.put(list(handshake))
        replication.check(Checkpoint(origin.positions()), lambda: None)
        await replication.catch_up()

    asyncio.run(follow())
    assert owner.fetch.called
    assert (owner.broken.called, not replication.streams.live) == (is_incomplete, is_incomplete)


def test_a_second_snapshot_takes_its_position_only_after_the_first_is_read(parts):
    replication, replica, _ = parts
    steps = []

    async def read():
        await asyncio.sleep(0.01)
        steps.append("read")

    def snapshot():
        steps.append("position")
        return mock.Mock(read=read, parts=mock.MagicMock())

    async def donate_twice():
        await asyncio.gather(*(replication.donate(mock.Mock()) for _ in range(2)))

    replica.snapshot.side_effect = snapshot
    asyncio.run(donate_twice())
    assert steps == ["position", "read"] * 2


def test_a_repair_brings_back_no_connection_from_before_the_join(config):
    old, new, began = Connection(2000), Connection(2001), time.monotonic() - 1
    buffer = RepairBuffer(PORT, 1 << 20)
    buffer.add([*old.handshake(), old.send(CLIENT, b"applied long ago")], began - 1)
    missed = [*new.handshake(), new.send(CLIENT, b"missed")]
    buffer.add(missed, began + 0.5)
    ahead = Reassembler(PORT, Transcript())
    for packet in missed:
        ahead.feed(packet)
    gap = Reassembler(PORT, Transcript()).check(*ahead.positions())
    fetching = PeerClient(config, None, buffer).fetch(gap, [], 4, 0, began, list)
    assert asyncio.run(fetching) == missed[:2]
