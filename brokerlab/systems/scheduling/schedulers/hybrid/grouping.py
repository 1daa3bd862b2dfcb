"""Groups of independent tasks that can run in one interval (Algorithm 4)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from brokerlab.systems.scheduling.schedulers.hybrid.demand import Need


@dataclass
class Group:
    """Streams, or batch tasks. Its interval is that of its first member."""

    start: float
    end: float
    is_stream: bool
    members: list[Need] = field(default_factory=list)

    def admits(self, need: Need, relaxation: float) -> bool:
        if self.is_stream or need.task.stream:
            return self.is_stream and bool(need.task.stream)
        finish = max(self.start, need.earliest_start) + need.time
        return finish <= min(self.end, need.latest_finish) + relaxation * self.length + 1e-9

    @property
    def length(self) -> float:
        return self.end - self.start


def groups_of(needs: Mapping[str, Need], relaxation: float) -> list[Group]:
    """Each task is in one group, which comes after the groups of its parents."""
    depths: dict[str, int] = {}
    for id_, need in needs.items():
        depths[id_] = 1 + max((depths[parent] for parent in need.parents), default=0)
    groups: list[Group] = []
    numbers: dict[str, int] = {}
    for need in sorted(needs.values(), key=lambda need: (depths[need.task.id], -need.time)):
        first = 1 + max((numbers[parent] for parent in need.parents), default=-1)
        fitting = [n for n in range(first, len(groups)) if groups[n].admits(need, relaxation)]
        if fitting:
            number = min(fitting, key=lambda n: abs(groups[n].start - need.earliest_start))
        else:
            number, start = len(groups), need.earliest_start
            groups.append(Group(start, start + need.time, bool(need.task.stream)))
        groups[number].members.append(need)
        numbers[need.task.id] = number
    return groups


def grouped_time_by_cores(needs: Mapping[str, Need], relaxation: float) -> float:
    """Equation 5.7: the sum of the groups' lengths, times the sum of the cores."""
    time = sum(max(need.time for need in group.members) for group in groups_of(needs, relaxation))
    cores = sum(max(n.task.cores, min(n.cores, n.task.max_cores)) for n in needs.values())
    return time * cores
