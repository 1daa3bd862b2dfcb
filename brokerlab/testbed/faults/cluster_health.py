"""Whether a cluster has got over its faults, with its queues' leaders where an experiment wants."""

from typing import TYPE_CHECKING, Literal

from brokerlab.brokers import erlang
from brokerlab.testbed.components.brokers import Brokers
from brokerlab.testbed.components.rabbitmq import Rabbits
from brokerlab.testbed.faults import targets

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

State = Literal["whole", "leader", "follower"]


def reach(lab: "Lab", state: State, target: str) -> bool:
    """Take a step towards the state, and say whether it holds. Ask again until it does.

    Whole: every broker serves, and runs every quorum queue. Leader: the target also leads them
    all. Follower: it leads none. Brokers that form no RabbitMQ cluster have no leaders.
    """
    brokers = lab.topology.brokers
    if set(lab.serving()) != set(brokers):
        return False
    try:
        victim = None if state == "whole" else targets.resolve(target, lab)
    except targets.NoTarget:
        return False
    if not lab.cluster.is_clustered:
        return lab.part(Brokers).is_joined()
    allowed = [broker for broker in brokers if (broker == victim) == (state == "leader")]
    question = erlang.settle_leaders(brokers, allowed)
    return all(lab.part(Rabbits).evaluate(host, question) == "true" for host in brokers)
