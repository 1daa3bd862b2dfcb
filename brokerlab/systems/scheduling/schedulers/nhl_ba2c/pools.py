"""Workers in pools of like makespan and load, which split and merge as those change."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans
from scipy.optimize import linear_sum_assignment

Points = NDArray[np.float64]
"""A row for each worker: its makespan and its load."""
Pool = list[int]
"""Rows of `Points`."""


class Category(IntEnum):
    """Makespan, then load. The numbers are the thesis's."""

    SHORT_LOW = 1
    SHORT_HIGH = 2
    LONG_LOW = 3
    LONG_HIGH = 4


_CORNERS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
_LEAVING_SHARE = 1 / 3


def normalised(points: Points) -> Points:
    """Each column scaled to its present range, since seconds and shares have no common unit."""
    spread = np.ptp(points, axis=0)
    scaled: Points = (points - points.min(axis=0)) / np.where(spread > 1e-9, spread, 1)
    return scaled


class Pools:
    """The cluster manager. All points that it is given are normalised."""

    def __init__(self, points: Points, size: int, random: np.random.Generator) -> None:
        """Algorithm 6: four categories by k-means, each cut into pools of `size`."""
        self.size = size
        # A category that k-means leaves empty keeps the middle of its quadrant.
        self.centroids: Points = 0.25 + _CORNERS / 2
        if points.any():
            guess = random.uniform(points.min(axis=0), points.max(axis=0), _CORNERS.shape)
            found, _ = kmeans(points, guess)
            rows, corners = linear_sum_assignment(_distances(found, _CORNERS) ** 2)
            self.centroids[corners] = found[rows]
        nearest = _distances(points, self.centroids).argmin(axis=1)
        self.pools: list[Pool] = []
        for category in range(len(Category)):
            members = np.flatnonzero(nearest == category).tolist()
            self.pools += [members[at : at + size] for at in range(0, len(members), size)]

    def category(self, pool: Pool, points: Points) -> Category:
        centre = points[pool].mean(axis=0, keepdims=True)
        return Category(int(_distances(centre, self.centroids).argmin()) + 1)

    def maintain(self, points: Points) -> tuple[int, int]:
        """Split pools that have drifted apart, and merge small ones. Returns how many of each."""
        parts = [part for pool in self.pools for part in self._split(pool, points)]
        kept: list[Pool] = []
        growing: dict[Category, Pool] = {}
        for pool in parts:
            if len(pool) >= self.size / 2:
                kept.append(pool)
                continue
            category = self.category(pool, points)
            other = growing.get(category)
            if other is not None and len(other) + len(pool) <= self.size * 1.5:
                other += pool
            else:
                growing[category] = pool
                kept.append(pool)
        splits, self.pools = len(parts) - len(self.pools), kept
        return splits, len(parts) - len(kept)

    def _split(self, pool: Pool, points: Points) -> list[Pool]:
        own = points[pool]
        to_centre = _distances(own, own.mean(axis=0, keepdims=True))[:, 0]
        to_others = _distances(own, self.centroids)
        to_others[:, self.category(pool, points) - 1] = np.inf
        leaving = to_others.min(axis=1) < to_centre
        if leaving.mean() < _LEAVING_SHARE:
            return [pool]
        # Those that leave may have drifted in opposite directions, so each joins its own kind.
        destination = np.where(leaving, to_others.argmin(axis=1), -1)
        parts: list[Pool] = [
            np.array(pool)[destination == each].tolist() for each in np.unique(destination)
        ]
        return parts


def _distances(points: Points, centres: Points) -> Points:
    distances: Points = np.linalg.norm(points[:, None] - centres[None], axis=2)
    return distances
