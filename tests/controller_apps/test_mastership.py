from random import Random

from brokerlab.controller_apps.membership.controller_role import TAKEOVER_S, Mastership


def standby(generation):
    mastership = Mastership(Random(1))
    mastership.saw(generation)
    return mastership


def test_a_controller_that_no_switch_answers_claims_nothing():
    assert not Mastership(Random(1)).should_claim()


def test_a_standby_claims_only_once_the_beats_have_stopped():
    mastership = standby(5 << 8)
    for _ in range(10):
        mastership.round_done(1, 0.9 * TAKEOVER_S)
        assert not mastership.should_claim()
        mastership.saw(5 << 8)
    mastership.round_done(1, TAKEOVER_S)
    assert mastership.should_claim()


def test_a_claim_outranks_the_last_even_if_the_clock_was_set_back():
    mastership = standby(5000 << 8 | 255)
    mastership.claim(wall_clock_s=10)
    assert mastership.generation > 5000 << 8 | 255


def test_a_master_yields_to_a_newer_generation_and_to_no_other():
    mastership = standby(5 << 8)
    mastership.claim(10)
    mastership.saw(5 << 8)
    mastership.saw(mastership.generation)
    assert mastership.active
    mastership.saw(mastership.generation + 1)
    assert not mastership.active
