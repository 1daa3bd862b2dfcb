"""The built-in schedulers' options that take one of a few words, known without importing them."""

from typing import Literal, get_args

Estimator = Literal["gradient", "profiled", "pso", "pso-repaired", "sampled", "untuned"]
Placement = Literal["cooperative", "paths", "groups", "random"]
Fitness = Literal["balanced", "published"]

WORDS = {
    "estimator": get_args(Estimator),
    "placement": get_args(Placement),
    "fitness": get_args(Fitness),
}
