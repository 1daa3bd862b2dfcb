import io
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokerlab.controller_apps.admin.requests import Request
from brokerlab.formats import channel
from brokerlab.formats.errors import BadInput


@pytest.fixture
def pem(tmp_path):
    channel.create_credentials(tmp_path / "cluster.pem")
    return tmp_path / "cluster.pem"


def heard_by_server(server_pem, client_context):
    near, far = socket.socketpair()

    def accept():
        context = channel.tls_context(server_pem, server=True)
        with context.wrap_socket(far, server_side=True) as link, link.makefile("rb") as stream:
            return next(channel.receive(stream, Request))

    with ThreadPoolExecutor() as pool:
        heard = pool.submit(accept)
        with client_context.wrap_socket(near) as link:
            link.sendall(channel.encode(Request(command="drain", broker="b1")))
            return heard.result()


def test_holders_of_one_file_hear_each_other(pem):
    assert heard_by_server(pem, channel.tls_context(pem, server=False)).broker == "b1"


def test_a_member_of_another_cluster_is_refused(pem, tmp_path):
    channel.create_credentials(tmp_path / "other.pem")
    stranger = channel.tls_context(tmp_path / "other.pem", server=False)
    stranger.verify_mode = ssl.CERT_NONE
    with pytest.raises(OSError):
        heard_by_server(pem, stranger)


def test_credentials_are_private_and_never_overwritten(pem):
    assert pem.stat().st_mode & 0o777 == 0o600
    with pytest.raises(BadInput, match="exists"):
        channel.create_credentials(pem)
    pem.chmod(0o644)
    with pytest.raises(BadInput, match="chmod 600"):
        channel.tls_context(pem, server=True)


def test_a_file_that_is_no_pem_is_refused_by_name(pem):
    pem.write_text("hello")
    with pytest.raises(BadInput, match=r"cluster\.pem: not a PEM"):
        channel.tls_context(pem, server=True)


def test_an_endless_message_is_refused():
    with pytest.raises(ValueError):
        next(channel.receive(io.BytesIO(b" " * 100_000), Request))
