"""The commands that run until they are stopped."""

from pathlib import Path
from typing import Annotated

import typer

Check = Annotated[bool, typer.Option("--check", help="Check the config, and start nothing.")]


def controller(config: Path, check: Check = False) -> None:
    """Run the OpenFlow controller that a config file describes."""
    from brokerlab.controller_apps import main

    if check:
        main.check(config)
        print(f"{config}: valid")
    else:
        main.serve(config)


def listener(config: Path, check: Check = False) -> None:
    """Run the listener that replicates one broker."""
    if check:
        from brokerlab.formats import channel, documents
        from brokerlab.formats.listener_config import ListenerConfig

        channel.tls_context(documents.load(config, ListenerConfig).credentials, server=True)
        print(f"{config}: valid")
        return
    from brokerlab.listeners.main import serve

    serve(config)
