"""What programs append to $BROKERLAB_OPS, from the file's bytes to the verdict."""

import csv
import json

import pytest

from brokerlab.reports import run_report, tables
from brokerlab.scenarios.ops.follower import Follower
from brokerlab.scenarios.result import read_result
from brokerlab.scenarios.run_folder import Run
from tests.scenarios.script import Script, ns


class Programs(Script):
    """A run of commands alone. `w` writes, on h1, and `r` reads, on h2."""

    def __init__(self, folder, **expect):
        super().__init__(folder, consumer=False, kind="command", **expect)
        self.followers, self.ended = {}, set()

    def start(self, name, ms=0):
        host = "h1" if name.startswith("w") else "h2"
        self.at(ms, "command-started", name=name, host=host)
        if name not in self.followers:
            (self.folder / name).touch()
            follower = Follower(name, host, self.folder / name, self.folder, self.log, 0)
            self.followers[name] = follower

    def write(self, name, data):
        if name not in self.followers:
            self.start(name)
        with (self.folder / name).open("ab") as file:
            file.write(data if isinstance(data, bytes) else data.encode())

    def line(self, name, ms, op, id, **more):
        self.write(name, json.dumps({"op": op, "id": id, "t": ns(ms), **more}) + "\n")

    def writes(self, times, confirm=1, name="w", **more):
        """A message at each time, which is its id too."""
        for ms in times:
            self.line(name, ms, "send", ms, **more)
            if confirm is not None:
                self.line(name, ms + confirm, "confirm", ms, **more)

    def reads(self, ids, at=None, name="r", **more):
        for each in ids:
            self.line(name, at or each + 2, "receive", each, **more)

    def exit(self, name, ms, code=0, background=False, **more):
        self.ended.add(name)
        host = "h1" if name.startswith("w") else "h2"
        self.at(ms, "command-ended", name=name, host=host, background=background, code=code, **more)

    def end(self, ms=5000):
        for name, follower in self.followers.items():
            follower.close()
            if name not in self.ended:
                self.exit(name, ms)
        self.at(ms, "stop")
        self.at(ms, "end")
        return self.judge()


def says(result, verdict, text=""):
    assert result["verdict"] == verdict, result["reasons"]
    assert text in " ".join(result["reasons"] + result["warnings"])


def counts(result, *names):
    return tuple(result["messages"][name] for name in names)


def test_lines_give_every_count_and_lost_csv(tmp_path):
    run = Programs(tmp_path)
    run.writes([10, 20, 30, 40], queue="orders")
    run.writes([50, 60], confirm=None, queue="orders")
    run.line("w", 51, "refuse", 50, queue="orders")
    run.fault(35, "kill", "b1")
    run.writes([70], queue="orders")
    run.reads([20, 10, 10, 40, 70, "stranger"], at=900, queue="orders")
    result = run.end()
    says(result, "fail", "lost to the kill of b1")
    assert result["messages"] == {
        "sent": 7,
        "confirmed": 5,
        "refused": 1,
        "indeterminate": 1,
        "received": 4,
        "lost": 1,
        "vanished": 0,
        "missed": 0,
        "duplicated": 1,
        "reordered": 1,
        "unexpected": 1,
    }
    Run.read(tmp_path).save_result()
    [row] = csv.DictReader((tmp_path / "lost.csv").open(encoding="utf-8-sig"))
    assert list(row.values()) == ["orders", "30", "h1", "31.0", "b1", "kill of b1 at 0.0 s"]


