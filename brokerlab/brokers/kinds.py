"""What differs from one kind of broker to the next, for those who only talk to it."""

import socket
from typing import NamedTuple

from brokerlab.brokers import mosquitto, rabbitmq
from brokerlab.brokers.definitions import Login


class Kind(NamedTuple):
    title: str
    protocol: str
    port: int
    url_path: str
    library: str
    """What the built-in clients need."""
    config_file: str
    owned_settings: tuple[str, ...]
    own_keys: tuple[str, ...]
    """The keys of `cluster:` that no other kind has."""
    greeting: bytes
    answer: bytes
    """Found near the start of what a running broker replies to the greeting."""
    clusters: bool
    """Whether it can form a cluster of its own."""
    not_in_queue: tuple[str, ...] = ()
    max_qos: int = 1
    max_window: int = 1 << 62

    def objection(self, queue: str) -> str | None:
        """Why a built-in workload cannot use a queue of this name."""
        if found := [each for each in self.not_in_queue if each in queue]:
            return f"on {self.title} a queue is one plain topic, so it cannot hold `{found[0]}`"
        return None

    def url(self, login: Login, address: str) -> str:
        account = f"{login.user}:{login.password}"
        return f"{self.protocol}://{account}@{address}:{self.port}{self.url_path}"

    def answers(self, address: str, timeout_s: float = 1) -> bool:
        """Whether a broker there starts a handshake, which its kernel alone cannot do."""
        try:
            with socket.create_connection((address, self.port), timeout_s) as connection:
                connection.sendall(self.greeting)
                return self.answer in connection.recv(64)
        except OSError:
            return False


RABBITMQ = Kind(
    title="RabbitMQ",
    protocol="amqp",
    port=rabbitmq.PORT,
    url_path="/%2F",
    library="pika",
    config_file="rabbitmq.conf",
    owned_settings=rabbitmq.OWNED_SETTINGS,
    own_keys=("definitions", "rabbitmq", "plugins", "queue_type"),
    greeting=rabbitmq.GREETING,
    answer=rabbitmq.CONNECTION_START,
    clusters=True,
)
MOSQUITTO = Kind(
    title="Mosquitto",
    protocol="mqtt",
    port=mosquitto.PORT,
    url_path="",
    library="paho-mqtt",
    config_file="mosquitto.conf",
    owned_settings=mosquitto.OWNED_SETTINGS,
    own_keys=("password_file", "acl_file"),
    greeting=mosquitto.GREETING,
    answer=mosquitto.CONNACK,
    clusters=False,
    not_in_queue=("+", "#", "$"),
    max_qos=2,
    max_window=65_000,  # packet ids
)
KINDS = {"rabbitmq": RABBITMQ, "mosquitto": MOSQUITTO}
