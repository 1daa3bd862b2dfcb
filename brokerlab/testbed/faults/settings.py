"""What a fault may say besides its kind and target."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from brokerlab.testbed.network.links import Direction
from brokerlab.topologies.topology import Shaping


def _one_group(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


Group = Annotated[str, BeforeValidator(_one_group, json_schema_input_type=str | list[str])]


class Settings(Shaping):
    """The link settings that it inherits are for `degrade`."""

    direction: Direction | None = None
    """Only the packets that go `to` the target, or only those that come `from` it."""
    apart: Group | None = Field(default=None, alias="from")
    """The nodes that a partition cuts its target from, if not all the rest."""

    @property
    def stated(self) -> dict[str, Any]:
        """Those that were given, by the keys that a file uses."""
        own = {"direction": self.direction, "from": self.apart}
        return self.given | {key: value for key, value in own.items() if value is not None}
