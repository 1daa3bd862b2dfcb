"""The events that bear directly on a run's verdict."""

from brokerlab.formats.events.controller import ControllerEvent
from brokerlab.formats.events.log import Event


class Doubt(Event, tag="doubt"):
    """Something kept the run's messages from being counted, so the run cannot pass."""

    text: str
    """Why, and what to change."""


class PolicyFailed(ControllerEvent, tag="policy-failed"):
    """A user's policy raised an error or chose no broker, and a built-in one chose instead."""

    cause: str


class LoopbackUsed(Event, tag="loopback-used"):
    """A command connected to the broker or proxy on its own host, where no tap reads."""

    host: str


class BreakUnnoticed(Event, tag="break-unnoticed"):
    """As the load ended, a program there had yet to notice that one of its connections broke."""

    host: str
