"""The events of the handover app."""

from brokerlab.formats.events.controller import ControllerEvent


class HandoverReady(ControllerEvent, tag="handover-ready"):
    dpid: int


class SensorBound(ControllerEvent, tag="sensor-bound"):
    sensor: str
    """Its address."""
    leader: str | None
    term: int


class GatewayDown(ControllerEvent, tag="gateway-down"):
    gateway: str
