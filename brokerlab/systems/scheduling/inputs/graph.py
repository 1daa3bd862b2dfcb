"""A workflow as its file gives it: steps and their parents, checked and put in order."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from brokerlab.formats.documents import suggestion
from brokerlab.systems.scheduling.inputs.distribution import MAX_TIME_S

MAX_BYTES = 10**15
MAX_FILE_BYTES = 256 << 20
_SHOWN_OF_CYCLE = 8


@dataclass
class Step:
    id: str
    place: str
    """Where the file has it, for errors."""
    work: float
    cores: int = 1
    parents: dict[str, int] = field(default_factory=dict)
    """With the size of what each gives it."""
    input: int = 0
    """The size of what it reads, and no parent writes."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Further fields of its `Task`, which only a scenario file can give."""


class BadStep(ValueError):
    def __init__(self, step: Step, cause: str) -> None:
        super().__init__(f"{step.place}: task {step.id!r} {cause}".removeprefix(": "))
        self.step = step


def in_order(steps: Sequence[Step]) -> list[Step]:
    """Parents first, and otherwise as given. Raises BadStep."""
    place: dict[str, int] = {}
    for index, step in enumerate(steps):
        if place.setdefault(step.id, index) != index:
            raise BadStep(step, "is given twice")
        _check(step)
    children: list[list[int]] = [[] for _ in steps]
    for index, step in enumerate(steps):
        for parent in step.parents:
            if parent not in place:
                hint = suggestion(parent, place)
                raise BadStep(step, f"has the unknown parent {parent!r}; {hint}")
            children[place[parent]].append(index)
    unplaced = [len(step.parents) for step in steps]
    ready, ordered = [index for index, count in enumerate(unplaced) if not count], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(steps[index])
        for child in children[index]:
            unplaced[child] -= 1
            if not unplaced[child]:
                heapq.heappush(ready, child)
    if left := {step.id: step for step, count in zip(steps, unplaced, strict=True) if count}:
        cycle = _cycle_among(left)
        shown = [*cycle[:_SHOWN_OF_CYCLE], *["..."] * (len(cycle) > _SHOWN_OF_CYCLE), cycle[0]]
        raise BadStep(left[cycle[0]], f"is on a cycle: {' -> '.join(shown)}")
    return ordered


def _check(step: Step) -> None:
    if not (step.id and step.id.isprintable()):
        raise BadStep(step, "needs an id of printable characters")
    if step.work < 0:
        raise BadStep(step, f"has a negative time, {step.work:g} s")
    if math.isnan(step.work) or step.work > MAX_TIME_S:
        raise BadStep(step, f"takes {step.work:g} s; the limit is {MAX_TIME_S:g} s")
    if step.cores < 1:
        raise BadStep(step, f"asks for {step.cores} cores; the least is 1")


def _cycle_among(left: Mapping[str, Step]) -> list[str]:
    """Each of these has a parent among them, so a walk upwards must come round."""
    walked: dict[str, int] = {}
    here = next(iter(left))
    while here not in walked:
        walked[here] = len(walked)
        here = next(parent for parent in left[here].parents if parent in left)
    return list(walked)[walked[here] :][::-1]


def size_edges(
    steps: Sequence[Step],
    reads: Mapping[str, Mapping[str, float]],
    writes: Mapping[str, Mapping[str, float]],
) -> None:
    """Give each edge the files that its parent writes and its child reads, by the steps' ids."""
    for step in steps:
        for name, size in (*reads[step.id].items(), *writes[step.id].items()):
            if not 0 <= size <= MAX_BYTES:
                kind = "a negative" if size < 0 else "an impossible"
                raise BadStep(step, f"has the file {name!r} with {kind} size, {size:g}")
    for step in steps:
        wanted, passed = reads[step.id], set()
        for parent in step.parents:
            written = writes.get(parent, {})
            shared = written.keys() & wanted.keys()
            step.parents[parent] = sum(round(written[name]) for name in shared)
            passed |= shared
        step.input = sum(round(size) for name, size in wanted.items() if name not in passed)
