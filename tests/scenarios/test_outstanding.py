"""What a live run waits for, going by the lines of $BROKERLAB_OPS."""

from types import SimpleNamespace

import pytest

from brokerlab.formats.events.log import EventLog
from brokerlab.formats.events.ops import OpsReported, StillReceiving
from brokerlab.formats.events.run import CommandEnded, CommandStarted
from brokerlab.scenarios.workloads import ops_files

SECOND = 10**9


class Run:
    """`OpsFiles` on a clock of its own. The load ends at 10 s, and `w` and `r` still run then."""

    def __init__(self, folder, monkeypatch, *lines):
        self.now_s, self.written, self._lines = 10, [], sorted(lines)
        clock = SimpleNamespace(monotonic_ns=lambda: round(self.now_s * SECOND), sleep=self.sleep)
        monkeypatch.setattr(ops_files, "time", clock)
        monkeypatch.setattr(ops_files, "await_ready", lambda *_: None)
        history = folder / "history.jsonl"
        self.log = EventLog(history, "test")
        network = SimpleNamespace(logs=folder, start=lambda *_, **__: None)
        stage = SimpleNamespace(
            lab=SimpleNamespace(private=folder, history=history, network=network, check=lambda: 0),
            ops_files={"w": ("h1", str(history))},
            events=SimpleNamespace(write=self.written.append),
        )
        self.files = ops_files.OpsFiles(stage, has_background=True)
        for name in "wr":
            self.log.write(CommandStarted(name, "h1"), 1)
        self.sleep(0)

    def sleep(self, seconds):
        self.now_s += seconds
        while self._lines and self._lines[0][0] <= self.now_s:
            at_s, op, name = self._lines.pop(0)
            command = "r" if op == "receive" else "w"
            self.log.write(OpsReported(command, "h1", [(round(at_s * SECOND), op, "", str(name))]))

    def wind_down(self):
        """When commands with `after_load` would start, and when the readers are stopped."""
        self.files.stop_sending()
        self.files.finish_sending()
        read_back_s = self.now_s
        self.files.after_load()
        return pytest.approx((read_back_s, self.now_s), abs=0.35)


def flowing(seconds, until):
    """A message for each second, which is received at once if that is before `until`."""
    ops = "send", "confirm", "receive"
    return [
        (second + step / 100, op, second)
        for second in seconds
        for step, op in enumerate(ops)
        if op != "receive" or second < until
    ]


def test_a_writer_is_stalled_until_it_has_a_confirm_or_ends(tmp_path, monkeypatch):
    lines = (9.8, "send", 2), (10.1, "refuse", 2), (12, "confirm", 2), (12.1, "send", 3)
    run = Run(tmp_path, monkeypatch, *flowing([1], 9), *lines)
    stalled = []
    for seconds in 0, 1, 1.2, 1:
        run.sleep(seconds)
        stalled.append(run.files.is_stalled)
    assert stalled == [False, True, False, True]
    run.log.write(CommandEnded("w", "h1", False, 0))
    assert not run.files.is_stalled


@pytest.mark.parametrize(
    ("lines", "times_s"),
    [
        (flowing(range(20), 20), (10, 10)),
        ([*flowing(range(10), 10), (9.9, "send", "x"), (11, "confirm", "x")], (11, 13)),
        ([*flowing(range(10), 10), (9.9, "send", "x")], (12, 14)),
        ([*flowing(range(10), 10), (9.9, "confirm", "x"), (11, "receive", "x")], (10, 11)),
        ([*flowing(range(10), 10), (9.9, "confirm", "x")], (10, 12)),
        ([*flowing([1, 9], 0), (8, "receive", 1), (16, "receive", 9)], (10, 16)),
        ([*flowing([1, 2], 2), (17, "receive", 2)], (10, 17)),
        (flowing([1, 2], 2), (10, 28)),
    ],
    ids=[
        "nothing is owed",
        "a late confirm",
        "no confirm",
        "a confirm with no send",
        "a loss",
        "a reader that polls",
        "a reader that backs off",
        "a reader that never returns",
    ],
)
def test_how_long_the_end_waits(tmp_path, monkeypatch, lines, times_s):
    run = Run(tmp_path, monkeypatch, *lines)
    assert run.wind_down() == times_s
    assert not run.written


def test_a_reader_that_is_still_at_work_when_its_time_is_up_is_recorded(tmp_path, monkeypatch):
    sent = [(1, "confirm", number) for number in range(50)]
    received = [(5 + number, "receive", number) for number in range(50)]
    run = Run(tmp_path, monkeypatch, *sent, *received)
    assert run.wind_down() == (10, 40)
    assert run.written == [StillReceiving("r")]
