import pytest

from brokerlab.formats import documents
from brokerlab.formats.controller_config import ControllerConfig
from brokerlab.formats.errors import BadInput

GOOD = """\
credentials: cluster.pem
cluster:
  virtual_ip: 10.0.0.100
  brokers:
    b1: {address: 10.0.0.1}
    b2: {address: 10.0.0.2}
"""


def load(folder, text):
    (folder / "mine.py").write_text("class Mine: pass\n")
    (folder / "broken.py").write_text("\ndef (\n")
    (folder / "c.yaml").write_bytes(text.encode())
    return documents.load(folder / "c.yaml", ControllerConfig)


def test_every_endpoint_is_local_by_default(tmp_path):
    config = load(tmp_path, GOOD)
    endpoints = config.openflow, config.listeners, config.admin, config.metrics
    assert {endpoint.host for endpoint in endpoints} == {"127.0.0.1"}


def test_a_file_from_windows_in_other_letter_case_means_the_same(tmp_path):
    typed = "\ufeff" + (GOOD + "  Policy: Round-Robin\n").replace("\n", "\r\n")
    assert load(tmp_path, typed) == load(tmp_path, GOOD + "  policy: round-robin\n")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("    b3: {address: 10.0.0.1}", "10.0.0.1 is also given for b1"),
        ("    b3: {address: 10.0.0.100}", "also given for virtual_ip"),
        ("    b3: {address: 127.0.0.1}", "cannot be the address of a host"),
        ("    b3: {address: rabbit3}", "not a valid IPv4 address"),
        ("    b3: {address: 10.0.0.3, weight: 0}", "greater than or equal to 1"),
        ("    b;3: {address: 10.0.0.3}", "is not a name"),
        ("  polcy: hash", "did you mean 'policy'"),
        ("  policy: roundrobin", "did you mean 'round-robin'"),
        ("  policy: gone.py:Mine", "there is no file"),
        ("  policy: mine.py:Mien", "defines no Mien; did you mean 'Mine'"),
        ("  policy: broken.py:Mine", "broken.py:2: not valid Python"),
        ("  options: {limit: 1}", "takes no options"),
        ("  ports: [5672, 5671]", "copies one port"),
        ("  probes: {interval: 1s}", "at least twice `interval`"),
        ("  probes: {rise: 1 min}", "`max_rise` must be at least `rise`"),
        ("  probes: {interval: 50}", "unit"),
        ("admin: 127.0.0.1:6653", "also given for `openflow`"),
        ("metrics: 9654", "write it like"),
        ("apps: [broken.py]", "broken.py:2: not valid Python"),
        ("apps: [c.yaml]", "does not end in .py"),
        ("tls: {certificate: a.pem, key: a.pem, ca: a.pem}", "there is no file"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, line, complaint):
    with pytest.raises(BadInput, match=rf"c\.yaml:7: .*{complaint}"):
        load(tmp_path, f"{GOOD}{line}\n")


def test_a_cluster_needs_credentials(tmp_path):
    with pytest.raises(BadInput, match="brokerlab credentials FILE"):
        load(tmp_path, GOOD.replace("credentials: cluster.pem\n", ""))


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("replication", ["mirror", "forward"])
def test_listeners_need_two_to_five_brokers(tmp_path, count, replication):
    text = GOOD[: GOOD.index("    b1")]
    text += "".join(f"    b{n}: {{address: 10.0.0.{n}}}\n" for n in range(1, count + 1))
    assert len(load(tmp_path, text + "  replication: none\n").cluster.brokers) == count
    with pytest.raises(BadInput, match=rf"c.yaml:\d+.*brokers.* 2 to 5 brokers.* {count};"):
        load(tmp_path, text + f"  replication: {replication}\n")
