import os
import runpy

import pytest

from brokerlab.testbed.examples import EXAMPLES


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_a_script_without_root_says_so_in_a_line(script, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(SystemExit, match="run this with sudo"):
        runpy.run_path(str(script))
