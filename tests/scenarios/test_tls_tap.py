"""The tap in a lab with TLS."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.root
def test_faults_look_the_same_through_the_tap_and_what_it_cannot_open_is_unknown(tmp_path):
    script = Path(__file__).with_name("tls_faults.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # For each fault: an open connection, a new TCP connection, and a new login.
    expected = {
        "freeze": ["stalls", "works", "stalls"],
        "blackhole": ["stalls", "stalls", "stalls"],
        "kill": ["closed", "ECONNREFUSED", "ECONNREFUSED"],
    }
    assert json.loads(done.stdout) == {"tapped": expected, "direct": expected}
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["messages"]["confirmed"] == 1
    assert result["messages"]["lost"] is None
    assert "TLS with the program failed" in json.dumps(result)
    assert result["verdict"] != "pass"
