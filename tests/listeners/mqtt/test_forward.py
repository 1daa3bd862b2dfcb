"""`replication: forward`, where each listener sends its own broker's packets to its peers."""

import pytest

from tests.listeners.mqtt.rig import running
from tests.listeners.mqtt.test_differential import compare_programs

pytestmark = pytest.mark.root


def test_programs_get_what_they_get_from_one_broker(tmp_path, plain):
    with running(tmp_path, 2, policy="primary", replication="forward") as rig:
        compare_programs(rig, plain, range(1000, 1003))
