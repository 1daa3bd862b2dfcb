"""What a lab tells a field's agents."""

from typing import Any

from brokerlab.nodes.orders import Orders
from brokerlab.systems.election.algorithms import profiles
from brokerlab.systems.election.algorithms.base import Algorithm
from brokerlab.systems.election.algorithms.meter import RadioModel


class FieldOrders(Orders, frozen=True, kw_only=True):
    profile: str
    options: dict[str, Any]
    places: dict[str, tuple[float, float]]
    reach: float
    radio_model: RadioModel | None = None
    batteries: str | None = None
    """Their file, if the field has `energy`."""
    vrrp: bool = False
    """Whether keepalived moves the gateway address, in place of the handover app."""
    mapped: bool = False
    """Whether sensors tell the handover app of their leaders. A first election need not."""
    gateways: int = 0
    """How many the field has."""
    patience_s: float = 1
    """How long a gateway waits for its brokers before it resigns."""
    rate: float | None = None
    """Readings a second from each sensor. None for an election alone."""
    queue: str = ""
    size: int = 0
    first_client: int = 0
    """The client number of n1. The other sensors follow."""
    read_from: float | None = None
    read_until: float | None = None

    def algorithm(self) -> Algorithm:
        return profiles.find(self.profile)(**self.options)
