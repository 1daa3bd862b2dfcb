"""A share of the schedules, and that the simulation finds faults. `__main__.py` runs many more."""

import os
import subprocess
import sys

import pytest

from tests.simulation import planted
from tests.simulation.ledger import Violation
from tests.simulation.world import World

SEARCHED = 300
QUICK = {"brokers": 2, "switches": 1, "controllers": 1, "policy": "primary"}


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_overlapping_faults_break_no_clause(first):
    for seed in range(first, first + 10):
        world = World(seed)
        world.run()
        assert world.ledger.confirms


@pytest.mark.parametrize("plant", planted.FOUND_BY, ids=lambda plant: plant.__name__)
def test_a_planted_fault_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Violation):
        for seed in range(SEARCHED):
            World(seed, **QUICK, kinds=planted.FOUND_BY[plant]).run()


def test_a_seed_gives_the_same_story_in_any_process():
    def story(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--seed", "3"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    assert story("1") == story("2") != b""
