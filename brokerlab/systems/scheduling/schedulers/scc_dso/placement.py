"""Where the copies of a job's blocks go, given how quickly each worker is thought to work."""

import heapq
from collections.abc import Mapping, Sequence
from random import Random

from brokerlab.systems.scheduling.model import Task, Worker


def quotas(blocks: int, rates: Sequence[float]) -> list[int]:
    """Equation 4 in whole blocks: how many each worker takes, so that the last ends soonest."""
    counts = [0] * len(rates)
    next_ends = sorted((1 / rate, index) for index, rate in enumerate(rates))
    for _ in range(blocks):
        index = next_ends[0][1]
        counts[index] += 1
        heapq.heapreplace(next_ends, ((counts[index] + 1) / rates[index], index))
    return counts


def spread(
    blocks: Sequence[Task], copies: int, rates: Mapping[Worker, float], random: Random
) -> dict[str, list[str]]:
    """Each block's holders. First copies go by quota, second in that rack, the rest outside it."""
    counts = quotas(len(blocks), list(rates.values()))
    firsts = [worker for worker, count in zip(rates, counts, strict=True) for _ in range(count)]
    placed = {}
    for block, first in zip(blocks, firsts, strict=True):
        holders = [first]
        while len(holders) < min(copies, len(rates)):
            others = [worker for worker in rates if worker not in holders]
            in_rack = len(holders) == 1
            choices = [each for each in others if (each.rack == first.rack) == in_rack] or others
            holders += random.choices(choices, [rates[worker] for worker in choices])
        placed[block.id] = [worker.name for worker in holders]
    return placed


def eligible(workers: Mapping[str, Worker], copies: int) -> list[Worker]:
    """The workers that are up, unless they are too few for the copies."""
    live = [worker for worker in workers.values() if worker.up]
    return live if len(live) >= copies else list(workers.values())
