"""Whether a process has noticed the end of a connection, on real sockets."""

import os
import select
import socket

import pytest

from brokerlab.scenarios.tap.tls_relay import reset
from brokerlab.scenarios.workloads.unnoticed_breaks import local_addresses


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
