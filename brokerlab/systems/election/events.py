"""The events of a sensor field. Both engines write the same."""

from brokerlab.formats.events.log import Event
from brokerlab.topologies.radio import Site


class FieldLaidOut(Event, tag="field"):
    range: float
    sites: list[Site]
    shared: dict[str, list[str]]
    """The sensors of each host that has more than one."""


class NodesMoved(Event, tag="moved"):
    sites: list[Site]


class ElectionStarted(Event, tag="election"):
    still_s: float = 1.0
    """How long this algorithm must change nothing to be called quiet."""


class FieldSettled(Event, tag="field-settled"):
    """A wait for a quiet field has ended."""

    quiet: bool


class FieldStopped(Event, tag="field-stopped"):
    pass


class BatteriesRead(Event, tag="batteries"):
    """Written when they are full, and at the end. Nodes on the mains are left out."""

    left_j: dict[str, float]
    readings_delivered: int | None = None
    """In the simulator, which has no broker to count them."""


class BatterySpent(Event, tag="battery-spent"):
    node: str


class UplinkReady(Event, tag="uplink-ready"):
    """A gateway has connected to a broker."""


class BrokersLost(Event, tag="brokers-lost"):
    """A gateway has resigned, because it has no answer from the brokers and another gateway has."""

    since: int
    """When it began to wait."""


class BrokersRegained(Event, tag="brokers-regained"):
    pass


class ReadingsFinished(Event, tag="readings-finished"):
    """A sensor has stopped taking readings, and all of them are acknowledged."""

    node: str


class ReadingsAwaited(Event, tag="readings-awaited"):
    """The wait for the last acknowledgements is over."""


class ReadingsLeft(Event, tag="readings-left"):
    """A sensor host is ending with readings that were taken and never acknowledged."""

    counts: dict[str, int]
    """By sensor."""
