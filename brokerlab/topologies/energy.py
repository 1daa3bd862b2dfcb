"""A sensor field's `energy`: its batteries, and the constants of the first-order radio model."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from brokerlab.formats.documents import Model
from brokerlab.formats.units import ENERGY

_PER_BIT = re.compile(r"/bit(/m\^?[24²⁴]|/signal)?$", re.IGNORECASE)


def _joules(value: object) -> float:
    if isinstance(value, str):
        return ENERGY.parse(_PER_BIT.sub("", value.strip())) / 1e15
    return ENERGY.parse(value)  # A Python number stays as it is.


def _charged(joules: float) -> float:
    if not joules:
        raise ValueError("a battery holds more than 0")
    return joules


def _charged_or_mains(value: object) -> object:
    return value if value in (None, "mains") else _charged(_joules(value))


def _spell(value: float | str | None) -> str | None:
    return f"{value:.12g}J" if isinstance(value, int | float) else value


Joules = Annotated[float, BeforeValidator(_joules), PlainSerializer(_spell)]


class Energy(Model):
    """The defaults are those of Heinzelman, Chandrakasan and Balakrishnan (2000)."""

    battery: Annotated[Joules, AfterValidator(_charged)] = 0.5
    gateway_battery: Annotated[
        float | Literal["mains"] | None, BeforeValidator(_charged_or_mains), PlainSerializer(_spell)
    ] = None
    """Without it, a gateway has a sensor's battery."""
    electronics: Joules = 50e-9
    """For each bit that is sent or received."""
    amplifier: Joules = 100e-12
    """For each bit that is sent, times the distance squared."""
    multipath: Joules = 0
    """The same with the distance to the fourth power. It applies where it costs more."""
    aggregation: Joules = 5e-9
    """For each bit of each signal that a node fuses with others."""
