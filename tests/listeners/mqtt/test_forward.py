"""`replication: forward`, where each listener sends its own broker's packets to its peers."""

import pytest

from tests.listeners.mqtt.rig import running
from tests.listeners.mqtt.test_differential import compare_programs

pytestmark = pytest.mark.root


@pytest.fixture
def rig(tmp_path):
    """It comes before `plain`, since a lab moves this process to a network of its own."""
    with running(tmp_path, 2, policy="primary", replication="forward") as rig:
        yield rig


def test_programs_get_what_they_get_from_one_broker(rig, plain):
    compare_programs(rig, plain, range(1000, 1003))
