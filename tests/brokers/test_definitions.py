import json

import pytest

from brokerlab.brokers import definitions

EXPORT = {
    "rabbit_version": "3.12.0",
    "users": [{"name": "ann", "password": "secret", "tags": []}],
    "vhosts": [{"name": "plant"}],
    "permissions": [{"user": "ann", "vhost": "plant", "configure": "", "write": "", "read": ".*"}],
    "global_parameters": [{"name": "cluster_name", "value": "production"}],
}


def read(tmp_path, source):
    path = tmp_path / "definitions.json"
    path.write_bytes(source)
    return definitions.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_lab_adds_its_login_and_keeps_theirs(tmp_path, encoding):
    login = definitions.Login()
    loaded = definitions.for_lab(read(tmp_path, json.dumps(EXPORT).encode(encoding)), login)
    assert loaded["users"][0] == EXPORT["users"][0]
    rights = {(each["user"], each["vhost"]) for each in loaded["permissions"]}
    assert rights == {("ann", "plant"), ("brokerlab", "/"), ("brokerlab", "plant")}
    assert loaded["global_parameters"] == []
    assert login.password not in json.dumps(loaded) + repr(login)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{\n"users": [,]}', "definitions.json:2: not valid JSON"),
        ('{"users": [{"password": "x"}]}', "users.0: `name` is required"),
        ('{"queues": [{"vhost": "/"}]}', "queues.0: `name` is required"),
        ('{"users": [], "users": []}', "definitions.json: the key 'users' is given twice"),
        ("[]", "should hold keys and values"),
        ('{"users": [{"name": "brokerlab"}]}', "the lab's own"),
        (json.dumps(EXPORT | {"vhosts": []}), "permissions.0: 'plant' is not in `vhosts`"),
        (json.dumps(EXPORT | {"users": []}), "permissions.0: 'ann' is not in `users`"),
        pytest.param(f'{{"queues": [{"{}," * 5_000_000}{{}}]}}', "more than 500,000", id="huge"),
        pytest.param(f'{{"users": [{"1," * 2_000_000}1]}}', "users.0: should hold", id="numbers"),
        ('{"topology": {}}', "none of the keys"),
    ],
)
def test_a_file_that_would_stop_a_broker_booting_is_refused(tmp_path, source, message):
    with pytest.raises(ValueError) as refusal:
        read(tmp_path, source.encode())
    assert message in str(refusal.value)