def test_lines_may_be_spelled_as_programs_spell_them(tmp_path):
    run = Programs(tmp_path)
    run.write("w", '\ufeff{"OP": "Send", "Id": 17}\r\n\r\n  {"id": "17", "op": "CONFIRM"}\r\n')
    run.write("w", '{"op": "receive", "id": 17.0, "queue": null}')
    result = run.end()
    says(result, "pass")
    assert counts(result, "sent", "confirmed", "received", "lost") == (1, 1, 1, 0)
    assert not result["warnings"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{op: confirm, id: 2}\n", "not JSON"),
        (b'{"op": "confirm", "id": }\n', "not JSON"),
        (b'["confirm", 2]\n', "not an object"),
        (b'{"op": "confirmed", "id": 2}\n', "`op` must be one of"),
        (b'{"op": "confirm"}\n', "`id` must be"),
        (b'{"op": "confirm", "id": ""}\n', "`id` must be"),
        (b'{"op": "confirm", "id": true}\n', "`id` must be"),
        (b'{"op": "confirm", "id": NaN}\n', "`id` must be"),
        (b'{"op": "confirm", "id": "caf\xe9"}\n', "`id` is not in UTF-8"),
        (b'{"op": "confirm", "id": 2, "ID": 3}\n', "given twice"),
        (b'{"op": "confirm", "id": 2, "qeueu": "a"}\n', "unknown key 'qeueu'"),
        (b'{"op": "confirm", "id": 2, "t": 1798575471000000000}\n', "monotonic clock"),
        ('{"op": "confirm", "id": 2}'.encode("utf-16") + b"\n", "not JSON in UTF-8"),
        (b"[" * 4000 + b"\n", "recursion"),
        (b"{}" * 2000 + b"\n", "`op` must be one of"),
        (b"x" * 5000 + b"\n", "longer than"),
        (b'{"op": "confirm", "i', "breaks off"),
        (b'{"op": "confirm", "i{"op": "send", "id": 3}\n', "breaks off"),
    ],
)
def test_a_line_that_cannot_be_used_is_named_and_nothing_is_counted(tmp_path, line, cause):
    run = Programs(tmp_path)
    run.writes([10])
    run.reads([10])
    run.write("w", line)
    result = run.end()
    says(result, "unknown", "logs/w.ops.jsonl, line 3)")
    says(result, "unknown", cause)
    assert result["messages"]["lost"] is None
    assert (tmp_path / "w.ops.jsonl").read_bytes().endswith(line)


@pytest.mark.parametrize(("bad", "verdict", "lost"), [(1, "fail", 8), (8, "unknown", None)])
def test_only_more_losses_than_unusable_lines_are_proven(tmp_path, bad, verdict, lost):
    run = Programs(tmp_path)
    run.writes(range(10, 100, 10))
    run.reads([10])
    run.write("r", "oops\n" * bad)
    result = run.end()
    assert (result["verdict"], result["messages"]["lost"]) == (verdict, lost)


def test_a_file_that_is_overwritten_cannot_pass(tmp_path):
    run = Programs(tmp_path)
    run.write("w", '{"op": "send", "id": 1}\n')
    run.followers["w"].catch_up()
    (tmp_path / "w").write_text('{"op": "send", "id": 2}\n')
    says(run.end(), "unknown", "overwritten")


def test_each_kill_excuses_one_line_that_breaks_off(tmp_path):
    run = Programs(tmp_path)
    run.write("w", '{"op": "send", "id": "{a')
    run.start("w", 5)
    run.writes([10])
    run.write("w", '{"op": "se')
    run.exit("w", 5000, None, background=True)
    run.reads([10])
    result = run.end()
    says(result, "pass", "line 1): w was stopped in mid-line")
    assert counts(result, "sent", "lost") == (1, 0)


def test_a_confirm_with_no_send_is_still_owed(tmp_path):
    run = Programs(tmp_path)
    run.line("w", 1, "confirm", 1)
    run.line("w", 2, "confirm", 2)
    run.reads([1])
    result = run.end()
    says(result, "fail", "no `send`")
    assert counts(result, "sent", "lost") == (2, 1)


def test_a_retry_is_one_message(tmp_path):
    run = Programs(tmp_path)
    run.writes([10], confirm=None)
    run.line("w", 11, "refuse", 10)
    run.line("w", 20, "send", 10)
    run.line("w", 21, "confirm", 10)
    run.reads([10], at=30)
    result = run.end()
    says(result, "pass")
    assert counts(result, "sent", "confirmed", "refused") == (1, 1, 0)


@pytest.mark.parametrize("second", [10, 50], ids=["at once", "later"])
@pytest.mark.parametrize(("receipts", "verdict"), [(1, "unknown"), (2, "pass")])
def test_an_id_that_is_used_twice_hides_no_loss(tmp_path, second, receipts, verdict):
    run = Programs(tmp_path)
    run.writes([10])
    run.line("w2", second, "send", 10)
    run.line("w2", second + 1, "confirm", 10)
    run.reads([10] * receipts, at=100)
    says(run.end(), verdict)


def test_each_queue_owes_what_was_sent_to_it(tmp_path):
    run = Programs(tmp_path)
    for queue in "ab":
        run.line("w", 1, "send", 1, queue=queue)
    run.line("w", 2, "confirm", 1)
    run.reads([1, 1], queue="a")
    assert [(each["name"], each["lost"]) for each in run.end()["queues"]] == [("a", 0), ("b", 1)]


