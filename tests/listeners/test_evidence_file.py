import shutil
from pathlib import Path

import pytest

from brokerlab.formats.control import Evidence, Holders
from brokerlab.formats.errors import BadInput
from brokerlab.listeners.evidence_file import NAME, SLOT_BYTES, EvidenceFile

RELEASE_1 = Path(__file__).parents[1] / "release_1" / "mqtt_listener"


def evidence(epoch):
    holders = Holders(epoch=epoch, origins=frozenset({"b1"}), successors={"b2": "b1"})
    return Evidence(is_member=True, holders=holders, origin_among=frozenset({"b1", "b2"}))


def damage(folder, slot):
    with (folder / NAME).open("r+b") as file:
        file.seek(slot * SLOT_BYTES + 20)
        file.write(b"torn")


def test_the_newest_write_is_read_back_and_the_file_never_grows(tmp_path):
    file = EvidenceFile(tmp_path)
    assert file.evidence == Evidence()
    for epoch in range(1, 5):
        file.store(evidence(epoch))
        assert EvidenceFile(tmp_path).evidence == evidence(epoch)
        assert (tmp_path / NAME).stat().st_size == 2 * SLOT_BYTES


def test_a_torn_write_leaves_the_one_before(tmp_path):
    file = EvidenceFile(tmp_path)
    file.store(evidence(1))
    file.store(evidence(2))
    damage(tmp_path, 1)
    assert EvidenceFile(tmp_path).evidence == evidence(1)
    damage(tmp_path, 0)
    with pytest.raises(BadInput, match="evidence is damaged"):
        EvidenceFile(tmp_path)


def test_a_member_of_the_first_release_stays_one(tmp_path):
    shutil.copytree(RELEASE_1, tmp_path, dirs_exist_ok=True)
    for _ in range(2):
        assert EvidenceFile(tmp_path).evidence == Evidence(is_member=True)
