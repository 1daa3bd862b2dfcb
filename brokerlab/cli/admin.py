"""The commands that look at a live cluster and change which brokers are in it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from brokerlab.controller_apps.admin.requests import Reply

DEFAULT_CONFIG = Path("/etc/brokerlab/controller.yaml")

Config = Annotated[Path, typer.Option("--config", "-c", help="The controller's config file.")]
Force = Annotated[bool, typer.Option("--force", help="Even if no other broker serves.")]


def _ask(path: Path, command: str, **arguments: object) -> "Reply":
    from brokerlab.controller_apps.admin.requests import Request, ask
    from brokerlab.formats import documents
    from brokerlab.formats.controller_config import ControllerConfig
    from brokerlab.formats.errors import BadInput

    given = {key: value for key, value in arguments.items() if value is not None}
    request = documents.from_arguments(Request, command, command=command, **given)
    config = documents.load(path, ControllerConfig)
    if config.credentials is None:
        raise BadInput(f"{path}: without `credentials` a controller takes no commands")
    return ask(config.admin, config.credentials, request)


def _show(reply: "Reply") -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    if not reply.active:
        console.print(f"{reply.controller} is a standby, or no switch has connected to it yet")
        return
    console.print(f"{reply.controller} is master; switches: {reply.switches}, links: {reply.links}")
    table = Table("broker", "address", "standing", "switch:port", box=None, pad_edge=False)
    for heading in ("weight", "clients", "Mbit/s", "lag ms"):
        table.add_column(heading, justify="right")
    for broker in reply.brokers:
        table.add_row(
            broker.name,
            broker.address,
            f"{broker.standing} ({broker.why})" if broker.why else broker.standing,
            "-" if broker.switch is None else f"{broker.switch:x}:{broker.port}",
            str(broker.weight),
            str(broker.connections),
            f"{broker.bits_per_s / 1e6:.1f}",
            "-" if broker.lag_ms is None else f"{broker.lag_ms:.0f}",
        )
    console.print(table)
    if reply.unreplicated:
        console.print(f"not replicated: {', '.join(reply.unreplicated)}")


def status(
    config: Config = DEFAULT_CONFIG,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show each broker of a live cluster."""
    reply = _ask(config, "status")
    if as_json:
        print(reply.model_dump_json(indent=2, exclude={"error"}))
    else:
        _show(reply)


def drain(
    broker: str,
    grace: Annotated[str, typer.Option(help="How long its clients may stay, like 30s.")] = "0s",
    force: Force = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Move a broker's clients to the others, and keep it out until `add`."""
    _show(_ask(config, "drain", broker=broker, grace=grace, force=force))


def add(
    broker: str,
    address: Annotated[str | None, typer.Option(help="Its IP address, if it is new.")] = None,
    weight: Annotated[int | None, typer.Option(help="Its share, from 1 to 100.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Bring in a new broker or a drained one, or change a weight."""
    _show(_ask(config, "add", broker=broker, address=address, weight=weight))


def remove(broker: str, force: Force = False, config: Config = DEFAULT_CONFIG) -> None:
    """Move a broker's clients to the others, and stop probing it and copying to it."""
    _show(_ask(config, "remove", broker=broker, force=force))


def promote(broker: str, config: Config = DEFAULT_CONFIG) -> None:
    """Serve from a stale broker, when a host that the cluster waits for is gone for good."""
    _show(_ask(config, "promote", broker=broker))


def credentials(file: Path) -> None:
    """Write the PEM file that a new cluster's controllers and listeners share."""
    from brokerlab.formats.channel import create_credentials

    create_credentials(file)
    print(f"wrote {file}; copy it to each controller and listener, readable by its owner alone")
