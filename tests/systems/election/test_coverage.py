import math
import statistics

import pytest

from brokerlab.systems.election.algorithms.coverage.gateway import choose_successors
from brokerlab.systems.election.algorithms.coverage.profile import Coverage
from brokerlab.systems.election.handovers import handovers
from brokerlab.systems.election.optimum import smallest_cover
from brokerlab.topologies.radio import Radio, Site
from tests.systems.election.fields import changed_since, elected, sites, thesis_field


def test_an_election_leaves_no_orphan_and_no_spare_gateway_and_is_near_the_optimum():
    ratios = []
    for seed in range(3):
        field = elected(Coverage(), thesis_field(seed, 400), until=2)
        census = field.census()
        assert census.orphans == census.misled == census.spare == []
        ratios.append(len(census.awake) / smallest_cover(field.radio))
    assert 1 <= statistics.mean(ratios) <= 1.3


def test_the_optimum_is_exact_where_the_greedy_choice_is_wrong():
    # g2 reaches the most sensors, and g1 and g3 are needed whatever it does.
    assert smallest_cover(Radio(sites([0, 100, 200], [-50, 10, 20, 180, 190, 250]), 100)) == 2


def test_range_is_inclusive_and_a_sensor_beyond_it_is_no_orphan():
    field = elected(Coverage(), sites([0], [100, 100.01]))
    assert field.trace.leaders() == {"n1": "g1", "n2": None}
    assert (field.census().unreachable, field.census().orphans) == (["n2"], [])


def test_gateways_that_tie_and_cannot_hear_each_other_wake_only_one():
    assert len(elected(Coverage(), sites([-90, 90], [0, 1]), jitter=0).census().awake) == 1


def test_a_seed_repeats_its_run_exactly():
    first, again, other = (
        elected(Coverage(), thesis_field(), until=1.5, seed=seed, loss=0.1).trace
        for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("fault", "soonest_s", "latest_s"),
    [(fault, 0.5, 0.72) for fault in ("kill", "freeze", "blackhole", "partition")]
    + [(fault, 0, 0.01) for fault in ("link-down", "drain")],
)
def test_a_leaders_sensors_pass_to_the_successors_it_named(fault, soonest_s, latest_s):
    field = elected(Coverage(), thesis_field())
    before, leader = field.trace.leaders(), field.trace.busiest_leader()
    successors = field.hosts[leader].node.successors
    heirs = {sensor: heir for heir, terms in successors.items() for sensor in terms}
    field.inject(fault, leader)
    field.run(8)
    orphaned = {sensor: None for sensor in before if before[sensor] == leader}
    assert field.trace.leaders() == before | orphaned | heirs
    assert field.census().orphans == []
    [handover] = handovers(field.trace, field.radio, still_s=1)
    assert soonest_s < handover.duration < latest_s
    assert (set(handover.handed_over), handover.stranded) == (set(heirs), 0)


def test_a_deposed_leader_that_wakes_no_longer_leads_its_old_term():
    field = elected(Coverage(), sites([0, 10], [5]))
    sensor = field.hosts["n1"].node
    deposed, term = sensor.leader, sensor.term
    field.inject("freeze", deposed)
    field.run(6)
    assert sensor.leader != deposed and sensor.term > term
    field.heal("freeze", deposed)
    assert not field.hosts[deposed].node.leads("n1", term)


def test_a_successor_that_was_itself_paused_deposes_nobody():
    field = elected(Coverage(), sites([0, 10], [5]))
    [successor] = {"g1", "g2"} - {field.trace.busiest_leader()}
    field.inject("freeze", successor)
    field.run(6)
    field.heal("freeze", successor)
    field.run(9)
    assert changed_since(field, 4) == set()


@pytest.mark.parametrize("name", ["n1", "n900"], ids=["moves", "joins"])
def test_a_sensor_that_only_a_sleeping_gateway_hears_is_taken_in_locally(name):
    field = elected(Coverage(), sites([0, 60, 1000, 1010], [-50, -60, 30, 1005]))
    assert "g2" not in field.census().awake
    field.place(Site(name, "sensor", 150, 0))
    field.run(12)
    assert field.trace.leaders()[name] == "g2"
    assert changed_since(field, 4) <= {name, "g2"}


def test_a_gateway_that_joins_or_returns_changes_nothing_far_from_it():
    field = elected(Coverage(), thesis_field())
    lonely = field.radio.sites[field.census().unreachable[0]]
    field.place(lonely._replace(name="g99", kind="gateway"))
    field.run(6)
    field.inject("kill", "g99")
    field.run(10)
    field.heal("kill", "g99")
    field.run(13)
    assert field.trace.leaders()[lonely.name] == "g99"
    for name in changed_since(field, 4):
        assert math.dist(field.radio.sites[name][2:], lonely[2:]) <= 300


def test_successors_are_awake_where_they_can_be_and_few_where_not():
    choices = {"n1": ["g2", "g3"], "n2": ["g3", "g4"], "n3": ["g4", "g5"], "n4": ["g4"], "n5": []}
    assert choose_successors(choices, {"g2"}) == {"n1": "g2", "n2": "g4", "n3": "g4", "n4": "g4"}
