import json

import pytest

from brokerlab.formats.events.journal import Journal
from brokerlab.testbed.components.controllers import masters


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ([("c1", "active", 7), ("c2", "active", 8)], ["c2", "c1"]),
        ([("c1", "active", 8), ("c2", "active", 7)], ["c1", "c2"]),
        ([("c1", "active", 8), ("c2", "active", 7), ("c2", "standby", None)], ["c1"]),
        ([("c1", "active", 7), ("c1", "ready", None)], []),
    ],
    ids=["takeover", "loser-speaks-last", "loser-yields", "restart"],
)
def test_the_newest_generation_is_master(tmp_path, said, expected):
    events = [
        {"t": t, "by": name, "event": f"controller-{state}", "generation": generation}
        for t, (name, state, generation) in enumerate(said)
    ]
    history = tmp_path / "history.jsonl"
    history.write_text("".join(json.dumps(e, separators=(",", ":")) + "\n" for e in events))
    assert masters(Journal(history)) == expected
