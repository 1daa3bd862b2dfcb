"""The verdict on what a script did in a `Lab`."""

import json
import subprocess
import sys

import pytest

import brokerlab
from brokerlab.formats.errors import BadInput

SCRIPT = """
import sys, pika, brokerlab

settings = {"replication": "none", "probes": {"silent_after": "3s", "frozen_after": "10s"}}
with brokerlab.Lab(brokerlab.star(), watch=True, folder=sys.argv[1], **settings) as lab:
    with lab.inside("h1"), pika.BlockingConnection(pika.URLParameters(lab.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("orders", durable=True)
        for number in range(5):
            channel.basic_publish("", "orders", b"order %d" % number)
        for _ in range(2):
            channel.basic_get("orders", auto_ack=True)
    lab.inject("link-down", "b1")
    verdict = lab.verdict()
    print(bool(verdict), verdict["messages"]["lost"], verdict)
    try:
        lab.verdict(lost="any")
    except brokerlab.BrokerlabError as error:
        print(error)
"""


@pytest.mark.root
def test_a_script_is_told_what_its_fault_lost(tmp_path):
    argv = [sys.executable, "-c", SCRIPT, tmp_path]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert first.startswith("False 3 FAIL - lost: 3 ")
    assert "link-down of b1" in first
    assert "one verdict" in second
    (queue,) = json.loads((tmp_path / "result.json").read_text())["queues"]
    assert (queue["name"], queue["settled"], queue["lost"]) == ("orders", 2, 3)
    assert len((tmp_path / "lost.csv").read_text().splitlines()) == 4


def test_a_lab_that_watched_nothing_gives_no_verdict():
    with pytest.raises(BadInput, match="watch=True"):
        brokerlab.Lab(brokerlab.star()).verdict()
