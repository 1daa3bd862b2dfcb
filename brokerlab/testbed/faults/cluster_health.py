"""Whether a cluster has recovered from its faults, with its queue leaders where they are wanted."""

from typing import Literal

from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.component import Component, Frontend
from brokerlab.testbed.context import Context

State = Literal["whole", "leader", "follower"]


def is_whole(context: Context) -> bool:
    """Whether every broker serves, and every component is healthy."""
    if any(toggle.is_yet_to_clear for toggle in list(context.toggles.values())):
        return False
    if context.components_of(Brokers):
        serving = context.component(Frontend).serving()
        if set(serving) != set(context.topology.brokers):
            return False
    return all(each.is_healthy() for each in context.components_of(Component))


def place_leaders(context: Context, state: State, broker: str | None) -> bool:
    """Start moving queue leaders as the state asks, and return whether they are there.

    A `leader` leads every queue and a `follower` none. Only a cluster's queues have leaders.
    """
    allowed = context.topology.brokers
    if state == "leader":
        allowed = [name for name in allowed if name == broker]
    elif state == "follower":
        allowed = [name for name in allowed if name != broker]
    return all(brokers.place_leaders(allowed) for brokers in context.components_of(Brokers))
