"""Makes a failing trial smaller: its schedules, then its faults, then their options and times."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from brokerlab.experiments.hunt.schedule import Schedule, Step, Trial, in_order

Simpler = Callable[[Trial], Iterator[Trial]]

_SHORTEST_S = 0.5
_OPTIONAL = ("after", "direction", "burst", "jitter")


def shrink(trial: Trial, simpler: Simpler, fails: Callable[[Trial], bool]) -> Trial:
    """Take each simpler trial that still fails, until none does.

    After a success it goes on from the same place, so that what was needed is asked last.
    """
    refused = 0
    place = 0
    while refused < len(candidates := list(simpler(trial))):
        candidate = candidates[place % len(candidates)]
        if fails(candidate):
            trial, refused = candidate, 0
        else:
            place, refused = place % len(candidates) + 1, refused + 1
    return trial


def fewer_schedules(trial: Trial) -> Iterator[Trial]:
    if len(trial) > 1:
        for index in range(len(trial)):
            yield trial[:index] + trial[index + 1 :]


def fewer_faults(trial: Trial) -> Iterator[Trial]:
    if sum(map(len, trial)) > 1:
        yield from _with_each_step(trial, lambda step: iter([None]))


def fewer_options(trial: Trial) -> Iterator[Trial]:
    return _with_each_step(trial, _plainer)


def rounder_times(trial: Trial) -> Iterator[Trial]:
    """All times in half seconds, or else in tenths, with the first fault at the start."""
    for unit_s in (0.5, 0.1):
        rounded = tuple(_rounded(schedule, unit_s) for schedule in trial)
        if rounded == trial:
            return
        yield rounded


def shorter_faults(trial: Trial) -> Iterator[Trial]:
    return _with_each_step(trial, _halved)


def with_margin(shortest: Trial, before: Trial) -> Trial:
    """Undo the last halving of each fault. One that is barely long enough fails only at times."""
    return tuple(
        tuple(
            replace(step, lasts_s=step.lasts_s and min(2 * step.lasts_s, old.lasts_s or 0))
            for step, old in zip(schedule, old_schedule, strict=True)
        )
        for schedule, old_schedule in zip(shortest, before, strict=True)
    )


def _with_each_step(
    trial: Trial, changes: Callable[[Step], Iterator[Step | None]]
) -> Iterator[Trial]:
    for number, schedule in enumerate(trial):
        for index, step in enumerate(schedule):
            for new in changes(step):
                steps = in_order(
                    [*schedule[:index], *([new] if new else []), *schedule[index + 1 :]]
                )
                yield trial[:number] + ((steps,) if steps else ()) + trial[number + 1 :]


def _plainer(step: Step) -> Iterator[Step]:
    for option in _OPTIONAL:
        if option in step.options:
            yield replace(step, options={k: v for k, v in step.options.items() if k != option})
    group = step.target.split(",")
    for node in group if len(group) > 1 else []:
        yield replace(step, target=",".join(other for other in group if other != node))


def _halved(step: Step) -> Iterator[Step]:
    if step.lasts_s and step.lasts_s >= 2 * _SHORTEST_S:
        yield replace(step, lasts_s=round(step.lasts_s / 2, 1))


def _rounded(schedule: Schedule, unit_s: float) -> Schedule:
    def units(seconds: float) -> float:
        return round(round(seconds / unit_s) * unit_s, 1)

    return tuple(
        replace(
            step,
            at_s=units(step.at_s - schedule[0].at_s),
            lasts_s=step.lasts_s and max(units(step.lasts_s), unit_s),
        )
        for step in schedule
    )