@pytest.mark.parametrize(("queues", "verdict"), [("a", "pass"), ("ab", "unknown")])
def test_a_send_needs_no_queue_unless_it_fans_out(tmp_path, queues, verdict):
    run = Programs(tmp_path)
    run.writes([10])
    for queue in queues:
        run.reads([10], queue=queue)
    says(run.end(), verdict)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ({"ms": 15}, "ended before some confirms"),
        ({"ms": 900, "code": -9, "by_fault": True}, "was cut short"),
        ({"ms": 900, "code": None, "background": True, "is_busy": True}, "still receiving"),
    ],
)
def test_a_reader_that_did_not_finish_proves_no_loss(tmp_path, ending, cause):
    run = Programs(tmp_path)
    run.writes([10, 20])
    run.reads([10])
    if ending.pop("is_busy", False):
        run.at(900, "still-receiving", command="r")
    run.exit("r", **ending)
    result = run.end()
    says(result, "unknown", cause)
    assert result["messages"]["lost"] is None


def test_a_reader_that_was_cut_off_for_good_proves_no_loss(tmp_path):
    run = Programs(tmp_path)
    run.writes([10, 20])
    run.reads([10])
    run.fault(15, target="h2")
    says(run.end(), "unknown", "r was cut off for good")


@pytest.mark.parametrize(("has_reader", "verdict"), [(False, "unknown"), (True, "fail")])
def test_nothing_received_is_a_loss_only_if_a_reader_ran(tmp_path, has_reader, verdict):
    run = Programs(tmp_path)
    run.writes([10, 20])
    if has_reader:
        run.start("r")
    says(run.end(), verdict)


@pytest.mark.parametrize(
    ("reader_is_killed", "verdict", "text"),
    [(False, "fail", "w is taken to have read back"), (True, "unknown", "r was cut short")],
)
def test_a_writer_is_taken_for_the_reader_only_if_there_is_no_other(
    tmp_path, reader_is_killed, verdict, text
):
    run = Programs(tmp_path)
    run.writes([10, 20])
    run.fault(15, "kill", "b1")
    if reader_is_killed:
        run.start("r")
        run.exit("r", 30, code=-9, by_fault=True)
    says(run.end(), verdict, text)


@pytest.mark.parametrize(("confirmed", "verdict"), [(5005, "fail"), (5020, "unknown")])
def test_a_read_back_proves_no_loss_of_what_was_confirmed_meanwhile(tmp_path, confirmed, verdict):
    run = Programs(tmp_path)
    run.writes([10])
    run.writes([4990], confirm=confirmed - 4990)
    run.start("r", 5010)
    run.reads([10], at=5015)
    run.exit("r", 5050)
    run.exit("w", 5060, None, background=True)
    says(run.end(), verdict)


@pytest.mark.parametrize(("expect", "verdict"), [({}, "pass"), ({"lost": 0}, "unknown")])
def test_a_program_that_reports_nothing_measures_nothing(tmp_path, expect, verdict):
    run = Programs(tmp_path, **expect)
    run.start("w")
    result = run.end()
    says(result, verdict)
    assert set(result["messages"].values()) == {None}


def test_sends_that_nothing_answers_can_only_vanish(tmp_path):
    run = Programs(tmp_path)
    run.writes([10, 20], confirm=None)
    run.reads([10])
    result = run.end()
    says(result, "pass", "vanished: 1")
    assert counts(result, "lost", "vanished") == (None, 1)


@pytest.mark.parametrize(("sent", "verdict"), [([10, 5010], "pass"), ([5010], "fail")])
def test_a_background_writer_is_owed_what_it_sent_during_the_load(tmp_path, sent, verdict):
    """One whose lines all come afterwards has held them back."""
    run = Programs(tmp_path)
    run.writes(sent)
    run.reads(sent[:-1])
    run.start("r2")
    run.exit("r2", 6000)
    run.exit("w", 6000, None, background=True)
    says(run.end(), verdict)


def _waits_for_an_answer(run):
    run.writes([1010], confirm=700)


def _is_refused(run):
    for ms in range(1010, 1710, 100):
        run.writes([ms], confirm=None)
        run.line("w", ms + 1, "refuse", ms)


def _reconnects_in_silence(run):
    pass


@pytest.mark.parametrize("stall", [_waits_for_an_answer, _is_refused, _reconnects_in_silence])
def test_a_writers_outage(tmp_path, stall):
    run = Programs(tmp_path, outage="500ms", lost="any")
    run.writes(range(0, 1001, 10))
    run.fault(1005)
    stall(run)
    run.writes(range(1711, 2000, 10))
    result = run.end()
    says(result, "fail", "outage: 70")
    assert result["faults"][0]["worst_client"] == "h1"


