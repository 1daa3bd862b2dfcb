import pytest

from brokerlab.brokers import installs
from brokerlab.formats.errors import CannotRun


def unpack(home, version):
    (home / "plugins" / f"rabbit-{version}").mkdir(parents=True)
    (home / "sbin").mkdir()
    (home / "sbin" / "rabbitmq-server").touch()
    return home


def test_the_newest_is_chosen_unless_the_user_points_to_one(tmp_path, monkeypatch):
    old, new = unpack(tmp_path / "a", "3.10.8"), unpack(tmp_path / "b/lib/rabbitmq", "4.2.5")
    monkeypatch.setattr(installs, "USUAL_PLACES", (old, tmp_path / "b"))
    monkeypatch.delenv(installs.VARIABLE, raising=False)
    assert installs.choose().home == new
    for place in (old, old / "sbin", old / "sbin/rabbitmq-server"):
        monkeypatch.setenv(installs.VARIABLE, str(place))
        assert installs.choose().version == "3.10.8"


def test_none_or_one_too_old_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(installs, "USUAL_PLACES", ())
    monkeypatch.delenv(installs.VARIABLE, raising=False)
    with pytest.raises(CannotRun, match="apt-get install rabbitmq-server"):
        installs.choose()
    with pytest.raises(CannotRun, match=r"older than 3\.10"):
        installs.choose(unpack(tmp_path, "3.8.9"))
