"""The command that publishes a file of saved messages again."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

_PROTOCOLS = ("amqp", "mqtt")


def republish(
    file: Annotated[
        Path, typer.Argument(help="A saved-*.jsonl file of a listener's state folder.")
    ],
    url: Annotated[
        str,
        typer.Option(
            envvar="BROKERLAB_URL",
            help="The virtual IP, with a login: amqp://USER:PASSWORD@ADDRESS, or mqtt://...",
        ),
    ],
) -> None:
    """Publish the messages that a listener saved before its broker was wiped."""
    from brokerlab.formats.errors import BadInput

    protocol = url.partition("://")[0].lower()
    if protocol not in _PROTOCOLS:
        raise BadInput("--url must begin with amqp:// or mqtt://")
    try:
        lines = file.open("rb")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    saved_messages = import_module(f"brokerlab.listeners.{protocol}.saved_messages")
    with lines:
        try:
            count = saved_messages.republish(lines, url)
        except BadInput as error:
            raise BadInput(f"{file}: {error}") from None
    print(f"published {count} messages; {file} can be removed")
