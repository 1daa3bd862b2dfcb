"""Whether a process has noticed the end of a connection, on real sockets."""

import os
import select
import socket
import subprocess

import pytest

from brokerlab.scenarios.tap.tls_relay import reset
from brokerlab.scenarios.workloads.unnoticed_breaks import local_addresses
from brokerlab.testing.remote import RemoteLab


@pytest.mark.parametrize("is_reset", [True, False])
def test_a_break_is_unnoticed_until_the_program_deals_with_it(is_reset):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as program:
        port = server.getsockname()[1]
        program.connect(server.getsockname())
        with server.accept()[0] as broker:
            assert not local_addresses([os.getpid()], port)
            if is_reset:
                reset(broker)
        select.select([program], [], [], 30)
        assert local_addresses([os.getpid()], port) == {"127.0.0.1"}
        assert not local_addresses([os.getpid()], port + 1)
        assert os.get_blocking(program.fileno())
        if is_reset:
            with pytest.raises(ConnectionResetError):
                program.recv(1)
        else:
            program.close()
        assert not local_addresses([os.getpid()], port)


def test_the_fixture_tells_the_lab_of_a_break_that_the_test_has_not_noticed(tmp_path):
    lab, told = RemoteLab(tmp_path, tmp_path, None, {}), []
    lab._ask = lambda command, expect, is_unaware: told.append(is_unaware) or {}
    with (
        socket.create_server(("127.0.0.1", 0)) as relay,
        socket.create_connection(relay.getsockname()) as consumer,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as lab._child,
    ):
        lab.url, lab.broker_urls = f"amqp://127.0.0.1:{relay.getsockname()[1]}", {}
        lab.verdict()
        with relay.accept()[0] as near:
            reset(near)
        select.select([consumer], [], [], 30)
        lab.verdict()
    assert told == [False, True]
