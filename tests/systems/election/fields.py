"""Small simulated fields for the tests of the profiles."""

from brokerlab.nodes.simulator import Medium
from brokerlab.systems.election.field_simulator import FieldSimulator
from brokerlab.topologies.radio import Radio, Site, scatter


def sites(gateways, sensors):
    """From the x of each node: all lie on one line."""
    return [Site(f"g{n}", "gateway", x, 0) for n, x in enumerate(gateways, 1)] + [
        Site(f"n{n}", "sensor", x, 0) for n, x in enumerate(sensors, 1)
    ]


def thesis_field(seed=1, sensors=200):
    return scatter(sensors, sensors // 10, (600, 400), seed)


def elected(algorithm, where, *, until=4, seed=1, **medium):
    simulation = FieldSimulator(algorithm, Radio(where, 100), seed=seed, medium=Medium(**medium))
    simulation.run(until)
    return simulation


def changed_since(simulation, t):
    return {change.node for change in simulation.trace.changes if change.t >= t}
