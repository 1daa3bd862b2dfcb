"""Searches for the rate and the window of each stream that make time x cores least.

A setting has a row for each stream: the shares of its rate and of its window that are kept. It is
feasible if both are at most 1, and their product is at least the stream's floor.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Objective = Callable[[Floats], Floats]
"""From a stack of settings to the value of each."""

INERTIA, PULL = 0.72, 1.49
MAX_STEPS = 100
PROFILE_POINTS = 9
_DIFFERENCE = 0.01
_NUDGES_AT_ONCE = 128
_STEP_LENGTHS = 0.5 ** np.arange(10)


def untuned(floors: Floats) -> Floats:
    """The thesis's full mode."""
    return np.ones((len(floors), 2))


def sampled(floors: Floats) -> Floats:
    """Each stream keeps its window, and reads the least share of its items that it may."""
    return np.column_stack([floors, np.ones(len(floors))])


def repaired(settings: Floats, floors: Floats) -> Floats:
    """The nearest feasible settings. In logarithms, those of a stream form a triangle."""
    least = np.log(floors)[:, None]
    logs = np.log(np.clip(settings, 1e-9, 1))
    logs += np.maximum(least - logs.sum(axis=-1, keepdims=True), 0) / 2
    feasible: Floats = np.exp(np.clip(logs, least, 0))
    return feasible


def swarm(
    objective: Objective,
    floors: Floats,
    particles: int,
    rounds: int,
    random: np.random.Generator,
    *,
    repair: bool,
) -> Floats:
    """Algorithm 1. A particle that breaks a floor costs infinity, or is moved back if `repair`."""
    shape = (particles, len(floors), 2)
    positions = repaired(random.uniform(floors[:, None], 1, shape), floors)
    velocities = np.zeros(shape)
    bests, best_values = positions.copy(), objective(positions)
    for _ in range(rounds):
        own, social = PULL * random.random((2, *shape))
        leader = bests[best_values.argmin()]
        velocities = INERTIA * velocities + own * (bests - positions)
        velocities += social * (leader - positions)
        positions = np.clip(positions + velocities, floors[:, None], 1)
        if repair:
            positions = repaired(positions, floors)
        feasible = (positions.prod(axis=-1) >= floors - 1e-12).all(axis=-1)
        values = np.where(feasible, objective(positions), np.inf)
        better = values < best_values
        bests[better], best_values[better] = positions[better], values[better]
    best: Floats = bests[best_values.argmin()]
    return best


def gradient_descent(objective: Objective, floors: Floats) -> Floats:
    """C-GDHW: the slopes come from the objective itself, by central differences."""

    def gradient(setting: Floats) -> Floats:
        rises = []
        for first in range(0, setting.size, _NUDGES_AT_ONCE):
            count = min(_NUDGES_AT_ONCE, setting.size - first)
            nudges = _DIFFERENCE * np.eye(count, setting.size, first).reshape(-1, *setting.shape)
            rises.append(objective(setting * (1 + nudges)) - objective(setting * (1 - nudges)))
        return np.concatenate(rises).reshape(setting.shape) / (2 * _DIFFERENCE * setting)

    return _descend(objective, floors, untuned(floors), gradient)


def profiled_descent(objective: Objective, floors: Floats) -> Floats:
    """AC-GDHW: the slopes come from a profile, in which all streams are set alike.

    It starts at the best feasible point of the profile: regrouping makes the objective jump, and
    the slopes at the untuned corner may lead nowhere.
    """
    axis = np.linspace(floors.min(), 1, PROFILE_POINTS)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 1, 2)
    profile = objective(grid.repeat(len(floors), axis=1)).reshape(len(axis), len(axis))
    feasible = grid.prod(axis=-1).ravel() >= floors.min()
    best = grid[np.where(feasible, profile.ravel(), np.inf).argmin()]
    start = repaired(best.repeat(len(floors), axis=0), floors)
    return _descend(objective, floors, start, partial(profile_slopes, profile, axis))


def profile_slopes(profile: Floats, axis: Floats, setting: Floats) -> Floats:
    """Algorithm 8: the mean of the slopes on both sides of each stream's nearest point."""
    rate, window = np.abs(setting[..., None] - axis).argmin(axis=-1).T
    slopes = np.array(np.gradient(profile, axis, axis))
    nearest: Floats = slopes[:, rate, window].T
    return nearest


def _descend(
    objective: Objective, floors: Floats, setting: Floats, gradient: Callable[[Floats], Floats]
) -> Floats:
    """From a setting, take the best of ever shorter steps until none improves.

    Steps are taken in logarithms, where a stream at its floor can slide along it.
    """
    value = objective(setting[None])[0]
    for _ in range(MAX_STEPS):
        slopes = gradient(setting) * setting
        if not slopes.any():
            break
        steps = _STEP_LENGTHS[:, None, None] * slopes / np.abs(slopes).max()
        trials = repaired(setting * np.exp(-steps), floors)
        values = objective(trials)
        if values.min() >= value * (1 - 1e-4):
            break
        setting, value = trials[values.argmin()], values.min()
    return setting
