"""The `handover:` section of a controller's config."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from brokerlab.formats.documents import Misplaced, Model

MAX_GATEWAYS = 1000


def _mac(text: str) -> str:
    tidy = text.lower().replace("-", ":")
    if not re.fullmatch(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}", tidy):
        raise ValueError(f"{text!r} is not a host's MAC address, like 02:00:0a:02:00:01")
    return tidy


class GatewayPlace(Model):
    address: IPv4Address
    mac: Annotated[str, AfterValidator(_mac)]
    port: int = Field(ge=1, le=65279)
    """Its OpenFlow port number."""


class HandoverConfig(Model):
    address: IPv4Address
    """The one gateway address, to which all sensors send."""
    gateways: dict[str, GatewayPlace] = Field(min_length=1, max_length=MAX_GATEWAYS)
    dpid: int | None = Field(default=None, ge=0, lt=2**64)
    """The switch that holds the sensors and gateways. It is needed only if there are several."""
    table: int = Field(default=10, ge=1, le=253)
    next_table: int | None = Field(default=None, ge=1, le=253)
    """A table of your own that delivers packets. Without one, the app outputs them itself."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.next_table == self.table:
            raise Misplaced(("next_table",), "this is the app's own `table`")
        for key in ("address", "port"):
            owners: dict[object, str] = {self.address: "the gateway address"}
            for name, gateway in self.gateways.items():
                if (owner := owners.setdefault(value := getattr(gateway, key), name)) != name:
                    raise Misplaced(("gateways", name, key), f"{value} is also given for {owner}")
        return self
