import os

import pytest

from brokerlab.testbed.host.processes import Died, Process


def test_a_death_quotes_the_log_without_its_colours(tmp_path):
    argv = ["sh", "-c", r"printf '\033[1;31mred\033[0m\000\tend\n'; exit 3"]
    process = Process("painter", argv, tmp_path / "painter.log", os.environ)
    process.wait()
    with pytest.raises(Died) as death:
        process.check()
    assert str(death.value).endswith("code 3. The end of painter.log:\n    red\tend")
