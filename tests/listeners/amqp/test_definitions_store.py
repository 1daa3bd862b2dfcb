import shutil
from pathlib import Path

import pytest

from brokerlab.listeners.amqp.definitions_store import DefinitionsStore

RELEASED = Path(__file__).parents[2] / "release_1" / "amqp_listener" / "definitions.jsonl"


@pytest.mark.parametrize("damage", [b"", b"\0\0\xff\n"])
def test_the_first_releases_log_opens_whole_and_a_damaged_line_is_left_out(tmp_path, damage):
    path = Path(shutil.copy(RELEASED, tmp_path))
    path.write_bytes(damage + path.read_bytes())
    definitions, aliases = DefinitionsStore(tmp_path).read()
    assert [queue.name for queue in definitions.queues] == [b"jobs", b"amq.gen-theirs"]
    assert [exchange.name for exchange in definitions.exchanges] == [b"orders"]
    assert [binding.key for binding in definitions.all_bindings()] == [b"new.#"]
    assert aliases == {(b"/", b"amq.gen-theirs"): b"amq.gen-ours"}
