import pytest

from brokerlab.systems.election.algorithms.thesis import Thesis, after_conceding, deviation
from brokerlab.systems.election.election_cost import election_cost
from tests.systems.election.fields import elected, sites

# Three gateways hear each other, and each has 12, 13 or 14 sensors that the others do not.
TRIO = [site._replace(y=90) if site.name == "g3" else site for site in sites([-40, 40, 0], [])]
TRIO += sites([], [-130] * 14 + [130] * 13)
TRIO += [TRIO[-1]._replace(name=f"n{n}", x=0, y=180) for n in range(28, 40)]


def test_deviation_is_the_mean_relative_difference_in_sensors():
    assert deviation(10, [10, 20]) == 0.25
    assert deviation(0, [0]) == 0


def test_shared_sensors_are_conceded_to_the_larger_gateway():
    concerned = {"g1": ["a", "b", "c"], "g2": ["c", "d"], "g3": ["a"]}
    assert [after_conceding(g, concerned) for g in concerned] == [{"a", "b", "c"}, {"d"}, set()]


def test_a_gateway_alone_leads_at_the_end_of_exploration():
    field = elected(Thesis(), sites([0], [50]))
    assert field.trace.leaders() == {"n1": "g1"}
    assert election_cost(field.trace).duration == pytest.approx(0.5, abs=0.01)


def test_only_the_first_in_rank_stays_on_and_the_others_sensors_are_orphans():
    field = elected(Thesis(), TRIO)
    assert field.census().awake == ["g1"]
    assert len(field.census().orphans) == 25
    assert list(election_cost(field.trace).phases) == ["exploration", "initialization", "election"]


def test_gateways_that_deviate_are_aborted_and_stay_on():
    assert elected(Thesis(deviation=0.01), TRIO).census().awake == ["g1", "g2", "g3"]


def test_the_vice_takes_over_and_the_list_moves_on():
    field = elected(Thesis(), TRIO)
    for leader, vice in (("g1", "g2"), ("g2", "g3")):
        field.inject("kill", leader)
        field.run(field.now + 0.45)
        assert field.census().awake == []
        field.run(field.now + 0.3)
        assert field.census().awake == [vice]
        field.run(field.now + 1)


def test_a_gateway_with_too_few_sensors_is_no_successor():
    field = elected(Thesis(candidacy=13), TRIO)
    field.inject("kill", "g1")
    field.run(8)
    assert field.census().awake == []


def test_a_deposed_leader_that_wakes_steps_down():
    field = elected(Thesis(), TRIO)
    field.inject("freeze", "g1")
    field.run(6)
    field.heal("freeze", "g1")
    field.run(7)
    assert field.census().awake == ["g2"]


@pytest.mark.parametrize("at_s", [0.7, 1.001, 1.2, 1.499])
def test_the_central_gateway_dying_in_mid_election_leaves_the_others_leading(at_s):
    field = elected(Thesis(), TRIO, until=at_s)
    field.inject("kill", "g1")
    field.run(6)
    assert (field.census().awake, field.census().orphans) == (["g2", "g3"], [])
