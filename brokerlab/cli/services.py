"""The commands that run until they are stopped."""

from pathlib import Path


def controller(config: Path) -> None:
    """Run the OpenFlow controller that a config file describes."""
    from brokerlab.controller_apps.main import serve

    serve(config)


def listener(config: Path) -> None:
    """Run the listener that replicates one broker."""
    from brokerlab.listeners.main import serve  # type: ignore[import-untyped, unused-ignore]

    serve(config)
