"""Authenticated, encrypted channels between the parts of one cluster.

Every controller and listener holds the same PEM file: one private key and its self-signed
certificate. Each end of a TLS connection trusts that certificate alone, so holding the file is
what makes a process a member. Control messages travel as one JSON object a line.
"""

import ipaddress
import os
import ssl
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, PlainSerializer, ValidationInfo

from brokerlab.formats.errors import BadInput, CannotRun

MAX_MESSAGE_BYTES = 1 << 16

M = TypeVar("M", bound=BaseModel)


class Endpoint(NamedTuple):
    """An IPv4 address and a TCP port, as sockets take them."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _endpoint(value: object) -> Endpoint:
    host, _, port = str(value).strip().rpartition(":")
    try:
        if 0 < int(port) < 65536:
            return Endpoint(str(ipaddress.IPv4Address(host)), int(port))
    except ValueError:
        pass
    raise ValueError(f"{value!r} is not an address and a port; write it like 10.0.0.1:6654")


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "")) / path.expanduser()


Address = Annotated[Endpoint, BeforeValidator(_endpoint), PlainSerializer(str)]
"""A config field written `host:port`."""

ConfigPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A config field that names a file or folder; a relative one starts at the config's folder."""


def create_credentials(path: Path) -> None:
    """Write a new cluster's PEM file, readable by its owner alone. Never overwrites one."""
    command = [
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", "/CN=brokerlab cluster", "-days", "36500", "-keyout", "-"),
    ]
    try:
        pem = subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise CannotRun("openssl is not installed; run `apt-get install openssl`") from None
    except subprocess.CalledProcessError as error:
        raise CannotRun(f"openssl failed: {error.stderr.decode().strip()}") from None
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(pem)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def tls_context(credentials: Path, *, server: bool) -> ssl.SSLContext:
    """A context for the accepting or the connecting end. Both demand the cluster's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        if credentials.stat().st_mode & 0o077:
            raise BadInput(f"{credentials}: others can open it; run `chmod 600 {credentials}`")
        context.load_cert_chain(credentials, password="")
        context.load_verify_locations(credentials)
    except ssl.SSLError:
        raise BadInput(
            f"{credentials}: not a PEM file with a certificate and its unencrypted private key"
        ) from None
    except OSError as error:
        raise BadInput(f"{credentials}: {error.strerror}") from None
    return context


def encode(message: BaseModel) -> bytes:
    return message.model_dump_json().encode() + b"\n"


def receive(stream: IO[bytes], model: type[M]) -> Iterator[M]:
    """The messages of a blocking stream until it ends. A malformed one raises ValueError."""
    while line := stream.readline(MAX_MESSAGE_BYTES):
        yield model.model_validate_json(line)
