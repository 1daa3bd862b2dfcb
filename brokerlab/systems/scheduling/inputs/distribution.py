"""A task's `work`: a fixed time, or a distribution of times."""

import math
from collections.abc import Callable
from functools import partial
from random import Random
from statistics import fmean
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from brokerlab.formats.documents import Misplaced, Model
from brokerlab.formats.units import DURATION, Seconds

MAX_TIME_S = 1e8
"""Three years. With more, a long run's times would not fit the history's integers."""

Time = Annotated[Seconds, Field(le=MAX_TIME_S)]


class Distribution(Model):
    fixed: Time | None = None
    exponential: Annotated[Time, Field(gt=0)] | None = None
    """The mean."""
    uniform: tuple[Time, Time] | None = None
    """The least and the most."""
    normal: tuple[Time, Time] | None = None
    """The mean and the standard deviation. A draw below zero is zero."""
    lognormal: tuple[Annotated[Time, Field(gt=0)], Time] | None = None
    """The mean and the standard deviation of the times themselves."""
    choice: tuple[Time, ...] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"give a time, or one of {', '.join(type(self).model_fields)}")
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise Misplaced(("uniform",), "write the least first, like [50ms, 150ms]")
        return self

    @property
    def mean(self) -> float:
        if spread := self.normal or self.lognormal:
            return spread[0]
        return fmean(self.uniform or self.choice or [self.exponential or self.fixed or 0])

    def sampler(self, random: Random) -> Callable[[], float]:
        mean = self.mean
        if self.exponential:
            return partial(random.expovariate, 1 / mean)
        if self.uniform:
            return partial(random.uniform, *self.uniform)
        if self.normal:
            deviation = self.normal[1]
            return lambda: max(random.gauss(mean, deviation), 0.0)
        if self.lognormal:
            return lognormal(random, *self.lognormal)
        if self.choice:
            return partial(random.choice, self.choice)
        return lambda: mean


def lognormal(random: Random, mean: float, deviation: float) -> Callable[[], float]:
    variance = math.log1p((deviation / mean) ** 2)
    return partial(random.lognormvariate, math.log(mean) - variance / 2, math.sqrt(variance))


def _from_time(value: object) -> object:
    return value if isinstance(value, dict | Distribution) else {"fixed": DURATION.parse(value)}


Work = Annotated[
    Distribution, BeforeValidator(_from_time, json_schema_input_type=Distribution | str)
]