def test_neither_a_slow_pace_nor_a_final_read_back_is_outage(tmp_path):
    run = Programs(tmp_path, outage="1ms")
    run.writes(range(0, 4000, 400))
    run.fault(2100)
    run.reads(range(0, 4000, 400), at=4500, name="w")
    says(run.end(), "pass")


def test_a_readers_outage(tmp_path):
    run = Programs(tmp_path)
    run.writes(range(0, 2000, 10))
    run.fault(1005)
    for ms in range(0, 2000, 10):
        run.reads([ms], at=1810 if 1005 < ms < 1810 else None)
    [fault] = run.end()["faults"]
    assert (fault["outage_ms"], fault["worst_client"]) == (799, "h2")


@pytest.mark.parametrize(
    ("unanswered", "target", "verdict", "text"),
    [
        ([1010], "b1", "fail", "the publisher in w never recovered"),
        ([], "b1", "unknown", "may be stuck or have been done"),
        ([1010], "h1", "pass", "h1 was cut off for good"),
    ],
)
def test_a_writer_that_never_works_again(tmp_path, unanswered, target, verdict, text):
    run = Programs(tmp_path)
    run.writes(range(0, 1001, 10))
    run.reads(range(0, 1001, 10))
    run.fault(1005, target=target)
    run.writes(unanswered, confirm=None)
    says(run.end(), verdict, text)


def test_lines_that_a_buffer_held_back_measure_no_outage(tmp_path):
    run = Programs(tmp_path, outage="1s")
    run.fault(1000)
    for op in "send", "confirm", "receive":
        for number in range(50):
            run.line("w", 4000, op, number)
    result = run.end()
    says(result, "unknown", "many at a time")
    assert counts(result, "confirmed", "lost") == (50, 0)


def test_the_result_and_its_table_say_how_each_fault_was_aimed(tmp_path):
    run = Programs(tmp_path)
    run.fault(1, "partition", "b1", apart="h1,h2")
    run.fault(2, "blackhole", "h1", 2, direction="to")
    result = run.end()
    aims = [(fault["from"], fault["direction"]) for fault in result["faults"]]
    assert aims == [(["h1", "h2"], None), (None, "to")]
    rows = tables.of_result(result)["faults"].rows
    assert [row[1] for row in rows] == ["b1 from h1,h2", "to h1"]
    del result["faults"][1]["from"]  # As earlier releases stored it.
    (tmp_path / "result.json").write_text(json.dumps(result))
    assert read_result(tmp_path / "result.json")["faults"][1]["from"] is None


def test_metrics_reach_the_result_the_figures_and_the_page(tmp_path):
    run = Programs(tmp_path)
    for name, value in ("mbit", 1), ("<b>dBm", -70), ("mbit", 94.1):
        run.write("w", json.dumps({"op": "metric", "name": name, "value": value}) + "\n")
    result = run.end()
    says(result, "pass")
    assert result["metrics"] == {"mbit": 94.1, "<b>dBm": -70}
    assert tables.figures(result)["metrics.mbit"] == 94.1
    run_report.write(Run.read(tmp_path))
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;dBm" in page
    assert "94.1" in page


@pytest.mark.parametrize(
    "value", ["NaN", "-Infinity", "1e999", '"94.1"', "null", "true", "9" * 400]
)
def test_a_metric_that_is_no_number_cannot_pass(tmp_path, value):
    run = Programs(tmp_path)
    run.write("w", f'{{"op": "metric", "name": "mbit", "value": {value}}}\n')
    result = run.end()
    says(result, "unknown", "line 1): `value` must be a finite number")
    assert result["metrics"] == {}


@pytest.mark.parametrize(
    ("written", "read", "verdict", "sent"),
    [(3, 3, "pass", 3), (3, 0, "pass", 3), (3, 2, "unknown", 3), (5, 4, "fail", 8)],
    ids=["the same", "only sends", "a disagreement", "another server"],
)
def test_what_the_tap_saw_too_counts_once(tmp_path, written, read, verdict, sent):
    run = Programs(tmp_path)
    for number, (role, host) in enumerate([("publisher", "h1"), ("consumer", "h2")]):
        run.at(0, "client", client=number, role=role, host=host, queue="q", wire=True)
    run.flow(0, 30)
    run.at(100, "drained", emptied=["b1"], wanted=1)
    run.writes(range(written))
    run.reads(range(read), at=50)
    result = run.end()
    says(result, verdict)
    assert result["messages"]["sent"] == sent
