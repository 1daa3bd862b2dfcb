import signal

import pytest

from brokerlab.experiments.run_processes import Children
from brokerlab.scenarios.result import read_result
from brokerlab.testbed.host.processes import wait_until

ENDLESS = """
topology: {kind: sensor-field, sensors: 3, gateways: 2, area: [10, 10]}
cluster: none
engine: simulated
duration: 20h
"""


@pytest.mark.parametrize("on_ctrl_c", [signal.default_int_handler, signal.SIG_IGN])
def test_runs_are_stopped_in_good_order_in_a_background_job_too(on_ctrl_c, tmp_path):
    (tmp_path / "endless.yaml").write_text(ENDLESS)
    history = tmp_path / "out/history.jsonl"
    before = signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        with Children() as children:
            run = children.submit(tmp_path / "endless.yaml", tmp_path / "out")
            wait_until(
                lambda: run.done() or (history.exists() and '"zero"' in history.read_text()),
                "time zero",
                120,
            )
    finally:
        signal.signal(signal.SIGINT, before)
    assert read_result(tmp_path / "out/result.json")["exit_code"] in (130, 143)
