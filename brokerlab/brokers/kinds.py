"""The facts about a broker product that its clients and its proxy need."""

import contextlib
import socket
import ssl
from pathlib import Path
from typing import NamedTuple

from brokerlab.brokers.definitions import Login


class Kind(NamedTuple):
    title: str
    protocol: str
    port: int
    tls_port: int
    url_path: str
    library: str
    """What the built-in clients need."""
    config_file: str
    owned_settings: tuple[str, ...]
    """The keys of the config file, and families of keys, that a lab sets itself."""
    tls_settings: tuple[str, ...]
    """Those that it also sets with TLS."""
    own_keys: tuple[str, ...]
    """The keys of `cluster:` that no other kind has."""
    greeting: bytes
    answer: bytes
    """Found near the start of what a running broker replies to the greeting."""
    clusters: bool
    """Whether it can form a cluster of its own."""
    not_in_queue: tuple[str, ...] = ()
    has_alarms: bool = False
    """Whether it has a memory alarm, which blocks publishers."""
    has_exchanges: bool = False
    qos_levels: tuple[int, ...] = (1,)
    max_window: int = 1 << 62

    def objection(self, queue: str) -> str | None:
        """Why a built-in workload cannot use a queue of this name."""
        if found := [each for each in self.not_in_queue if each in queue]:
            return f"on {self.title} a queue is one plain topic, so it cannot hold `{found[0]}`"
        return None

    def client_port(self, tls: bool) -> int:
        return self.tls_port if tls else self.port

    def url(self, login: Login, address: str, *, tls: bool = False) -> str:
        scheme = f"{self.protocol}s" if tls else self.protocol
        account = f"{login.user}:{login.password}"
        return f"{scheme}://{account}@{address}:{self.client_port(tls)}{self.url_path}"

    def answers(self, address: str, timeout_s: float = 1, ca: Path | None = None) -> bool:
        """Whether a broker there starts a handshake, which its kernel alone cannot do.

        With `ca`, it is asked over TLS and must have a certificate that `ca` signed.
        """
        endpoint = address, self.client_port(ca is not None)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection(endpoint, timeout_s))
            if ca:
                tls = ssl.create_default_context(cafile=ca)
                connection = stack.enter_context(
                    tls.wrap_socket(connection, server_hostname=address)
                )
            connection.sendall(self.greeting)
            return self.answer in connection.recv(64)
        return False
